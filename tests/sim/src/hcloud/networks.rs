//! Private networks and the rules for their routes.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::actions;
use super::model::{CREATED, Network, Project};
use super::wire::{self, Refusal, Reply, field, invalid};

const MAX_ROUTES: usize = 100;
const PUBLIC_GATEWAY: Ipv4Addr = Ipv4Addr::new(172, 31, 1, 1);

fn first_ip(network: &Network) -> Ipv4Addr {
    Ipv4Addr::from(u32::from(network.range.network()) + 1)
}

pub fn to_json(project: &Project, network: &Network) -> Value {
    let subnets = network.subnets.iter().map(|range| {
        json!({"type": "cloud", "ip_range": range, "network_zone": "eu-central", "gateway": first_ip(network)})
    });
    let routes = network.routes.iter().map(|(to, via)| json!({"destination": to, "gateway": via}));
    let servers = project.servers.values().filter(|it| it.private.contains_key(&network.id));
    json!({"id": network.id, "name": network.name, "ip_range": network.range, "created": CREATED,
        "subnets": subnets.collect::<Value>(), "routes": routes.collect::<Value>(),
        "servers": servers.map(|server| server.id).collect::<Value>(), "load_balancers": [],
        "labels": {}, "protection": {"delete": false}, "expose_routes_to_vswitch": false})
}

pub fn act(project: &mut Project, id: u64, command: &str, body: &Value) -> Reply {
    actions::check_unlocked(project, "network", id)?;
    let network = project.networks.get_mut(&id).ok_or(wire::not_found("network"))?;
    let route = (field(body, "destination")?, field(body, "gateway")?);
    match command {
        "add_route" => {
            check_route(network, route)?;
            network.routes.push(route);
        }
        "delete_route" => {
            let index = network.routes.iter().position(|known| *known == route);
            network.routes.remove(index.ok_or(wire::not_found("route"))?);
        }
        _ => return Err(wire::not_found("action")),
    }
    Ok((201, json!({"action": actions::start(project, command, "network", id)})))
}

fn check_route(network: &Network, (to, via): (Ipv4Net, Ipv4Addr)) -> Result<(), Refusal> {
    let reserved = [first_ip(network), PUBLIC_GATEWAY];
    let mut taken = network.subnets.iter().chain(network.routes.iter().map(|(to, _)| to));
    if taken.any(|other| other.contains(&to) || to.contains(other)) {
        return Err(invalid("destination", "overlaps a subnet or another route"));
    }
    if reserved.iter().any(|ip| to.contains(ip)) {
        return Err(invalid("destination", "contains a reserved address"));
    }
    if !network.range.contains(&via) || reserved.contains(&via) {
        return Err(invalid("gateway", "is reserved or outside the network"));
    }
    if network.routes.len() >= MAX_ROUTES {
        return Err(wire::refusal(403, "resource_limit_exceeded", "route limit reached"));
    }
    Ok(())
}

/// An address for a balancer: the wanted one, or the last free one of a subnet.
pub fn assign(project: &Project, id: u64, body: &Value) -> Result<Ipv4Addr, Refusal> {
    let network = project.networks.get(&id).ok_or(wire::not_found("network"))?;
    let wanted: Option<Ipv4Addr> = field(body, "ip")?;
    let range: Option<Ipv4Net> = field(body, "ip_range")?;
    let is_free = |ip: &Ipv4Addr| {
        !project.servers.values().any(|server| server.private.get(&id) == Some(ip))
            && !project.balancers.values().any(|balancer| balancer.private == Some((id, *ip)))
    };
    let subnets = network.subnets.iter().filter(|it| range.is_none_or(|range| range == **it));
    let mut hosts = subnets.flat_map(|subnet| subnet.hosts().rev());
    let code = if wanted.is_some() { "ip_not_available" } else { "no_subnet_available" };
    hosts.find(|ip| wanted.is_none_or(|wanted| wanted == *ip) && is_free(ip)).ok_or(wire::refusal(
        422,
        code,
        "no such address is free",
    ))
}
