//! `wasm-ccm doctor`: checks an install, and prints the fix for each failure.

use std::process::ExitCode;
use std::time::Duration;

use wasm_ccm_base::output::Output;
use wasm_ccm_config::units::parse_duration;

use super::ClusterArgs;
use crate::doctor::report::Report;
use crate::doctor::{self, Options};
use crate::objects::Name;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The host's Lease [default: from its flags, else the one that a wasm-ccm renewed last]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    lease: Option<Name>,
    /// The account whose rights to check [default: the leader's, else that of the host's pods]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    service_account: Option<Name>,
    /// How long to wait for each reply of the API server or a cloud
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    timeout: Duration,
    /// How long a Node or a certificate request may wait without a known reason
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    patience: Duration,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { lease, service_account, timeout, patience, cluster, output } = args;
    let client = cluster.connect()?;
    let options =
        Options { namespace: cluster.namespace, lease, service_account, timeout, patience };
    let report = doctor::examine(client, &options).await;
    output.print(&report, Report::render)?;
    Ok(if report.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
