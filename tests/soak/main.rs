//! `./dev soak`: three replicas under churn and faults, judged by a checker of its own.

mod checker;
mod churn;
mod clouds;
mod faults;
#[path = "../e2e/fixtures.rs"]
mod fixtures;
mod history;
mod observe;
mod plugins;
mod replicas;
mod report;
mod rounds;
mod sabotage;
mod settings;
mod world;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Parser;
use wasm_ccm_harness as support;

use crate::report::Report;
use crate::sabotage::Sabotage;
use crate::world::World;

/// Runs three replicas under churn and faults, and checks the invariants. docs/soak.md has the method.
#[derive(Parser)]
#[command(name = "./dev soak")]
struct Args {
    /// Chooses the churn, and the order and length of the faults [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Start rounds for this long. One always runs, and each injects every fault
    #[arg(long, value_name = "M", default_value_t = 10)]
    minutes: u32,
    /// Soak this binary [default: target/debug/wasm-ccm]
    #[arg(long, value_name = "PATH")]
    host: Option<PathBuf>,
    /// Make the host wrong from outside, and succeed only if the checker names the invariant
    #[arg(long = "break", value_name = "HOW", conflicts_with = "minutes")]
    sabotage: Option<Sabotage>,
    /// Where a failed run leaves its logs, in a directory of its own [default: target/soak]
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    support::start_over_isolated().await?;

    // This program is TARGET/debug/examples/soak.
    let program = std::env::current_exe()?;
    let target =
        program.ancestors().nth(3).context("this program is outside a target directory")?;
    let host = args.host.unwrap_or_else(|| target.join("debug/wasm-ccm"));
    let host = std::path::absolute(host)?;
    ensure!(host.is_file(), "{} is missing", host.display());
    let seed = args.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let logs = args.logs.unwrap_or_else(|| target.join("soak"));
    let logs = logs.join(format!("{seed}-{}", std::process::id()));
    std::fs::create_dir_all(&logs).with_context(|| format!("cannot make {}", logs.display()))?;

    println!("Soaking {} with --seed {seed}", host.display());
    let world = World::start(host, logs, args.sabotage).await;
    let soak = async {
        match args.sabotage {
            Some(sabotage) => sabotage.run(&world, seed).await,
            None => rounds::run(&world, seed, Duration::from_mins(args.minutes.into())).await,
        }
    };
    tokio::select! {
        () = soak => {}
        never = observe::run(&world) => match never {},
    }

    let report = Report::of(&world.history());
    println!("\n{report}");
    let passed = match args.sabotage {
        Some(sabotage) => sabotage.is_caught(&report),
        None => report.passes(),
    };
    if passed {
        std::fs::remove_dir_all(&world.logs)?;
    } else {
        world.keep_evidence();
    }
    match (passed, args.sabotage) {
        (true, None) => println!("Passed with --seed {seed}."),
        (true, Some(it)) => println!("Caught: the host broke invariant {}.", it.invariant() as u8),
        (false, _) => println!("FAILED with --seed {seed}. Logs: {}", world.logs.display()),
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
