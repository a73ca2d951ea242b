//! Load balancers. Each call reads the cloud, plans the missing changes and makes as many as fit.

mod attachment;
mod certificates;
mod model;
mod plan;
mod ports;
mod selector;
mod spec;
mod targets;

use serde_json::{Value, json};
use wasm_ccm_sdk::{
    Balancer, Ensured, Failure, FailureKind, Ingress, LoadBalancers, Needs, Node, Progress,
    Service, Warning, cache, log, value_of,
};

use crate::api::{self, Api, Error};
use crate::provider_id::ProviderId;
use crate::{Hcloud, network, project};
use model::LoadBalancer;
use plan::{Step, Wanted};
use spec::Spec;
pub use spec::{DEFAULTS, check_defaults};

/// Marks a balancer or a managed certificate as a Service's. It alone permits a deletion.
const OWNER_LABEL: &str = "hcloud-ccm/service-uid";

impl LoadBalancers for Hcloud {
    fn needs(&self) -> Needs {
        Needs { enabled: self.settings.balancers, ..Needs::default() }
    }

    fn ensure(&self, service: &Service, backends: &[Node]) -> Result<Ensured, Failure> {
        let spec = Spec::read(service, &self.settings.variables).map_err(Failure::permanent)?;
        if spec.needs_network() && self.settings.network.is_none() {
            return Err(Failure::permanent(
                "use-private-ip, disable-public-network and private-ipv4 need a network: set HCLOUD_NETWORK",
            ));
        }
        match self.converge(&Api::urgent(), service, &spec, backends) {
            Ok(balancer) => Ok(Ensured::Ready(balancer)),
            Err(error) => error.into_pending().map(Ensured::Pending),
        }
    }

    fn delete(&self, service: &Service) -> Result<Progress, Failure> {
        api::progress(remove(&Api::urgent(), service))
    }
}

impl Hcloud {
    fn converge(
        &self,
        api: &Api,
        service: &Service,
        spec: &Spec,
        backends: &[Node],
    ) -> Result<Balancer, Error> {
        let mut balancer = match owned::<LoadBalancer>(api, "load_balancers", service)?.as_slice() {
            [] => adopt_or_create(api, service, spec)?,
            [balancer] => balancer.clone(),
            [first, second, ..] => {
                return Err(Error::Failed(Failure::permanent(format!(
                    "balancers {:?} and {:?} both have this Service's label {OWNER_LABEL}: remove it from one",
                    first.name, second.name
                ))));
            }
        };
        let is_attached =
            |id| balancer.private_net.iter().any(|attachment| attachment.network == id);
        let network = self
            .settings
            .network
            .as_ref()
            .map(|it| network::id(api, it, is_attached))
            .transpose()?;
        let certificates = certificates::provide(api, service, spec)?;

        let mut unmoved = None;
        if let Some(network) = network.filter(|id| attachment::must_move(spec, *id, &balancer)) {
            unmoved = attachment::relocate(api, spec, network, &balancer)?;
            balancer = reread(api, &balancer)?;
        }

        let mut outcomes: Vec<(Step, Option<Warning>)> = Vec::new();
        let warnings = loop {
            let mut warnings: Vec<_> = spec.warnings.iter().chain(&unmoved).cloned().collect();
            let chooser =
                targets::Chooser { api, spec, network, robot: self.settings.robot.as_ref() };
            let wanted = Wanted {
                network: network.filter(|_| unmoved.is_none()),
                ports: ports::wanted(service, spec, &balancer, &certificates.ids, &mut warnings),
                targets: chooser.choose(&balancer, backends, &mut warnings)?,
            };
            let tried = outcomes.len();
            for step in plan::steps(spec, &wanted, &balancer) {
                // No step is sent twice, so one that the API refuses or alters cannot loop.
                match outcomes.iter().find(|(known, _)| *known == step) {
                    Some((_, refusal)) => {
                        warnings.push(refusal.clone().unwrap_or_else(|| step.without_effect()))
                    }
                    None => outcomes.push((step.clone(), take(api, &balancer, &step)?)),
                }
            }
            if outcomes.len() == tried {
                break warnings;
            }
            balancer = reread(api, &balancer)?;
        };
        let warnings = [warnings, spec.mismatches(&balancer), certificates.settle(api)?].concat();
        Ok(Balancer { ingress: ingress(spec, &balancer), warnings })
    }
}

fn reread(api: &Api, balancer: &LoadBalancer) -> Result<LoadBalancer, Error> {
    Ok(api::part(&api.send(api::get(balancer.path()))?, "load_balancer")?)
}

/// Makes one change. If the balancer can do without it, a refusal is only a warning.
fn take(api: &Api, balancer: &LoadBalancer, step: &Step) -> Result<Option<Warning>, Error> {
    match (api.apply(step.request(balancer)), step.reason_if_refused) {
        (Ok(_), _) => Ok(None),
        (Err(Error::Refused { failure, .. }), Some(reason))
            if failure.kind == FailureKind::Permanent =>
        {
            Ok(Some(Warning::new(reason, format!("{}: {}", step.body, failure.message))))
        }
        (Err(error), _) => Err(error),
    }
}

/// The balancers or certificates that carry the Service's label.
fn owned<T: serde::de::DeserializeOwned>(
    api: &Api,
    kind: &str,
    service: &Service,
) -> Result<Vec<T>, Failure> {
    let selector = format!("{OWNER_LABEL}={}", service.uid);
    let mut items: Vec<Value> = api.list(api::get(kind).query("label_selector", selector))?;
    // What is deleted must not rest on the server's filter alone.
    items.retain(|item| item["labels"][OWNER_LABEL] == service.uid);
    api::part(&json!({kind: items}), kind)
}

/// Finding no balancer means something only in the project that holds the cluster's servers.
fn check_project(api: &Api, service: &Service) -> Result<(), Failure> {
    let ids = value_of(&service.options, "provider-ids").unwrap_or_default().split(',');
    project::require_any(
        api,
        &ids.filter_map(|id| ProviderId::parse(id).cloud()).collect::<Vec<_>>(),
    )
}

fn adopt_or_create(api: &Api, service: &Service, spec: &Spec) -> Result<LoadBalancer, Error> {
    check_project(api, service)?;
    let name = spec.name.as_ref().unwrap_or(&service.balancer_name);
    let _only_claimant = cache::lock(&format!("balancer/{name}"));
    let request = match api.named::<LoadBalancer>("load_balancers", name)? {
        Some(mut balancer) => {
            let owner = balancer.labels.insert(OWNER_LABEL.to_owned(), service.uid.clone());
            if let Some(owner) = owner.filter(|owner| *owner != service.uid) {
                return Err(Error::Failed(Failure::permanent(format!(
                    "the balancer {name:?} belongs to the Service with UID {owner}, which may be in \
                     another cluster: choose another name, or remove its label {OWNER_LABEL} to hand it over"
                ))));
            }
            api::change("PUT", balancer.path(), &json!({"labels": balancer.labels}))
        }
        None => api::change("POST", "load_balancers", &plan::creation(spec, name, &service.uid)?),
    };
    let created: LoadBalancer = api::part(&api.apply(request)?, "load_balancer")?;
    // The addresses may be assigned only by the action.
    reread(api, &created)
}

fn remove(api: &Api, service: &Service) -> Result<(), Error> {
    // The token may change between any two requests, so a balancer counts as missing only if it
    // is so both before and after a check of the project.
    let list = || owned::<LoadBalancer>(api, "load_balancers", service);
    let mut balancers = list()?;
    if balancers.is_empty() {
        check_project(api, service)?;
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

fn ingress(spec: &Spec, balancer: &LoadBalancer) -> Vec<Ingress> {
    if let Some(hostname) = &spec.hostname {
        return vec![Ingress { ip: None, hostname: Some(hostname.clone()), proxy: false }];
    }
    let public = &balancer.public_net;
    let ipv4 = public.ipv4.ip.clone().filter(|_| public.enabled);
    let ipv6 = public.ipv6.ip.clone().filter(|_| public.enabled && spec.show_ipv6);
    let private =
        balancer.private_net.iter().filter(|_| spec.show_private).map(|it| it.ip.to_string());
    let proxy = balancer.services.iter().any(|service| service["proxyprotocol"] == true);
    let ips = ipv4.into_iter().chain(ipv6).chain(private);
    ips.map(|ip| Ingress { ip: Some(ip), hostname: None, proxy }).collect()
}
