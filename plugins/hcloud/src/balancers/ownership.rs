//! Which balancer is a Service's, and whether one that is not found may be made anew.

use serde_json::{Value, json};
use wasm_ccm_sdk::provider_id::ProviderId;
use wasm_ccm_sdk::{Failure, Service};

use super::model::LoadBalancer;
use super::notes::Record;
use crate::api::{self, Api};
use crate::{history, project, provider_id};

/// Marks a balancer or a managed certificate as a Service's. It alone permits a deletion.
pub const OWNER_LABEL: &str = "hcloud-ccm/service-uid";

/// The balancers or certificates that carry the Service's label.
pub fn owned<T: serde::de::DeserializeOwned>(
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

/// Whether a balancer without the Service's label serves it already. The Hetzner CCM finds a
/// balancer by name, and leaves the label of a Service that was since recreated.
pub fn is_inherited(service: &Service, balancer: &LoadBalancer) -> bool {
    let is_unclaimed = match balancer.labels.get(OWNER_LABEL) {
        None => true,
        Some(owner) => service
            .option("service-uids")
            .is_some_and(|living| living.split(',').all(|uid| uid != owner)),
    };
    // A host name says nothing of the balancer behind it, but a node port is one Service's alone.
    let leads_here = service.ports.iter().any(|port| {
        balancer.service(port.port).is_some_and(|it| it["destination_port"] == port.node_port)
    });
    is_unclaimed
        && service.ingress.iter().any(|ingress| match &ingress.ip {
            Some(ip) => balancer.addresses().contains(ip),
            None => leads_here,
        })
}

/// Fails if the balancer is labelled for another Service.
pub fn require_unlabelled(service: &Service, balancer: &LoadBalancer) -> Result<(), Failure> {
    match balancer.labels.get(OWNER_LABEL) {
        Some(owner) if *owner != service.uid => Err(Failure::permanent(format!(
            "the balancer {:?} belongs to the Service with UID {owner}, which may be in another \
             cluster: choose another name, or remove its label {OWNER_LABEL} to hand it over",
            balancer.name
        ))),
        _ => Ok(()),
    }
}

/// Finding no balancer means something only in the project in which it was made.
pub fn check_project(api: &Api, service: &Service) -> Result<(), Failure> {
    let Service { namespace, name, .. } = service;
    if let Some(Record { balancer: id, .. }) = Record::read(service) {
        let is_here = api.find::<Value>(format!("load_balancers/{id}"), "load_balancer")?.is_some();
        if is_here || history::BALANCERS.deleted(api, &[id])?.contains(&id) {
            return Ok(());
        }
        return Err(Failure::unauthorized(format!(
            "balancer {id} is neither found nor deleted in the token's project, so it is in another \
             project: correct HCLOUD_TOKEN, or give the balancer up with `kubectl annotate service \
             -n {namespace} {name} wasm-ccm.io/load-balancer-record-`"
        )));
    }
    let ids = service.option("provider-ids").unwrap_or_default().split(',');
    let ids: Vec<u64> = ids.filter_map(|id| provider_id::cloud(ProviderId::parse(id))).collect();
    project::require_any(api, &ids)?;
    // Another controller made the balancer, and did not record where.
    if !service.ingress.is_empty()
        && let Some(server) = project::any_elsewhere(api, &ids)?
    {
        return Err(Failure::unauthorized(format!(
            "the Service shows an address, and its balancer may be in another project, as server \
             {server} is: correct HCLOUD_TOKEN, or give the balancer up with `kubectl patch service \
             -n {namespace} {name} --subresource=status -p '{{\"status\":{{\"loadBalancer\":null}}}}'`"
        )));
    }
    Ok(())
}
