//! The provider for OpenStack: Nova's servers, Neutron's routes and Octavia's balancers.

mod addresses;
mod balancers;
mod cloud;
mod config;
mod instances;
mod keystone;
mod ports;
mod routes;
#[cfg(test)]
mod tests;

use serde_json::Value;
use wasm_ccm_sdk::{Description, Diagnostics, Failure, Plugin, Setup};

use cloud::Cloud;

struct OpenStack {
    login: keystone::Settings,
    networking: addresses::Settings,
    router: Option<String>,
    balancers: balancers::Settings,
    warnings: Vec<String>,
}

wasm_ccm_sdk::export_plugin!(OpenStack: instances, routes, load_balancers, diagnostics);

impl Plugin for OpenStack {
    const SECRET_FIELDS: &[&str] =
        &["password", "trustee-password", "application-credential-secret", "token"];

    fn describe() -> Description {
        let summary = "OpenStack servers, Neutron routes and Octavia load balancers";
        Description::new("openstack", env!("CARGO_PKG_VERSION"), summary)
            .env(["OS_CCM_REGIONAL", "OS_CLOUD"])
    }

    fn new(config: &str) -> Result<Self, String> {
        let file = config::File::parse(config)?;
        Ok(Self {
            login: keystone::Settings::read(&file)?,
            networking: addresses::Settings::read(&file)?,
            router: file.text("route", "router-id"),
            balancers: balancers::Settings::read(&file)?,
            warnings: file.unknown_keys(),
        })
    }

    fn setup(&self) -> Result<Setup, String> {
        let (endpoints, warnings) = (self.login.endpoints()?, self.warnings.clone());
        // One list of servers answers for any number of Nodes.
        Ok(Setup { endpoints, warnings, ..Setup::default().batches(1000, 4) })
    }
}

impl Diagnostics for OpenStack {
    fn check(&self) -> Result<String, Failure> {
        let cloud = Cloud::open(&self.login)?;
        cloud::fetch::<Value>(cloud.nova("GET", "servers")?.query("limit", 1))?;
        cloud::fetch::<Value>(cloud.neutron("GET", "networks")?.query("limit", 1))?;
        let octavia = cloud.octavia("GET", "loadbalancers");
        let octavia = octavia.and_then(|list| cloud::fetch::<Value>(list.query("limit", 1)));
        let octavia = octavia.map_or_else(|failure| failure.message, |_| "Octavia too".into());
        Ok(format!("Nova and Neutron answer for {}; {octavia}", cloud.place()))
    }
}
