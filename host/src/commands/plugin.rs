//! `wasm-ccm plugin`: from an empty directory to a plugin in a cluster.

mod guard;
mod list;
mod rollback;
pub(super) mod status;
mod wait;

use std::process::ExitCode;

use wasm_ccm_devkit::{build, conformance, inspect, new, pack, precompile, push, test};

use super::execute;
use crate::builtin::SDK_FILES;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    New(new::Args),
    Build(build::Args),
    Test(test::Args),
    Conformance(conformance::Args),
    Inspect(inspect::Args),
    Pack(pack::Args),
    Push(push::Args),
    List(list::Args),
    Wait(wait::Args),
    /// Run a plugin's canary on all nodes
    Promote(rollback::Args),
    /// Withdraw a plugin's canary or refused version, or else return to its previous version, until its ConfigMap next changes
    Rollback(rollback::Args),
    Approve(guard::ApproveArgs),
    /// Freeze a plugin's labels, annotations, taints and addresses on initialized nodes
    Pause(guard::Args),
    /// Let a paused plugin change nodes again
    Resume(guard::Args),
    Precompile(precompile::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::New(args) => execute(async { new::run(args, SDK_FILES) }),
        Command::Build(args) => execute(async { build::run(args) }),
        Command::Test(args) => execute(test::run(args)),
        Command::Conformance(args) => execute(conformance::run(args)),
        Command::Inspect(args) => execute(inspect::run(args)),
        Command::Pack(args) => execute(async { pack::run(args) }),
        Command::Push(args) => execute(push::run(args)),
        Command::List(args) => execute(list::run(args)),
        Command::Wait(args) => execute(wait::run(args)),
        Command::Promote(args) => execute(rollback::promote(args)),
        Command::Rollback(args) => execute(rollback::rollback(args)),
        Command::Approve(args) => execute(guard::approve(args)),
        Command::Pause(args) => execute(guard::set_paused(args, true)),
        Command::Resume(args) => execute(guard::set_paused(args, false)),
        Command::Precompile(args) => execute(precompile::run(args)),
    }
}
