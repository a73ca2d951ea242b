//! Load balancers with their services and targets.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::model::{self, BALANCER_TYPES, Balancer, BalancerType, LOCATIONS, Project, Target};
use super::wire::{self, Refusal, Reply, field, invalid, refusal};
use super::{actions, networks};

const KIND: &str = "load_balancer";

fn kind(body: &Value) -> Result<&'static BalancerType, Refusal> {
    let wanted = &body["load_balancer_type"];
    let kind = BALANCER_TYPES.iter().find(|kind| *wanted == kind.id || *wanted == kind.name);
    kind.ok_or(invalid("load_balancer_type", "unknown type"))
}

fn algorithm(body: &Value) -> Result<String, Refusal> {
    let name: String = field(body, "type")?;
    let is_known = ["round_robin", "least_connections"].contains(&name.as_str());
    is_known.then_some(name).ok_or(invalid("type", "unknown algorithm"))
}

fn existing(project: &Project, id: u64) -> Result<Balancer, Refusal> {
    project.balancers.get(&id).cloned().ok_or(wire::not_found("load balancer"))
}

/// Applies `name` and `labels`, and stores the balancer.
fn store(project: &mut Project, mut balancer: Balancer, body: &Value) -> Result<Value, Refusal> {
    balancer.name = field::<Option<_>>(body, "name")?.unwrap_or(balancer.name);
    balancer.labels = field::<Option<_>>(body, "labels")?.unwrap_or(balancer.labels);
    if !(1..=128).contains(&balancer.name.len()) {
        return Err(invalid("name", "must have 1 to 128 characters"));
    }
    if project.balancers.values().any(|it| it.name == balancer.name && it.id != balancer.id) {
        return Err(wire::name_taken());
    }
    let shown = balancer.to_json();
    project.balancers.insert(balancer.id, balancer);
    Ok(shown)
}

pub fn create(project: &mut Project, body: &Value) -> Reply {
    let id = project.next_id();
    let mut balancer = Balancer::new(id, "");
    balancer.kind = kind(body)?;
    let place =
        LOCATIONS.iter().find(|(name, zone)| match (&body["location"], &body["network_zone"]) {
            (location, Value::Null) => location == name,
            (Value::Null, network_zone) => network_zone == zone,
            _ => false,
        });
    let (location, _) =
        place.ok_or(invalid("location", "give one known location or network zone"))?;
    balancer.location = (*location).to_owned();
    if !body["algorithm"].is_null() {
        balancer.algorithm = algorithm(&body["algorithm"])?;
    }
    balancer.public = field::<Option<bool>>(body, "public_interface")?.unwrap_or(true);
    assign_primary_ips(project, &mut balancer, &body["public_net"])?;
    let shown = store(project, balancer, body)?;
    let action = actions::start(project, "create_load_balancer", KIND, id);
    Ok((201, json!({"load_balancer": shown, "action": action})))
}

fn assign_primary_ips(
    project: &Project,
    balancer: &mut Balancer,
    wanted: &Value,
) -> Result<(), Refusal> {
    for (index, family) in ["ipv4", "ipv6"].into_iter().enumerate() {
        let Some(id) = field::<Option<u64>>(wanted, family)? else { continue };
        let address = project.primary_ips.get(&id).ok_or(wire::not_found("primary IP"))?;
        if project.balancers.values().any(|other| other.primary_ips.contains(&id)) {
            return Err(refusal(422, "primary_ip_assigned", "the primary IP is assigned"));
        }
        if !balancer.public || address.location != balancer.location {
            return Err(invalid(
                "public_net",
                "needs a public interface in the address's location",
            ));
        }
        match (family, address.ip) {
            ("ipv4", IpAddr::V4(ip)) => balancer.ipv4 = ip,
            ("ipv6", IpAddr::V6(ip)) => balancer.ipv6 = ip,
            _ => return Err(refusal(422, "primary_ip_version_mismatch", "the wrong IP version")),
        }
        balancer.primary_ips[index] = id;
    }
    Ok(())
}

pub fn update(project: &mut Project, id: u64, body: &Value) -> Reply {
    let balancer = existing(project, id)?;
    Ok((200, json!({"load_balancer": store(project, balancer, body)?})))
}

pub fn delete(project: &mut Project, id: u64) -> Reply {
    if existing(project, id)?.protected {
        return Err(refusal(423, "protected", "load balancer is protected"));
    }
    actions::check_unlocked(project, KIND, id)?;
    project.balancers.remove(&id);
    Ok((200, json!({"action": actions::start(project, "delete_load_balancer", KIND, id)})))
}

pub fn act(project: &mut Project, id: u64, command: &str, body: &Value) -> Reply {
    let mut balancer = existing(project, id)?;
    actions::check_unlocked(project, KIND, id)?;
    match command {
        "add_service" | "update_service" => set_service(project, &mut balancer, command, body)?,
        "delete_service" => {
            let port: u16 = field(body, "listen_port")?;
            balancer.services.remove(&port).ok_or(wire::not_found("service"))?;
        }
        "add_target" => add_target(project, &mut balancer, target(body)?)?,
        "remove_target" => {
            let target = target(body)?;
            let index = balancer.targets.iter().position(|known| is_same(known, &target));
            balancer.targets.remove(index.ok_or(wire::not_found("target"))?);
        }
        "attach_to_network" => {
            if balancer.private.is_some() {
                return Err(refusal(422, "load_balancer_already_attached", "already attached"));
            }
            let network = field(body, "network")?;
            balancer.private = Some((network, networks::assign(project, network, body)?));
        }
        "detach_from_network" => {
            let network: u64 = field(body, "network")?;
            balancer.private.take_if(|(id, _)| *id == network).ok_or_else(not_attached)?;
        }
        "enable_public_interface" => balancer.public = true,
        "disable_public_interface" => {
            balancer.private.ok_or_else(not_attached)?;
            if balancer.targets.iter().any(|it| matches!(it, Target::Server { private: false, .. }))
            {
                return Err(refusal(422, "targets_without_use_private_ip", "has public targets"));
            }
            balancer.public = false;
        }
        "change_algorithm" => balancer.algorithm = algorithm(body)?,
        "change_protection" => balancer.protected = field(body, "delete")?,
        "change_type" => {
            balancer.kind = kind(body)?;
            if is_overfull(&balancer) {
                return Err(refusal(422, "invalid_load_balancer_type", "the type is too small"));
            }
        }
        "change_dns_ptr" => {
            let ip: String = field(body, "ip")?;
            if ip != balancer.ipv4.to_string() && ip != balancer.ipv6.to_string() {
                return Err(invalid("ip", "is not an address of this load balancer"));
            }
            balancer.dns_ptr.insert(ip, field(body, "dns_ptr")?);
        }
        _ => return Err(wire::not_found("action")),
    }
    if is_overfull(&balancer) {
        return Err(refusal(403, "resource_limit_exceeded", "the type allows no more"));
    }
    project.balancers.insert(id, balancer);
    Ok((201, json!({"action": actions::start(project, command, KIND, id)})))
}

fn is_overfull(balancer: &Balancer) -> bool {
    balancer.services.len() > balancer.kind.max_services
        || balancer.targets.len() > balancer.kind.max_targets
}

fn not_attached() -> Refusal {
    refusal(422, "load_balancer_not_attached_to_network", "not attached to the network")
}

fn target(body: &Value) -> Result<Target, Refusal> {
    match body["type"].as_str() {
        Some("server") => Ok(Target::Server {
            id: field(&body["server"], "id")?,
            private: body["use_private_ip"] == true,
        }),
        Some("ip") => Ok(Target::Ip(field(&body["ip"], "ip")?)),
        Some("label_selector") => Ok(Target::Selector(field(&body["label_selector"], "selector")?)),
        _ => Err(invalid("type", "unknown target type")),
    }
}

fn is_same(a: &Target, b: &Target) -> bool {
    a == b || a.server().is_some_and(|id| b.server() == Some(id))
}

fn add_target(project: &Project, balancer: &mut Balancer, target: Target) -> Result<(), Refusal> {
    if balancer.targets.iter().any(|known| is_same(known, &target)) {
        return Err(refusal(409, "target_already_defined", "target is already defined"));
    }
    match &target {
        Target::Server { id, private } => {
            let server = project.servers.get(id).ok_or(wire::not_found("server"))?;
            if *private {
                let (network, _) = balancer.private.ok_or_else(not_attached)?;
                if !server.private.contains_key(&network) {
                    return Err(refusal(422, "server_not_attached_to_network", "not attached"));
                }
            } else if server.ipv4.is_none() {
                return Err(refusal(422, "missing_ipv4", "server has no public IPv4 address"));
            }
        }
        Target::Ip(ip) => {
            let is_owned = project.robot_servers.values().any(|it| it.ipv4.to_string() == *ip);
            let in_network = balancer.private.is_some() && ip.starts_with("10.");
            if !is_owned && !in_network {
                return Err(refusal(422, "ip_not_owned", "the address is not yours"));
            }
        }
        Target::Selector(_) => {}
    }
    balancer.targets.push(target);
    Ok(())
}

fn set_service(
    project: &Project,
    balancer: &mut Balancer,
    command: &str,
    body: &Value,
) -> Result<(), Refusal> {
    let port: u16 = field(body, "listen_port")?;
    let mut service = match (balancer.services.get(&port), command) {
        (None, "add_service") => model::default_service(port, field(body, "destination_port")?),
        (Some(service), "update_service") => service.clone(),
        (None, _) => return Err(wire::not_found("service")),
        (Some(_), _) => return Err(refusal(409, "source_port_already_used", "port is in use")),
    };
    merge(&mut service, body);
    let defaults = json!({"cookie_name": "HCLBSTICKY", "cookie_lifetime": 300, "certificates": [],
        "redirect_http": false, "sticky_sessions": false, "timeout_idle": 50});
    settle_http(&mut service, defaults)?;
    let defaults = json!({"domain": null, "path": "/", "response": null,
        "status_codes": ["2??", "3??"], "tls": false});
    settle_http(&mut service["health_check"], defaults)?;

    if service["destination_port"] == 0 {
        return Err(invalid("destination_port", "must be a port"));
    }
    let certificates: Option<Vec<u64>> = field(&service["http"], "certificates")?;
    let certificates = certificates.unwrap_or_default();
    if service["protocol"] == "https" && certificates.is_empty() {
        return Err(invalid("http.certificates", "https needs a certificate"));
    }
    if certificates.iter().any(|id| !project.certificates.contains_key(id)) {
        return Err(wire::not_found("certificate"));
    }
    balancer.services.insert(port, service);
    Ok(())
}

/// Gives an HTTP service or check all its `http` fields, and a TCP one none.
fn settle_http(part: &mut Value, mut defaults: Value) -> Result<(), Refusal> {
    let given = part.as_object_mut().and_then(|fields| fields.remove("http"));
    match part["protocol"].as_str() {
        Some("tcp") => {}
        Some("http" | "https") => {
            merge(&mut defaults, &given.unwrap_or_default());
            part["http"] = defaults;
        }
        _ => return Err(invalid("protocol", "unknown protocol")),
    }
    Ok(())
}

/// Fields that a request leaves out keep their values.
fn merge(base: &mut Value, change: &Value) {
    match (base, change) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(change)) => {
            for (key, value) in change {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, change) => *base = change.clone(),
    }
}
