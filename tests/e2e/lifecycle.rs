//! What becomes of Nodes and routes when machines stop or vanish.

use serde_json::json;
use wasm_ccm_sim::gce::{Fault, Gce, Vm};

use crate::support::*;

const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
const QUICK: &str = "lifecycle: {gracePeriod: 1s, confirmAfter: 200ms";

fn gce_host<'a>(plane: &'a ControlPlane, gce: &Gce) -> HostBuilder<'a> {
    host(plane)
        .cloud("gce", &gce.config())
        .env("GCE_METADATA_HOST", gce.metadata_host())
        .arg("--node-monitor-period=50ms")
}

async fn join(plane: &ControlPlane, gce: &Gce, node: TestNode, name: &str) -> Vm {
    let vm = gce.add(Vm::new(name, "us-central1-c"));
    plane.register(node).await;
    plane.wait_open(name).await;
    vm
}

async fn deleted(history: &NodeHistory) -> Vec<String> {
    history.deleted().await.iter().map(|node| node.name().to_owned()).collect()
}

#[tokio::test]
async fn a_stopped_machines_node_is_tainted_and_only_a_destroyed_ones_is_deleted() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let history = plane.record_nodes().await;
    let config = plane.write_file("host.yaml", format!("{QUICK}}}"));
    let host = gce_host(&plane, &gce).arg(format!("--host-config={}", config.display())).start();
    let w1 = join(&plane, &gce, TestNode::new("w1").label("team", "blue"), "w1").await;
    let w7 = join(&plane, &gce, TestNode::new("w7"), "w7").await;

    gce.power_off(&w1);
    plane.set_ready("w1", false).await;
    let node =
        plane.wait_node("w1", "the shutdown taint", |node| node.taint(SHUTDOWN).is_some()).await;
    assert_eq!(node.label("team"), Some("blue"));
    gce.power_on(&w1);
    plane
        .wait_node("w1", "the taint to go with the power on", |node| node.taint(SHUTDOWN).is_none())
        .await;
    gce.power_off(&w1);
    plane.wait_node("w1", "the taint again", |node| node.taint(SHUTDOWN).is_some()).await;
    plane.set_ready("w1", true).await;
    plane
        .wait_node("w1", "the taint to go with Ready", |node| node.taint(SHUTDOWN).is_none())
        .await;

    // While the cloud refuses to answer, a destroyed machine looks like any other.
    gce.inject(Fault::status(403));
    gce.destroy(&w7);
    plane.set_ready("w7", false).await;
    plane.wait_event("w7", "MachineUnknown", "credentials").await;
    assert!(deleted(&history).await.is_empty());
    gce.clear_faults();
    plane.wait_deleted("w7").await;
    plane.wait_event("w7", "DeletingNode", "gone").await;

    plane.register(TestNode::new("w8").not_ready()).await;
    plane.wait_event("w8", "NodeKept", "lifecycle.deleteAbsent").await;
    std::fs::write(&config, format!("{QUICK}, deleteAbsent: true}}")).unwrap();
    plane.wait_deleted("w8").await;
    assert_eq!(deleted(&history).await, ["w7", "w8"]);
    let counted =
        async || host.metrics().await.get("wasm_ccm_node_deletions_total", &[("cause", "absent")]);
    assert_eq!(eventually("the deletion to be counted", counted).await, 1.0);
}

#[tokio::test]
async fn a_new_node_outlives_a_cloud_that_does_not_list_it_yet() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let history = plane.record_nodes().await;
    gce.add(Vm::new("neighbour", "us-central1-c"));
    let config = "lifecycle: {gracePeriod: 1h, confirmAfter: 0s, deleteAbsent: true}";
    let _host = gce_host(&plane, &gce).host_config(config).start();
    plane.register(TestNode::new("w3").not_ready()).await;
    plane.wait_event("w3", "NodeDeletionPending", "grace period").await;
    let asked = gce.reads().len();
    eventually("several more searches", async || gce.reads().len() >= asked + 5).await;

    let vm = gce.add(Vm::new("w3", "us-central1-c"));
    assert_eq!(plane.wait_open("w3").await.provider_id(), Some(&*vm.provider_id()));
    assert!(deleted(&history).await.is_empty());
}

#[tokio::test]
async fn many_vanished_machines_trip_the_budget_and_a_recreated_one_is_another_machine() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let history = plane.record_nodes().await;
    let config =
        plane.write_file("host.yaml", format!("{QUICK}, budget: {{nodes: 2, refill: 24h}}}}"));
    let flags =
        [&format!("--host-config={}", config.display()), "--node-status-update-frequency=500ms"];
    let host = gce_host(&plane, &gce).args(flags).start();
    let reborn = join(&plane, &gce, TestNode::new("reborn"), "reborn").await;
    for name in ["w1", "w2", "w3", "w4", "w5"] {
        let vm = join(&plane, &gce, TestNode::new(name), name).await;
        gce.destroy(&vm);
        plane.set_ready(name, false).await;
    }
    let held_back =
        async || host.metrics().await.sum("wasm_ccm_node_deletions_held_back", &[]) == 3.0;
    eventually("three Nodes to be held back", held_back).await;
    eventually("two Nodes to go", async || deleted(&history).await.len() == 2).await;
    plane.wait_event("w5", "DeletionBudgetExhausted", "lifecycle.budget").await;

    let addresses = plane.node("reborn").await.addresses();
    gce.destroy(&reborn);
    gce.add(Vm::new("reborn", "us-central1-c"));
    plane.wait_event("reborn", "MachineReplaced", &reborn.id.to_string()).await;
    assert_eq!(plane.node("reborn").await.addresses(), addresses);
    assert_eq!(deleted(&history).await.len(), 2);

    std::fs::write(&config, format!("{QUICK}, budget: {{nodes: 10}}, deleteReplaced: true}}"))
        .unwrap();
    eventually("all six Nodes to go", async || deleted(&history).await.len() == 6).await;
}

#[tokio::test]
async fn only_this_clusters_stray_route_is_deleted_and_drift_is_repaired() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let flags = ["--cluster-cidr=10.244.0.0/16", "--route-reconciliation-period=1s"];
    let _host = gce_host(&plane, &gce).host_config(&format!("{QUICK}}}")).args(flags).start();
    let a1 = join(&plane, &gce, TestNode::new("a1").pod_cidrs(&["10.244.1.0/24"]), "a1").await;
    join(&plane, &gce, TestNode::new("a2").pod_cidrs(&["10.244.2.0/24"]), "a2").await;
    let available = |node: &k8s_openapi::api::core::v1::Node| {
        node.condition("NetworkUnavailable").is_some_and(|it| it.status == "False")
    };
    plane.wait_node("a1", "its network", available).await;
    plane.wait_node("a2", "its network", available).await;

    // Cluster B has the same name, so only the pod range tells its routes from ours.
    let ours = gce
        .list("global/routes")
        .into_iter()
        .find(|route| route["destRange"] == "10.244.2.0/24")
        .unwrap();
    gce.add(Vm::new("b1", "us-central1-c"));
    for (name, description, range) in [
        ("kubernetes-b1", "k8s-node-route", "10.245.1.0/24"),
        ("vpn", "by hand", "10.244.200.0/24"),
    ] {
        let hop = "zones/us-central1-c/instances/b1";
        let route = json!({"name": name, "description": description, "destRange": range, "network": ours["network"], "nextHopInstance": hop});
        gce.insert("global/routes", route);
    }
    let cni = json!({"type": "NetworkUnavailable", "status": "False", "reason": "CiliumIsUp"});
    plane.set_condition("a2", cni).await;
    gce.remove(&format!("global/routes/{}", ours["name"].as_str().unwrap()));
    gce.destroy(&a1);
    plane.set_ready("a1", false).await;

    let expected = ["10.244.2.0/24", "10.244.200.0/24", "10.245.1.0/24"];
    eventually("a1's route to go and a2's to return", async || gce.routes().keys().eq(expected))
        .await;
    let node = plane.node("a2").await;
    assert_eq!(node.condition("NetworkUnavailable").unwrap().reason.as_deref(), Some("CiliumIsUp"));
}
