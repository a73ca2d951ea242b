//! Listing objects, and the view of workloads that `doctor` and `migrate` share.

use std::str::FromStr;
use std::sync::Arc;

use displaydoc::Display;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{self as core, Container, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ListParams, ObjectList, ObjectMeta};
use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wasm_ccm_base::names::object_name;
use wasm_ccm_kube::node::Node;

/// The name of the binary, of its image, and of its writes in `managedFields`.
pub const PROGRAM: &str = "wasm-ccm";
const PAGE_SIZE: u32 = 500;

#[derive(Debug, Clone, Default, PartialEq, Eq, Display, Serialize, Deserialize)]
#[displaydoc("{namespace}/{name}")]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

/// Something that runs pods.
#[derive(Clone, Default)]
pub struct Workload {
    /// Such as `Deployment`.
    pub kind: &'static str,
    pub metadata: ObjectMeta,
    /// Of a Deployment.
    pub replicas: Option<i32>,
    /// `None` until its controller has counted them.
    pub wanted_pods: Option<i32>,
    pub label_selector: String,
    pub pod_metadata: ObjectMeta,
    pub pod: PodSpec,
}

/// The API leaves out an empty text.
pub fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

/// Every page of a list, in one namespace or in all.
pub async fn list<K: Resource<DynamicType = ()> + Clone + DeserializeOwned>(
    client: &Client,
    namespace: Option<&str>,
    params: ListParams,
) -> kube::Result<Vec<K>> {
    list_at(client, K::url_path(&(), namespace), params).await
}

pub async fn list_at<T: Clone + DeserializeOwned>(
    client: &Client,
    path: String,
    params: ListParams,
) -> kube::Result<Vec<T>> {
    let (mut items, mut params) = (Vec::new(), params.limit(PAGE_SIZE));
    loop {
        let request = kube::core::Request::new(&path).list(&params);
        let page: ObjectList<T> =
            client.request(request.map_err(kube::Error::BuildRequest)?).await?;
        items.extend(page.items);
        params.continue_token = page.metadata.continue_;
        if text(&params.continue_token).is_empty() {
            return Ok(items);
        }
    }
}

pub async fn nodes(client: &Client) -> kube::Result<Vec<Arc<Node>>> {
    list_at(client, core::Node::url_path(&(), None), ListParams::default()).await
}

/// The Deployments, then the DaemonSets.
pub async fn workloads(client: &Client, namespace: Option<&str>) -> kube::Result<Vec<Workload>> {
    let deployments = list::<Deployment>(client, namespace, ListParams::default()).await?;
    let sets = list::<DaemonSet>(client, namespace, ListParams::default()).await?;
    Ok(deployments.into_iter().map(Into::into).chain(sets.into_iter().map(Into::into)).collect())
}

/// Whether the container's name, image or command has this text.
pub fn runs(container: &Container, program: &str) -> bool {
    let command = container.command.iter().flatten().take(1);
    let paths = [&container.name].into_iter().chain(&container.image).chain(command);
    // The registry and the directories may be named after anything.
    paths.filter_map(|path| path.rsplit('/').next()).any(|last| last.contains(program))
}

/// The container's `command` and `args`.
pub fn command_line(container: &Container) -> Vec<&str> {
    container.command.iter().chain(&container.args).flatten().map(String::as_str).collect()
}

impl Name {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of(metadata: &ObjectMeta) -> Self {
        Self::new(text(&metadata.namespace), text(&metadata.name))
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, name) = text.split_once('/').ok_or("write it as NAMESPACE/NAME")?;
        Ok(Self { namespace: object_name(namespace)?, name: object_name(name)? })
    }
}

impl Workload {
    fn new(metadata: ObjectMeta, selector: LabelSelector, template: core::PodTemplateSpec) -> Self {
        let labels = selector.match_labels.iter().flatten();
        let labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
        Self {
            metadata,
            label_selector: labels.join(","),
            pod_metadata: template.metadata.unwrap_or_default(),
            pod: template.spec.unwrap_or_default(),
            ..Self::default()
        }
    }

    pub fn name(&self) -> Name {
        Name::of(&self.metadata)
    }

    pub fn container(&self, program: &str) -> Option<&Container> {
        self.pod.containers.iter().find(|container| runs(container, program))
    }

    /// Such as `-n kube-system deployment/wasm-ccm`.
    pub fn for_kubectl(&self) -> String {
        let Name { namespace, name } = self.name();
        format!("-n {namespace} {}/{name}", self.kind.to_lowercase())
    }
}

impl From<Deployment> for Workload {
    fn from(Deployment { metadata, spec, .. }: Deployment) -> Self {
        let spec = spec.unwrap_or_default();
        let (replicas, rest) = (spec.replicas, Self::new(metadata, spec.selector, spec.template));
        Self { kind: "Deployment", replicas, wanted_pods: replicas, ..rest }
    }
}

impl From<DaemonSet> for Workload {
    fn from(DaemonSet { metadata, spec, status }: DaemonSet) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let wanted = status.desired_number_scheduled;
        let wanted_pods = (wanted > 0 || status.observed_generation.is_some()).then_some(wanted);
        Self { kind: "DaemonSet", wanted_pods, ..Self::new(metadata, spec.selector, spec.template) }
    }
}
