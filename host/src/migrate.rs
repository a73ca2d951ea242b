//! Turns a running Go cloud-controller-manager into values for the chart, and says what would differ.
//!
//! `find` reads the cluster. `takeover` decides without I/O, from what `upstream` knows of each CCM.

mod config;
mod environment;
mod find;
mod flags;
mod old;
mod preview;
pub mod report;
mod takeover;
mod upstream;

use std::time::Duration;

use wasm_ccm_base::settings::ApiSettings;

use self::report::Report;
use crate::doctor::Name;
use crate::doctor::api::Api;

const API_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Options {
    pub api: ApiSettings,
    /// The workloads to replace. If empty, all that run.
    pub names: Vec<Name>,
    pub preview: bool,
    /// For the preview, the text of a config file that the API server does not have.
    pub cloud_config: Option<String>,
}

pub async fn examine(options: &Options) -> anyhow::Result<Report> {
    let client = wasm_ccm_kube::client::connect(&options.api)?;
    let found = find::in_cluster(&Api { client, timeout: API_TIMEOUT }, &options.names).await?;
    let takeover = takeover::decide(&found)?;
    let preview =
        if options.preview { Some(preview::run(&takeover, options).await?) } else { None };
    Ok(Report { preview, ..takeover.report })
}

#[cfg(test)]
mod tests;
