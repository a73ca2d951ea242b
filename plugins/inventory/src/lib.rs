//! The `inventory` plugin: a provider and a policy over any JSON list of machines.

mod api;
mod config;
mod field;
mod list;
mod matching;
mod paging;
mod policy;
mod provider;
mod record;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;

use wasm_ccm_sdk::config::refuse_foreign;
use wasm_ccm_sdk::{Description, Diagnostics, Failure, Plugin, Setup, settings};

use crate::config::Config;
use crate::list::List;

/// Every call decodes the whole list, so many nodes should share one.
const BATCH_SIZE: u32 = 500;
const CONCURRENCY: u32 = 2;

struct Inventory {
    config: Config,
    /// A policy is asked node by node, and reads the list for the first.
    list: OnceCell<Result<List, Failure>>,
}

impl Plugin for Inventory {
    fn describe() -> Description {
        Description::new("inventory", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
    }

    fn new(config: &str) -> Result<Self, String> {
        refuse_foreign(config, &[])?;
        let config = Config::parse(config).map_err(|mistake| mistake.to_string())?;
        Ok(Self { config, list: OnceCell::new() })
    }

    fn setup(&self) -> Result<Setup, String> {
        let roles = settings::option("roles").unwrap_or_default();
        let warnings = self.config.check_roles(&roles.split(',').collect::<Vec<_>>())?;
        let setup = Setup { warnings, ..Setup::default() };
        Ok(setup.endpoint(self.config.api.endpoint()).batches(BATCH_SIZE, CONCURRENCY))
    }
}

impl Diagnostics for Inventory {
    fn check(&self) -> Result<String, Failure> {
        let list = List::shared(&self.config, self.config.max_age)?;
        Ok(format!("{} lists {}", self.config.api.url, list.summary()))
    }
}

wasm_ccm_sdk::export_plugin!(Inventory: instances, policy, diagnostics);
