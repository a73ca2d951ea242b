//! From the released chart, with the state that the released host stored, to this one and back.

use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};
use wasm_ccm_harness::{Cmd, NAMESPACE, NodeView, eventually, repository};

use super::{chart, pods};
use crate::artifacts::{Artifacts, RELEASED_TAG, VERSION};
use crate::cluster::{Cluster, Options};
use crate::machine::Hardware;
use crate::steps::step;

const ROLE: &str = "node-role.kubernetes.io/node";
/// The first comes from the values. Only the stored state leads to the others: the ConfigMap `team` has a mistake,
/// and `tier` was rolled back.
const LABELS: [(&str, &str); 3] = [(ROLE, ""), ("team", "blue"), ("tier", "old")];

pub async fn and_roll_back_while_nodes_join(artifacts: &Artifacts, mut options: Options) {
    let frozen = repository().join("tests/frozen");
    let old_tag = if artifacts.released_image().is_some() { RELEASED_TAG } else { VERSION };
    options.images.extend(artifacts.released_image());
    let cluster = Cluster::start(artifacts, options).await;
    let history = cluster.record_nodes().await;

    step(&format!("Installing the released chart, with the image localhost/wasm-ccm:{old_tag}"));
    let store = cluster.kubectl().args(["apply", "-n", NAMESPACE, "-f"]);
    store.arg(frozen.join("plugins.yaml")).ok().await;
    let install = with_values(cluster.release("install", Some(&frozen.join("chart"))));
    cluster.install_by(install.arg(format!("--set=image.tag={old_tag}"))).await;
    for node in [Hardware::control_plane(), Hardware::worker(1)] {
        cluster.wait_node(&node.name, "every plugin's label", has_labels).await;
    }

    step("Upgrading while a worker joins");
    let upgrade = with_values(cluster.release("upgrade", Some(&chart())));
    while_a_worker_joins(&cluster, upgrade, 2).await;
    cluster.shell("wasm-ccm plugin wait talos transformations").ok().await;

    step("Rolling back while another joins");
    while_a_worker_joins(&cluster, cluster.release("rollback", None), 4).await;

    for node in cluster.nodes().list(&Default::default()).await.expect("list Nodes") {
        let versions = history.versions(node.name()).await;
        let mut later = versions.iter().skip_while(|it| !has_labels(it));
        assert!(later.all(|it| has_labels(it) && it.is_open()), "{} lost a label", node.name());
    }
    assert!(history.deleted().await.is_empty());
}

fn with_values(helm: Cmd) -> Cmd {
    let values = json!({"transformations": [{"labels": {ROLE: ""}}]});
    helm.arg("--values=-").stdin(values.to_string())
}

fn has_labels(node: &Node) -> bool {
    LABELS.iter().all(|&(key, value)| node.label(key) == Some(value))
}

async fn while_a_worker_joins(cluster: &Cluster<'_>, helm: Cmd, index: u8) {
    let (worker, old_pods) = (Hardware::worker(index), cluster.host_pods().await);
    let (_, node) = tokio::join!(helm.ok(), cluster.join(&worker));
    assert!(has_labels(&node), "{} opened without its labels: {:?}", worker.name, node.metadata);

    let pods = cluster.host_pods().await;
    assert!(pods.iter().all(|pod| old_pods.iter().all(|old| old.metadata.uid != pod.metadata.uid)));
    pods::assert_never_restarted(&pods);

    // An old pod may have initialized that one.
    eventually("the old pods to end", async || {
        let all = cluster.kubectl().args(["get", "pods", "-n", NAMESPACE, "-o", "name"]).ok().await;
        all.lines().count() == pods.len()
    })
    .await;
    let node = cluster.join(&Hardware::worker(index + 1)).await;
    assert!(has_labels(&node), "the new pods left out a label: {:?}", node.metadata);

    let list = cluster.shell("wasm-ccm plugin list -o json").ok().await;
    let list: Vec<Value> = serde_json::from_str(&list).expect("a list in JSON");
    for (name, state) in [("team", "refused"), ("tier", "rolled-back")] {
        assert!(list.iter().any(|it| it["name"] == name && it["state"] == state), "{list:?}");
    }
}
