//! The subcommands, and what they share.

pub mod doctor;
pub mod explain;
pub mod ipam;
pub mod migrate;
pub mod plan;
pub mod plugin;
pub mod repair;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::{ExitCode, Termination};

use anyhow::Context;

use crate::ledger::Ledger;
use crate::settings::ApiSettings;

/// The host waits for servers far more than it computes, and every thread costs memory.
const MOST_WORKER_THREADS: usize = 4;

#[derive(Debug, Clone, clap::Args)]
pub struct ClusterArgs {
    /// The kubeconfig file [default: KUBECONFIG, the pod's ServiceAccount, ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The context in the kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace of the host's plugins
    #[arg(short, long, value_name = "NAME", default_value = "kube-system", value_parser = object_name)]
    pub namespace: String,
}

impl ClusterArgs {
    pub fn connect(&self) -> anyhow::Result<kube::Client> {
        let (kubeconfig, context) = (self.kubeconfig.clone(), self.context.clone());
        crate::cluster::client::connect(&ApiSettings { kubeconfig, context, ..Default::default() })
    }
}

#[derive(Debug, Clone, clap::Args)]
pub struct LedgerArgs {
    /// The host's --leader-elect-resource-namespace
    #[arg(long, value_name = "NAME", default_value = "kube-system", value_parser = object_name)]
    pub lease_namespace: String,
}

impl LedgerArgs {
    pub async fn find(&self, client: &kube::Client) -> anyhow::Result<Vec<Ledger>> {
        Ledger::find(client, &self.lease_namespace).await
    }
}

#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    pub format: Format,
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Output {
    pub fn is_json(self) -> bool {
        self.format == Format::Json
    }

    /// Prints `value` as JSON, or else what `text` gives, whose colours reach only a terminal.
    pub fn print<T: serde::Serialize>(
        self,
        value: &T,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        let text = if self.is_json() { serde_json::to_string_pretty(value)? } else { text(value) };
        Ok(writeln!(anstream::stdout(), "{}", text.trim_end())?)
    }
}

/// A clap value parser for the name of a Kubernetes object, which will become part of a URL.
pub fn object_name(text: &str) -> Result<String, String> {
    if crate::names::is_dns_subdomain(text) {
        Ok(text.to_owned())
    } else {
        Err("a name has at most 253 lower-case letters, digits, and inner dashes and dots".into())
    }
}

/// Runs an async command that gives `()` or an [`ExitCode`].
pub fn execute<T: Termination>(
    command: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<ExitCode> {
    block_on(command).map(Termination::report)
}

/// Starts the async runtime for `work`, and does not wait for the tasks that it leaves behind.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let _ = rustls::crypto::CryptoProvider::clone(&crate::tls::PROVIDER).install_default();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        // Two even on one core, so that a busy plugin cannot hold up the Lease.
        .worker_threads(cores.clamp(2, MOST_WORKER_THREADS))
        .enable_all()
        .build()
        .context("cannot start threads")?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Prints why a command failed. A reader that has seen enough, such as `head`, is no failure.
pub fn fail(error: anyhow::Error) -> ExitCode {
    if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let red = anstyle::AnsiColor::Red.on_default().bold();
    let _ = writeln!(anstream::stderr(), "{red}error:{red:#} {error:#}");
    ExitCode::FAILURE
}
