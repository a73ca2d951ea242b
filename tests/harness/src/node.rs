//! Nodes as a kubelet with `--cloud-provider=external` registers and updates them.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Node, NodeCondition, Taint};
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::Patch;
use serde_json::{Value, json};

use crate::{ControlPlane, eventually};

pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// A Node to register: Ready, tainted as uninitialized, and running Debian unless told otherwise.
#[derive(Clone)]
#[must_use]
pub struct TestNode(Value);

impl TestNode {
    pub fn new(name: &str) -> Self {
        let resources = json!({"cpu": "4", "memory": "16Gi", "pods": "110"});
        Self(json!({
            "metadata": {
                "name": name,
                "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"},
                "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
            },
            "spec": {"taints": [{"key": UNINITIALIZED_TAINT, "value": "true", "effect": "NoSchedule"}]},
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "conditions": [ready_condition(true)],
                "nodeInfo": {
                    "architecture": "amd64",
                    "bootID": "",
                    "containerRuntimeVersion": "containerd://2.1.5",
                    "kernelVersion": "6.12.57",
                    "kubeProxyVersion": "",
                    "kubeletVersion": "v1.34.3",
                    "machineID": "",
                    "operatingSystem": "linux",
                    "osImage": "Debian GNU/Linux 12 (bookworm)",
                    "systemUUID": "",
                },
            },
        }))
    }

    /// The kubelet's `--node-ip`: one address, or two with a comma. It becomes an annotation and the first addresses.
    pub fn ip(mut self, node_ip: &str) -> Self {
        let valid = node_ip.split(',').filter(|ip| ip.parse::<IpAddr>().is_ok());
        let mut addresses: Vec<Value> =
            valid.map(|ip| json!({"type": "InternalIP", "address": ip})).collect();
        addresses.push(json!({"type": "Hostname", "address": self.0["metadata"]["name"]}));
        self.0["status"]["addresses"] = addresses.into();
        self.annotation("alpha.kubernetes.io/provided-node-ip", node_ip)
    }

    pub fn talos(mut self) -> Self {
        self.0["status"]["nodeInfo"]["osImage"] = "Talos (v1.11.5)".into();
        self
    }

    pub fn system_uuid(mut self, uuid: &str) -> Self {
        self.0["status"]["nodeInfo"]["systemUUID"] = uuid.into();
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        self.taints().push(json!({"key": key, "value": value, "effect": effect}));
        self
    }

    /// Without the uninitialized taint, as if an earlier controller had opened it.
    pub fn initialized(mut self) -> Self {
        self.taints().retain(|taint| taint["key"] != UNINITIALIZED_TAINT);
        self
    }

    pub fn provider_id(mut self, id: &str) -> Self {
        self.0["spec"]["providerID"] = id.into();
        self
    }

    pub fn pod_cidrs(mut self, ranges: &[&str]) -> Self {
        self.0["spec"]["podCIDR"] = json!(ranges.first());
        self.0["spec"]["podCIDRs"] = json!(ranges);
        self
    }

    pub fn not_ready(mut self) -> Self {
        self.0["status"]["conditions"] = json!([ready_condition(false)]);
        self
    }

    /// Thirty images, which make up most of a working Node's size.
    pub fn with_images(mut self) -> Self {
        let image = |index: u64| {
            let repository = format!("registry.example/team-{index}/service-{index}");
            let names =
                [format!("{repository}@sha256:{index:064x}"), format!("{repository}:v1.{index}.0")];
            json!({"names": names, "sizeBytes": 20_000_000 + index})
        };
        self.0["status"]["images"] = (0..30).map(image).collect();
        self
    }

    pub fn build(self) -> Node {
        serde_json::from_value(self.0).expect("a valid Node")
    }

    fn taints(&mut self) -> &mut Vec<Value> {
        self.0["spec"]["taints"].as_array_mut().expect("a list of taints")
    }
}

fn ready_condition(ready: bool) -> Value {
    let (status, reason) =
        if ready { ("True", "KubeletReady") } else { ("False", "KubeletNotReady") };
    json!({"type": "Ready", "status": status, "reason": reason, "lastHeartbeatTime": now(), "lastTransitionTime": now()})
}

fn now() -> String {
    Timestamp::now().to_string()
}

/// Short ways to read a Node.
pub trait NodeView {
    fn name(&self) -> &str;
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    fn provider_id(&self) -> Option<&str>;
    fn pod_cidrs(&self) -> Vec<&str>;
    fn taint(&self, key: &str) -> Option<&Taint>;
    fn condition(&self, kind: &str) -> Option<&NodeCondition>;
    /// In order, each like `InternalIP=10.0.0.5`.
    fn addresses(&self) -> Vec<String>;

    /// Whether the uninitialized taint is gone.
    fn is_open(&self) -> bool {
        self.taint(UNINITIALIZED_TAINT).is_none()
    }
}

impl NodeView for Node {
    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn provider_id(&self) -> Option<&str> {
        self.spec.as_ref()?.provider_id.as_deref()
    }

    fn pod_cidrs(&self) -> Vec<&str> {
        self.spec
            .iter()
            .flat_map(|spec| spec.pod_cidrs.iter().flatten())
            .map(String::as_str)
            .collect()
    }

    fn taint(&self, key: &str) -> Option<&Taint> {
        self.spec.as_ref()?.taints.as_ref()?.iter().find(|taint| taint.key == key)
    }

    fn condition(&self, kind: &str) -> Option<&NodeCondition> {
        self.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
    }

    fn addresses(&self) -> Vec<String> {
        let addresses = self.status.iter().flat_map(|status| status.addresses.iter().flatten());
        addresses.map(|entry| format!("{}={}", entry.type_, entry.address)).collect()
    }
}

impl ControlPlane {
    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.client())
    }

    pub async fn register(&self, node: TestNode) -> Node {
        self.nodes().create(&Default::default(), &node.build()).await.expect("register a Node")
    }

    /// The Node as it is now. It must exist.
    pub async fn node(&self, name: &str) -> Node {
        self.nodes().get(name).await.unwrap_or_else(|error| panic!("get Node {name}: {error}"))
    }

    /// Applies a JSON merge patch, where `null` removes a key.
    pub async fn patch_node(&self, name: &str, patch: Value) -> Node {
        self.nodes()
            .patch(name, &Default::default(), &Patch::Merge(patch))
            .await
            .expect("patch a Node")
    }

    pub async fn delete_node(&self, name: &str) {
        self.nodes().delete(name, &Default::default()).await.expect("delete a Node");
    }

    pub async fn set_ready(&self, name: &str, ready: bool) -> Node {
        self.set_condition(name, ready_condition(ready)).await
    }

    /// The status write of a kubelet with nothing new to say. The message changes, so the version moves every time.
    pub async fn heartbeat(&self, name: &str) -> Node {
        self.set_condition(
            name,
            json!({"type": "Ready", "lastHeartbeatTime": now(), "message": now()}),
        )
        .await
    }

    /// Merges fields into the condition of the same `type`.
    pub async fn set_condition(&self, name: &str, condition: Value) -> Node {
        let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
        self.nodes()
            .patch_status(name, &Default::default(), &patch)
            .await
            .expect("patch a Node's status")
    }

    pub async fn wait_node(
        &self,
        name: &str,
        what: &str,
        condition: impl Fn(&Node) -> bool,
    ) -> Node {
        eventually(&format!("Node {name}: {what}"), async || {
            let node = self.nodes().get(name).await?;
            anyhow::ensure!(condition(&node), "{}", summary(&node));
            Ok(node)
        })
        .await
    }

    /// Waits until the uninitialized taint is gone.
    pub async fn wait_open(&self, name: &str) -> Node {
        self.wait_node(name, "initialized", Node::is_open).await
    }

    pub async fn wait_label(&self, name: &str, key: &str, value: &str) -> Node {
        self.wait_node(name, &format!("label {key}={value}"), |node| node.label(key) == Some(value))
            .await
    }

    pub async fn wait_deleted(&self, name: &str) {
        let is_gone = async || matches!(self.nodes().get_opt(name).await, Ok(None));
        eventually(&format!("Node {name} to be deleted"), is_gone).await;
    }
}

fn summary(node: &Node) -> Value {
    let (labels, annotations) = (&node.metadata.labels, &node.metadata.annotations);
    json!({"labels": labels, "annotations": annotations, "spec": node.spec, "addresses": node.addresses()})
}
