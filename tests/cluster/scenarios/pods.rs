//! What only a kubelet shows: scheduling, logs, `kubectl exec` and probes.

use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::json;
use wasm_ccm_harness::{Metrics, NAMESPACE, eventually, tool};

use crate::cluster::Cluster;
use crate::machine::Hardware;
use crate::steps::step;

const WORKLOAD: &str = "hello";

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub fn assert_never_restarted(pods: &[Pod]) {
    for pod in pods {
        let status = &json!(pod.status)["containerStatuses"][0];
        assert_eq!(status["restartCount"], 0, "{status}");
    }
}

pub async fn workload_waits_for_the_install(cluster: &Cluster<'_>, chart: &str) {
    let workload = async || cluster.api::<Pod>().get(WORKLOAD).await.expect("get the pod");
    cluster.create_workload(WORKLOAD).await;
    eventually("the taints to keep the pod waiting", async || {
        json!(workload().await.status)["conditions"][0]["reason"] == "Unschedulable"
    })
    .await;

    cluster.install(chart).await;
    let pod = eventually("the pod to run", async || Some(workload().await).filter(is_ready)).await;
    assert_eq!(json!(pod.spec)["nodeName"], Hardware::worker(1).name);
    step("Both nodes are initialized, and a pod runs on the worker");
}

/// The API server of this cluster talks to no kubelet whose certificate the cluster has not signed.
pub async fn kubelets_get_serving_certificates(cluster: &Cluster<'_>) {
    for (pod, line) in [(WORKLOAD, "hello"), ("deploy/wasm-ccm", "starting wasm-ccm")] {
        eventually(&format!("`kubectl logs {pod}` to work"), async || {
            let logs = cluster.kubectl().args(["logs", "-n", NAMESPACE, pod]).run().await;
            if logs.stdout.contains(line) { Ok(()) } else { Err(logs) }
        })
        .await;
    }
    let requests = Api::<CertificateSigningRequest>::all(cluster.client());
    let requests = requests.list(&Default::default()).await.expect("list requests");
    for node in [Hardware::control_plane(), Hardware::worker(1)] {
        let user = format!("system:node:{}", node.name);
        let own = requests.iter().filter(|it| it.spec.username.as_ref() == Some(&user));
        let decisions: Vec<_> = own.map(|it| json!(it.status)["conditions"][0].take()).collect();
        assert!(decisions.iter().any(|it| it["type"] == "Approved"), "{user}: {decisions:?}");
    }
    step("Both kubelets have serving certificates, and `kubectl logs` works");
}

/// Nothing answers at the address of the `kubernetes` Service.
pub async fn commands_work_in_the_pod(cluster: &Cluster<'_>) {
    let plugins = cluster.exec("deploy/wasm-ccm", &["plugin", "list"]).ok().await;
    assert!(plugins.contains("running"), "{plugins}");
    let report = cluster.exec("deploy/wasm-ccm", &["doctor"]).ok().await;
    assert!(report.contains("system:serviceaccount:kube-system:wasm-ccm"), "{report}");
    cluster.helm().args(["test", "wasm-ccm", "--namespace", NAMESPACE]).ok().await;
    step("`plugin list`, `doctor` and `helm test` work in pods");
}

/// Both pods are on the one control-plane node, where only one can have the port.
pub async fn metrics_are_the_leaders(cluster: &Cluster<'_>) {
    let binding = "create clusterrolebinding scraper --clusterrole=system:monitoring --serviceaccount=kube-system:default";
    cluster.kubectl().args(binding.split(' ')).ok().await;
    let token = cluster.service_account_token(NAMESPACE, "default").await;
    eventually("the leader to serve the metrics", async || {
        let get = ["get", "--raw=/metrics", "--server=https://127.0.0.1:10258", "--token", &token];
        let metrics =
            tool("kubectl").args(get).arg("--insecure-skip-tls-verify").run().await.stdout;
        Metrics(metrics).sum("leader_election_master_status", &[]) == 1.0
    })
    .await;
    step("The metrics on the node's port are the leader's");
}

/// A pod that cannot work is not Ready, even though a sound one on its node answers on the port.
pub async fn probes_reach_their_own_pod(cluster: &Cluster<'_>) {
    let pods = cluster.host_pods().await;
    assert!(pods.len() == 2 && pods.iter().all(is_ready), "{pods:?}");
    assert_never_restarted(&pods);

    let mut spec = json!(pods[0].spec);
    let arguments = spec["containers"][0]["args"].as_array_mut().expect("arguments");
    arguments.push("--master=https://127.0.0.1:1".into());
    cluster.apply::<Pod>("cut-off", json!({"spec": spec})).await;
    cluster.wait_event("cut-off", "Unhealthy", "cannot reach the API server").await;
    let cut_off = cluster.api::<Pod>().get("cut-off").await.expect("get the pod");
    assert!(!is_ready(&cut_off), "{:?}", cut_off.status);
    step("A pod's probes reach that pod");
}
