//! What a Node records about its pod ranges. The Nodes are the only record.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use wasm_ccm_base::intern::Text;
use wasm_ccm_kube::node::{Address, Node};

use super::allocator::{Assignment, ObservedNode};
use super::plan::Plan;

/// Lists the pools that a Node's ranges were cut from, for `wasm-ccm ipam` and the metrics.
/// Until it has ranges, a new leader writes to this annotation to move the Node's version.
pub const POOLS_ANNOTATION: &str = "wasm-ccm.io/pod-pools";

/// A kubelet writes its own addresses, and must not be able to block a whole pool with them.
const MAX_ADDRESSES: usize = 16;

pub fn observed(node: &Node) -> ObservedNode {
    ObservedNode {
        version: node.resource_version.to_string(),
        ranges: ranges(node),
        addresses: addresses(node),
    }
}

/// Whether two versions of a Node agree in all that a survey reads.
pub fn same(a: &Node, b: &Node) -> bool {
    a.pod_cidrs == b.pod_cidrs && a.addresses == b.addresses && pools(a).eq(pools(b))
}

pub fn ranges(node: &Node) -> Vec<IpNet> {
    node.pod_cidrs.iter().filter_map(|range| parse_range(range)).collect()
}

/// Also reads what older API servers let through: host bits, leading zeros and `::ffff:` prefixes.
pub fn parse_range(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    let padded = || {
        let octets: Option<Vec<u8>> = address.split('.').map(|part| part.parse().ok()).collect();
        <[u8; 4]>::try_from(octets?).ok().map(Ipv4Addr::from).map(IpAddr::from)
    };
    let written: IpAddr = address.parse().ok().or_else(padded)?;
    let address = written.to_canonical();
    let length = length.parse::<u8>().ok()?.checked_sub(if address == written { 0 } else { 96 })?;
    IpNet::new(address, length).ok().map(|range| range.trunc())
}

pub fn addresses(node: &Node) -> Vec<IpAddr> {
    let mut addresses = node.provided_ips().unwrap_or_default();
    addresses.extend(node.addresses.iter().filter_map(Address::ip).take(MAX_ADDRESSES));
    addresses
}

pub fn pools(node: &Node) -> impl Iterator<Item = IpNet> {
    let list = node.annotations.get(POOLS_ANNOTATION).into_iter();
    list.flat_map(|list| list.split(',').take(2)).filter_map(parse_range)
}

/// The value for [`POOLS_ANNOTATION`]. An exact range counts towards the cluster range around it.
pub fn pool_list(assignments: &[Assignment], plan: &Plan) -> Option<Text> {
    let pools = assignments.iter().filter_map(|Assignment { range, pool }| {
        let cluster = plan.pods.iter().find(|cluster| cluster.contains(range));
        cluster.or((!pool.exact).then_some(&pool.prefix)).map(IpNet::to_string)
    });
    Some(pools.collect::<Vec<_>>().join(",").as_str().into()).filter(|list: &Text| !list.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_list_of_pools_is_stable() {
        let annotations = serde_json::json!({"wasm-ccm.io/pod-pools": "10.244.0.0/16,fd00::/48"});
        let node = serde_json::json!({"metadata": {"name": "w1", "annotations": annotations}});
        let node: Node = serde_json::from_str(&node.to_string()).unwrap();
        assert!(pools(&node).map(|pool| pool.to_string()).eq(["10.244.0.0/16", "fd00::/48"]));
    }

    #[test]
    fn every_spelling_of_a_range_reserves_the_same_addresses() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (address, length) = (Ipv4Addr::from_bits(random.u32(..)), random.u8(..=32));
            let padded = address.octets().map(|octet| format!("{octet:03}")).join(".");
            for text in [
                format!("{address}/{length}"),
                format!("{padded}/{length}"),
                format!("::ffff:{address}/{}", length + 96),
            ] {
                let expected = IpNet::new(address.into(), length).unwrap().trunc();
                assert_eq!(parse_range(&text), Some(expected), "{text}");
            }
        }
        for junk in ["", "10.0.0.0", "10.0.0/8", "10.0.0.256/8", "10.0.0.0/33", "::ffff:1.2.3.4/8"]
        {
            assert_eq!(parse_range(junk), None, "{junk}");
        }
    }
}
