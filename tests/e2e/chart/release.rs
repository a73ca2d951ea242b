//! A control-plane node as the chart expects it, in a network namespace of the test's own.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::Value;
use wasm_ccm_sim::talos::{Account, Talos};

use crate::support::*;

pub const ACCOUNT: &str = "system:serviceaccount:kube-system:wasm-ccm";

pub const TALOS_ADDRESS: &str = "10.5.0.2";

pub fn chart() -> PathBuf {
    repository().join("charts/wasm-ccm")
}

/// The text of a file in the chart's `examples/`.
pub fn example(name: &str) -> String {
    std::fs::read_to_string(chart().join(format!("examples/{name}.yaml"))).unwrap()
}

pub struct Cluster {
    pub plane: ControlPlane,
    _usual_port: Proxy,
}

impl Cluster {
    pub async fn start() -> Self {
        let plane = ControlPlane::builder().audit().start().await;
        Self { _usual_port: Proxy::start_on(Port::exactly(6443), plane.address()).await, plane }
    }

    /// What `kubernetesTalosAPIAccess` sets up: the API, its EndpointSlice and the ServiceAccount resource.
    pub async fn start_talos(&self) -> Talos {
        add_loopback_address(&format!("{TALOS_ADDRESS}/32")).await;
        let address = self.plane.allow_talos_api_access(TALOS_ADDRESS.parse().unwrap()).await;
        Talos::listen_on(&[address]).await.unwrap()
    }

    /// Answers the release's Talos ServiceAccount with a Secret of the same name, as Talos does.
    pub async fn issue_talos_credentials(&self, talos: &Talos) {
        let talosconfig = |endpoints, roles| {
            talos.talosconfig(&Account { endpoints, roles, ..Account::default() }).unwrap()
        };
        self.plane.answer_talos_service_account(talosconfig).await;
    }

    /// `helm install` or `helm upgrade`, with each text as a values file.
    pub async fn helm(&self, verb: &str, values: &[&str]) {
        self.helm_command(verb, values).ok().await;
    }

    pub fn helm_command(&self, verb: &str, values: &[&str]) -> Cmd {
        let mut helm =
            self.plane.helm().args([verb, "wasm-ccm", "--namespace", NAMESPACE]).arg(chart());
        for (index, text) in values.iter().enumerate() {
            helm = helm.path_flag(
                "--values",
                self.plane.write_file(&format!("values-{index}.yaml"), text),
            );
        }
        helm
    }

    pub async fn uninstall(&self) {
        self.plane.helm().args(["uninstall", "wasm-ccm", "--namespace", NAMESPACE]).ok().await;
        let kinds = "daemonsets,deployments,configmaps,serviceaccounts,services,roles,clusterroles";
        let left = self.plane.kubectl().args([
            "get",
            kinds,
            "-A",
            "-o",
            "name",
            "-l",
            "app.kubernetes.io/name=wasm-ccm",
        ]);
        assert_eq!(left.ok().await, "");
    }

    /// The pod of the release's `deployment` or `daemonset`.
    pub async fn pod(&self, workload: &str) -> PodSpec {
        serde_json::from_value(
            self.get(&format!("{workload}/wasm-ccm")).await["spec"]["template"]["spec"].take(),
        )
        .unwrap()
    }

    pub async fn get(&self, object: &str) -> Value {
        let text = self
            .plane
            .kubectl()
            .args(["get", object, "--namespace", NAMESPACE, "-o", "json"])
            .ok()
            .await;
        serde_json::from_str(&text).unwrap()
    }

    pub fn assert_nothing_was_forbidden(&self) {
        let own: Vec<_> =
            self.plane.audit().into_iter().filter(|entry| entry.user == ACCOUNT).collect();
        let forbidden: Vec<_> =
            own.iter().filter(|entry| entry.code == 403).map(|e| (&e.verb, &e.uri)).collect();
        assert!(!own.is_empty() && forbidden.is_empty(), "the chart's roles lack {forbidden:?}");
    }

    /// Runs the pod of `helm test` to its end, and returns whether it passed, with its log.
    pub async fn helm_test(&self) -> (bool, String) {
        let hooks = self.plane.helm().args(["get", "hooks", "wasm-ccm", "--namespace", NAMESPACE]);
        let mut hook: Value = serde_saphyr::from_str(&hooks.ok().await).unwrap();
        assert_eq!(hook["metadata"]["annotations"]["helm.sh/hook"], "test");
        let check = self.plane.kubectl().args(["create", "--dry-run=server", "-f", "-"]);
        check.stdin(hook.to_string()).ok().await;
        let pod = serde_json::from_value(hook["spec"].take()).unwrap();
        let test = self.plane.run_pod(BINARY, NAMESPACE, &pod).await;
        (test.wait_exit().await.success(), test.logs())
    }

    pub async fn may(&self, namespace: &str, right: &str) -> bool {
        let question = ["auth", "can-i", "--namespace", namespace, "--as", ACCOUNT];
        let answer = self.plane.kubectl().args(question).args(right.split(' ')).run().await.stdout;
        assert!(["yes\n", "no\n"].contains(&&*answer), "{right}: {answer}");
        answer == "yes\n"
    }

    pub async fn create(&self, object: Value) {
        self.plane
            .kubectl()
            .args(["create", "--validate=false", "-f", "-"])
            .stdin(object.to_string())
            .ok()
            .await;
    }
}
