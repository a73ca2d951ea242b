//! `./dev cluster`: the image and the chart under real kubelets, on machines of a simulated cloud.

mod artifacts;
mod cloud;
mod cluster;
mod enclosure;
mod machine;
mod manual;
mod scenarios;
mod steps;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use futures::StreamExt;

use crate::artifacts::Artifacts;
use crate::scenarios::Scenario;

/// Installs wasm-ccm in clusters of real nodes, each in namespaces of its own. Needs root.
#[derive(Parser)]
#[command(name = "./dev cluster")]
struct Args {
    /// What to run [default: all, or talos with --keep]
    scenarios: Vec<Scenario>,
    /// Only install, and open a shell in that cluster, which ends with the shell
    #[arg(long)]
    keep: bool,
    /// The host to put into the image [default: the debug build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// The host to run under the released chart, before the upgrade [default: the same]
    #[arg(long, value_name = "FILE")]
    released_binary: Option<PathBuf>,
    /// How many clusters run at once [default: one more than there are cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    jobs: Option<u16>,
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    let artifacts = Artifacts::locate(args.binary, args.released_binary)?;
    if let Some(scenario) = enclosure::own_scenario() {
        steps::begin(scenario);
        if args.keep {
            scenario.keep(&artifacts).await
        } else {
            scenario.run(&artifacts).await
        }
        return Ok(ExitCode::SUCCESS);
    }

    let scenarios = match (args.keep, args.scenarios.len()) {
        (true, 0) => vec![Scenario::Talos],
        (true, 2..) => anyhow::bail!("--keep opens one cluster: name one scenario"),
        (false, 0) => Scenario::value_variants().to_vec(),
        _ => args.scenarios,
    };
    enclosure::check().await?;
    artifacts.build_images().await;
    if !args.keep && scenarios.contains(&Scenario::Talos) {
        artifacts.build_plugins().await;
    }

    let cores = std::thread::available_parallelism()?.get();
    let runs = futures::stream::iter(scenarios)
        .map(|scenario| async move { (scenario, enclosure::run(scenario).await) })
        .buffer_unordered(args.jobs.map_or(cores + 1, usize::from));
    let mut code = ExitCode::SUCCESS;
    for (scenario, outcome) in runs.collect::<Vec<_>>().await {
        match outcome {
            Ok(()) => println!("{scenario}: ok"),
            Err(error) => {
                println!("{scenario}: FAILED: {error:#}");
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}
