//! What the leader keeps in the cluster about each plugin: its status and its last good versions.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::anyhow;
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::version::{self, Version};
use crate::cluster::client;
use crate::cluster::watch::Store;
use crate::config::grant::Role;
use crate::config_map::{self, ConfigMap};
pub use crate::node::keys::KIND_LABEL;

/// The plugin that a status or a saved version belongs to.
const PLUGIN_ANNOTATION: &str = "wasm-ccm.io/plugin";
/// On a status: `WANTED TARGET`, two version digests. TARGET runs while the ConfigMap holds WANTED.
pub const ROLLBACK_ANNOTATION: &str = "wasm-ccm.io/rollback";
const STATUS_KEY: &str = "status.json";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// The ConfigMap's version runs.
    Running,
    /// It runs, but its latest call failed.
    Degraded,
    /// An earlier version runs on request.
    RolledBack,
    /// The ConfigMap's version is waiting for a registry or cloud.
    Deferred,
    /// The ConfigMap's version will not run as it is.
    Refused,
    /// Also stands for any state that a later host writes.
    #[default]
    #[serde(other)]
    Loading,
}

/// Stored as JSON. Later versions may add fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub name: String,
    pub state: State,
    /// The digest of the version in the ConfigMap.
    pub wanted: String,
    /// The digest of the last version that was accepted.
    pub current: Option<String>,
    pub previous: Option<String>,
    /// Whether `current` runs. It stops if its grant no longer covers it.
    pub running: bool,
    pub source: Option<String>,
    /// The digest of the running component.
    pub code: Option<String>,
    pub roles: Vec<Role>,
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

impl State {
    pub const ALL: [State; 6] = [
        Self::Loading,
        Self::Running,
        Self::Degraded,
        Self::RolledBack,
        Self::Deferred,
        Self::Refused,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Loading => "loading",
            Self::Running => "running",
            Self::Degraded => "degraded",
            Self::RolledBack => "rolled-back",
            Self::Deferred => "deferred",
            Self::Refused => "refused",
        }
    }
}

impl Status {
    pub fn read(map: &ConfigMap) -> Option<Self> {
        serde_json::from_str(map.data.get(STATUS_KEY)?).ok()
    }
}

pub fn status_name(plugin: &str) -> String {
    format!("{plugin}.wasm-ccm-status")
}

fn saved_name(plugin: &str, digest: &str) -> String {
    format!("{plugin}.wasm-ccm-{}", version::short(digest))
}

/// The plugin that one of these ConfigMaps belongs to.
pub(super) fn plugin_of(map: &ConfigMap) -> Option<&str> {
    map.metadata.annotations.get(PLUGIN_ANNOTATION).map(String::as_str)
}

/// A write that may succeed if it is repeated, unlike one that the API server forbids.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Interrupted(String);

#[derive(Clone)]
pub(super) struct Saved {
    pub store: Store<ConfigMap>,
    namespace: String,
}

impl Saved {
    pub fn watch(client: kube::Client, namespace: &str, health: crate::health::Health) -> Self {
        let selector = format!("{KIND_LABEL} in (status,saved)");
        Self {
            store: config_map::watch_labelled(client, namespace, selector, Some(health)),
            namespace: namespace.to_owned(),
        }
    }

    pub fn status(&self, plugin: &str) -> Option<Status> {
        Status::read(&*self.store.get(&status_name(plugin))?)
    }

    /// A saved version, unless it has been tampered with.
    pub fn version(&self, plugin: &str, digest: &str) -> Option<Version> {
        let mut map = ConfigMap::clone(&*self.store.get(&saved_name(plugin, digest))?);
        map.metadata.name = plugin.to_owned();
        Some(Version::new(Arc::new(map))).filter(|version| *version.digest == *digest)
    }

    /// The digest of the version that the operator has gone back to from `wanted`.
    pub fn rollback_target(&self, plugin: &str, wanted: &str) -> Option<String> {
        let map = self.store.get(&status_name(plugin))?;
        let (from, to) = map.metadata.annotations.get(ROLLBACK_ANNOTATION)?.split_once(' ')?;
        (from == wanted).then(|| to.to_owned())
    }

    /// Makes the cluster hold `status` and the versions that it names, and nothing older.
    ///
    /// `owner` is the plugin's ConfigMap, with which the garbage collector removes them.
    pub async fn write(
        &self,
        client: &kube::Client,
        status: &Status,
        current: Option<&Version>,
        owner: &ConfigMap,
    ) -> anyhow::Result<()> {
        let plugin = &status.name;
        let object = |name: &str, kind: &str| {
            let mut object = json!({"metadata": {"name": name, "labels": {KIND_LABEL: kind}, "annotations": {PLUGIN_ANNOTATION: plugin}}});
            if !owner.metadata.uid.is_empty() {
                let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": plugin, "uid": owner.metadata.uid});
                object["metadata"]["ownerReferences"] = json!([owner]);
            }
            object
        };
        if let Some(current) =
            current.filter(|current| self.store.get(&saved_name(plugin, &current.digest)).is_none())
        {
            let mut saved = object(&saved_name(plugin, &current.digest), "saved");
            saved["immutable"] = json!(true);
            saved["data"] = json!(current.map.data);
            saved["binaryData"] = json!(current.map.binary_data);
            self.send(client, Method::POST, "", &saved).await?;
        }

        let name = status_name(plugin);
        let stored = self.store.get(&name);
        let rollback =
            stored.as_ref().and_then(|map| map.metadata.annotations.get(ROLLBACK_ANNOTATION));
        let stale_rollback =
            rollback.is_some() && self.rollback_target(plugin, &status.wanted).is_none();
        if stale_rollback || self.status(plugin).as_ref() != Some(status) {
            let mut next = object(&name, "status");
            next["data"] =
                json!(BTreeMap::from([(STATUS_KEY, serde_json::to_string_pretty(status)?)]));
            if let Some(rollback) = rollback.filter(|_| !stale_rollback) {
                next["metadata"]["annotations"][ROLLBACK_ANNOTATION] = json!(rollback);
            }
            match &stored {
                Some(stored) => {
                    next["metadata"]["resourceVersion"] = json!(stored.metadata.resource_version);
                    self.send(client, Method::PUT, &name, &next).await?;
                }
                None => self.send(client, Method::POST, "", &next).await?,
            }
        }

        let needed = [&status.current, &status.previous]
            .into_iter()
            .flatten()
            .map(|digest| saved_name(plugin, digest));
        let needed: Vec<String> = needed.chain([name]).collect();
        self.delete(client, |map| {
            plugin_of(map) == Some(plugin) && !needed.contains(&map.metadata.name)
        })
        .await
    }

    pub async fn delete(
        &self,
        client: &kube::Client,
        unwanted: impl Fn(&ConfigMap) -> bool,
    ) -> anyhow::Result<()> {
        for map in self.store.list().into_iter().filter(|map| unwanted(map)) {
            config_map::delete(client, &map)
                .await
                .map_err(|error| anyhow!(client::describe(&error)))?;
        }
        Ok(())
    }

    async fn send(
        &self,
        client: &kube::Client,
        method: Method,
        name: &str,
        body: &serde_json::Value,
    ) -> anyhow::Result<()> {
        let written = config_map::send(client, method, &self.namespace, name, Some(body)).await;
        let error = match written {
            Ok(map) => {
                self.store.observe(map);
                return Ok(());
            }
            Err(error) => error,
        };
        let (code, problem) = (client::status_code(&error), client::describe(&error));
        if code == Some(409) {
            // The watch is behind, perhaps by a write of our own whose reply was lost.
            let _ = self.store.refresh().await;
        }
        match code {
            None | Some(401 | 409 | 429 | 500..) => Err(Interrupted(problem).into()),
            Some(_) => Err(anyhow!(problem)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_from_a_later_host_still_names_its_versions() {
        let status: Status =
            serde_json::from_str(r#"{"state":"newer","current":"sha256:a","more":1}"#).unwrap();
        assert_eq!((status.state, status.current.as_deref()), (State::Loading, Some("sha256:a")));
        for state in State::ALL {
            assert_eq!(json!(state), state.name());
        }
    }
}
