//! From a server to what the host is told about it. No I/O.

use std::net::{IpAddr, Ipv6Addr};

use wasm_ccm_sdk::AddressKind::{ExternalIp, Hostname, InternalIp};
use wasm_ccm_sdk::{Address, Family, Instance, Node, PodOffer, Power};

use crate::provider_id::ServerId;
use crate::robot::RobotServer;
use crate::servers::Server;
use crate::settings::Settings;

const PROVIDED_BY: &str = "instance.hetzner.cloud/provided-by";

/// The API no longer has datacenters, but volumes are bound to the zones once named after them.
fn zone(location: &str) -> &str {
    match location {
        "fsn1" => "fsn1-dc14",
        "nbg1" => "nbg1-dc3",
        "hel1" => "hel1-dc2",
        "ash" => "ash-dc1",
        "hil" => "hil-dc1",
        "sin" => "sin-dc1",
        other => other,
    }
}

pub fn cloud(settings: &Settings, network: Option<u64>, node: &Node, server: &Server) -> Instance {
    let mut instance = Instance::new(ServerId::Cloud(server.id).to_string());
    instance.instance_type = Some(server.server_type.name.clone());
    instance.region = Some(server.location.name.clone());
    instance.zone = settings.zone_label.then(|| zone(&server.location.name).to_owned());
    instance.power = match server.status.as_str() {
        "running" => Power::Running,
        "off" => Power::Stopped,
        _ => Power::Unknown,
    };
    instance.add_label(PROVIDED_BY, "cloud");
    identify(&mut instance, "hcloud", server.id, &server.name, node);
    for (key, value) in &server.labels {
        instance.facts.push((format!("tags.{key}"), value.clone()));
    }

    instance.addresses.push(Address::new(Hostname, &server.name));
    let (routed, others): (Vec<_>, Vec<_>) =
        server.private_net.iter().partition(|attachment| Some(attachment.network) == network);
    let aliases = server.private_net.iter().flat_map(|attachment| &attachment.alias_ips);
    let others = others.iter().map(|attachment| &attachment.ip).chain(aliases);
    instance.other_addresses.extend(others.map(|ip| Address::new(InternalIp, ip)));
    add_public(&mut instance, settings, server.ipv4().map(IpAddr::V4));
    add_ipv6(&mut instance, settings, server.ipv6_prefix());
    instance.addresses.extend(routed.iter().map(|it| Address::new(InternalIp, it.ip)));
    if let Some(network) = network.filter(|_| routed.is_empty()) {
        instance
            .warnings
            .push(format!("server {} is not attached to network {network}", server.id));
    }
    instance
}

pub fn robot(settings: &Settings, node: &Node, server: &RobotServer) -> Instance {
    let mut instance = Instance::new(ServerId::Robot(server.server_number).to_string());
    let product = server.product.replace(' ', "-");
    let product = product.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "");
    instance.instance_type = Some(product.trim_matches(['_', '.', '-']).to_owned());
    instance.zone = server.dc.as_ref().map(|datacenter| datacenter.to_lowercase());
    instance.region = instance.zone.as_ref().and_then(|it| it.split('-').next()).map(str::to_owned);
    instance.add_label(PROVIDED_BY, "robot");
    let name = server.server_name.as_deref().unwrap_or_default();
    identify(&mut instance, "hrobot", server.server_number, name, node);

    // A name in Robot is free text, so any other need not be a host name.
    if name == node.name {
        instance.addresses.push(Address::new(Hostname, name));
    }
    add_ipv6(&mut instance, settings, server.ipv6_prefix());
    add_public(&mut instance, settings, server.ipv4().map(IpAddr::V4));
    if settings.robot.as_ref().is_some_and(|robot| robot.forward_internal_ips) {
        forward_internal_ips(&mut instance, settings, node, server);
    }
    instance
}

fn identify(instance: &mut Instance, platform: &str, id: u64, name: &str, node: &Node) {
    instance.instance_id = Some(id.to_string());
    instance.add_fact("platform", platform);
    instance.add_fact("instanceID", id.to_string());
    instance.add_fact("hostname", name);
    if name != node.name {
        instance.warnings.push(format!("server {id} is named {name:?}, not {:?}", node.name));
    }
}

fn add_public(instance: &mut Instance, settings: &Settings, ip: Option<IpAddr>) {
    let Some(ip) = ip else { return };
    let is_published = settings.families.contains(&Family::of(ip));
    let list = if is_published { &mut instance.addresses } else { &mut instance.other_addresses };
    list.push(Address::new(ExternalIp, ip));
}

fn add_ipv6(instance: &mut Instance, settings: &Settings, prefix: Option<Ipv6Addr>) {
    let Some(prefix) = prefix else { return };
    add_public(instance, settings, Some(Ipv6Addr::from_bits(prefix.to_bits() | 1).into()));
    instance.owned_prefixes.push(format!("{prefix}/64"));
    instance.pod_offers.push(PodOffer { cidr: format!("{prefix}/64"), exact: false });
}

/// Robot does not know a server's vSwitch addresses, so the Node's own word is passed on.
fn forward_internal_ips(
    instance: &mut Instance,
    settings: &Settings,
    node: &Node,
    server: &RobotServer,
) {
    let shown = node.addresses.iter().filter(|address| address.kind == InternalIp);
    let provided = node.provided_ips.iter().filter_map(|ip| ip.parse().ok());
    for ip in shown.filter_map(Address::ip).chain(provided) {
        let is_public = match ip {
            IpAddr::V4(ip) => server.ipv4() == Some(ip),
            IpAddr::V6(ip) => {
                server.ipv6_prefix().is_some_and(|it| it.to_bits() >> 64 == ip.to_bits() >> 64)
            }
        };
        let mut known = instance.addresses.iter().chain(&instance.other_addresses);
        if is_public || known.any(|address| address.ip() == Some(ip)) {
            continue;
        }
        let is_published = settings.families.contains(&Family::of(ip));
        let list =
            if is_published { &mut instance.addresses } else { &mut instance.other_addresses };
        list.push(Address::unverified(InternalIp, ip));
    }
}
