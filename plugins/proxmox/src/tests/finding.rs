//! Matching a Node to its VM.

use super::*;

#[test]
fn a_vm_with_the_nodes_name_is_read_first() {
    let cloud = Cloud::new();
    for (vmid, name) in [(100, "w10"), (101, "W1.example"), (102, "db")] {
        cloud.add(vmid, name, json!({}));
    }
    let node = Node { system_uuid: uuid(101).to_uppercase(), ..Node::new("w1") };
    let instance = found(CONFIG, &node);
    assert_eq!(instance.provider_id, "proxmox://a/101");
    assert_eq!(instance.instance_id, Some(uuid(101)));
    assert_eq!(cloud.count("/config"), 1);
}

#[test]
fn the_uuid_decides_whatever_the_names_and_other_vms_are_not_read_again() {
    let cloud = Cloud::new();
    cloud.add(100, "w1", json!({}));
    (101..150).for_each(|vmid| cloud.add(vmid, "clone", json!({})));
    for vmid in (101..150).rev() {
        assert_eq!(
            found(CONFIG, &joining("node", vmid)).provider_id,
            format!("proxmox://a/{vmid}")
        );
    }
    assert!(cloud.count("/config") <= 2 * 50);
    assert_eq!(found(CONFIG, &joining("w1", 120)).provider_id, "proxmox://a/120");
}

#[test]
fn a_vm_that_was_recreated_under_the_same_id_and_name_is_read_again() {
    let cloud = Cloud::new();
    cloud.add(100, "clone", json!({}));
    found(CONFIG, &joining("w1", 100));
    cloud.host.advance(Duration::from_secs(1));
    cloud.add(100, "clone", json!({"smbios1": format!("uuid={}", uuid(7))}));
    assert_eq!(found(CONFIG, &joining("w2", 7)).provider_id, "proxmox://a/100");
}

#[test]
fn a_search_too_long_for_one_call_carries_on_in_the_next() {
    let cloud = Cloud::new();
    (100..1000).for_each(|vmid| cloud.add(vmid, "clone", json!({})));
    let node = joining("w1", 999);
    failed(CONFIG, &node, "more VMs remain");
    assert_eq!(found(CONFIG, &node).provider_id, "proxmox://a/999");
    assert_eq!(cloud.count("/config"), 900);
}

#[test]
fn of_vms_with_one_uuid_only_a_single_running_one_is_chosen() {
    let cloud = Cloud::new();
    let smbios1 = format!("uuid={}", uuid(103));
    cloud.add(100, "w1", json!({"smbios1": smbios1, "status": "stopped"}));
    cloud.add(101, "w1", json!({"smbios1": smbios1, "template": 1}));
    cloud.add(102, "w1", json!({"smbios1": smbios1, "type": "lxc", "maxcpu": 0.5}));
    cloud.add(103, "other", json!({}));
    assert_eq!(found(CONFIG, &joining("w1", 103)).provider_id, "proxmox://a/103");
    cloud.add(103, "other", json!({"status": "stopped"}));
    failed(CONFIG, &joining("w1", 103), "proxmox://a/100, proxmox://a/103");
}

#[test]
fn a_dead_region_is_waited_for_once_and_fails_only_the_nodes_not_found_elsewhere() {
    let cloud = Cloud::new();
    cloud.add(100, "clone", json!({}));
    for _ in 0..3 {
        assert_eq!(found(TWO_REGIONS, &joining("w1", 100)).provider_id, "proxmox://a/100");
    }
    failed(TWO_REGIONS, &joining("w2", 200), "region b");
    let asked = || cloud.host.http_requests().iter().filter(|it| it.endpoint == "b").count();
    assert_eq!(asked(), 1);
    cloud.host.advance(Duration::from_secs(11));
    failed(TWO_REGIONS, &joining("w2", 200), "region b");
    assert_eq!(asked(), 2);
}

#[test]
fn a_dead_host_is_asked_once_or_never_and_its_vms_are_unknown() {
    let cloud = Cloud::new();
    cloud.add(100, "w1", json!({}));
    cloud.add(101, "", json!({"node": "pve2", "status": "unknown"}));
    cloud.add(102, "w3", json!({"node": "pve3"}));
    cloud.fail("nodes/pve3/qemu/102/config", 595);
    for _ in 0..2 {
        found(CONFIG, &joining("w1", 100));
        failed(CONFIG, &member("w2", 101), "pve2 does not report");
        failed(CONFIG, &member("w3", 102), "595");
        failed(CONFIG, &joining("w4", 103), "is incomplete");
    }
    assert_eq!((cloud.count("101/config"), cloud.count("102/config")), (0, 1));
}

#[test]
fn absence_is_complete_only_with_rights_on_every_vm() {
    let cloud = Cloud::new();
    let is_complete = |node: &Node| match ask(CONFIG, Purpose::Lifecycle, node) {
        Verdict::Absent(absence) => absence.complete,
        other => panic!("{other:?}"),
    };
    assert!(is_complete(&joining("w2", 200)));
    assert!(!is_complete(&Node::new("without-uuid")));
    cloud.fail("access/acl", 500);
    assert!(!is_complete(&joining("w2", 200)));
    cloud.set("access/acl", json!([{"path": "/pool/visible"}, {"path": "/storage"}]));
    assert!(is_complete(&joining("w2", 200)));
    cloud.fail("cluster/status", 403);
    assert!(!is_complete(&joining("w2", 200)));
    cloud.set("access/permissions", json!({"VM.Audit": 0}));
    assert_eq!(failed(CONFIG, &joining("w2", 200), "see no VM"), FailureKind::Unauthorized);
    cloud.add(100, "w1", json!({}));
    assert!(!is_complete(&joining("w2", 200)));
}

#[test]
fn provider_ids_of_others_are_left_alone_without_a_request() {
    let cloud = Cloud::new();
    let with_id = |id: &str| Node { provider_id: Some(id.into()), ..joining("w1", 100) };
    assert_eq!(
        ask(CONFIG, Purpose::Lifecycle, &with_id("talos://metal/10.0.0.5")),
        Verdict::NotMine
    );
    assert_eq!(failed(CONFIG, &with_id("proxmox://z/100"), "`clusters`"), FailureKind::Permanent);
    assert_eq!(failed(CONFIG, &with_id("proxmox://a/w1"), "neither"), FailureKind::Permanent);
    assert!(cloud.host.http_requests().is_empty());
}
