//! Provider IDs, labels, facts, and whose answer counts.

use super::*;

#[test]
fn metadata_and_smbios_become_labels_and_facts() {
    let mut machine = Machine::on("openstack").edit(|metadata| {
        metadata.hostname = "w1.novalocal".into();
        metadata.zone = "z03".into();
        metadata.instance_type = "ug4.large".into();
        metadata.provider_id = "openstack:///1f".into();
        metadata.spot = true;
        metadata.tags.insert("gpu".into(), String::new());
    });
    machine.system = Some(SystemInformation { sku_number: "c4".into(), ..Default::default() });
    let host = machine.install();
    host.endpoint_fact("talos", "cluster", "from-talosconfig");

    let instance = describe("", &node(&["10.0.0.5"])).unwrap();
    assert_eq!(instance.provider_id, "openstack:///1f");
    assert_eq!((instance.zone.as_deref(), instance.region.as_deref()), (Some("z03"), None));
    assert_eq!(instance.instance_type.as_deref(), Some("ug4.large"));
    assert_eq!(values(&instance.addresses, AddressKind::InternalDns), ["w1.novalocal"]);
    let facts = ["platform", "hostname", "skuNumber", "tags.gpu"].map(|key| instance.fact(key));
    assert_eq!(facts, ["openstack", "w1.novalocal", "c4", ""].map(Some));
    let labels: Vec<_> = instance.labels.iter().map(|(_, value)| value).collect();
    assert_eq!(labels, ["openstack", "spot", "from-talosconfig"]);
    assert_eq!(host.grpc_requests().len(), 4);

    let configured = describe("global: {clusterName: prod}", &node(&["10.0.0.5"])).unwrap();
    assert_eq!(configured.labels[2].1, "prod");
}

#[test]
fn a_cluster_name_that_cannot_be_a_label_does_not_stop_the_node() {
    Machine::on("metal").install().endpoint_fact("talos", "cluster", "my cluster");
    let instance = describe("", &node(&["10.0.0.5"])).unwrap();
    assert_eq!(instance.labels.len(), 1);
    assert!(instance.warnings[0].contains("global.clusterName"));
}

#[test]
fn another_machines_answer_does_not_count() {
    Machine::on("metal").install();
    let failure = describe("", &Node { name: "w2".into(), ..node(&["10.0.0.5"]) }).unwrap_err();
    assert!(failure.message.contains(r#"is the Node "w1", not "w2""#), "{failure:?}");
}

#[test]
fn the_made_up_provider_id_does_not_depend_on_which_ip_answered() {
    let machine = |dead| Machine { dead, ..Machine::on("metal").with("eth0", "fd00::5/64") };
    for dead in [vec![], vec!["10.0.0.5"], vec!["fd00::5"]] {
        let instance = machine(dead).describe(&["fd00::5", "10.0.0.5"]).unwrap();
        assert_eq!(instance.provider_id, "talos://metal/10.0.0.5");
    }
    let mut node = node(&["10.0.0.5", "fd00::5"]);
    let preferring_ipv6 = describe("global: {preferIPv6: true}", &node).unwrap();
    assert_eq!(preferring_ipv6.provider_id, "talos://metal/fd00::5");

    node.provider_id = Some("talos://metal/10.0.0.99".into());
    assert_eq!(describe("", &node).unwrap().provider_id, "talos://metal/10.0.0.99");
}

#[test]
fn a_failure_names_every_address_that_was_tried() {
    let machine = Machine { dead: vec!["10.0.0.5", "fd00::5"], ..Machine::on("metal") };
    let Failure { kind, message, .. } = machine.describe(&["10.0.0.5", "fd00::5"]).unwrap_err();
    assert_eq!(kind, FailureKind::Retryable);
    assert!(message.contains("10.0.0.5:50000") && message.contains("[fd00::5]:50000"), "{message}");
}

#[test]
fn a_node_without_the_annotation_is_asked_at_its_internal_ip() {
    Machine::on("metal").install();
    let mut node = node(&[]);
    assert!(describe("", &node).unwrap_err().message.contains("externalCloudProvider"));
    node.addresses.push(Address::unverified(AddressKind::InternalIp, "10.0.0.5"));
    assert_eq!(describe("", &node).unwrap().provider_id, "talos://metal/10.0.0.5");
}

#[test]
fn bare_metal_is_described_without_a_hostname_or_any_metadata() {
    for machine in [Machine::on("metal"), Machine { metadata: None, ..Machine::on("metal") }] {
        let instance = machine.describe(&["10.0.0.5"]).unwrap();
        assert_eq!(instance.provider_id, "talos://metal/10.0.0.5");
        assert_eq!(instance.fact("hostname"), Some("w1"));
    }
}

#[test]
fn a_cloud_machine_waits_for_its_metadata() {
    let machine = Machine { metadata: None, ..Machine::on("aws") };
    let failure = machine.describe(&["10.0.0.5"]).unwrap_err();
    assert!(failure.message.contains("no PlatformMetadata"), "{failure:?}");
}

#[test]
fn on_a_platform_with_ids_none_is_made_up_and_no_half_one_is_taken() {
    for (platform, id) in [
        ("hcloud", ""),
        ("hcloud", "hcloud://"),
        ("aws", "aws:///eu-west-1a/"),
        ("akamai", "linode://0"),
        ("alibabacloud", "cn-hangzhou."),
        ("azure", ""),
    ] {
        let machine = Machine::on(platform).edit(|it| it.provider_id = id.into());
        let failure = machine.describe(&["10.0.0.5"]).unwrap_err();
        assert!(failure.message.contains("no provider ID yet"), "{id}: {failure:?}");
        let known = Node { provider_id: Some("talos://a/b".into()), ..node(&["10.0.0.5"]) };
        assert_eq!(describe("", &known).unwrap().provider_id, "talos://a/b");
    }
    let instance = Machine::on("nocloud").describe(&["10.0.0.5"]).unwrap();
    assert_eq!(instance.provider_id, "talos://nocloud/10.0.0.5");
}

#[test]
fn a_failed_or_empty_read_of_any_resource_fails_the_node() {
    for broken in 0..4 {
        for reply in [status(code::UNAVAILABLE, "reset"), status(code::OK, "")] {
            let (machine, host, mut calls) = (Machine::on("metal"), FakeHost::install(), 0..);
            host.on_grpc(move |request| {
                Ok(if calls.next() == Some(broken) {
                    reply.clone()
                } else {
                    machine.answer(request)
                })
            });
            assert!(describe("", &node(&["10.0.0.5"])).is_err(), "call {broken}");
        }
    }
}

#[test]
fn only_the_resource_group_of_an_azure_id_is_lower_cased() {
    let describe = |id: &str| {
        Machine::on("azure").edit(|it| it.provider_id = id.into()).describe(&["10.0.0.5"])
    };
    let instance = describe("azure:///subscriptions/RG/resourceGroups/RG/providers/M.C/vms/RG");
    assert_eq!(
        instance.unwrap().provider_id,
        "azure:///subscriptions/RG/resourceGroups/rg/providers/M.C/vms/RG"
    );
    assert!(describe("azure://vm").unwrap_err().message.contains("no resource group"));
}
