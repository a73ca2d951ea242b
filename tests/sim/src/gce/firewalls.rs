//! What the firewall rules of a network make of a packet.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::Vm;
use super::store::{Store, items, text};

/// A TCP connection that a balancer hands to a machine.
pub struct Connection<'a> {
    pub from: &'a str,
    pub to: &'a str,
    pub port: u16,
}

/// The lowest priority number decides, a denial wins a tie, and without a rule nothing comes in.
pub fn admits(store: &Store, vm: &Vm, connection: &Connection) -> bool {
    let rules = store.of_kind("firewalls").map(|(_, rule)| rule);
    let fitting = rules.filter(|rule| rule["disabled"] != true && fits(rule, vm, connection));
    let verdicts = fitting.map(|rule| (rule["priority"].as_u64(), rule["denied"].is_null()));
    verdicts.min().is_some_and(|(_, allows)| allows)
}

fn fits(rule: &Value, vm: &Vm, connection: &Connection) -> bool {
    let has_port = |ports: &Value| {
        let (low, high) = text(ports).split_once('-').unwrap_or((text(ports), text(ports)));
        (low.parse().unwrap()..=high.parse().unwrap()).contains(&connection.port)
    };
    let takes = |entry: &Value| {
        matches!(text(&entry["IPProtocol"]), "tcp" | "all")
            && any_or_none(&entry["ports"], has_port)
    };
    items(&rule["allowed"]).iter().chain(items(&rule["denied"])).any(takes)
        && any_or_none(&rule["targetTags"], |tag| vm.tags.iter().any(|own| tag == own))
        && any_or_none(&rule["sourceRanges"], |range| contains(range, connection.from))
        && any_or_none(&rule["destinationRanges"], |range| contains(range, connection.to))
}

/// An empty list restricts nothing.
fn any_or_none(list: &Value, fits: impl Fn(&Value) -> bool) -> bool {
    items(list).is_empty() || items(list).iter().any(fits)
}

fn contains(range: &Value, ip: &str) -> bool {
    let address: IpAddr = ip.parse().expect("an IP address");
    text(range) == ip || text(range).parse::<IpNet>().is_ok_and(|range| range.contains(&address))
}
