//! Types, zones, labels and addresses.

use wasm_ccm_sdk::Address;

use super::*;

const AGENT: &str = "nodes/pve1/qemu/100/agent/network-get-interfaces";

fn with_w1() -> Cloud {
    let cloud = Cloud::new();
    cloud.add(100, "w1", json!({}));
    cloud
}

fn at(ips: &[&str], node: Node) -> Node {
    Node { provided_ips: ips.iter().map(ToString::to_string).collect(), ..node }
}

/// Unverified ones end in `?`.
fn listed(addresses: &[Address]) -> String {
    let entry = |it: &Address| format!("{}{}", it.value, if it.verified { "" } else { "?" });
    addresses.iter().map(entry).collect::<Vec<_>>().join(" ")
}

fn groups(instance: &Instance) -> Vec<&str> {
    let keys = instance.labels.iter().map(|(key, _)| key);
    keys.filter_map(|key| key.strip_prefix("group.topology.proxmox.sinextra.dev/")).collect()
}

#[test]
fn the_type_is_the_sku_if_it_can_be_a_label_else_the_size() {
    let cloud = Cloud::new();
    for (sku, expected) in [("YzEubGFyZ2U=", "c1.large"), ("YSBi", "2VCPU-4GB"), ("", "2VCPU-4GB")]
    {
        let smbios1 = format!("uuid={},sku={sku},base64=1", uuid(100));
        cloud.add(100, "w1", json!({"smbios1": smbios1, "tags": "gpu;prod"}));
        let instance = found(CONFIG, &member("w1", 100));
        assert_eq!(instance.instance_type.as_deref(), Some(expected));
        assert_eq!(instance.fact("tags.prod"), Some("true"));
    }
}

#[test]
fn the_zone_is_the_host_or_its_first_ha_group_before_and_after_version_9() {
    let cloud = with_w1();
    let by_group = format!("{CONFIG}features: {{ha_group: true}}");
    let node = member("w1", 100);
    failed(&by_group, &node, "lists the host pve1");
    cloud.set(
        "cluster/ha/groups",
        json!([
            {"type": "group", "group": "west", "nodes": "pve1"},
            {"type": "group", "group": "rack1", "nodes": "pve2,pve1:2"},
            {"type": "group", "group": "other", "nodes": "pve10"},
        ]),
    );
    let by_host = found(CONFIG, &node);
    assert_eq!((by_host.region.as_deref(), by_host.zone.as_deref()), (Some("a"), Some("pve1")));
    assert_eq!(groups(&by_host), ["rack1", "west"]);
    let before = found(&by_group, &node);
    assert_eq!(before.zone.as_deref(), Some("rack1"));

    cloud.fail("cluster/ha/groups", 500);
    cloud.set(
        "cluster/ha/rules",
        json!([
            {"type": "node-affinity", "rule": "west", "nodes": "pve1"},
            {"type": "node-affinity", "rule": "ha-group-rack1", "nodes": "pve2,pve1:2"},
            {"type": "node-affinity", "rule": "disabled", "nodes": "pve1", "disable": 1},
            {"type": "resource-affinity", "rule": "apart", "affinity": "negative"},
        ]),
    );
    assert_eq!(found(&by_group, &node), before);

    cloud.fail("cluster/ha/rules", 503);
    failed(&by_group, &node, "503");
    assert_eq!(groups(&found(CONFIG, &Node { labels: before.labels, ..node })), ["rack1", "west"]);
}

#[test]
fn a_group_that_version_9_dropped_stays_until_the_vm_migrates_or_the_config_has_groups() {
    let cloud = with_w1();
    let by_group = format!("{CONFIG}features: {{ha_group: true}}");
    let group = |name: &str| json!({"type": "group", "group": name, "nodes": "pve1"});
    cloud.set("cluster/ha/groups", json!([group("rack1"), group("web"), group("west")]));
    let labelled =
        |config| Node { labels: found(config, &member("w1", 100)).labels, ..member("w1", 100) };
    let (zoned_by_host, zoned_by_group) = (labelled(CONFIG), labelled(&by_group));

    cloud.fail("cluster/ha/groups", 500);
    let rule =
        |name: &str, host: &str| json!({"type": "node-affinity", "rule": name, "nodes": host});
    cloud.set(
        "cluster/ha/rules",
        json!([rule("ha-group-web", "pve1"), rule("ha-group-west", "pve2")]),
    );
    let upgraded = found(&by_group, &zoned_by_group);
    assert_eq!(
        (upgraded.zone.as_deref(), groups(&upgraded)),
        (Some("rack1"), vec!["rack1", "web"])
    );
    assert_eq!(groups(&found(CONFIG, &zoned_by_host)), ["rack1", "web"]);

    cloud.add(100, "w1", json!({"node": "pve2"}));
    assert_eq!(groups(&found(CONFIG, &zoned_by_host)), ["west"]);
    let configured = by_group.replace("region: a,", "region: a, ha_groups: {rack2: [pve2]},");
    for node in [zoned_by_group, joining("w1", 100)] {
        assert_eq!(found(&configured, &node).zone.as_deref(), Some("rack2"));
    }
}

#[test]
fn by_default_only_the_kubelets_addresses_are_published_and_none_is_vouched_for() {
    let cloud = with_w1();
    let instance = found(CONFIG, &at(&["10.0.0.5", "fd00::5"], joining("w1", 100)));
    assert_eq!(listed(&instance.addresses), "w1 10.0.0.5? fd00::5?");
    assert_eq!(found(CONFIG, &joining("w1", 100)).addresses, []);
    assert_eq!(cloud.count(AGENT), 0);
}

#[test]
fn agent_addresses_are_filtered_typed_and_sorted() {
    let cloud = with_w1();
    let interface = |name: &str, ips: &[&str]| {
        let addresses: Value = ips.iter().map(|ip| json!({"ip-address": ip})).collect();
        json!({"name": name, "ip-addresses": addresses})
    };
    let interfaces = json!([
        interface("lo", &["127.0.0.1"]),
        interface("eth0", &["10.0.0.5", "fe80::1", "fd00::5", "fd00::6", "2001:db8::5", "junk"]),
        interface("eth1", &["192.168.0.9", "192.168.0.3", "172.17.0.1", "203.0.113.5"]),
        interface("cni0", &["10.244.1.1"]),
        interface("dummy0", &["198.51.100.1"]),
        interface("kube-ipvs0", &["10.96.0.1"]),
        {"name": "bond0"},
    ]);
    cloud.set(AGENT, json!({"result": interfaces}));
    let config = |more: &str| {
        format!(
            "{CONFIG}features:\n  network:\n    mode: auto\n    external_ip_cidrs: 203.0.113.0/24
    ip_sort_order: '203.0.113.0/24, 192.168.0.0/16,!172.16.0.0/12'\n    {more}"
        )
    };
    let node = Node { pod_cidrs: vec!["10.244.1.0/24".into()], ..member("w1", 100) };

    let instance = found(&config(""), &at(&["10.0.0.5", "fd00::5"], node.clone()));
    assert_eq!(
        listed(&instance.addresses),
        "203.0.113.5 192.168.0.3 192.168.0.9 w1 10.0.0.5 fd00::5 2001:db8::5"
    );
    assert_eq!(instance.addresses[0].kind, wasm_ccm_sdk::AddressKind::ExternalIp);
    assert_eq!(listed(&instance.other_addresses), "fd00::6");

    let instance = found(&config("ipv6_support_disabled: true"), &at(&["10.96.0.1"], node));
    assert_eq!(
        listed(&instance.addresses),
        "203.0.113.5 192.168.0.3 192.168.0.9 w1 10.96.0.1? 10.0.0.5"
    );
}

#[test]
fn a_silent_agent_takes_no_address_away() {
    let _cloud = with_w1();
    let config = format!("{CONFIG}features: {{network: {{mode: qemu}}}}");
    let kept = found(&config, &at(&["10.0.0.5"], member("w1", 100)));
    assert!(kept.addresses.is_empty() && kept.warnings[0].contains("guest agent"));
    let new = found(&config, &at(&["10.0.0.5"], joining("w1", 100)));
    assert_eq!(listed(&new.addresses), "w1 10.0.0.5?");
    failed(&config, &joining("w1", 100), "guest agent");
}
