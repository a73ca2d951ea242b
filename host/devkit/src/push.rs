//! `wasm-ccm plugin push`: uploads a component to an OCI registry.

use std::path::PathBuf;

use anyhow::Context;
use serde::Serialize;
use wasm_ccm_base::output::Output;
use wasm_ccm_base::progress;
use wasm_ccm_egress::Connector;
use wasm_ccm_egress::oci::{self, Destination, Login};

use crate::project::Project;

/// Upload a plugin to an OCI registry, and print the source that names it
///
/// Credentials are those of `docker login`: config.json in DOCKER_CONFIG or ~/.docker, with its
/// credential helpers.
#[derive(clap::Args)]
#[command(after_help = "Example:
  source=$(wasm-ccm plugin push . oci://registry.example/team-labels:v1)
  wasm-ccm plugin pack --source $source | kubectl apply -f -")]
pub struct Args {
    /// A plugin's directory, or a component file: plain, gzip or zstd
    plugin: PathBuf,
    /// Where to put it; the tag is `latest` unless given
    #[arg(value_name = "oci://REGISTRY/REPOSITORY[:TAG]")]
    destination: Destination,
    /// Use HTTP without TLS. A registry on loopback does not need this
    #[arg(long)]
    plain_http: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Pushed {
    /// For `plugin.yaml`.
    source: String,
    /// Of the component, for a grant's `trust`.
    digest: String,
    size: usize,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Args { plugin, destination, plain_http, output } = args;
    let code = Project::open(&plugin)?.code()?;
    let repository = destination.repository();
    let login = match docker_config() {
        Some(path) => Login::from_docker(&path, repository)
            .await
            .with_context(|| format!("cannot get credentials through {}", path.display()))?,
        None => None,
    };

    let size = indicatif::HumanBytes(code.size() as u64);
    let connector = Connector::new(None, String::new());
    let pushing = oci::push(code.unpack()?.into(), &destination, login, plain_http, &connector);
    let pushed = progress::during(format!("Pushing {size} to {repository}"), pushing).await;
    let source = pushed.map_err(|error| {
        if error.is::<oci::Refused>() {
            anyhow::anyhow!("{error:#}; run `docker login {}`", repository.registry())
        } else {
            error
        }
    });
    let source = source.with_context(|| format!("cannot push to {repository}"))?.to_string();

    if !output.is_json() {
        anstream::eprintln!(
            "Pushed {size}; the code's digest is {}.\nAdd \"{repository}\" to the plugin's \
             `registries` in the host config, and set this as `source` in its plugin.yaml:",
            code.digest()
        );
    }
    let pushed = Pushed { source, digest: code.digest().into(), size: code.size() };
    output.print(&pushed, |pushed| pushed.source.clone())
}

fn docker_config() -> Option<PathBuf> {
    let given =
        std::env::var_os("DOCKER_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
    Some(given.or_else(|| Some(std::env::home_dir()?.join(".docker")))?.join("config.json"))
}
