//! Published addresses, further addresses and pod offers.

use wasm_ccm_sdk::AddressKind::{ExternalIp, InternalIp};

use super::*;

fn busy(platform: &'static str) -> Machine {
    Machine::on(platform)
        .with("cilium_host", "2001:db8:c::1/128")
        .with("dummy0", "198.51.100.1/32")
        .with_flags("eth0", "2001:db8:1::aaaa/64", 0)
        .with("eth0", "2001:db8:1::1/64")
        .with("eth0", "2001:db8:2::1/64")
        .with_flags("eth0", "2001:db8:3::1/64", PERMANENT | 0x08)
        .with("eth0", "203.0.113.1/24")
        .with("eth0", "fe80::1/64")
        .with("eth1", "192.168.0.5/24")
        .with_flags("external", "203.0.113.9/32", 0)
        .with("kube-ipvs0", "198.51.100.2/32")
        .with("kubespan", "fd12::1/64")
        .with("lo", "127.0.0.1/8")
}

fn offers(instance: &Instance) -> Vec<&str> {
    assert!(instance.pod_offers.iter().all(|offer| !offer.exact));
    instance.pod_offers.iter().map(|offer| offer.cidr.as_str()).collect()
}

#[test]
fn discovery_takes_the_first_ipv4_and_the_last_permanent_ipv6() {
    let instance = busy("nocloud").describe(&["10.0.0.5"]).unwrap();
    assert_eq!(values(&instance.addresses, ExternalIp), ["203.0.113.1", "2001:db8:2::1"]);
    assert_eq!(
        values(&instance.other_addresses, ExternalIp),
        ["203.0.113.9", "2001:db8:1::1", "2001:db8:1::aaaa"]
    );
    assert_eq!(values(&instance.other_addresses, InternalIp), ["192.168.0.5"]);
    assert_eq!(offers(&instance), ["2001:db8:2::/64"]);
}

#[test]
fn other_platforms_publish_only_what_their_metadata_reports() {
    let instance = busy("aws").describe(&["10.0.0.5"]).unwrap();
    assert_eq!(values(&instance.addresses, ExternalIp), ["203.0.113.9"]);
    assert_eq!(
        values(&instance.other_addresses, ExternalIp),
        ["203.0.113.1", "2001:db8:2::1", "2001:db8:1::1", "2001:db8:1::aaaa"]
    );
    assert_eq!(offers(&instance), ["2001:db8:2::/64", "2001:db8:1::/64"]);
}

#[test]
fn a_node_ip_may_be_on_a_tunnel_and_is_never_external_too() {
    busy("metal").install();
    let instance = describe("global: {PreferIPv6: true}", &node(&["203.0.113.1", "fd12::1"]));
    let addresses = instance.unwrap().addresses;
    assert_eq!(values(&addresses, InternalIp), ["fd12::1", "203.0.113.1"]);
    assert_eq!(values(&addresses, ExternalIp), ["2001:db8:2::1", "203.0.113.9"]);
}

#[test]
fn a_claimed_ip_that_the_machine_lacks_appears_nowhere() {
    let instance = Machine::on("metal").describe(&["10.0.0.5", "fd00::6"]).unwrap();
    assert_eq!(values(&instance.addresses, InternalIp), ["10.0.0.5"]);
    assert_eq!(instance.other_addresses, []);
}

#[test]
fn service_and_loopback_addresses_cannot_be_claimed() {
    for (link, ip) in [
        ("kube-ipvs0", "10.96.0.1"),
        ("nodelocaldns", "10.96.0.10"),
        ("cilium_host", "10.244.0.7"),
        ("lo", "127.0.0.1"),
        ("eth0", "169.254.1.1"),
    ] {
        let machine =
            Machine::on("metal").with("eth0", "fd00::5/64").with(link, &format!("{ip}/32"));
        let instance = machine.describe(&[ip, "fd00::5"]).unwrap();
        assert_eq!(values(&instance.addresses, InternalIp), ["fd00::5"], "{link}");
        assert_eq!(values(&instance.other_addresses, InternalIp), ["10.0.0.5"], "{link}");
    }
}

#[test]
fn the_pod_networks_own_addresses_are_not_the_machines() {
    let machine = Machine::on("metal").with("eth0", "2001:db8::5/64");
    machine.with("flannel-v6.1", "2001:db8::/128").install();
    let node = Node { pod_cidrs: vec!["2001:db8::/80".into()], ..node(&["10.0.0.5"]) };
    let instance = describe("", &node).unwrap();
    assert_eq!(values(&instance.addresses, ExternalIp), ["2001:db8::5"]);
    assert_eq!(instance.other_addresses, []);
}

#[test]
fn a_prefix_is_offered_only_if_it_has_room() {
    for (address, expected) in [
        ("2001:db8:0:7::1/56", vec!["2001:db8:0:7::/64"]),
        ("2001:db8::1:1/112", vec!["2001:db8::1:0/112"]),
        ("2001:db8::1/124", vec![]),
        ("2001:db8::1/128", vec![]),
        ("fd00::1/64", vec![]),
    ] {
        let instance = Machine::on("nocloud").with("eth0", address).describe(&["10.0.0.5"]);
        assert_eq!(offers(&instance.unwrap()), expected, "{address}");
    }
}

#[test]
fn unset_and_malformed_addresses_are_skipped() {
    let mut machine = Machine::on("metal");
    for (ip, length) in [(vec![], 0), (vec![1; 5], 8), (vec![1; 4], 33), (vec![1; 4], -1)] {
        let address = Some(IpPrefix { ip, length });
        machine.addresses.push(AddressStatus { address, ..Default::default() });
    }
    let instance = machine.describe(&["10.0.0.5"]).unwrap();
    assert_eq!((instance.addresses.len(), instance.other_addresses.len()), (2, 0));
}
