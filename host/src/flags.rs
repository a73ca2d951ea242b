//! The flags of a cloud-controller-manager, from Go's spellings to checked [`Settings`].

mod check;
mod controllers;
mod definition;
pub mod ignored;
mod spelling;

use std::ffi::OsString;

use anyhow::{anyhow, ensure};
use clap::{CommandFactory, Parser};
use wasm_ccm_base::settings::Settings;

pub use self::check::settings;
pub use self::definition::Flags;

/// The command line without its subcommands.
#[derive(Parser)]
#[command(name = "wasm-ccm", args_override_self = true)]
struct OnlyFlags {
    #[command(flatten)]
    flags: Flags,
}

/// The settings of a host with these flags, for a command that stands in for one.
pub fn host_settings(flags: Vec<OsString>) -> anyhow::Result<Settings> {
    ensure!(flags.is_empty() || starts_with_flag(&flags), "only the host's flags may follow --");
    let notices = &mut Vec::new();
    let flags = respell(flags, &OnlyFlags::command(), notices).map_err(anyhow::Error::msg)?;
    let parsed = OnlyFlags::try_parse_from(std::iter::once("wasm-ccm".into()).chain(flags))
        .map_err(|error| {
            anyhow!("{}", error.to_string().trim_start_matches("error: ").trim_end())
        })?;
    settings(parsed.flags, notices).map_err(anyhow::Error::msg)
}

/// These flags as `--name=value`, and the names of those that mean nothing here.
pub fn normal_flags(flags: &[OsString]) -> Result<spelling::Normal, String> {
    spelling::normalize(flags, &OnlyFlags::command())
}

/// The arguments as clap reads them. A subcommand's stay as they are.
pub fn respell(
    arguments: Vec<OsString>,
    command: &clap::Command,
    notices: &mut Vec<String>,
) -> Result<Vec<OsString>, String> {
    if !starts_with_flag(&arguments) {
        return Ok(arguments);
    }
    let normal = spelling::normalize(&arguments, command)?;
    if !normal.ignored.is_empty() {
        let names: Vec<_> = normal.ignored.iter().map(|name| format!("--{name}")).collect();
        notices.push(format!("ignoring flags that mean nothing here: {}", names.join(" ")));
    }
    Ok(normal.arguments.into_iter().map(OsString::from).collect())
}

fn starts_with_flag(arguments: &[OsString]) -> bool {
    arguments.first().is_some_and(|first| first.as_encoded_bytes().starts_with(b"-"))
}
