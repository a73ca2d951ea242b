//! `./dev demo`: the real host and a real control plane, with simulated machines.

mod scenes;
pub mod stage;
pub mod view;

use clap::Parser;

use crate::stage::Stage;

/// Shows wasm-ccm at work on a private control plane.
#[derive(Parser)]
#[command(name = "./dev demo")]
struct Args {
    /// Leave everything running until Ctrl-C, to explore it with kubectl
    #[arg(long)]
    keep: bool,
}

#[tokio::main]
async fn main() {
    let args = Args::parse();
    let mut stage = Stage::start().await;
    scenes::play(&mut stage).await;
    if args.keep {
        stage.hand_over();
        tokio::signal::ctrl_c().await.expect("wait for Ctrl-C");
    } else {
        view::heading("Done");
        view::say("`./dev demo --keep` leaves this cluster running, to try kubectl on it.");
    }
}
