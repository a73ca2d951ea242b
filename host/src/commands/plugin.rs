//! `wasm-ccm plugin`: from an empty directory to a plugin in a cluster.

mod build;
mod inspect;
mod new;
mod pack;
mod precompile;
mod progress;
mod project;
mod push;

use std::process::ExitCode;

use super::execute;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    New(new::Args),
    Build(build::Args),
    Inspect(inspect::Args),
    Pack(pack::Args),
    Push(push::Args),
    Precompile(precompile::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::New(args) => execute(async { new::run(args) }),
        Command::Build(args) => execute(async { build::run(args) }),
        Command::Inspect(args) => execute(inspect::run(args)),
        Command::Pack(args) => execute(async { pack::run(args) }),
        Command::Push(args) => execute(push::run(args)),
        Command::Precompile(args) => execute(precompile::run(args)),
    }
}
