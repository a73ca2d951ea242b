//! Opening new Nodes, and keeping open ones right.

use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::json;
use wasm_ccm_sim::talos::{Fault, Machine};

use crate::support::*;
use crate::talos_cluster::TalosCluster;

const ZONE: &str = "topology.kubernetes.io/zone";
const TYPE: &str = "node.kubernetes.io/instance-type";
const PLATFORM: &str = "node.cloudprovider.kubernetes.io/platform";
const UUID: &str = "openstack:///0f8a3c1e-5b7d-4e29-9c64-2d1a7be05f33";

fn openstack(machine: Machine) -> Machine {
    machine
        .platform("openstack")
        .hostname("w1.novalocal")
        .zone("z03")
        .instance_type("ug4.large")
        .provider_id(UUID)
}

fn assert_described(node: &Node) {
    assert_eq!(node.provider_id(), Some(UUID));
    for (key, value) in [
        (ZONE, "z03"),
        ("failure-domain.beta.kubernetes.io/zone", "z03"),
        (TYPE, "ug4.large"),
        ("beta.kubernetes.io/instance-type", "ug4.large"),
        (PLATFORM, "openstack"),
    ] {
        assert_eq!(node.label(key), Some(value), "{key}");
    }
    assert!(!node.metadata.labels.iter().flatten().any(|(key, _)| key.ends_with("/region")));
    assert!(node.addresses().contains(&"InternalDNS=w1.novalocal".to_owned()));
}

#[tokio::test]
async fn a_node_opens_whole_in_two_writes_and_only_then_takes_pods() {
    let cluster = TalosCluster::on(ControlPlane::builder().audit().start().await).await;
    let history = cluster.record_nodes().await;
    let _scheduler = cluster.scheduler().spawn();
    cluster.talos.inject(Fault::unavailable().on_machine("w1"));
    cluster.register(cluster.boot("w1", openstack)).await;
    let host = cluster.host().cloud("talos", "").start();

    let spec = json!({"spec": {"nodeSelector": {ZONE: "z03"}, "containers": [{"name": "app", "image": "app"}]}});
    cluster.apply::<Pod>("zonal", spec).await;
    cluster.wait_event("w1", "WaitingForProvider", "talos").await;
    cluster.wait_event("zonal", "FailedScheduling", "untolerated taint").await;
    assert_eq!(history.versions("w1").await.len(), 1, "a node that waits is not written to");

    cluster.talos.clear_faults();
    cluster.wait_event("zonal", "Scheduled", "w1").await;
    cluster.wait_event("w1", "Synced", "talos").await;
    let versions = history.versions("w1").await;
    assert_eq!(versions.iter().map(NodeView::is_open).collect::<Vec<_>>(), [false, false, true]);
    assert_eq!(versions[1].addresses(), versions[2].addresses(), "addresses come first");
    assert_described(&versions[2]);

    // The node that joins after the heartbeat shows that the host has seen the heartbeat.
    cluster.talos.clear_requests();
    cluster.heartbeat("w1").await;
    cluster.register(cluster.boot("w2", openstack).initialized()).await;
    assert_described(&cluster.wait_label("w2", ZONE, "z03").await);
    assert_eq!(history.versions("w1").await.len(), 4, "a heartbeat causes no write");
    assert!(
        cluster.talos.requests().iter().all(|request| request.machine.as_deref() != Some("w1"))
    );
    assert!(history.deleted().await.is_empty());
    assert_eq!(
        host.metrics()
            .await
            .sum("node_controller_cloud_provider_taint_removal_delay_seconds_count", &[]),
        1.0
    );
}

#[tokio::test]
async fn a_refresh_corrects_what_drifted_and_moves_the_zone_only_on_request() {
    let cluster = TalosCluster::start().await;
    let config = cluster.write_file("host.yaml", "");
    let host = cluster
        .host()
        .cloud("talos", "")
        .args([
            "--node-status-update-frequency=500ms",
            &format!("--host-config={}", config.display()),
        ])
        .start();
    cluster.register(cluster.boot("w1", openstack).label("team", "blue")).await;
    cluster.wait_open("w1").await;

    cluster.patch_node("w1", json!({"metadata": {"labels": {PLATFORM: null}}})).await;
    cluster.talos.update("w1", |machine| {
        machine.metadata_mut().instance_type = "ug4.xlarge".into();
        machine.metadata_mut().zone = "z04".into();
    });
    let node = cluster.wait_label("w1", TYPE, "ug4.xlarge").await;
    assert_eq!([node.label(PLATFORM), node.label(ZONE)], [Some("openstack"), Some("z03")]);
    cluster.wait_event("w1", "TopologyKept", "nodes.updateTopology").await;

    std::fs::write(&config, "nodes: {updateTopolgy: true}").unwrap();
    host.wait_log("did you mean `updateTopology`").await;
    std::fs::write(&config, "nodes: {updateTopology: true}").unwrap();
    let node = cluster.wait_label("w1", ZONE, "z04").await;
    assert_eq!(node.label("team"), Some("blue"));

    let lookups =
        async || host.metrics().await.sum("wasm_ccm_plugin_calls_total", &[("function", "lookup")]);
    let before = lookups().await;
    eventually("three more refreshes", async || lookups().await >= before + 3.0).await;
    assert_eq!(cluster.node("w1").await.metadata.resource_version, node.metadata.resource_version);
}

#[tokio::test]
async fn a_node_that_waits_is_told_why_and_holds_up_no_other() {
    let cluster = TalosCluster::start().await;
    cluster.talos.inject(Fault::hang().on_machine("hung"));
    cluster.join("hung").await;
    cluster.register(TestNode::new("odd-ip").talos().ip("10.0.0.1,10.0.0.2")).await;
    let _host = cluster.host().cloud("talos", "").start();

    cluster.join("w1").await;
    cluster.wait_open("w1").await;
    cluster.wait_event("odd-ip", "InvalidNodeIP", "--node-ip").await;
    cluster.wait_event("hung", "WaitingForProvider", "it will be asked again").await;
    assert!(!cluster.node("hung").await.is_open() && !cluster.node("odd-ip").await.is_open());
}

#[tokio::test]
async fn a_wrong_config_stops_the_host_at_start_and_names_the_file() {
    let scratch = Scratch::create();
    let kubeconfig = "clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]\n\
                      contexts: [{name: c, context: {cluster: c}}]\ncurrent-context: c\n";
    let base = || {
        wasm_ccm()
            .args(["--cloud-provider=talos", "--secure-port=0"])
            .path_flag("--kubeconfig", scratch.write("kubeconfig", kubeconfig))
            .path_flag("--plugin-cache-dir", plugin_cache(BINARY))
    };
    let error = base()
        .path_flag("--cloud-config", scratch.write("pve.yaml", "clusters:\n- url: x\n"))
        .fails()
        .await;
    assert!(error.contains("pve.yaml") && error.contains("Proxmox"), "{error}");
    let error =
        base().path_flag("--host-config", scratch.write("host.yaml", "grant: {}\n")).fails().await;
    assert!(error.contains("host.yaml") && error.contains("did you mean `grants`"), "{error}");
}
