//! A GCE node's life: its zone, pod range and route, and eviction.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use wasm_ccm_sim::gce::{Fault, Logged, Vm};

use super::*;

const QUICK: &str = "gracePeriod: 200ms, confirmAfter: 100ms";

#[tokio::test]
async fn upstreams_flags_give_a_node_in_a_second_zone_its_id_range_and_route() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let vm = gce.add(Vm::new("w2", C));
    plane.register(TestNode::new("w2").not_ready()).await;
    // The first route is accepted, and only its operation says that it was not made.
    gce.inject(Fault::failed_operation(503, "backendError").on("/routes").times(1));
    let flags = "--leader-elect=true --use-service-account-credentials --allocate-node-cidrs=true \
        --cluster-cidr=10.244.0.0/16 --configure-cloud-routes=true --v=2";
    let host = gce_host(&plane, &gce, "").args(flags.split(' ')).start();

    let node = plane.wait_open("w2").await;
    assert_eq!(node.provider_id(), Some("gce://demo-project/us-central1-c/w2"));
    for (label, value) in [
        (ZONE_LABEL, C),
        ("failure-domain.beta.kubernetes.io/zone", C),
        ("topology.kubernetes.io/region", "us-central1"),
        ("node.kubernetes.io/instance-type", "e2-medium"),
    ] {
        assert_eq!(node.label(label), Some(value), "{label}");
    }
    let external = vm.external_ip.unwrap();
    assert_eq!(
        node.addresses(),
        [format!("InternalIP={}", vm.internal_ip), format!("ExternalIP={external}")]
    );
    assert_eq!(node.pod_cidrs(), ["10.244.0.0/24"]);
    let is_routed =
        |node: &Node| node.condition("NetworkUnavailable").is_some_and(|c| c.status == "False");
    plane.wait_node("w2", "a route", is_routed).await;
    plane.wait_event("w2", "FailedToCreateRoute", "backendError").await;
    assert_eq!(gce.routes(), [("10.244.0.0/24".into(), "w2".into())].into());
    host.terminate().await;

    let flags = "--allocate-node-cidrs --cidr-allocator-type=CloudAllocator --configure-cloud-routes=false \
        --cluster-cidr=10.4.0.0/14";
    let _host = gce_host(&plane, &gce, "").args(flags.split(' ')).start();
    gce.add(Vm { alias_ranges: vec!["10.4.7.0/24".into()], ..Vm::new("w3", A) });
    plane.register(TestNode::new("w3")).await;
    assert_eq!(plane.wait_open("w3").await.pod_cidrs(), ["10.4.7.0/24"]);
}

#[tokio::test]
async fn a_route_exists_only_for_a_node_whose_machine_does_not_own_its_range() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let w1 = gce.add(Vm { alias_ranges: vec!["10.4.7.0/24".into()], ..Vm::new("w1", A) });
    gce.add(Vm::new("w2", B));
    let flags = "--allocate-node-cidrs --cluster-cidr=10.4.0.0/14 --configure-cloud-routes";
    let _host = gce_host(&plane, &gce, "").args(flags.split(' ')).start();
    let is_available =
        |node: &Node| node.condition("NetworkUnavailable").is_some_and(|c| c.status == "False");
    for (name, range) in [("w1", "10.4.7.0/24"), ("w2", "10.4.8.0/24")] {
        plane.register(TestNode::new(name).pod_cidrs(&[range])).await;
        plane.wait_node(name, "an available network", is_available).await;
    }
    assert_eq!(gce.routes(), [("10.4.8.0/24".into(), "w2".into())].into());
    assert_eq!(gce.writes().len(), 1);

    plane.delete_node("w2").await;
    eventually("the route to go", async || gce.routes().is_empty()).await;

    // An alias range stays part of its subnet after its machine has gone.
    plane.delete_node("w1").await;
    gce.destroy(&w1);
    gce.add(Vm::new("w3", A));
    plane.register(TestNode::new("w3").pod_cidrs(&["10.4.7.0/24"])).await;
    plane.wait_event("w3", "FailedToCreateRoute", "hides the address space").await;
    assert!(gce.routes().is_empty());
}

#[tokio::test]
async fn the_nodes_of_a_renamed_machine_and_of_an_unmanaged_one_stay() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let history = plane.record_nodes().await;
    let host = gce_host(&plane, &gce, "").host_config(&format!("lifecycle: {{{QUICK}}}"));
    let _host = host.arg("--node-monitor-period=50ms").start();
    let [_, renamed, destroyed] = ["w1", "w2", "w3"].map(|name| gce.add(Vm::new(name, B)));
    gce.add(Vm::new("own", B));
    let unmanaged =
        |name| TestNode::new(name).label("components.gke.io/gke-unmanaged-node", "true");
    let id = format!("gce://demo-project/{B}/elsewhere");
    plane.register(unmanaged("elsewhere").provider_id(&id).initialized().not_ready()).await;
    plane.register(unmanaged("own")).await;
    for name in ["w1", "w2", "w3"] {
        plane.register(TestNode::new(name)).await;
        plane.wait_open(name).await;
    }
    gce.rename(&renamed, "db1");
    plane.set_ready("w2", false).await;
    let by_id = |read: &Logged| read.request.path.ends_with(&renamed.id);
    eventually("a look at its ID", async || gce.reads().iter().any(by_id)).await;
    gce.destroy(&destroyed);
    plane.set_ready("w3", false).await;
    plane.wait_deleted("w3").await;
    assert_eq!(history.deleted().await.iter().map(NodeView::name).collect::<Vec<_>>(), ["w3"]);
    assert!(!plane.node("own").await.is_open());
}

#[tokio::test]
async fn a_node_in_an_unlisted_or_unreachable_zone_waits_and_is_never_deleted() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let history = plane.record_nodes().await;
    // A Node that has no machine shows that the lifecycle controller has had its chance.
    let outlive_a_ghost = async |ghost: &str| {
        let id = format!("gce://demo-project/{B}/{ghost}");
        plane.register(TestNode::new(ghost).provider_id(&id).initialized().not_ready()).await;
        plane.wait_deleted(ghost).await;
        assert!(!plane.node("w2").await.is_open());
    };
    let start = |settings| {
        let config = format!("lifecycle: {{{QUICK}, deleteAbsent: true}}");
        gce_host(&plane, &gce, settings)
            .host_config(&config)
            .arg("--node-monitor-period=50ms")
            .start()
    };
    gce.add(Vm::new("w1", B));
    let vm = gce.add(Vm::new("w2", C));
    plane.register(TestNode::new("w2").not_ready()).await;

    let host = start("zones = us-central1-b");
    plane.wait_event("w2", "WaitingForProvider", "add its zone to `zones`").await;
    outlive_a_ghost("ghost-1").await;
    host.terminate().await;

    gce.set_unreachable(C, true);
    let _host = start("");
    plane.wait_event("w2", "WaitingForProvider", "cannot reach zone us-central1-c").await;
    plane.register(TestNode::new("w1")).await;
    plane.wait_open("w1").await;
    outlive_a_ghost("ghost-2").await;

    gce.set_unreachable(C, false);
    assert_eq!(plane.wait_open("w2").await.provider_id(), Some(&*vm.provider_id()));
    assert_eq!(history.deleted().await.len(), 2);
}

#[tokio::test]
async fn the_node_of_an_evicted_spot_machine_is_deleted_and_registers_afresh() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let history = plane.record_nodes().await;
    let spot = gce.add(Vm { spot: true, ..Vm::new("s1", C) });
    let ordinary = gce.add(Vm::new("w1", C));
    let host = gce_host(&plane, &gce, "")
        .host_config(&format!("lifecycle: {{{QUICK}, deleteEvicted: true}}"));
    let _host =
        host.args(["--node-monitor-period=50ms", "--node-status-update-frequency=1s"]).start();
    plane.register(TestNode::new("w1")).await;
    let old = plane.register(TestNode::new("s1").pod_cidrs(&["10.244.1.0/24"])).await;
    let old_addresses = plane.wait_open("s1").await.addresses();
    plane.wait_open("w1").await;

    // A Node's creation time has whole seconds, so a stop within the same one proves nothing.
    let created = old.metadata.creation_timestamp.unwrap().0.as_second();
    eventually("the next second", async || Timestamp::now().as_second() > created).await;
    gce.power_off(&ordinary);
    plane.set_ready("w1", false).await;
    // It is back before anybody saw it stopped, and its Node is still Ready.
    gce.power_off(&spot);
    gce.power_on(&spot);
    plane.wait_deleted("s1").await;
    plane.wait_event("s1", "DeletingNode", "evicted").await;

    let new = plane.register(TestNode::new("s1").pod_cidrs(&["10.244.2.0/24"])).await;
    assert_ne!(plane.wait_open("s1").await.addresses(), old_addresses);
    plane.wait_event("w1", "MachineStopped", "").await;
    // The next eviction takes at least as long as a wrong second delete would.
    let next = gce.add(Vm { spot: true, ..Vm::new("s2", C) });
    plane.register(TestNode::new("s2")).await;
    plane.wait_open("s2").await;
    gce.power_off(&next);
    plane.wait_deleted("s2").await;
    assert_eq!(plane.node("s1").await.metadata.uid, new.metadata.uid);
    let deleted = history.deleted().await;
    assert_eq!(deleted.iter().map(NodeView::name).collect::<Vec<_>>(), ["s1", "s2"]);
}
