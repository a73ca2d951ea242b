//! The few fields of Kubernetes objects that the checks read.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasm_ccm_base::names::object_name;
use wasm_ccm_kube::node::keys::OWN_DOMAIN;

/// The name of the binary, of its image, and of its writes in `managedFields`.
const PROGRAM: &str = "wasm-ccm";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub creation_timestamp: Timestamp,
    managed_fields: Vec<ManagedFields>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedFields {
    manager: String,
    fields_v1: Value,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Lease {
    pub metadata: Metadata,
    pub spec: LeaseSpec,
    /// Whether its holder still renews it.
    #[serde(skip)]
    pub is_live: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec {
    pub holder_identity: String,
    pub renew_time: Timestamp,
    pub lease_duration_seconds: i64,
}

/// A Deployment or a DaemonSet.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    /// As kubectl spells it. The items of a list do not say.
    #[serde(skip)]
    pub kind: &'static str,
    pub metadata: Metadata,
    pub spec: WorkloadSpec,
    status: WorkloadStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct WorkloadSpec {
    pub replicas: Option<u32>,
    selector: Selector,
    pub template: Template,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadStatus {
    desired_number_scheduled: u32,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    match_labels: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Template {
    pub spec: PodSpec,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    status: PodStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub service_account_name: Option<String>,
    pub containers: Vec<Container>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Container {
    name: String,
    image: String,
    command: Vec<String>,
    args: Vec<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Condition>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub involved_object: Metadata,
    pub reason: String,
    pub message: String,
    pub last_timestamp: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Csr {
    pub metadata: Metadata,
    pub spec: CsrSpec,
    pub status: CsrStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct CsrSpec {
    pub username: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct CsrStatus {
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub metadata: Metadata,
    pub status: ServiceStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ServiceStatus {
    pub conditions: Vec<Condition>,
}

/// A `talos.dev` ServiceAccount.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct TalosAccount {
    pub metadata: Metadata,
    pub status: TalosStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TalosStatus {
    pub failure_reason: String,
}

impl Name {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, name) = text.split_once('/').ok_or("write it as NAMESPACE/NAME")?;
        Ok(Self { namespace: object_name(namespace)?, name: object_name(name)? })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Metadata {
    pub fn full_name(&self) -> Name {
        Name::new(&self.namespace, &self.name)
    }
}

impl Lease {
    /// The program that renewed it last. The holder's name does not tell: Go CCMs use the same form.
    pub fn writer(&self) -> Option<&str> {
        let mut entries = self.metadata.managed_fields.iter();
        let renewer =
            entries.find(|entry| entry.fields_v1.pointer("/f:spec/f:renewTime").is_some());
        renewer.map(|entry| entry.manager.as_str())
    }

    pub fn is_from_a_host(&self) -> bool {
        self.writer() == Some(PROGRAM)
    }

    /// The program that holds it, if that is not a wasm-ccm.
    pub fn stranger(&self) -> Option<&str> {
        self.writer().filter(|writer| *writer != PROGRAM)
    }

    /// Whether a host found it missing, and holds it in the name of whoever may still lead.
    pub fn is_placeholder(&self) -> bool {
        self.spec.holder_identity.split_once('/').is_some_and(|(domain, _)| domain == OWN_DOMAIN)
    }

    pub fn is_held(&self) -> bool {
        !self.spec.holder_identity.is_empty()
    }
}

impl Workload {
    pub fn of_kind(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    pub fn host_container(&self) -> Option<&Container> {
        self.spec.template.spec.containers.iter().find(|container| container.is_host())
    }

    pub fn wanted_pods(&self) -> u32 {
        self.spec.replicas.unwrap_or(self.status.desired_number_scheduled)
    }

    pub fn label_selector(&self) -> String {
        let labels = self.spec.selector.match_labels.iter();
        labels.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
    }

    /// Such as `-n kube-system deployment/wasm-ccm`.
    pub fn for_kubectl(&self) -> String {
        format!("-n {} {}/{}", self.metadata.namespace, self.kind, self.metadata.name)
    }
}

impl Container {
    pub fn runs(&self, program: &str) -> bool {
        // The registry and the directories may be named after anything.
        let paths = [&self.name, &self.image].into_iter().chain(self.command.first());
        paths.filter_map(|path| path.rsplit('/').next()).any(|last| last.contains(program))
    }

    pub fn is_host(&self) -> bool {
        self.runs(PROGRAM)
    }

    /// From the first flag on, whether they stand in `command` or in `args`.
    pub fn flags(&self) -> Vec<&str> {
        let words = self.command.iter().chain(&self.args).map(String::as_str);
        words.skip_while(|word| !word.starts_with('-')).collect()
    }
}

impl Pod {
    /// Why it is not ready, from the earliest stage that failed.
    pub fn trouble(&self) -> Option<String> {
        let failed = |kind: &str| {
            self.status.conditions.iter().find(|it| it.kind == kind && it.status != "True")
        };
        let waiting =
            self.status.container_statuses.iter().find_map(|it| it.state.waiting.as_ref());
        let Condition { reason, message, .. } =
            failed("PodScheduled").or(waiting).or(failed("Ready"))?;
        Some(format!("{reason}: {message}").trim_end_matches([':', ' ']).to_owned())
    }
}
