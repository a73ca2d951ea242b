//! The command line: a subcommand, or else the flags of a cloud-controller-manager.

mod check;
mod controllers;
mod flags;
mod ignored;
mod spelling;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use self::flags::Flags;
use crate::commands::{self, block_on};
use crate::settings::Settings;

const EXAMPLES: &str = "Examples:
  wasm-ccm --cloud-provider=talos --cloud-config=/etc/talos/ccm-config.yaml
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
    match parse(std::env::args_os().skip(1).collect()).unwrap_or_else(|error| error.exit()) {
        Invocation::Command(command) => command.run().unwrap_or_else(commands::fail),
        Invocation::Host(settings, notices) => {
            crate::logging::start(settings.logging);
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

/// The settings of a host with these flags, for a command that stands in for one.
pub fn host_settings(flags: Vec<OsString>) -> anyhow::Result<Settings> {
    match parse(flags) {
        Ok(Invocation::Host(settings, _)) => Ok(*settings),
        Ok(Invocation::Command(_)) => anyhow::bail!("only the host's flags may follow --"),
        Err(error) => {
            anyhow::bail!("{}", error.to_string().trim_start_matches("error: ").trim_end())
        }
    }
}

/// These flags as `--name=value`, and the names of those that mean nothing here.
pub(crate) fn normal_flags(flags: &[OsString]) -> Result<spelling::Normal, String> {
    spelling::normalize(flags, &Cli::command())
}

fn parse(mut arguments: Vec<OsString>) -> Result<Invocation, clap::Error> {
    let wrong = |text: String| clap::Error::raw(ErrorKind::InvalidValue, text + "\n");
    let mut notices = Vec::new();
    if arguments.first().is_some_and(|first| first.as_encoded_bytes().starts_with(b"-")) {
        let normal = spelling::normalize(&arguments, &Cli::command()).map_err(wrong)?;
        if !normal.ignored.is_empty() {
            let names: Vec<_> = normal.ignored.iter().map(|name| format!("--{name}")).collect();
            notices.push(format!("ignoring flags that mean nothing here: {}", names.join(" ")));
        }
        arguments = normal.arguments.into_iter().map(OsString::from).collect();
    }
    let cli = Cli::try_parse_from(std::iter::once("wasm-ccm".into()).chain(arguments))?;
    if let Some(command) = cli.command {
        return Ok(Invocation::Command(Box::new(command)));
    }
    let settings = check::settings(cli.flags, &mut notices).map_err(wrong)?;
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
