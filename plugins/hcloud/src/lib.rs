//! The provider for Hetzner Cloud and Robot servers: instances, routes and load balancers.

mod api;
mod balancers;
mod describe;
mod history;
mod instances;
mod network;
mod project;
mod provider_id;
mod robot;
mod routes;
mod servers;
mod settings;
#[cfg(test)]
mod tests;

use std::time::Duration;

use wasm_ccm_sdk::{Credential, Description, Diagnostics, Endpoint, Failure, Plugin, Setup};

use api::Api;
use settings::Settings;

struct Hcloud {
    settings: Settings,
}

wasm_ccm_sdk::export_plugin!(Hcloud: instances, routes, load_balancers, diagnostics);

/// The variable itself, else the file that its `_FILE` twin names.
fn secret_sources(variable: &str) -> [String; 2] {
    [format!("env:{variable}"), format!("env-file:{variable}_FILE")]
}

impl Plugin for Hcloud {
    fn describe() -> Description {
        let summary = "Hetzner Cloud and Robot servers, network routes and load balancers";
        Description::new("hcloud", env!("CARGO_PKG_VERSION"), summary).env(settings::variables())
    }

    fn new(config: &str) -> Result<Self, String> {
        Ok(Self { settings: Settings::read(config)? })
    }

    fn setup(&self) -> Result<Setup, String> {
        balancers::check_defaults(&self.settings.variables)?;
        let token = Credential::bearer(secret_sources("HCLOUD_TOKEN"));
        let cloud = Endpoint::new(api::ENDPOINT, [&self.settings.url]).credential(token);
        // One list of servers answers for any number of nodes.
        let mut setup = Setup::default().endpoint(cloud).batches(500, 4);
        if let Some(robot) = &self.settings.robot {
            let login = Credential::new("basic")
                .secret("username", secret_sources("ROBOT_USER"))
                .secret("password", secret_sources("ROBOT_PASSWORD"));
            setup = setup.endpoint(Endpoint::new(robot::ENDPOINT, [&robot.url]).credential(login));
        }
        setup.warnings = self.settings.warnings();
        Ok(setup)
    }
}

impl Diagnostics for Hcloud {
    fn check(&self) -> Result<String, Failure> {
        let api = Api::urgent();
        let mut parts = vec![format!("the project has {} servers", servers::count(&api)?)];
        if let Some(name) = &self.settings.network {
            let network = network::fetch(&api, name)?;
            parts.push(format!("network {name} has {} routes", network.routes.len()));
        }
        if let Some(robot) = &self.settings.robot {
            parts.push(match robot.servers(Duration::ZERO)? {
                Some(servers) => format!("Robot has {} servers", servers.len()),
                None => "Robot has no login".to_owned(),
            });
        }
        let budget = api::BUDGET.remaining();
        parts.extend(budget.map(|(left, limit)| format!("{left} of {limit} requests are left")));
        Ok(parts.join("; "))
    }
}
