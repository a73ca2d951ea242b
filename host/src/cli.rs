//! The command line: a subcommand, or else the flags of a cloud-controller-manager.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use wasm_ccm_base::settings::Settings;

use crate::commands::{self, block_on};
use crate::flags::{self, Flags};

const EXAMPLES: &str = "Examples:
  wasm-ccm --cloud-provider=NAME --cloud-config=config.yaml
  wasm-ccm --host-config-map=wasm-ccm --plugin-namespace=kube-system

Flags take Go's spellings (-v=2, --leader-elect=false, --cloud_config). Other flags of the Go \
cloud-controller-managers are accepted and ignored, with a notice.";

/// A Kubernetes cloud-controller-manager whose providers and labeling policies are WebAssembly
/// components. Without a command it runs the controllers.
#[derive(Parser)]
#[command(name = "wasm-ccm", version, after_help = EXAMPLES, max_term_width = 110)]
#[command(args_conflicts_with_subcommands = true, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write, test, pack and manage plugins
    Plugin(commands::plugin::Args),
    /// Show what applying plugin ConfigMaps would change on each node
    Plan(commands::plan::Args),
    /// Show who claims a node, its facts, who set each label and taint, and why it waits
    Explain(commands::explain::Args),
    /// Give nodes the zone and region that their provider reports
    Repair(commands::repair::Args),
    /// Show each pool of pod ranges, its holders, and any overlap (which exits with 1)
    Ipam(commands::ipam::Args),
    /// Check an install, and print the fix for each failure (which exits with 1)
    Doctor(commands::doctor::Args),
    /// Print the Helm values that replace a running Go CCM, and what would differ
    Migrate(commands::migrate::Args),
    /// Ask a host over its --probe-socket whether it is live or ready (if not, exits with 1)
    Probe(commands::probe::Args),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Nothing has been started yet. An async command goes through [`commands::execute`].
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Plugin(args) => commands::plugin::run(args),
            Self::Plan(args) => commands::execute(commands::plan::run(args)),
            Self::Explain(args) => commands::execute(commands::explain::run(args)),
            Self::Repair(args) => commands::execute(commands::repair::run(args)),
            Self::Ipam(args) => commands::execute(commands::ipam::run(args)),
            Self::Doctor(args) => commands::execute(commands::doctor::run(args)),
            Self::Migrate(args) => commands::execute(commands::migrate::run(args)),
            Self::Probe(args) => commands::probe::run(args),
            Self::Completions { shell } => print_completions(shell),
        }
    }
}

enum Invocation {
    Command(Box<Command>),
    /// With notices for the log.
    Host(Box<Settings>, Vec<String>),
}

pub fn main() -> ExitCode {
    if let Some(code) = wasm_ccm_sandbox::compiler::run_if_asked() {
        return code;
    }
    wasm_ccm_plugins::builtin::register(crate::builtin::BUILTINS);
    match parse(std::env::args_os().skip(1).collect()).unwrap_or_else(|error| error.exit()) {
        Invocation::Command(command) => command.run().unwrap_or_else(commands::fail),
        Invocation::Host(settings, notices) => {
            wasm_ccm_base::logging::start(settings.logging);
            for notice in notices {
                tracing::info!("{notice}");
            }
            match block_on(crate::run::run(*settings)) {
                Ok(()) => ExitCode::SUCCESS,
                Err(error) => {
                    tracing::error!("{error:#}");
                    ExitCode::FAILURE
                }
            }
        }
    }
}

fn parse(arguments: Vec<OsString>) -> Result<Invocation, clap::Error> {
    let wrong = |text: String| clap::Error::raw(ErrorKind::InvalidValue, text + "\n");
    let mut notices = Vec::new();
    let arguments = flags::respell(arguments, &Cli::command(), &mut notices).map_err(wrong)?;
    let cli = Cli::try_parse_from(std::iter::once("wasm-ccm".into()).chain(arguments))?;
    if let Some(command) = cli.command {
        return Ok(Invocation::Command(Box::new(command)));
    }
    let settings = flags::settings(cli.flags, &mut notices).map_err(wrong)?;
    Ok(Invocation::Host(Box::new(settings), notices))
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    // The generator panics when its output is closed, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "wasm-ccm", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests;
