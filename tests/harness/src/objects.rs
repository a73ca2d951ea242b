//! Plugins, host config, Secrets and Events, as an operator writes and reads them.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Secret};
use k8s_openapi::serde::de::DeserializeOwned;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Resource};
use serde_json::{Map, Value, json};

use crate::{ControlPlane, eventually};

/// Where the host looks for its Lease, plugins and Secrets when it runs outside a pod.
pub const NAMESPACE: &str = "kube-system";
/// The ConfigMap that [`ControlPlane::set_host_config`] writes.
pub const HOST_CONFIG_MAP: &str = "wasm-ccm";

impl ControlPlane {
    /// Objects of one kind in [`NAMESPACE`].
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client(), NAMESPACE)
    }

    /// Creates or replaces a plugin's ConfigMap. An empty `manifest` leaves `plugin.yaml` out.
    pub async fn apply_plugin(
        &self,
        name: &str,
        manifest: &str,
        config: &str,
        code: Option<&[u8]>,
    ) -> ConfigMap {
        let mut map = json!({"metadata": {"labels": {"wasm-ccm.io/plugin": "true"}}, "data": {"config": config}});
        if !manifest.is_empty() {
            map["data"]["plugin.yaml"] = manifest.into();
        }
        if let Some(code) = code {
            map["binaryData"]["plugin.wasm"] = BASE64_STANDARD.encode(code).into();
        }
        self.apply(name, map).await
    }

    pub async fn delete_plugin(&self, name: &str) {
        self.api::<ConfigMap>().delete(name, &Default::default()).await.expect("delete a plugin");
    }

    /// Creates or replaces the config that a host started with [`crate::HostBuilder::host_config_map`] watches.
    pub async fn set_host_config(&self, yaml: &str) -> ConfigMap {
        self.apply(HOST_CONFIG_MAP, json!({"data": {"config.yaml": yaml}})).await
    }

    pub async fn apply_secret(&self, name: &str, entries: &[(&str, &str)]) -> Secret {
        let encoded = entries
            .iter()
            .map(|&(key, value)| (key.to_owned(), BASE64_STANDARD.encode(value).into()));
        self.apply(name, json!({"data": encoded.collect::<Map<_, _>>()})).await
    }

    /// Server-side apply of an object in [`NAMESPACE`]; its kind and name are filled in.
    pub async fn apply<K>(&self, name: &str, mut object: Value) -> K
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + DeserializeOwned
            + std::fmt::Debug,
    {
        object["apiVersion"] = K::api_version(&()).into();
        object["kind"] = K::kind(&()).into();
        object["metadata"]["name"] = name.into();
        let applied = self
            .api()
            .patch(name, &PatchParams::apply("test").force(), &Patch::Apply(object))
            .await;
        applied.unwrap_or_else(|error| panic!("apply {} {name}: {error}", K::kind(&())))
    }

    /// Who holds a Lease in [`NAMESPACE`], if anyone.
    pub async fn lease_holder(&self, lease: &str) -> Option<String> {
        let lease = self.api::<Lease>().get_opt(lease).await.expect("get a Lease")?;
        lease.spec?.holder_identity.filter(|holder| !holder.is_empty())
    }

    /// The Events about any object of that name.
    pub async fn events(&self, object: &str) -> Vec<Event> {
        let params = ListParams::default().fields(&format!("involvedObject.name={object}"));
        Api::all(self.client()).list(&params).await.expect("list Events").items
    }

    /// Waits for an Event with that reason whose message contains `text`, and returns the message.
    pub async fn wait_event(&self, object: &str, reason: &str, text: &str) -> String {
        eventually(&format!("a {reason} Event on {object} that says {text:?}"), async || {
            let events = self.events(object).await.into_iter();
            let seen: Vec<_> = events
                .map(|e| (e.reason.unwrap_or_default(), e.message.unwrap_or_default()))
                .collect();
            let found = seen
                .iter()
                .find(|(seen_reason, message)| seen_reason == reason && message.contains(text));
            found.map(|(_, message)| message.clone()).ok_or(seen)
        })
        .await
    }
}
