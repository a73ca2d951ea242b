//! Finds the Proxmox VE virtual machine behind each Node, in one or several clusters.

mod addresses;
mod api;
mod config;
mod describe;
mod evidence;
mod ha;
mod identity;
mod locate;
mod quorum;
mod search;
mod smbios;
#[cfg(test)]
mod tests;

use wasm_ccm_sdk::{
    Description, Diagnostics, Failure, Instances, Node, Plugin, Query, Setup, Verdict,
};

use crate::api::Region;
use crate::config::Config;

/// One node a call, so that a dead host delays no other node. Proxmox has few API workers.
const CONCURRENCY: u32 = 16;

struct Proxmox {
    config: Config,
}

wasm_ccm_sdk::export_plugin!(Proxmox: instances, diagnostics);

impl Plugin for Proxmox {
    const SECRET_FIELDS: &'static [&'static str] = &["token_secret", "password"];

    fn describe() -> Description {
        Description::new("proxmox", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
    }

    fn new(config: &str) -> Result<Self, String> {
        Ok(Self { config: Config::parse(config)? })
    }

    fn setup(&self) -> Result<Setup, String> {
        let Config { endpoints, warnings, follow_migrations, .. } = &self.config;
        let mut setup =
            Setup { endpoints: endpoints.clone(), warnings: warnings.clone(), ..Setup::default() };
        if *follow_migrations {
            setup.options.push(("update-topology".into(), "true".into()));
        }
        Ok(setup.batches(1, CONCURRENCY))
    }
}

impl Instances for Proxmox {
    fn lookup(&self, query: &Query, nodes: &[Node]) -> Result<Vec<Verdict>, Failure> {
        Ok(nodes.iter().map(|node| locate::verdict(&self.config, query, node)).collect())
    }
}

impl Diagnostics for Proxmox {
    fn check(&self) -> Result<String, Failure> {
        let lines: Result<Vec<_>, _> = self.config.regions().map(check_region).collect();
        Ok(lines?.join("; "))
    }
}

fn check_region(region: Region) -> Result<String, Failure> {
    let version = region.version()?;
    let visible = region.guests(std::time::Duration::ZERO)?.len();
    let mut line = format!("region {region}: Proxmox VE {version}, {visible} guests visible");
    if !region.privileges("/vms")?.reaches_below("VM.Audit") {
        return Err(Failure::unauthorized(format!(
            "{line}, but with these rights the Node of a destroyed VM is never deleted: {}",
            evidence::RIGHTS_FIX
        )));
    }
    if !region.privileges("/")?.has("Sys.Audit") {
        line += ", no HA groups without Sys.Audit";
    }
    if !region.privileges("/pool")?.has("Pool.Audit") {
        line += ", no fact `pool` without Pool.Audit";
    }
    Ok(line)
}
