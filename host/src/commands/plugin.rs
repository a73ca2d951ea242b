//! `wasm-ccm plugin`: from an empty directory to a plugin in a cluster.

mod build;
mod inspect;
mod list;
mod new;
mod pack;
mod precompile;
pub(super) mod progress;
mod project;
mod push;
mod rollback;
mod test;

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
    Test(test::Args),
    Inspect(inspect::Args),
    Pack(pack::Args),
    Push(push::Args),
    List(list::Args),
    Rollback(rollback::Args),
    Precompile(precompile::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::New(args) => execute(async { new::run(args) }),
        Command::Build(args) => execute(async { build::run(args) }),
        Command::Test(args) => execute(test::run(args)),
        Command::Inspect(args) => execute(inspect::run(args)),
        Command::Pack(args) => execute(async { pack::run(args) }),
        Command::Push(args) => execute(push::run(args)),
        Command::List(args) => execute(list::run(args)),
        Command::Rollback(args) => execute(rollback::run(args)),
        Command::Precompile(args) => execute(precompile::run(args)),
    }
}
