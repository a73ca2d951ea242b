//! A VM's addresses: those that its kubelet gives, and those that its guest agent reports.

use std::net::IpAddr;

use ipnet::IpNet;
use wasm_ccm_sdk::{Address, AddressKind, Failure, Instance, Node, Power};

use crate::api::Interface;
use crate::locate::Located;

/// They hold pod or Service addresses, which must never reach a kubelet's certificate.
const CLUSTER_INTERFACES: [&str; 4] = ["cilium_net", "cilium_host", "kube-ipvs0", "nodelocaldns"];

/// The settings under `features.network`.
pub struct Network {
    pub asks_agent: bool,
    pub without_ipv6: bool,
    pub external: Vec<IpNet>,
    pub order: Vec<IpNet>,
    pub ignored: Vec<IpNet>,
}

pub fn add(
    instance: &mut Instance,
    network: &Network,
    node: &Node,
    Located { region, vm, .. }: &Located,
) -> Result<(), Failure> {
    let provided: Vec<IpAddr> = node.provided_ips.iter().flat_map(|ip| ip.parse()).collect();
    // Without addresses from the plugin, the Node keeps those that it has.
    let interfaces = match network.asks_agent {
        false => Vec::new(),
        true if node.initialized && vm.power() == Power::Stopped => return Ok(()),
        true => match region.agent_interfaces(vm) {
            Ok(interfaces) => interfaces,
            Err(failure) => {
                let failure = failure.context("the guest agent gave no addresses");
                if provided.is_empty() && !node.initialized {
                    return Err(failure);
                }
                instance.warnings.push(failure.message);
                if node.initialized {
                    return Ok(());
                }
                Vec::new()
            }
        },
    };

    let mut addresses = vec![Address {
        verified: vm.name.eq_ignore_ascii_case(&node.name),
        ..Address::new(AddressKind::Hostname, &node.name)
    }];
    addresses.extend(provided.iter().map(|ip| Address {
        verified: interfaces.iter().flat_map(own_ips).any(|reported| reported == *ip),
        ..Address::new(AddressKind::InternalIp, ip)
    }));
    for ip in network.usable(&interfaces, node) {
        let is_external = network.external.iter().any(|range| range.contains(&ip));
        let kind = if is_external { AddressKind::ExternalIp } else { AddressKind::InternalIp };
        let address = Address::new(kind, ip);
        if addresses.contains(&address) || instance.other_addresses.contains(&address) {
            continue;
        }
        // As with the Proxmox CCM, these are published only when the kubelet names them.
        match ip {
            IpAddr::V6(ip) if ip.is_unique_local() => instance.other_addresses.push(address),
            _ => addresses.push(address),
        }
    }
    if network.asks_agent {
        addresses.sort_by_key(|address| network.position(address));
    }
    if addresses.iter().any(|address| address.kind != AddressKind::Hostname) {
        instance.addresses = addresses;
    } else if network.asks_agent && !node.initialized {
        return Err(Failure::retryable("the guest agent reports no usable address yet"));
    }
    Ok(())
}

/// Those that lead from other machines to this one, and to no other.
fn own_ips(interface: &Interface) -> impl Iterator<Item = IpAddr> {
    let is_shared = CLUSTER_INTERFACES.contains(&interface.name.as_str());
    interface.addresses.iter().flat_map(|address| address.ip.parse()).filter(move |ip: &IpAddr| {
        let stays_on_link = match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        !(is_shared || stays_on_link || ip.is_loopback() || ip.is_unspecified())
    })
}

impl Network {
    fn usable(&self, interfaces: &[Interface], node: &Node) -> Vec<IpAddr> {
        let pod_ranges: Vec<IpNet> =
            node.pod_cidrs.iter().flat_map(|range| range.parse()).collect();
        let is_real =
            |interface: &&Interface| interface.name != "lo" && !interface.name.starts_with("dummy");
        let is_usable = |ip: &IpAddr| {
            let is_ignored = self.ignored.iter().chain(&pod_ranges).any(|range| range.contains(ip));
            !is_ignored && (ip.is_ipv4() || !self.without_ipv6)
        };
        interfaces.iter().filter(is_real).flat_map(own_ips).filter(is_usable).collect()
    }

    /// Addresses in the listed ranges come first, by range and then by value. The rest keep their order.
    fn position(&self, address: &Address) -> (usize, Option<IpAddr>) {
        let ip = address.ip();
        let range = ip.and_then(|ip| self.order.iter().position(|range| range.contains(&ip)));
        range.map_or((usize::MAX, None), |index| (index, ip))
    }
}
