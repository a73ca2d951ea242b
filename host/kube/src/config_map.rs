//! The part of a ConfigMap that the host keeps.

use std::collections::BTreeMap;

use http::Method;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ObjectReference;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use wasm_ccm_base::health::Health;

use crate::client;
use crate::watch::{self, Store, Watched};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigMap {
    pub metadata: Metadata,
    pub data: BTreeMap<String, String>,
    pub binary_data: BTreeMap<String, ByteString>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

pub fn path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps")
}

pub fn watch_labelled(
    client: kube::Client,
    namespace: &str,
    selector: String,
    health: Option<Health>,
) -> Store<ConfigMap> {
    let query = watch::Query {
        path: path(namespace),
        label_selector: Some(selector),
        field_selector: None,
    };
    watch::watch(client, query, health)
}

pub(crate) fn watch_one(
    client: kube::Client,
    namespace: &str,
    name: &str,
    health: Option<Health>,
) -> Store<ConfigMap> {
    let field_selector = Some(format!("metadata.name={name}"));
    watch::watch(
        client,
        watch::Query { path: path(namespace), label_selector: None, field_selector },
        health,
    )
}

/// One request about the ConfigMap `name`, or about all of them if that is empty. A `PATCH` merges.
pub async fn send<T: DeserializeOwned>(
    client: &kube::Client,
    method: Method,
    namespace: &str,
    name: &str,
    body: Option<&Value>,
) -> kube::Result<T> {
    let kind =
        if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let request = http::Request::builder()
        .method(method)
        .uri(format!("{}/{name}", path(namespace)).trim_end_matches('/'))
        .header(http::header::CONTENT_TYPE, kind)
        .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
    client.request(request.map_err(kube::Error::HttpError)?).await
}

/// Deletes this very ConfigMap, unless it is gone already.
pub async fn delete(client: &kube::Client, map: &ConfigMap) -> kube::Result<()> {
    let Metadata { namespace, name, uid, .. } = &map.metadata;
    let options = json!({"preconditions": {"uid": uid}});
    match send::<IgnoredAny>(client, Method::DELETE, namespace, name, Some(&options)).await {
        Err(error) if !matches!(client::status_code(&error), Some(404 | 409)) => Err(error),
        _ => Ok(()),
    }
}

impl Watched for ConfigMap {
    fn key(&self) -> &str {
        &self.metadata.name
    }

    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl ConfigMap {
    /// A key's text. `kubectl create configmap` stores a file saved as UTF-16 under `binaryData`.
    pub fn text(&self, key: &str) -> Result<Option<String>, String> {
        let bytes = self.data.get(key).map(String::as_bytes);
        let bytes = bytes.or_else(|| self.binary_data.get(key).map(|bytes| bytes.0.as_slice()));
        bytes
            .map(wasm_ccm_base::text::decode)
            .transpose()
            .map_err(|problem| format!("{key}: {problem}"))
    }

    /// For Events.
    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("ConfigMap".to_owned()),
            namespace: Some(self.metadata.namespace.clone()),
            name: Some(self.metadata.name.clone()),
            uid: Some(self.metadata.uid.clone()),
            ..ObjectReference::default()
        }
    }
}
