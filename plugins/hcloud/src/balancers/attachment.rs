//! Moving a balancer to another private address or network. The API cannot do that in one step.

use std::net::Ipv4Addr;
use std::time::Duration;

use serde_json::json;
use wasm_ccm_sdk::{Failure, FailureKind, Service, Warning, cache};

use super::model::LoadBalancer;
use super::notes::Record;
use super::plan::{self, Step};
use super::spec::Spec;
use crate::api::{self, Api, Error};
use crate::network::{Network, Subnet};
use crate::servers::{self, Attachment};

/// Each try interrupts the private traffic.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(3600);

/// Where the balancer is, or else where it was before a call ended in the middle of a move.
pub fn earlier(service: &Service, balancer: &LoadBalancer) -> Vec<Attachment> {
    match Record::read(service) {
        Some(record) if balancer.private_net.is_empty() && record.balancer == balancer.id => {
            record.attachment.into_iter().collect()
        }
        _ => balancer.private_net.clone(),
    }
}

/// Whether the balancer has to give up its earlier attachment to get the wanted one.
pub fn must_move(spec: &Spec, network: u64, earlier: &[Attachment]) -> bool {
    !earlier.is_empty() && !earlier.iter().any(|it| plan::is_wanted(spec, network, it))
}

/// A warning means that the balancer is where it was `earlier`.
pub fn relocate(
    api: &Api,
    spec: &Spec,
    network: u64,
    balancer: &LoadBalancer,
    earlier: &[Attachment],
) -> Result<Option<Warning>, Error> {
    let attach = plan::attach(spec, network);
    let refused = format!("refused/{}/{}", balancer.id, attach.body);
    let known_obstacle = match cache::get(&refused) {
        Some(why) => Some(why),
        None => obstacle(api, spec, network, balancer)?,
    };
    let mut is_detached = balancer.private_net.is_empty();
    let why = match known_obstacle {
        Some(why) => why,
        // The planned steps show the move.
        None if api.is_dry_run => return Ok(None),
        None => {
            for old in &balancer.private_net {
                api.apply(plan::detach(old).request(balancer))?;
            }
            is_detached = true;
            let failure = match api.apply(attach.request(balancer)) {
                Err(Error::Refused { failure, .. }) if failure.kind != FailureKind::Throttled => {
                    failure
                }
                other => return other.map(|_| None),
            };
            let why = format!("{}; the move is tried again in an hour", failure.message);
            cache::set(&refused, &why, PAUSE_AFTER_REFUSAL);
            why
        }
    };
    if is_detached {
        for old in earlier {
            let back =
                Step::new("attach_to_network", json!({"network": old.network, "ip": old.ip}));
            api.apply(back.request(balancer))?;
        }
    }
    let message = format!("the balancer keeps its private address: {why}");
    Ok(Some(Warning::new("PrivateAddressUnchanged", message)))
}

/// Why the API would refuse the wanted attachment.
fn obstacle(
    api: &Api,
    spec: &Spec,
    id: u64,
    balancer: &LoadBalancer,
) -> Result<Option<String>, Failure> {
    let network: Network = api::part(&api.send(api::get(format!("networks/{id}")))?, "network")?;
    let zone = &balancer.location.network_zone;
    let mut subnets =
        network.subnets.iter().filter(|it| it.kind != "vswitch" && it.network_zone == *zone);
    let Some(ip) = spec.private_ip else {
        let fits = |it: &Subnet| spec.private_range.is_none_or(|range| it.range() == Some(range));
        let why = format!("network {id} has no fitting subnet in {zone}");
        return Ok((!subnets.any(fits)).then_some(why));
    };
    if !subnets.any(|subnet| subnet.offers(ip)) {
        return Ok(Some(format!("no subnet of network {id} in {zone} offers {ip}")));
    }
    Ok(holder(api, id, ip)?.map(|holder| format!("{ip} belongs to {holder}")))
}

fn holder(api: &Api, network: u64, ip: Ipv4Addr) -> Result<Option<String>, Failure> {
    let holds = |all: &[Attachment]| {
        all.iter().any(|it| it.network == network && it.addresses().any(|own| own == ip))
    };
    let servers = servers::list(api, Duration::ZERO)?;
    if let Some(server) = servers.iter().find(|it| holds(&it.private_net)) {
        return Ok(Some(format!("server {:?}", server.name)));
    }
    let balancers: Vec<LoadBalancer> = api.list(api::get("load_balancers"))?;
    let balancer = balancers.iter().find(|it| holds(&it.private_net));
    Ok(balancer.map(|it| format!("balancer {:?}", it.name)))
}
