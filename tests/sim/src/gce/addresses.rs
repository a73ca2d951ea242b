//! Who owns an IP address. One that is neither reserved nor in use is lost for good.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::error::Error;
use super::store::{Store, items, location_of, path_of, project_of, text};

/// Checks a new address, and picks its IP if it names none.
pub fn reserve(store: &mut Store, path: &str, address: &mut Value) -> Result<(), Error> {
    let internal = address["addressType"] == "INTERNAL";
    let Some(ip) = address["address"].as_str() else {
        address["address"] = new_ip(store, internal, address)?;
        return Ok(());
    };
    let refuse = |why| Err(Error::invalid_field("address", &json!(ip), why));
    if reservation(store, path, ip).is_some() {
        return refuse("Specified IP address is already reserved.");
    }
    match rules_at(store, path, ip).next() {
        _ if internal => check_internal(store, address, ip),
        Some((_, rule)) if rule["networkTier"] == address["networkTier"] => Ok(()),
        Some(_) => refuse("The network tier differs from that of the address's user."),
        None => refuse("Specified IP address is not allocated to the project."),
    }
}

/// Checks a new forwarding rule's IP, or gives it an ephemeral one.
pub fn attach(store: &mut Store, path: &str, rule: &mut Value) -> Result<(), Error> {
    let internal = rule["loadBalancingScheme"] == "INTERNAL";
    let Some(ip) = rule["IPAddress"].as_str() else {
        rule["IPAddress"] = new_ip(store, internal, rule)?;
        return Ok(());
    };
    let refuse = |why| Err(Error::invalid_field("IPAddress", &json!(ip), why));
    let reserved = reservation(store, path, ip);
    let conflicts = |(_, other): (&String, &Value)| {
        internal || (other["IPProtocol"] == rule["IPProtocol"] && ports_overlap(other, rule))
    };
    if rules_at(store, path, ip).any(conflicts) {
        return refuse("Specified IP address is in-use and would result in a conflict.");
    }
    match reserved {
        Some((held, _)) if store.busy.contains(held) => Err(Error::not_ready(held)),
        _ if internal => check_internal(store, rule, ip),
        Some((_, address)) if address["networkTier"] == rule["networkTier"] => Ok(()),
        Some(_) => refuse("The network tier differs from that of the address."),
        None => refuse("Specified IP address is not allocated to the project."),
    }
}

pub fn show_use(store: &Store, path: &str, address: &mut Value) {
    let rules = rules_at(store, path, text(&address["address"]));
    let users: Vec<Value> = rules.map(|(_, rule)| rule["selfLink"].clone()).collect();
    address["status"] = json!(if users.is_empty() { "RESERVED" } else { "IN_USE" });
    address["users"] = json!(users);
    if store.busy.contains(path) && address["status"] == "RESERVED" {
        address["status"] = json!("RESERVING");
        address["address"] = Value::Null;
    }
}

pub fn new_internal(store: &mut Store, subnet: &str) -> Result<Ipv4Addr, Error> {
    let range = range_of(store, subnet)?;
    let ip = Ipv4Addr::from(u32::from(range.network()) + store.next_serial());
    if range.contains(&ip) { Ok(ip) } else { Err(Error::invalid("IP space is exhausted.")) }
}

fn new_ip(store: &mut Store, internal: bool, owner: &Value) -> Result<Value, Error> {
    let ip = if internal {
        new_internal(store, &home_of(owner))?
    } else {
        Ipv4Addr::from(u32::from(Ipv4Addr::new(198, 18, 0, 0)) + store.next_serial())
    };
    Ok(json!(ip.to_string()))
}

fn check_internal(store: &Store, owner: &Value, ip: &str) -> Result<(), Error> {
    let range = range_of(store, &home_of(owner))?;
    if !ip.parse::<Ipv4Addr>().is_ok_and(|ip| range.contains(&ip)) {
        return Err(Error::invalid(format!("Requested internal IP {ip} is outside {range}.")));
    }
    let has_ip = |vm: &Value| items(&vm["networkInterfaces"]).iter().any(|n| n["networkIP"] == ip);
    match store.of_kind("instances").find(|(_, vm)| has_ip(vm)) {
        Some(_) => Err(Error::invalid(format!("IP '{ip}' is in use by another resource."))),
        None => Ok(()),
    }
}

/// The subnet of an internal address or rule, or else its legacy network.
fn home_of(owner: &Value) -> String {
    path_of(owner["subnetwork"].as_str().unwrap_or(text(&owner["network"])), "")
}

fn range_of(store: &Store, subnet: &str) -> Result<Ipv4Net, Error> {
    let home = store.get(subnet)?;
    let range = home["IPv4Range"].as_str().unwrap_or(text(&home["ipCidrRange"]));
    range.parse().map_err(|_| Error::invalid(format!("{subnet} has no IPv4 range.")))
}

fn reservation<'a>(store: &'a Store, near: &str, ip: &str) -> Option<(&'a String, &'a Value)> {
    store.collection(&beside(near, "addresses")).find(|(_, address)| address["address"] == ip)
}

fn rules_at<'a>(
    store: &'a Store,
    near: &str,
    ip: &'a str,
) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    store.collection(&beside(near, "forwardingRules")).filter(move |(_, r)| r["IPAddress"] == ip)
}

/// A collection in the same project and region.
fn beside(path: &str, kind: &str) -> String {
    format!("projects/{}/regions/{}/{kind}", project_of(path), location_of(path))
}

fn ports_overlap(one: &Value, other: &Value) -> bool {
    let range = |rule: &Value| -> Option<(u16, u16)> {
        let (low, high) = text(&rule["portRange"]).split_once('-')?;
        low.parse().ok().zip(high.parse().ok())
    };
    range(one).zip(range(other)).is_none_or(|(one, other)| one.0 <= other.1 && other.0 <= one.1)
}
