//! Speed by default must not come at the cost of the API server, or of a Node that is joining.

use jiff::{SignedDuration, Timestamp};

use crate::support::*;
use crate::talos_cluster::{TALOS_GRANT, TalosCluster};

const NODES: usize = 40;

/// Leaves the group `throttled` one seat for its Node writes, and no queue.
const ONE_SEAT: &str = "
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: throttled}
spec:
  type: Limited
  limited: {nominalConcurrencyShares: 1, borrowingLimitPercent: 0, limitResponse: {type: Reject}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: throttled}
spec:
  priorityLevelConfiguration: {name: throttled}
  matchingPrecedence: 2
  rules:
    - subjects: [{kind: Group, group: {name: throttled}}]
      resourceRules:
        - {verbs: [patch], apiGroups: [''], resources: [nodes, nodes/status], clusterScope: true}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: throttled}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: throttled}]
";

fn names() -> impl Iterator<Item = String> {
    (0..NODES).map(|index| format!("w{index}"))
}

fn received(entry: &AuditEntry) -> Timestamp {
    entry.raw["requestReceivedTimestamp"].as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn writes_that_priority_and_fairness_rejects_are_repeated_after_a_pause() {
    let plane = ControlPlane::builder().audit().arg("--max-requests-inflight=40");
    let cluster = TalosCluster::on(plane.arg("--max-mutating-requests-inflight=20").start().await);
    let cluster = cluster.await;
    let file = cluster.write_file("one-seat.yaml", ONE_SEAT);
    cluster.kubectl().args(["apply", "-f"]).arg(file).ok().await;
    let in_force = ["wait", "flowschema/throttled", "--for=condition=Dangling=False"];
    cluster.kubectl().args(in_force).ok().await;
    for name in names() {
        cluster.join(&name).await;
    }

    let identity = cluster.user("wasm-ccm", "throttled");
    let _host = cluster.host().identity(identity).cloud("talos", "").start();
    for name in names() {
        cluster.wait_open(&name).await;
    }

    let mut writes = cluster.audit();
    writes.retain(|entry| entry.user == "wasm-ccm" && entry.verb == "patch");
    writes.sort_by_key(|entry| (entry.name.clone(), received(entry)));
    let pauses: Vec<_> = writes
        .windows(2)
        .filter(|pair| pair[0].code == 429 && pair[0].name == pair[1].name)
        .map(|pair| received(&pair[1]).duration_since(received(&pair[0])))
        .collect();
    let shortest = pauses.iter().min().expect("a write that was rejected");
    assert!(*shortest >= SignedDuration::from_secs(1), "{pauses:?}");
}

#[tokio::test]
async fn a_new_node_goes_ahead_of_a_relabeling_sweep() {
    let cluster = TalosCluster::start().await;
    cluster.set_host_config(TALOS_GRANT).await;
    cluster.apply_plugin("talos", "source: builtin:talos", "", None).await;
    for name in names() {
        cluster.join(&name).await;
    }
    let host = cluster.host().host_config_map().start();
    for name in names() {
        cluster.wait_open(&name).await;
    }
    host.terminate().await;

    // At this rate the sweep takes a minute, and the test ends long before.
    let rules = "transformations: [{labels: {example.com/swept: 'yes'}}]";
    cluster.apply_plugin("rules", "source: builtin:rules", rules, None).await;
    let slow = ["--kube-api-qps=0.5", "--kube-api-burst=15", "--concurrent-node-syncs=2"];
    let _host = cluster.host().host_config_map().args(slow).start();
    let swept = async || {
        let selector = kube::api::ListParams::default().labels("example.com/swept");
        cluster.nodes().list_metadata(&selector).await.unwrap().items.len()
    };
    eventually("the sweep to begin", async || swept().await > 0).await;

    cluster.join_and_open("zz-new").await;
    assert!(swept().await < NODES, "the new Node waited for the sweep");
}

#[tokio::test]
async fn a_watch_that_ran_its_time_is_resumed_without_listing_every_node_again() {
    let plane = ControlPlane::builder().audit().start().await;
    let host = host(&plane).start();
    host.wait_ready().await;
    plane.register(TestNode::new("w1")).await;
    let reads = eventually("a second watch", async || {
        let mut reads = plane.audit();
        reads.retain(|it| it.user == "wasm-ccm" && it.resource == "nodes" && !it.is_write());
        (reads.iter().filter(|it| it.verb == "watch").count() > 1).then_some(reads)
    })
    .await;
    let lists = reads.iter().filter(|it| it.verb == "list").map(|it| (it.uri.as_str(), it.code));
    let expected = [("/api/v1/nodes?limit=100", 200), ("/api/v1/nodes?limit=1", 200)];
    assert_eq!(lists.collect::<Vec<_>>(), expected);
}
