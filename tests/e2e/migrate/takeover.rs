//! Runs `migrate`, installs its output, and compares the cluster with what it announced.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, ConfigMapVolumeSource, EnvVar, Node, Service};
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::{Value, json};

use crate::chart::release::{Cluster, TALOS_ADDRESS};
use crate::support::*;

const OWN_DOMAIN: &str = "wasm-ccm.io/";

/// What each Node has, by its name and a key as `plan` spells it.
type Fields = BTreeMap<(String, String), String>;

pub struct Migration<'a> {
    cluster: &'a Cluster,
    pub text: String,
    preview: Value,
    nodes: Fields,
    addresses: Vec<Value>,
}

impl<'a> Migration<'a> {
    /// Runs `migrate` as a user who may only read. `secret` must not be printed.
    pub async fn plan(
        cluster: &'a Cluster,
        binary: impl Fn() -> Cmd,
        flags: &[&str],
        secret: &str,
    ) -> Self {
        let plane = &cluster.plane;
        let user = format!("reader-{}", fastrand::u32(..));
        for line in [
            format!("create clusterrole {user} --verb=get,list,watch --resource=*.*"),
            format!("create clusterrolebinding {user} --clusterrole={user} --user={user}"),
        ] {
            plane.kubectl().args(line.split(' ')).ok().await;
        }
        let identity = plane.user(&user, "readers");
        let migrate = || binary().arg("migrate").path_flag("--kubeconfig", identity.kubeconfig());
        let plain = eventually("the role to count", async || {
            let output = migrate().arg("--no-preview").run().await;
            if output.status.success() { Ok(output.stdout) } else { Err(output.stderr) }
        })
        .await;
        let preview = || {
            let cache = plugin_cache(BINARY);
            migrate().args(flags).env("WASM_CCM_PRECOMPILED_DIR", cache)
        };
        let (text, report) = (preview().ok().await, preview().args(["-o", "json"]).ok().await);
        assert!(![&plain, &text, &report].iter().any(|output| output.contains(secret)));
        assert!(!plane.audit().iter().any(|entry| entry.user == user && entry.is_write()));

        let mut report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!(report["previewError"], Value::Null);
        for output in [&plain, &text] {
            assert_eq!(serde_saphyr::from_str::<Value>(output).unwrap(), report["values"]);
        }
        let (nodes, addresses) = (fields(plane).await, addresses(plane).await);
        Self { cluster, text, preview: report["preview"].take(), nodes, addresses }
    }

    pub async fn take_over(&self, workload: &str) -> Host {
        self.install().await;
        self.start(workload).await
    }

    pub async fn install(&self) {
        self.cluster.helm("install", &[&self.text]).await;
    }

    /// Stands in for the node: its network and address, the `kubernetes` Service, and each
    /// `hostPath`, whose files are in any ConfigMap of the volume's name.
    pub async fn start(&self, workload: &str) -> Host {
        let plane = &self.cluster.plane;
        let mut pod = self.cluster.pod(workload).await;
        assert_eq!(pod.node_selector, None, "the old pods needed no label");
        pod.host_network = Some(true);
        let container = &mut pod.containers[0];
        let env = container.env.get_or_insert_default();
        env.retain(|variable| !variable.name.starts_with("KUBERNETES_SERVICE_"));
        for variable in env.iter_mut() {
            if variable.value_from.take_if(|source| source.field_ref.is_some()).is_some() {
                variable.value = Some(TALOS_ADDRESS.to_owned());
            }
        }
        for (name, value) in [("HOST", "127.0.0.1"), ("PORT", "6443")] {
            let (name, value) = (format!("KUBERNETES_SERVICE_{name}"), Some(value.to_owned()));
            env.push(EnvVar { name, value, value_from: None });
        }
        let mounts = container.volume_mounts.get_or_insert_default();
        for volume in pod.volumes.iter_mut().flatten().filter(|it| it.host_path.is_some()) {
            let name = volume.name.clone();
            let Some(files) = plane.api::<ConfigMap>().get_opt(&name).await.unwrap() else {
                mounts.retain(|mount| mount.name != name);
                continue;
            };
            // The volume may be a single file.
            let path = &mut mounts.iter_mut().find(|mount| mount.name == name).unwrap().mount_path;
            let (directory, file) = path.rsplit_once('/').unwrap();
            if files.data.unwrap().contains_key(file) {
                *path = directory.to_owned();
            }
            volume.config_map = Some(ConfigMapVolumeSource { name, ..Default::default() });
        }
        plane.run_pod(BINARY, NAMESPACE, &pod).await
    }

    /// Waits for the host to have been at each Node, of which the preview names `changing`.
    pub async fn assert_only_the_announced_changes(&self, changing: usize) {
        let mut expected = self.nodes.clone();
        let nodes = self.preview["nodes"].as_array().unwrap();
        let changes = |node: &Value| node["changes"].as_array().unwrap().clone();
        assert_eq!(
            nodes.iter().filter(|it| !changes(it).is_empty()).count(),
            changing,
            "{}",
            self.text
        );
        for node in nodes {
            for change in changes(node) {
                let text = |value: &Value| value.as_str().unwrap().to_owned();
                let key = (
                    text(&node["name"]),
                    format!("{} {}", text(&change["kind"]), text(&change["key"])),
                );
                match change["after"].as_str() {
                    Some(after) => expected.insert(key, after.to_owned()),
                    None => expected.remove(&key),
                };
            }
        }
        let plane = &self.cluster.plane;
        eventually("every Node to be adopted, as announced", async || {
            let nodes = plane.nodes().list(&Default::default()).await.unwrap();
            let is_adopted = |node: &Node| own_annotations(&json!(node)).count() > 0;
            let found = fields(plane).await;
            if nodes.iter().all(is_adopted) && found == expected {
                Ok(())
            } else {
                Err((found, expected.clone()))
            }
        })
        .await;
    }

    /// Waits for a pass over the routes and the Service, which keeps its address.
    pub async fn wait_for_traffic(&self, host: &Host) {
        let plane = &self.cluster.plane;
        wait_balanced(plane).await;
        let passes = async || host.metrics().await.sum("route_controller_route_sync_total", &[]);
        eventually("a pass over the routes", async || passes().await >= 1.0).await;
        assert_eq!(addresses(plane).await, self.addresses);
        assert!(self.text.contains("kube-system/web: up to date"), "{}", self.text);
    }
}

async fn fields(plane: &ControlPlane) -> Fields {
    let mut fields = Fields::new();
    for node in plane.nodes().list(&Default::default()).await.unwrap() {
        let mut add =
            |key: String, value: String| fields.insert((node.name().to_owned(), key), value);
        let metadata = node.metadata.clone();
        for (kind, map) in [("label", metadata.labels), ("annotation", metadata.annotations)] {
            for (key, value) in map.into_iter().flatten().filter(|it| !it.0.starts_with(OWN_DOMAIN))
            {
                add(format!("{kind} {key}"), value);
            }
        }
        add("field addresses".to_owned(), node.addresses().join(", "));
        add("spec".to_owned(), json!(node.spec).to_string());
    }
    fields
}

async fn services(plane: &ControlPlane) -> Vec<Value> {
    let all = plane.api::<Service>().list(&Default::default()).await.unwrap();
    all.iter().map(|service| json!(service)).collect()
}

async fn addresses(plane: &ControlPlane) -> Vec<Value> {
    let statuses = services(plane).await.into_iter().map(|it| it["status"].clone());
    statuses.filter_map(|status| status["loadBalancer"].get("ingress").cloned()).collect()
}

fn own_annotations(object: &Value) -> impl Iterator<Item = &String> {
    let annotations = object["metadata"]["annotations"].as_object();
    annotations.into_iter().flat_map(|it| it.keys()).filter(|key| key.starts_with(OWN_DOMAIN))
}

/// Stops the host, and removes all that a Go CCM would not have left.
pub async fn forget_the_host(plane: &ControlPlane, host: Host) {
    host.terminate().await;
    let without_own = |object: &Value| {
        let gone: BTreeMap<_, _> = own_annotations(object).map(|key| (key.clone(), ())).collect();
        json!({"metadata": {"annotations": gone}})
    };
    for node in plane.nodes().list(&Default::default()).await.unwrap() {
        plane.patch_node(node.name(), without_own(&json!(node))).await;
    }
    for service in services(plane).await {
        let (mut patch, name) =
            (without_own(&service), service["metadata"]["name"].as_str().unwrap());
        patch["status"] = json!({"conditions": null});
        let api = plane.api::<Service>();
        api.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }
    plane
        .api::<Lease>()
        .delete_collection(&Default::default(), &ListParams::default().labels("wasm-ccm.io/kind"))
        .await
        .unwrap();
}

pub async fn wait_routed(plane: &ControlPlane, name: &str) {
    let is_routed =
        |node: &Node| node.condition("NetworkUnavailable").is_some_and(|it| it.status == "False");
    plane.wait_node(name, "its route", is_routed).await;
}

async fn wait_balanced(plane: &ControlPlane) {
    eventually("the balancer to be ready", async || {
        let status = json!(plane.api::<Service>().get("web").await.unwrap().status);
        if status["conditions"][0]["reason"] == "Ready" { Ok(()) } else { Err(status) }
    })
    .await;
}
