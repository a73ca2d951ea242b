//! The provider for Google Compute Engine: nodes in every zone, pod routes and L4 balancers.

mod balancer;
mod compute;
mod config;
mod endpoints;
mod flags;
mod instances;
mod inventory;
mod listing;
mod machine;
mod names;
mod operation;
mod placement;
mod routes;
#[cfg(test)]
mod tests;

use wasm_ccm_sdk::{Description, Diagnostics, Failure, Plugin, Setup};

use config::Config;
use placement::Placement;

/// One list serves a whole batch, so the larger the batch the fewer the reads.
const BATCH_SIZE: u32 = 1000;
const CONCURRENCY: u32 = 8;

struct Gce {
    config: Config,
}

impl Plugin for Gce {
    fn describe() -> Description {
        Description::new("gce", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            .env([endpoints::METADATA_HOST])
    }

    fn new(config: &str) -> Result<Self, String> {
        Ok(Self { config: Config::parse(config)? })
    }

    fn setup(&self) -> Result<Setup, String> {
        let setup = Setup {
            endpoints: endpoints::wanted(&self.config)?,
            warnings: self.config.warnings.clone(),
            // An instance group rebuilds a machine under its name, and so under its provider ID.
            options: vec![("replacement".into(), "adopt".into())],
            ..Setup::default()
        };
        Ok(setup.batches(BATCH_SIZE, CONCURRENCY))
    }
}

impl Diagnostics for Gce {
    fn check(&self) -> Result<String, Failure> {
        let placement = Placement::find(&self.config)?;
        for project in &placement.projects {
            if !inventory::has_machines(project)? {
                let fix = "check project-id and projects in gce.conf";
                return Err(Failure::permanent(format!(
                    "project {project} has no machines: {fix}"
                )));
            }
        }
        Ok(format!("listed machines; new nodes are searched in {}", placement.describe()))
    }
}

wasm_ccm_sdk::export_plugin!(Gce: instances, routes, load_balancers, diagnostics);
