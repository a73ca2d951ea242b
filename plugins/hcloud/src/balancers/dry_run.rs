//! What a balancer would be after writes that the host only records.

use serde_json::{Value, json};
use wasm_ccm_sdk::Failure;

use super::model::{Kind, LoadBalancer};
use super::plan;
use super::spec::Spec;
use crate::api::{self, Api};
use crate::servers::Attachment;

/// The empty balancer that a request to create one would give, without its addresses.
pub fn created(api: &Api, request: &Value) -> Result<LoadBalancer, Failure> {
    let name = request["load_balancer_type"].as_str().unwrap_or_default();
    let kind: Value = api
        .named("load_balancer_types", name)?
        .ok_or_else(|| Failure::permanent(format!("Hetzner has no balancer type {name:?}")))?;
    let place = |key: &str| request[key].as_str().unwrap_or_default();
    let balancer = json!({
        "id": 0, "name": request["name"], "labels": request["labels"], "load_balancer_type": kind,
        "location": {"name": place("location"), "network_zone": place("network_zone")},
        "algorithm": request["algorithm"], "protection": {"delete": false},
        "public_net": {"enabled": request["public_interface"] != false, "ipv4": {}, "ipv6": {}},
        "private_net": [], "services": [], "targets": [],
    });
    api::part(&json!({"load_balancer": balancer}), "load_balancer")
}

/// The balancer with the room that the wanted type has.
pub fn resized(api: &Api, spec: &Spec, balancer: &LoadBalancer) -> Result<LoadBalancer, Failure> {
    let mut resized = balancer.clone();
    if let Some(name) = &spec.kind
        && *name != balancer.load_balancer_type.name
        && let Some(kind) = api.named::<Kind>("load_balancer_types", name)?
    {
        resized.load_balancer_type = kind;
    }
    Ok(resized)
}

/// The balancer with those changes that show in a Service's status.
pub fn readdressed(spec: &Spec, network: Option<u64>, mut balancer: LoadBalancer) -> LoadBalancer {
    balancer.public_net.enabled = spec.public.unwrap_or(balancer.public_net.enabled);
    if let Some(network) = network {
        balancer.private_net.retain(|attachment| plan::is_wanted(spec, network, attachment));
        if let Some(ip) = spec.private_ip {
            balancer.private_net = vec![Attachment { network, ip, alias_ips: Vec::new() }];
        }
    }
    if let Some(is_proxied) = spec.proxy_protocol {
        balancer.services = vec![json!({"proxyprotocol": is_proxied})];
    }
    balancer
}
