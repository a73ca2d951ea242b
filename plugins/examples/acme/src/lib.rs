//! Nodes, lifecycle and routes on Acme, an imaginary cloud.

mod api;
mod instances;
mod routes;

use wasm_ccm_sdk::{Credential, Description, Endpoint, Plugin, Setup, config};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Acme {
    url: String,
}

impl Plugin for Acme {
    fn describe() -> Description {
        Description::new("acme", env!("CARGO_PKG_VERSION"), "Nodes and routes on Acme")
    }

    fn new(_text: &str) -> Result<Self, String> {
        config::read().map_err(|error| format!("the config must have a `url`: {error}"))
    }

    fn setup(&self) -> Result<Setup, String> {
        let token = Credential::bearer(["env:ACME_TOKEN"]);
        let endpoint = Endpoint::new(api::ENDPOINT, [&self.url]).credential(token);
        // One list answers for any number of Nodes, so large batches save requests.
        Ok(Setup::default().endpoint(endpoint).batches(500, 4))
    }
}

wasm_ccm_sdk::export_plugin!(Acme: instances, routes);

#[cfg(test)]
mod tests;
