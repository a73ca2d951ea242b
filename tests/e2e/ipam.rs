//! Pod ranges: who gets which, and that no two Nodes ever share one.

use std::collections::BTreeSet;

use futures::StreamExt;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use wasm_ccm_sim::gce::{Gce, Vm};
use wasm_ccm_sim::talos::{self, Machine};

use crate::support::*;
use crate::talos_cluster::TalosCluster;

const IPAM: [&str; 2] = ["--allocate-node-cidrs", "--controllers=cloud-node,node-ipam-controller"];
const USAGE: &str = "node_ipam_controller_cidrset_usage_cidrs";

fn ipam_only<'a>(cluster: &'a ControlPlane, pods: &str) -> HostBuilder<'a> {
    let flags = ["--allocate-node-cidrs", "--controllers=node-ipam-controller"];
    host(cluster).args(flags).arg(format!("--cluster-cidr={pods}"))
}

/// A host that learns the cluster's ranges from Talos, and cuts IPv6 ranges from each node's own.
fn cloud_allocator(cluster: &TalosCluster) -> HostBuilder<'_> {
    cluster.talos.set_cluster_ranges(
        &["10.32.0.0/12", "fd00:10:32::/64"],
        &["10.200.0.0/22", "fd40:10:200::/108"],
    );
    cluster.host().cloud("talos", "").args(IPAM).args([
        "--cidr-allocator-type=CloudAllocator",
        "--node-cidr-mask-size-ipv4=24",
        "--node-cidr-mask-size-ipv6=80",
    ])
}

async fn join(cluster: &TalosCluster, name: &str, ip: &str, public: Option<&str>) {
    let machine = Machine::new(name).platform("nocloud").ip(ip);
    cluster.talos.add(public.into_iter().fold(machine, Machine::ip));
    cluster.register(TestNode::new(name).talos().ip(ip)).await;
}

fn ranges(node: &Node) -> Vec<IpNet> {
    node.pod_cidrs().iter().map(|range| range.parse().unwrap()).collect()
}

async fn wait_ranges(cluster: &ControlPlane, name: &str) -> Vec<String> {
    let node = cluster.wait_node(name, "given ranges", |node| !node.pod_cidrs().is_empty()).await;
    node.pod_cidrs().into_iter().map(str::to_owned).collect()
}

#[tokio::test]
async fn talos_nodes_open_with_ranges_from_their_own_ipv6_prefixes() {
    let cluster = TalosCluster::start().await;
    let history = cluster.record_nodes().await;
    let _host = cloud_allocator(&cluster).start();
    for (number, (name, ip, public, expected)) in [
        ("controlplane-01a", "172.16.0.142", "2a01:4f8:0:3064:1::2d02/64", "2a01:4f8:0:3064::/80"),
        ("web-01a", "172.16.0.129", "2a01:4f8:0:3064:2::2c0c/64", "2a01:4f8:0:3064:3::/80"),
        ("web-02a", "172.16.0.145", "2a01:4f8:0:30ac:3::2ff4/64", "2a01:4f8:0:30ac::/80"),
        ("private", "172.16.0.150", "", "fd00:10:32::/80"),
        ("lone-address", "172.16.0.151", "2001:db8::7/128", "fd00:10:32:0:1::/80"),
    ]
    .into_iter()
    .enumerate()
    {
        join(&cluster, name, ip, Some(public).filter(|public| !public.is_empty())).await;
        let node = cluster.wait_open(name).await;
        assert_eq!(node.pod_cidrs(), [&format!("10.32.{number}.0/24"), expected]);
        if let Some((address, _)) = public.split_once('/') {
            assert!(node.addresses().contains(&format!("ExternalIP={address}")), "{node:?}");
        }
        for version in history.versions(name).await {
            assert_eq!(version.is_open(), !version.pod_cidrs().is_empty(), "{version:?}");
        }
    }

    let shown = cluster.command(wasm_ccm()).arg("ipam").ok().await;
    for text in
        ["10.32.0.0/12", "5 of 4096 /24", "2a01:4f8:0:3064::/64", "2 of 65536 /80", "web-02a"]
    {
        assert!(shown.contains(text), "no {text:?} in:\n{shown}");
    }
}

#[tokio::test]
async fn a_node_that_waits_for_its_provider_gets_its_range_only_as_it_opens() {
    let cluster = TalosCluster::start().await;
    let history = cluster.record_nodes().await;
    let flags = ["--cluster-cidr=10.244.0.0/16", "--service-cluster-ip-range=10.96.0.0/16"];
    let _host = cluster.host().cloud("talos", "").args(IPAM).args(flags).start();
    cluster.register(TestNode::new("late").talos().ip("172.16.0.1")).await;
    cluster.wait_event("late", "WaitingForProvider", "").await;
    join(&cluster, "w1", "172.16.0.2", None).await;
    assert_eq!(cluster.wait_open("w1").await.pod_cidrs(), ["10.244.0.0/24"]);

    cluster.talos.add(Machine::new("late").ip("172.16.0.1"));
    cluster.wait_open("late").await;
    for version in history.versions("late").await {
        assert_eq!(version.is_open(), !version.pod_cidrs().is_empty(), "{version:?}");
    }
}

#[tokio::test]
async fn a_range_avoids_the_address_of_a_node_whose_provider_answers_later() {
    let cluster = TalosCluster::start().await;
    join(&cluster, "quick", "172.16.0.1", Some("2001:db8:0:0:9::1/64")).await;
    join(&cluster, "slow", "172.16.0.2", Some("2001:db8::2/64")).await;
    cluster
        .talos
        .inject(talos::Fault::delay(std::time::Duration::from_millis(200)).on_machine("slow"));
    let _host = cloud_allocator(&cluster).start();
    let given = BTreeSet::from([
        wait_ranges(&cluster, "quick").await.remove(1),
        wait_ranges(&cluster, "slow").await.remove(1),
    ]);
    assert_eq!(Vec::from_iter(given), ["2001:db8:0:0:1::/80", "2001:db8:0:0:2::/80"]);
}

#[tokio::test]
async fn odd_nodes_and_a_full_pool_are_reported_and_waiters_get_freed_ranges() {
    let cluster = ControlPlane::start().await;
    for (name, range) in
        [("twin-a", "10.0.0.0/24"), ("twin-b", "10.0.0.0/25"), ("stray", "10.9.0.0/24")]
    {
        cluster.register(TestNode::new(name).initialized().pod_cidrs(&[range])).await;
    }
    let host =
        ipam_only(&cluster, "10.0.0.0/22").arg("--service-cluster-ip-range=10.0.1.0/26").start();
    for (name, expected) in [("w1", "10.0.2.0/24"), ("w2", "10.0.3.0/24")] {
        cluster.register(TestNode::new(name)).await;
        assert_eq!(wait_ranges(&cluster, name).await, [expected]);
    }
    assert!(!cluster.node("w1").await.is_open(), "only the node controller opens a Node");

    cluster.register(TestNode::new("w3").initialized()).await;
    cluster.wait_event("w3", "CIDRNotAvailable", "10.0.0.0/22 has no free /24").await;
    cluster.wait_event("twin-a", "CIDROverlap", "of Node twin-b").await;
    cluster.wait_event("stray", "CIDROutOfRange", "10.9.0.0/24").await;
    eventually("the metrics to show the full pool", async || {
        let metrics = host.metrics().await;
        metrics.get(USAGE, &[("clusterCIDR", "10.0.0.0/22")]) == Some(0.8125)
            && metrics.sum("wasm_ccm_ipam_waiting_nodes", &[]) == 1.
            && metrics.sum("wasm_ccm_ipam_oddities", &[("reason", "CIDROverlap")]) == 2.
    })
    .await;

    let shown = cluster.command(wasm_ccm()).args(["ipam", "-o", "json"]).run().await;
    assert!(!shown.status.success(), "an overlap is a failure");
    let shown: Value = serde_json::from_str(&shown.stdout).unwrap();
    assert_eq!(shown["pools"][0]["holders"].as_array().unwrap().len(), 4);
    assert_eq!(shown["nodesWithoutRanges"], json!(["w3"]));
    assert_eq!(shown["oddities"][0]["kind"], "CIDROverlap");

    cluster.delete_node("w1").await;
    assert_eq!(wait_ranges(&cluster, "w3").await, ["10.0.2.0/24"]);
    assert_eq!(cluster.node("stray").await.pod_cidrs(), ["10.9.0.0/24"]);
}

/// Makes the API server refuse to give `w1` a range.
const REFUSE_W1: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refuse}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]
  validations: [{expression: \"object.metadata.name != 'w1' || !has(object.spec.podCIDR)\"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refuse}
spec: {policyName: refuse, validationActions: [Deny]}
";

#[tokio::test]
async fn a_refused_write_or_a_lost_reply_neither_shares_nor_leaks_a_range() {
    let cluster = TalosCluster::on(ControlPlane::builder().audit().start().await).await;
    cluster.kubectl().args(["apply", "-f", "-"]).stdin(REFUSE_W1).ok().await;
    join(&cluster, "w1", "172.16.0.1", None).await;
    eventually("the admission policy to apply", async || {
        let patch = Patch::Merge(json!({"spec": {"podCIDR": "10.0.0.0/24"}}));
        cluster.nodes().patch("w1", &PatchParams::default().dry_run(), &patch).await.is_err()
    })
    .await;
    let proxy = Proxy::start(cluster.address()).await;
    let _host = cloud_allocator(&cluster).via(proxy.address()).arg("--leader-elect=false").start();

    eventually("the host's write to be refused", async || {
        cluster.audit().iter().any(|entry| entry.user == "wasm-ccm" && entry.code == 422)
    })
    .await;
    join(&cluster, "w2", "172.16.0.2", None).await;
    assert_eq!(wait_ranges(&cluster, "w2").await[0], "10.32.1.0/24");
    cluster.kubectl().args(["delete", "-f", "-"]).stdin(REFUSE_W1).ok().await;
    assert_eq!(wait_ranges(&cluster, "w1").await[0], "10.32.0.0/24");

    // An unreachable machine waits: the cluster's range would be wrong for good.
    cluster.talos.inject(talos::Fault::unavailable().on_machine("w3"));
    join(&cluster, "w3", "172.16.0.3", Some("2001:db8::3/64")).await;
    cluster.wait_event("w3", "WaitingForProvider", "").await;
    let w3 = cluster.node("w3").await;
    assert!(w3.pod_cidrs().is_empty(), "{w3:?}");

    // With its addresses in place, the host's next write to the Node is the one with its ranges.
    let addresses =
        [("InternalIP", "172.16.0.3"), ("ExternalIP", "2001:db8::3"), ("Hostname", "w3")];
    let addresses = addresses.map(|(kind, address)| json!({"type": kind, "address": address}));
    let patch = Patch::Merge(json!({"status": {"addresses": addresses}}));
    cluster.nodes().patch_status("w3", &PatchParams::default(), &patch).await.unwrap();
    join(&cluster, "marker", "172.16.0.9", None).await;
    assert_eq!(wait_ranges(&cluster, "marker").await[0], "10.32.2.0/24");
    proxy.fail(Fault::LoseReplies).await;
    cluster.talos.clear_faults();
    assert_eq!(wait_ranges(&cluster, "w3").await, ["10.32.3.0/24", "2001:db8:0:0:1::/80"]);
    join(&cluster, "w4", "172.16.0.4", Some("2001:db8::4/64")).await;
    proxy.heal().await;
    assert_eq!(wait_ranges(&cluster, "w4").await, ["10.32.4.0/24", "2001:db8:0:0:2::/80"]);
}

#[tokio::test]
async fn a_write_that_a_cleanly_stopped_leader_left_in_flight_cannot_land() {
    let cluster = TalosCluster::start().await;
    let first = cloud_allocator(&cluster).start();
    let unreachable = cluster.register(TestNode::new("w1").talos().ip("172.16.0.1")).await;
    cluster.wait_event("w1", "WaitingForProvider", "").await;
    first.terminate().await;
    let version = cluster.node("w1").await.metadata.resource_version;
    assert_eq!(version, unreachable.metadata.resource_version);

    let _second = cloud_allocator(&cluster).start();
    join(&cluster, "w2", "172.16.0.2", None).await;
    let ranges = wait_ranges(&cluster, "w2").await;
    let late = json!({"metadata": {"resourceVersion": version}, "spec": {"podCIDR": ranges[0]}});
    let refusal = cluster.nodes().patch("w1", &PatchParams::default(), &Patch::Merge(late)).await;
    assert!(matches!(&refusal, Err(kube::Error::Api(status)) if status.code == 409), "{refusal:?}");
}

#[tokio::test]
async fn ranges_wait_for_an_untouchable_node_and_for_the_providers_service_ranges() {
    let cluster = TalosCluster::start().await;
    let refuse_all = REFUSE_W1.replace(" || !has(object.spec.podCIDR)", "");
    cluster.kubectl().args(["apply", "-f", "-"]).stdin(refuse_all.as_str()).ok().await;
    for name in ["w1", "w2"] {
        cluster.register(TestNode::new(name).initialized()).await;
    }
    eventually("the admission policy to apply", async || {
        let patch = Patch::Merge(json!({"spec": {"unschedulable": true}}));
        cluster.nodes().patch("w1", &PatchParams::default().dry_run(), &patch).await.is_err()
    })
    .await;
    cluster.talos.set_cluster_ranges(&["10.244.0.0/16"], &["10.96.0.0/12"]);
    cluster.talos.inject(talos::Fault::unavailable());
    let flags = [
        "--allocate-node-cidrs",
        "--controllers=node-ipam-controller",
        "--cluster-cidr=10.96.0.0/11",
        "--leader-elect=false",
    ];
    let _host = cluster.host().cloud("talos", "").args(flags).start();

    cluster.wait_event("w2", "CIDRNotAvailable", "until the Node w1 changes").await;
    cluster.delete_node("w1").await;
    cluster.wait_event("w2", "CIDRNotAvailable", "--service-cluster-ip-range").await;
    cluster.talos.clear_faults();
    assert_eq!(wait_ranges(&cluster, "w2").await, ["10.112.0.0/24"]);
}

#[tokio::test]
async fn a_leader_killed_in_a_burst_leaves_no_overlap_and_no_leak() {
    const BURST: usize = 500;
    const POOL: usize = 512;
    let cluster = ControlPlane::start().await;
    let start = || {
        let timings = ["lease-duration=4s", "renew-deadline=3s", "retry-period=500ms"];
        let host = ipam_only(&cluster, "10.0.0.0/15,fd00::/55");
        host.args(timings.map(|flag| format!("--leader-elect-{flag}"))).start()
    };
    let register = async |numbers: std::ops::Range<usize>| {
        let nodes = numbers.map(|number| TestNode::new(&format!("w{number}")).initialized());
        let created = futures::stream::iter(nodes).map(|node| cluster.register(node));
        created.buffer_unordered(16).count().await
    };
    let leader = start();
    register(0..1).await;
    wait_ranges(&cluster, "w0").await;
    let standby = start();
    standby.wait_ready().await;

    register(1..BURST / 2).await;
    leader.kill();
    register(BURST / 2..BURST).await;
    let served = async |count: usize| {
        eventually(&format!("{count} Nodes with ranges"), async || {
            let nodes = cluster.nodes().list(&Default::default()).await.unwrap().items;
            nodes.iter().all(|node| ranges(node).len() == 2).then_some(nodes)
        })
        .await
    };
    served(BURST).await;

    // If one range had leaked, the last of these would wait for good.
    register(BURST..POOL).await;
    let distinct: BTreeSet<IpNet> = served(POOL).await.iter().flat_map(ranges).collect();
    assert_eq!(distinct.len(), 2 * POOL);
    assert!(distinct.iter().all(|range| [24, 64].contains(&range.prefix_len())));
}

#[tokio::test]
async fn a_node_whose_machine_has_another_range_says_so() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    for (name, of_node, of_machine) in
        [("fits", "10.4.1.0/24", "10.4.1.0/24"), ("rebuilt", "10.4.2.0/24", "10.4.3.0/24")]
    {
        gce.add(Vm { alias_ranges: vec![of_machine.into()], ..Vm::new(name, "us-central1-c") });
        plane.register(TestNode::new(name).pod_cidrs(&[of_node])).await;
    }
    let host = host(&plane)
        .cloud("gce", &gce.config())
        .env("GCE_METADATA_HOST", gce.metadata_host())
        .args(IPAM)
        .args(["--cidr-allocator-type=CloudAllocator", "--cluster-cidr=10.4.0.0/14"])
        .start();
    plane.wait_event("rebuilt", "CIDRMismatch", "10.4.3.0/24").await;
    plane.wait_open("fits").await;
    assert!(!host.logs().contains("pod range 10.4.1.0/24"));
}
