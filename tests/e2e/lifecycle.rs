//! What becomes of Nodes and routes when machines stop or vanish.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Event;
use serde_json::json;
use wasm_ccm_sim::gce::{Fault, Gce, Vm};
use wasm_ccm_sim::hcloud::{self, Hcloud, Server};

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
async fn a_node_that_was_ready_while_the_host_was_cut_off_gets_a_new_grace_period() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let proxy = Proxy::start(plane.address()).await;
    let _host = gce_host(&plane, &gce)
        .host_config("lifecycle: {gracePeriod: 5s, confirmAfter: 200ms}")
        .via(proxy.address())
        .arg("--leader-elect=false")
        .start();
    let flapping = join(&plane, &gce, TestNode::new("flapping").not_ready(), "flapping").await;
    // Once this one is deleted, the older Node's grace period is over too.
    gce.destroy(&join(&plane, &gce, TestNode::new("younger").not_ready(), "younger").await);
    plane.wait_deleted("younger").await;

    proxy.fail(wasm_ccm_harness::Fault::Refuse).await;
    plane.set_ready("flapping", true).await;
    let was_ready = Instant::now();
    plane.set_ready("flapping", false).await;
    gce.destroy(&flapping);
    proxy.heal().await;
    plane.wait_deleted("flapping").await;
    let grace = was_ready.elapsed();
    assert!(grace >= Duration::from_secs(5), "deleted {grace:?} after it was Ready");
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
    // No kubelet on the second machine takes this Node up.
    let reborn = join(&plane, &gce, TestNode::new("reborn").not_ready(), "reborn").await;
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
    gce.add(Vm::new("reborn", "us-central1-c"));
    plane.wait_event("reborn", "MachineReplaced", &reborn.id.to_string()).await;
    assert_eq!(plane.node("reborn").await.addresses(), addresses);
    assert_eq!(deleted(&history).await.len(), 2);

    std::fs::write(&config, format!("{QUICK}, budget: {{nodes: 10}}, deleteReplaced: true}}"))
        .unwrap();
    eventually("all six Nodes to go", async || deleted(&history).await.len() == 6).await;
}

#[tokio::test]
async fn a_crash_looping_leader_has_one_budget_and_deletes_nothing_that_it_cannot_record() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let history = plane.record_nodes().await;
    let start = |budget: u8| {
        gce_host(&plane, &gce)
            .host_config(&format!("{QUICK}, budget: {{nodes: {budget}, refill: 24h}}}}"))
            .args(["--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=5s"])
            .arg("--leader-elect-retry-period=1s")
    };
    gce.add(Vm::new("neighbour", "us-central1-c"));
    for name in ["w1", "w2", "w3", "w4", "w5"] {
        let id = Vm::new(name, "us-central1-c").provider_id();
        plane.register(TestNode::new(name).provider_id(&id).initialized().not_ready()).await;
    }
    let spends_no_more = async |host: &Host| {
        host.wait_log("DeletionBudgetExhausted").await;
        eventually("three Nodes to be held back", async || {
            assert!(deleted(&history).await.len() <= 2);
            host.metrics().await.sum("wasm_ccm_node_deletions_held_back", &[]) == 3.0
                && deleted(&history).await.len() == 2
        })
        .await;
    };
    crash_loop(2, || start(2).start(), spends_no_more).await;

    for command in [
        "clusterrole nodes --verb=* --resource=nodes,nodes/status,events",
        "clusterrole read --verb=get,list,watch --resource=leases",
        "clusterrole write --verb=create,update,patch --resource=leases",
        "clusterrolebinding nodes --clusterrole=nodes --user=ccm",
        "clusterrolebinding read --clusterrole=read --user=ccm",
    ] {
        plane.kubectl().arg("create").args(command.split(' ')).ok().await;
    }
    let _host = start(3).arg("--leader-elect=false").identity(plane.user("ccm", "ccm")).start();
    eventually("a Node to say why it stays", async || {
        let events = kube::Api::<Event>::all(plane.client()).list(&Default::default()).await;
        events.unwrap().iter().any(|it| it.reason.as_deref() == Some("DeletionNotRecorded"))
    })
    .await;
    assert_eq!(deleted(&history).await.len(), 2);
    let allow = "create clusterrolebinding write --clusterrole=write --user=ccm";
    plane.kubectl().args(allow.split(' ')).ok().await;
    eventually("a third Node to go", async || deleted(&history).await.len() == 3).await;
}

#[tokio::test]
async fn a_provider_that_denies_the_machines_of_ready_nodes_gets_no_node_deleted() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let history = plane.record_nodes().await;
    let _host = gce_host(&plane, &gce).host_config(&format!("{QUICK}}}")).start();
    join(&plane, &gce, TestNode::new("serving"), "serving").await;
    let rebooting = join(&plane, &gce, TestNode::new("rebooting"), "rebooting").await;

    gce.set_lists_empty(true);
    gce.inject(Fault::status(404).on("/instances/"));
    plane.set_ready("rebooting", false).await;
    eventually("the Node to be kept for the sake of the Ready one", async || {
        assert_eq!(deleted(&history).await, [""; 0]);
        let events = plane.events("rebooting").await;
        events.into_iter().filter_map(|it| it.message).any(|it| it.contains("Ready Node serving"))
    })
    .await;

    gce.destroy(&rebooting);
    gce.clear_faults();
    gce.set_lists_empty(false);
    plane.wait_deleted("rebooting").await;
    assert_eq!(deleted(&history).await, ["rebooting"]);
}

#[tokio::test]
async fn a_hanging_provider_does_not_hold_up_the_shutdown_taints_of_another() {
    let (plane, gce, cloud) = tokio::join!(ControlPlane::start(), Gce::start(), Hcloud::start());
    let proxy = Proxy::start(cloud.address()).await;
    let url = cloud.url().replace(&cloud.address().to_string(), &proxy.address().to_string());
    let grant = json!({"trust": ["builtin:hcloud"], "roles": ["lifecycle"], "urls": [url],
        "env": ["HCLOUD_*", "ROBOT_*"], "secrets": {"env:HCLOUD_TOKEN": "hcloud/token"}});
    plane.apply_secret("hcloud", &[("token", hcloud::TOKEN)]).await;
    plane.set_host_config(&format!("grants: {{hcloud: {grant}}}")).await;
    let config = format!("HCLOUD_ENDPOINT: {url}");
    plane.apply_plugin("hcloud", "source: builtin:hcloud\nroles: [lifecycle]", &config, None).await;
    cloud.add_server(Server::new(1, "h1"));
    cloud.edit_server(1, |server| server.status = "off".into());
    let vm = gce.add(Vm::new("g1", "us-central1-c"));
    for (name, id) in [("h1", "hcloud://1"), ("g1", &vm.provider_id())] {
        plane.register(TestNode::new(name).provider_id(id).initialized().not_ready()).await;
    }
    let flags = ["--controllers=cloud-node-lifecycle", "--leader-elect=false"];
    let host = gce_host(&plane, &gce).host_config_map().args(flags).start();
    plane.wait_node("h1", "the shutdown taint", |node| node.taint(SHUTDOWN).is_some()).await;
    let asked = cloud.requests().len();
    eventually("the rounds to slow down", async || cloud.requests().len() >= asked + 5).await;

    let failures = || host.logs().matches("MachineUnknown").count();
    let before = failures();
    proxy.fail(wasm_ccm_harness::Fault::Freeze).await;
    gce.power_off(&vm);
    plane.wait_node("g1", "the shutdown taint", |node| node.taint(SHUTDOWN).is_some()).await;
    gce.power_on(&vm);
    plane.wait_node("g1", "the taint to go", |node| node.taint(SHUTDOWN).is_none()).await;
    assert_eq!(failures(), before, "the taints waited for the other provider's deadline");
}

#[tokio::test]
async fn a_silent_node_that_no_provider_can_judge_says_so_and_loses_its_taint_when_ready() {
    let plane = crate::talos_cluster::TalosCluster::start().await;
    let config = format!("{QUICK}}}\n{}", crate::talos_cluster::TALOS_GRANT);
    plane.set_host_config(&config).await;
    plane.apply_plugin("talos", "source: builtin:talos\nroles: [instances]", "", None).await;
    let _host = plane.host().host_config_map().arg("--node-monitor-period=50ms").start();
    let node = plane.boot("w1", |machine| machine).taint(SHUTDOWN, "", "NoSchedule").not_ready();
    plane.register(node).await;
    plane.wait_open("w1").await;
    plane.wait_event("w1", "NodeKept", "no lifecycle provider").await;
    plane.set_ready("w1", true).await;
    plane.wait_node("w1", "the taint to go", |node| node.taint(SHUTDOWN).is_none()).await;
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

#[tokio::test]
async fn a_node_follows_a_machine_rebuilt_under_its_name_once_it_is_ready_again() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let flags = [
        "--node-status-update-frequency=1s",
        "--allocate-node-cidrs",
        "--cidr-allocator-type=CloudAllocator",
        "--configure-cloud-routes=false",
        "--cluster-cidr=10.4.0.0/14",
    ];
    let _host = gce_host(&plane, &gce).args(flags).start();
    let vm = |range: &str| Vm {
        alias_ranges: vec![range.into()],
        ..Vm::new("pool-x1", "us-central1-c")
    };
    let first = gce.add(vm("10.4.1.0/24"));
    plane.register(TestNode::new("pool-x1")).await;
    let addresses = plane.wait_open("pool-x1").await.addresses();

    plane.set_ready("pool-x1", false).await;
    gce.destroy(&first);
    let second = gce.add(vm("10.4.2.0/24"));
    plane.wait_event("pool-x1", "MachineReplaced", &first.id).await;
    assert_eq!(plane.node("pool-x1").await.addresses(), addresses);

    plane.set_ready("pool-x1", true).await;
    let address = format!("InternalIP={}", second.internal_ip);
    assert!(!addresses.contains(&address));
    plane.wait_node("pool-x1", "the new address", |node| node.addresses().contains(&address)).await;
    plane.wait_event("pool-x1", "CIDRMismatch", "10.4.2.0/24").await;
}
