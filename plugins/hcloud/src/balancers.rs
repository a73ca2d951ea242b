//! Load balancers. Each call reads the cloud, plans the missing changes and makes as many as fit.

mod attachment;
mod certificates;
mod dry_run;
mod model;
mod notes;
mod ownership;
mod plan;
mod ports;
mod source_ranges;
mod spec;
mod sync;
mod targets;
mod unmet;

use serde_json::{Value, json};
use wasm_ccm_sdk::{Ensured, Failure, LoadBalancers, Needs, Node, Progress, Service, log, step};

use crate::Hcloud;
use crate::api::{self, Api, Error};
use model::LoadBalancer;
use ownership::{OWNER_LABEL, owned};
pub use spec::{DEFAULTS, check_defaults};
use sync::Pass;

impl LoadBalancers for Hcloud {
    fn needs(&self) -> Needs {
        let needs = Needs { enabled: self.settings.balancers, ..Needs::default() };
        needs.promise("keeps-backends").promise("dry-run")
    }

    fn ensure(&self, service: &Service, backends: &[Node]) -> Result<Ensured, Failure> {
        let api = &Api::for_service(service);
        step::ensured(Pass { api, settings: &self.settings, service, backends }.run())
    }

    fn delete(&self, service: &Service) -> Result<Progress, Failure> {
        step::progress(remove(&Api::for_service(service), service))
    }
}

fn remove(api: &Api, service: &Service) -> Result<(), Error> {
    // The token may change between any two requests, so a balancer counts as missing only if it
    // is so both before and after a check of the project.
    let list = || owned::<LoadBalancer>(api, "load_balancers", service);
    let mut balancers = list()?;
    if balancers.is_empty() {
        ownership::check_project(api, service)?;
        balancers = list()?;
    }
    for mut balancer in balancers {
        let request = if balancer.protection.delete {
            log::info(format!(
                "balancer {:?} is protected, so it is kept and released",
                balancer.name
            ));
            balancer.labels.remove(OWNER_LABEL);
            api::change("PUT", balancer.path(), &json!({"labels": balancer.labels}))
        } else {
            api::change("DELETE", balancer.path(), &Value::Null)
        };
        match api.apply(request) {
            Err(error) if error.is("not_found") => {
                let message =
                    format!("balancer {:?} was listed, but then not found", balancer.name);
                return Err(Failure::retryable(message).into());
            }
            result => drop(result?),
        }
    }
    certificates::remove_all(api, service)
}
