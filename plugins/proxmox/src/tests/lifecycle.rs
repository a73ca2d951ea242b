//! When a VM counts as gone, and when it must not.

use super::*;

fn is_gone(node: &Node) -> bool {
    matches!(ask(CONFIG, Purpose::Lifecycle, node), Verdict::Gone(_))
}

#[test]
fn the_provider_id_decides_for_a_renamed_stopped_vm() {
    let cloud = Cloud::new();
    cloud.add(142, "rack-a", json!({"status": "stopped"}));
    let by_kubelet = Node { provider_id: Some("proxmox://a/142".into()), ..Node::new("db1") };
    for node in [member("db1", 142), by_kubelet] {
        let Verdict::Found(instance) = ask(CONFIG, Purpose::Lifecycle, &node) else { panic!() };
        assert_eq!(instance.power, Power::Stopped);
    }
    assert_eq!(cloud.count("ha/groups"), 0);
}

#[test]
fn a_destroyed_vm_is_gone_even_while_another_host_is_down() {
    let cloud = Cloud::new();
    cloud.add(101, "", json!({"node": "pve2", "status": "unknown"}));
    assert!(is_gone(&member("w1", 100)));
    cloud.set("cluster/status", json!([{"type": "node"}]));
    assert!(is_gone(&member("w1", 100)), "a lone host needs no quorum");
}

#[test]
fn a_member_without_corosync_does_not_pass_for_a_lone_host() {
    let cloud = Cloud::new();
    cloud.set("cluster/status", json!([{"type": "node"}]));
    cloud.set("cluster/config/nodes", json!([{"node": "pve1"}, {"node": "pve2"}]));
    failed(CONFIG, &member("w1", 100), "corosync does not run");
    cloud.fail("cluster/config/nodes", 200);
    assert!(!is_gone(&member("w1", 100)));
}

#[test]
fn without_sys_audit_a_vm_is_gone_if_its_host_or_every_host_is_online() {
    let node =
        Node { labels: vec![(describe::ZONE_LABEL.into(), "pve2".into())], ..member("w1", 100) };
    for (hosts, with_zone, without_zone) in [
        ("pve1=online pve2=online", true, true),
        ("pve1=offline pve2=online", true, false),
        ("pve1=online pve2=offline pve3=online", false, false),
        ("pve2=online", true, false),
        ("pve1=online", false, false),
        ("", false, false),
    ] {
        let cloud = Cloud::new();
        cloud.fail("cluster/status", 403);
        let entries = hosts.split_whitespace().filter_map(|host| host.split_once('='));
        cloud.set(
            "hosts",
            entries.map(|(name, status)| json!({"node": name, "status": status})).collect(),
        );
        assert_eq!([&node, &member("w1", 100)].map(is_gone), [with_zone, without_zone], "{hosts}");
    }
}

#[test]
fn nulls_in_one_guests_entry_spare_the_others_and_prove_nothing() {
    let cloud = Cloud::new();
    cloud.add(100, "w1", json!({"name": null, "tags": null, "pool": null}));
    cloud.add(101, "w2", json!({"name": null, "status": null, "maxcpu": null, "maxmem": null}));
    assert_eq!(found(CONFIG, &joining("w1", 100)).provider_id, "proxmox://a/100");
    failed(CONFIG, &member("w2", 101), "does not report");
}

#[test]
fn any_failed_or_empty_step_of_the_proof_keeps_the_node() {
    for path in ["cluster/resources", "access/permissions", "cluster/nextid", "cluster/status"] {
        for status in [200, 204, 302, 400, 401, 403, 404, 429, 500, 503, 595] {
            let cloud = Cloud::new();
            cloud.fail(path, status);
            let verdict = ask(CONFIG, Purpose::Lifecycle, &member("w1", 100));
            assert!(matches!(verdict, Verdict::Failed(_)), "{path} {status}: {verdict:?}");
        }
    }
}

#[test]
fn a_list_that_could_have_missed_the_vm_proves_nothing() {
    let node = || member("w1", 100);
    Cloud::new().set("access/permissions", json!({"Sys.Audit": 1}));
    assert_eq!(failed(CONFIG, &node(), "would not see it"), FailureKind::Unauthorized);

    let taken = (400, json!({"data": null, "errors": {"vmid": "VM 100 already exists"}}));
    Cloud::new().replies.borrow_mut().insert("cluster/nextid".into(), taken);
    failed(CONFIG, &node(), "not listed yet");

    Cloud::new().set("cluster/nextid", json!("101"));
    failed(CONFIG, &node(), "does not confirm");

    for members in [json!([{"type": "cluster", "quorate": 0}]), json!([])] {
        Cloud::new().set("cluster/status", members);
        failed(CONFIG, &node(), "no quorum");
    }
}

#[test]
fn a_listed_vm_whose_config_is_not_found_is_not_gone() {
    let cloud = Cloud::new();
    cloud.add(100, "w1", json!({}));
    cloud.replies.borrow_mut().remove("nodes/pve1/qemu/100/config");
    assert_eq!(failed(CONFIG, &member("w1", 100), "HTTP 500 not found"), FailureKind::Retryable);
}

#[test]
fn a_reused_vm_id_shows_that_the_old_vm_is_gone() {
    let cloud = Cloud::new();
    cloud.add(105, "w6", json!({"smbios1": ""}));
    failed(CONFIG, &member("w5", 105), "has no UUID");
    cloud.add(105, "w6", json!({"smbios1": format!("uuid={}", uuid(6))}));
    assert!(matches!(ask(CONFIG, Purpose::Describe, &member("w5", 105)), Verdict::Gone(_)));
    assert_eq!(found(CONFIG, &joining("w6", 6)).provider_id, "proxmox://a/105");

    // The same Node, taken over by the new VM's kubelet: the host sees the instance ID change.
    let taken_over = Node { system_uuid: uuid(6), ..member("w5", 105) };
    assert_eq!(found(CONFIG, &taken_over).instance_id, Some(uuid(6)));

    cloud.add(105, "w6", json!({"type": "lxc"}));
    assert!(is_gone(&member("w5", 105)));
    failed(CONFIG, &Node { instance_id: None, ..member("w5", 105) }, "is a container");
}

#[test]
fn a_node_whose_vm_lives_under_another_id_is_kept() {
    Cloud::new().add(200, "restored", json!({"smbios1": format!("uuid={}", uuid(100))}));
    assert_eq!(failed(CONFIG, &member("w1", 100), "proxmox://a/200"), FailureKind::Permanent);
}

#[test]
fn a_uuid_provider_id_follows_its_vm_and_is_gone_only_from_a_known_place() {
    let cloud = Cloud::new();
    cloud.add(100, "w1", json!({}));
    let config = format!("{CONFIG}features: {{provider: capmox}}");
    let Instance { provider_id, labels, annotations, .. } = found(&config, &joining("w1", 100));
    assert_eq!(provider_id, format!("proxmox://{}", uuid(100)));
    assert_eq!(value_of(&annotations, describe::VMID_ANNOTATION), Some("100"));
    let unplaced = Node { provider_id: Some(provider_id), ..Node::new("w1") };
    let placed = Node { labels, annotations, ..unplaced.clone() };

    let cloud = Cloud::new();
    assert!(is_gone(&placed) && !is_gone(&unplaced));
    cloud.add(101, "", json!({"status": "unknown"}));
    assert!(!is_gone(&placed));
    cloud.add(101, "moved", json!({"smbios1": format!("uuid={}", uuid(100))}));
    assert_eq!(found(CONFIG, &placed).annotations[0].1, "101");
}
