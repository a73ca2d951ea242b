//! The changes that lead from a balancer as it is to what is wanted. No I/O.

use serde_json::{Value, json};
use wasm_ccm_sdk::http::Request;
use wasm_ccm_sdk::members::Diff;
use wasm_ccm_sdk::{Failure, Warning};

use super::model::{LoadBalancer, Target};
use super::ownership::OWNER_LABEL;
use super::ports;
use super::spec::{Spec, without_nulls};
use crate::api;
use crate::servers::Attachment;

const RENAME: &str = "rename";

pub struct Wanted {
    pub network: Option<u64>,
    /// Without it the balancer gets no new port and no public interface.
    pub may_open: bool,
    pub ports: Vec<Value>,
    pub targets: Vec<Target>,
}

/// One write.
#[derive(Clone, PartialEq)]
pub struct Step {
    command: &'static str,
    pub body: Value,
    /// Set if the balancer is of use without this step.
    pub reason_if_refused: Option<&'static str>,
}

impl Step {
    pub fn new(command: &'static str, body: Value) -> Self {
        Self { command, body, reason_if_refused: None }
    }

    fn optional(self, reason: &'static str) -> Self {
        Self { reason_if_refused: Some(reason), ..self }
    }

    pub fn request(&self, balancer: &LoadBalancer) -> Request {
        match self.command {
            RENAME => api::change("PUT", balancer.path(), &self.body),
            command => {
                api::change("POST", format!("{}/actions/{command}", balancer.path()), &self.body)
            }
        }
    }

    pub fn without_effect(&self) -> Warning {
        let message =
            format!("Hetzner accepted {} {}, but shows something else", self.command, self.body);
        Warning::new("ChangeWithoutEffect", message)
    }
}

/// The label is part of the first write, so no balancer ever exists that cannot be found again.
pub fn creation(spec: &Spec, name: &str, uid: &str) -> Result<Value, Failure> {
    if spec.location.is_none() && spec.network_zone.is_none() {
        return Err(Failure::permanent(
            "a new balancer needs a place: set the annotation load-balancer.hetzner.cloud/location \
             or network-zone, or HCLOUD_LOAD_BALANCERS_LOCATION",
        ));
    }
    let [ipv4, ipv6] = spec.primary_ips;
    let public_net = ipv4.or(ipv6).map(|_| without_nulls(json!({"ipv4": ipv4, "ipv6": ipv6})));
    if public_net.is_some() && spec.public == Some(false) {
        return Err(Failure::permanent(
            "public-net-ipv4 and public-net-ipv6 need the public network: remove them, or set \
             load-balancer.hetzner.cloud/disable-public-network to false",
        ));
    }
    Ok(without_nulls(json!({
        "name": name,
        "labels": {OWNER_LABEL: uid},
        "load_balancer_type": spec.kind.as_deref().unwrap_or("lb11"),
        "location": spec.location,
        "network_zone": spec.network_zone.as_ref().filter(|_| spec.location.is_none()),
        "algorithm": spec.algorithm.map(|algorithm| json!({"type": algorithm})),
        "public_interface": spec.public,
        "public_net": public_net,
    })))
}

/// Removals come before what needs their room, and a balancer is made private before it serves.
pub fn steps(spec: &Spec, wanted: &Wanted, balancer: &LoadBalancer) -> Vec<Step> {
    let mut steps = Vec::new();
    let toggle = spec.public.filter(|public| *public != balancer.public_net.enabled);
    if toggle == Some(true) && wanted.may_open {
        steps.push(Step::new("enable_public_interface", Value::Null));
    }
    steps.extend(network_steps(spec, wanted.network, balancer));

    steps.extend(removals(&wanted.targets, balancer));
    for port in balancer.services.iter().map(|service| &service["listen_port"]) {
        if !wanted.ports.iter().any(|body| body["listen_port"] == *port) {
            steps.push(Step::new("delete_service", json!({"listen_port": port})));
        }
    }
    if toggle == Some(false) {
        steps.push(Step::new("disable_public_interface", Value::Null));
    }
    steps.extend(setting_steps(spec, balancer));

    steps.extend(additions(&wanted.targets, balancer));
    for body in &wanted.ports {
        match balancer.services.iter().find(|it| it["listen_port"] == body["listen_port"]) {
            None if wanted.may_open => steps.push(Step::new("add_service", body.clone())),
            None => {}
            Some(actual) if ports::is_met(body, actual) => {}
            Some(_) => steps.push(Step::new("update_service", body.clone())),
        }
    }
    steps
}

fn add_target(target: &Target) -> Step {
    Step::new("add_target", target.to_json()).optional("TargetRefused")
}

/// Takes out the targets that are not wanted as they are.
pub fn removals(wanted: &[Target], balancer: &LoadBalancer) -> Vec<Step> {
    let (present, mut steps) = (balancer.managed_targets(), Vec::new());
    for stale in Diff::new(&present, wanted, |_| true).remove {
        steps.push(Step::new("remove_target", stale.key()).optional("TargetNotRemoved"));
        // A server that moves to its other address comes back at once, so the rest keep serving.
        steps.extend(wanted.iter().filter(|target| target.key() == stale.key()).map(add_target));
    }
    steps
}

/// Adds the wanted targets that the balancer has in no form.
pub fn additions(wanted: &[Target], balancer: &LoadBalancer) -> Vec<Step> {
    let present = balancer.managed_targets();
    let is_new = |target: &&Target| !present.iter().any(|known| known.key() == target.key());
    wanted.iter().filter(is_new).map(add_target).collect()
}

/// Without a configured network, attachments are left as they are.
fn network_steps(spec: &Spec, network: Option<u64>, balancer: &LoadBalancer) -> Vec<Step> {
    let Some(network) = network else { return Vec::new() };
    let (right, wrong): (Vec<_>, Vec<_>) =
        balancer.private_net.iter().partition(|attachment| is_wanted(spec, network, attachment));
    wrong.into_iter().map(detach).chain(right.is_empty().then(|| attach(spec, network))).collect()
}

pub fn is_wanted(spec: &Spec, network: u64, attachment: &Attachment) -> bool {
    attachment.network == network && spec.private_ip.is_none_or(|ip| ip == attachment.ip)
}

pub fn detach(attachment: &Attachment) -> Step {
    Step::new("detach_from_network", json!({"network": attachment.network}))
}

pub fn attach(spec: &Spec, network: u64) -> Step {
    // The range may be a cluster default that the address lies outside of.
    let range = spec.private_range.filter(|_| spec.private_ip.is_none()).map(|it| it.to_string());
    let place = json!({"network": network, "ip": spec.private_ip, "ip_range": range});
    Step::new("attach_to_network", without_nulls(place))
}

fn setting_steps(spec: &Spec, balancer: &LoadBalancer) -> Vec<Step> {
    let mut steps = Vec::new();
    if let Some(name) = spec.name.as_ref().filter(|name| **name != balancer.name) {
        steps.push(Step::new(RENAME, json!({"name": name})).optional("RenameRefused"));
    }
    if let Some(kind) = spec.kind.as_ref().filter(|kind| **kind != balancer.load_balancer_type.name)
    {
        steps.push(
            Step::new("change_type", json!({"load_balancer_type": kind})).optional("TypeRefused"),
        );
    }
    if let Some(algorithm) = spec.algorithm.filter(|name| balancer.algorithm["type"] != *name) {
        steps.push(Step::new("change_algorithm", json!({"type": algorithm})));
    }
    let public = &balancer.public_net;
    for (name, address) in [(&spec.ipv4_rdns, &public.ipv4), (&spec.ipv6_rdns, &public.ipv6)] {
        if name.is_some() && *name != address.dns_ptr && address.ip.is_some() {
            let body = json!({"ip": address.ip, "dns_ptr": name});
            steps.push(Step::new("change_dns_ptr", body).optional("ReverseDNSRefused"));
        }
    }
    steps
}
