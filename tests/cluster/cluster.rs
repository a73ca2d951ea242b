//! A control plane and its machines, with neither cluster DNS nor kube-proxy.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use parking_lot::Mutex;
use serde_json::json;
use wasm_ccm_harness::{Cmd, ControlPlane, NAMESPACE, NodeView, Process, eventually, tool};

use crate::artifacts::Artifacts;
use crate::cloud::{Cloud, Provider};
use crate::machine::{self, CONTROL_PLANE_LABEL, Hardware, Machine, SHELL_IMAGE};
use crate::manual;
use crate::steps::step;

/// Longer than Helm waits, so that its own message is seen.
const SCRIPT_TIME: Duration = Duration::from_secs(7 * 60);

pub struct Cluster<'a> {
    pub artifacts: &'a Artifacts,
    /// With the provider ID that each should get.
    machines: Mutex<BTreeMap<String, (Machine, String)>>,
    cloud: Cloud,
    provider: Provider,
    _controllers: [Process; 2],
    plane: ControlPlane,
}

impl Deref for Cluster<'_> {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

pub struct Options {
    pub provider: Provider,
    /// The value of the control-plane label.
    pub label_value: &'static str,
    /// The archives that the control-plane node has loaded.
    pub images: Vec<PathBuf>,
}

impl Options {
    pub fn new(provider: Provider, artifacts: &Artifacts) -> Self {
        Self { provider, label_value: "", images: vec![artifacts.host_image()] }
    }
}

impl<'a> Cluster<'a> {
    /// Returns with a control-plane node and a worker, which both wait for a cloud-controller-manager.
    pub async fn start(artifacts: &'a Artifacts, options: Options) -> Self {
        step("Starting the control plane and two kubelets");
        let Options { provider, label_value, images } = options;
        machine::create_network().await;
        let plane = ControlPlane::builder().for_kubelets();
        let plane =
            plane.verify_kubelets(provider.system().requests_serving_certificate).start().await;
        let cluster = Self {
            artifacts,
            machines: Mutex::default(),
            _controllers: [
                plane
                    .controller_manager(&["*"])
                    .arg("--node-monitor-grace-period=20s")
                    .quiet()
                    .spawn(),
                plane.scheduler().quiet().spawn(),
            ],
            cloud: Cloud::start(provider, &plane).await,
            provider,
            plane,
        };
        for (name, contents) in cluster.cloud.user_files() {
            cluster.write_file(&format!("home/{name}"), contents);
        }
        cluster.write_file("home/endpoints.json", cluster.cloud.endpoint_values().to_string());

        let (first, worker) = (Hardware::control_plane(), Hardware::worker(1));
        let nodes = tokio::join!(cluster.boot(&first, images), cluster.boot(&worker, Vec::new()));
        assert!(!nodes.0.is_open() && !nodes.1.is_open(), "a new node must be tainted");
        // No kubelet may give itself this label.
        let label = json!({"metadata": {"labels": {CONTROL_PLANE_LABEL: label_value}}});
        cluster.patch_node(&first.name, label).await;
        cluster
    }

    /// Creates a machine in the cloud, and waits for its kubelet to register.
    async fn boot(&self, hardware: &Hardware, mut images: Vec<PathBuf>) -> Node {
        let name = &hardware.name;
        images.push(self.artifacts.shell_image());
        let provider_id = self.cloud.add(hardware);
        let machine = Machine::boot(self, hardware, &self.provider.system(), &images).await;
        let node = eventually(&format!("{name} to register"), async || {
            machine.assert_running();
            self.nodes().get(name).await
        })
        .await;
        self.machines.lock().insert(name.clone(), (machine, provider_id));
        node
    }

    /// Boots a worker, and returns its Node as it is once it has been initialized.
    pub async fn join(&self, worker: &Hardware) -> Node {
        self.boot(worker, Vec::new()).await;
        self.wait_initialized(&worker.name).await
    }

    pub fn destroy(&self, hardware: &Hardware) {
        self.machines.lock().remove(&hardware.name);
        self.cloud.destroy(hardware);
    }

    pub async fn wait_initialized(&self, name: &str) -> Node {
        let node = self.wait_open(name).await;
        assert_eq!(node.provider_id(), Some(self.machines.lock()[name].1.as_str()));
        node
    }

    /// Follows the provider's section of `docs/install.md`, and waits for every node to be initialized.
    pub async fn install(&self, chart: &str) {
        step(&format!("Following docs/install.md for {}", self.provider.heading()));
        let with_endpoints =
            r#"helm() { command helm "$@" --values endpoints.json --plain-http; }"#;
        let commands = manual::commands(self.provider.heading());
        let script = [with_endpoints, &self.cloud.user_variables(), &commands].join("\n");
        self.install_by(self.shell(&script).env("CHART", chart)).await;
    }

    pub async fn install_by(&self, command: Cmd) {
        let platform = async {
            self.cloud.answer_install(self).await;
            std::future::pending().await
        };
        tokio::select! {
            _ = command.ok() => {}
            () = platform => {}
        }
        let names: Vec<_> = self.machines.lock().keys().cloned().collect();
        for name in names {
            self.wait_initialized(&name).await;
        }
    }

    /// Runs commands as the cluster's administrator would, with `wasm-ccm` at hand.
    pub fn shell(&self, script: &str) -> Cmd {
        let script = format!("wasm-ccm() {{ \"$BINARY\" \"$@\"; }}\n{script}");
        self.command(tool("bash"))
            .args(["-euo", "pipefail", "-c", &script])
            .env("BINARY", &self.artifacts.binary)
            .env("TMPDIR", std::env::temp_dir())
            .env("KUBECACHEDIR", self.dir().join("kubectl-cache"))
            .current_dir(self.home())
            .time_limit(SCRIPT_TIME)
    }

    /// The administrator's current directory.
    pub fn home(&self) -> PathBuf {
        self.dir().join("home")
    }

    /// `helm VERB wasm-ccm`, which waits for the pods.
    pub fn release(&self, verb: &str, chart: Option<&Path>) -> Cmd {
        let helm = self.helm().args([verb, "wasm-ccm"]).args(chart);
        helm.args(["--namespace", NAMESPACE, "--wait"]).time_limit(SCRIPT_TIME)
    }

    /// `kubectl exec` of `/wasm-ccm` in a pod, or in `deploy/wasm-ccm`.
    pub fn exec(&self, pod: &str, arguments: &[&str]) -> Cmd {
        self.kubectl().args(["exec", "-n", NAMESPACE, pod, "--", "/wasm-ccm"]).args(arguments)
    }

    /// The release's pods, without those that are on their way out.
    pub async fn host_pods(&self) -> Vec<Pod> {
        let params = ListParams::default().labels("app.kubernetes.io/name=wasm-ccm");
        let mut pods = self.api::<Pod>().list(&params).await.expect("list pods").items;
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        pods
    }

    /// Creates a pod that tolerates nothing and prints a greeting.
    pub async fn create_workload(&self, name: &str) {
        let command = ["/bin/sh", "-c", "echo hello; exec /bin/sleep infinity"];
        let container = json!({"name": name, "image": SHELL_IMAGE, "command": command});
        eventually("the default ServiceAccount", async || {
            let get = ["get", "serviceaccount", "default", "-n", NAMESPACE];
            self.kubectl().args(get).run().await.status.success()
        })
        .await;
        self.apply::<Pod>(name, json!({"spec": {"containers": [container]}})).await;
    }
}
