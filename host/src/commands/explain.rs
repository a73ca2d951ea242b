//! `wasm-ccm explain NODE`.

use std::ffi::OsString;

use super::plugin::progress;
use super::{ClusterArgs, Output, object_name};
use crate::explain::{Explanation, explain};
use crate::query::{self, Question};
use crate::{cli, run};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasm-ccm explain worker-1
  wasm-ccm explain worker-1 -- --cloud-provider=talos --cloud-config=ccm-config.yaml")]
pub struct Args {
    #[arg(value_parser = object_name)]
    node: String,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
    /// Run the plugins here, as a host with these flags would, instead of asking the leader
    #[arg(last = true, value_name = "HOST FLAGS")]
    host_flags: Vec<OsString>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let work = async {
        if args.host_flags.is_empty() {
            let question = Question::Explain { node: args.node.clone() };
            return query::ask::<Explanation>(
                &args.cluster.connect()?,
                &args.cluster.namespace,
                &question,
            )
            .await;
        }
        let mut settings = cli::host_settings(args.host_flags.clone())?;
        settings.api.kubeconfig = settings.api.kubeconfig.or(args.cluster.kubeconfig.clone());
        settings.api.context = settings.api.context.or(args.cluster.context.clone());
        explain(&run::onlooker(settings).await?, &args.node).await
    };
    let explanation = progress::during(format!("Asking about {}", args.node), work).await?;
    args.output.print(&explanation, ToString::to_string)
}
