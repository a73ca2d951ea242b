//! What the leader keeps in the cluster about each plugin: its status and its last good versions.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::anyhow;
use kube::api::PostParams;
use serde_json::json;
use wasm_ccm_base::health::Health;
use wasm_ccm_base::settings::Settings;
use wasm_ccm_kube::client;
use wasm_ccm_kube::config_map::{self, ConfigMap};
use wasm_ccm_kube::install::Install;
use wasm_ccm_kube::node::keys::INSTALL;
pub use wasm_ccm_kube::node::keys::KIND_LABEL;
use wasm_ccm_kube::watch::Store;
use wasm_ccm_plugins::version::{self, Version};

use crate::status::STATUS_KEY;
pub use crate::status::{State, Status};

/// The plugin that a status or a saved version belongs to.
const PLUGIN_ANNOTATION: &str = "wasm-ccm.io/plugin";
/// On a status: `WANTED TARGET`, two version digests. TARGET runs while the ConfigMap holds WANTED.
pub const ROLLBACK_ANNOTATION: &str = "wasm-ccm.io/rollback";
/// On a status: the digest of a canary that is to run everywhere.
pub const PROMOTE_ANNOTATION: &str = "wasm-ccm.io/promote";
/// A ConfigMap beside the plugins, whose key `namespace` tells commands the `--state-namespace`.
const STATE_POINTER: &str = "wasm-ccm-state";

/// Where the host of this plugin namespace keeps statuses and takes questions.
pub async fn state_namespace(client: &kube::Client, plugins: &str) -> String {
    let pointer = config_map::api(client, plugins).get(STATE_POINTER).await;
    let named = pointer.ok().and_then(|map| map.data?.remove("namespace"));
    named
        .filter(|name| wasm_ccm_base::names::is_dns_subdomain(name))
        .unwrap_or_else(|| plugins.to_owned())
}

/// The plugin that one of these ConfigMaps belongs to.
pub fn plugin_of(map: &ConfigMap) -> Option<&str> {
    annotation(map, PLUGIN_ANNOTATION)
}

fn annotation<'a>(map: &'a ConfigMap, key: &str) -> Option<&'a str> {
    map.metadata.annotations.get(key).map(String::as_str)
}

/// A write that may succeed if it is repeated, unlike one that the API server forbids.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Interrupted(String);

#[derive(Clone)]
pub struct Saved {
    store: Store<ConfigMap>,
    namespace: String,
    /// The plugin namespace's, if that is another: what was saved there counts until it is copied.
    earlier: Option<Store<ConfigMap>>,
    install: Install,
}

impl Saved {
    pub fn watch(client: &kube::Client, settings: &Settings, health: &Health) -> Option<Self> {
        let watch = |namespace: &String| {
            let selector = format!("{KIND_LABEL} in (status,saved)");
            config_map::watch_labelled(client.clone(), namespace, selector, Some(health.clone()))
        };
        let namespace = settings.state_namespace.clone()?;
        let earlier = settings.plugin_namespace.as_ref().filter(|plugins| **plugins != namespace);
        let install = Install::of(settings);
        Some(Self { store: watch(&namespace), earlier: earlier.map(watch), namespace, install })
    }

    pub fn stores(&self) -> impl Iterator<Item = &Store<ConfigMap>> {
        [&self.store].into_iter().chain(&self.earlier)
    }

    fn is_ours(&self, map: &ConfigMap) -> bool {
        self.install.owns(annotation(map, INSTALL))
    }

    /// Ends this install's names for a plugin that another install runs too.
    fn suffix(&self, plugin: &str) -> String {
        let (plain, suffix) = (format!("{plugin}.wasm-ccm-status"), self.install.suffix());
        let is_taken = self.store.get(&plain).is_some_and(|map| !self.is_ours(&map));
        if is_taken || self.store.get(&(plain + &suffix)).is_some() {
            suffix
        } else {
            String::new()
        }
    }

    /// Whether another install keeps a status under this plugin's name.
    pub fn is_shared(&self, plugin: &str) -> bool {
        !self.suffix(plugin).is_empty()
    }

    fn status_name(&self, plugin: &str) -> String {
        format!("{plugin}.wasm-ccm-status{}", self.suffix(plugin))
    }

    fn saved_name(&self, plugin: &str, digest: &str) -> String {
        format!("{plugin}.wasm-ccm-{}{}", version::short(digest), self.suffix(plugin))
    }

    fn status_map(&self, plugin: &str) -> Option<Arc<ConfigMap>> {
        let name = self.status_name(plugin);
        self.stores().find_map(|store| store.get(&name).filter(|map| self.is_ours(map)))
    }

    pub fn status(&self, plugin: &str) -> Option<Status> {
        Status::read(&*self.status_map(plugin)?)
    }

    /// Whether the plugin last ran under a host that sealed no records on Nodes. Such a host did
    /// not name its install either.
    pub(crate) fn is_from_before_seals(&self, plugin: &str) -> bool {
        self.status_map(plugin).is_some_and(|map| annotation(&map, INSTALL).is_none())
    }

    /// A saved version, unless it has been tampered with.
    pub fn version(&self, plugin: &str, digest: &str) -> Option<Version> {
        let name = self.saved_name(plugin, digest);
        let mut map = ConfigMap::clone(&*self.stores().find_map(|store| store.get(&name))?);
        map.metadata.name = plugin.to_owned();
        Some(Version::new(Arc::new(map))).filter(|version| *version.digest == *digest)
    }

    /// The digest of the version that the operator has gone back to from `wanted`.
    pub(crate) fn rollback_target(&self, plugin: &str, wanted: &str) -> Option<String> {
        let map = self.status_map(plugin)?;
        let (from, to) = annotation(&map, ROLLBACK_ANNOTATION)?.split_once(' ')?;
        (from == wanted).then(|| to.to_owned())
    }

    pub(crate) fn is_promoted(&self, plugin: &str, digest: &str) -> bool {
        self.status_map(plugin)
            .is_some_and(|it| annotation(&it, PROMOTE_ANNOTATION) == Some(digest))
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
        let annotations = BTreeMap::from([
            (PLUGIN_ANNOTATION.to_owned(), plugin.clone()),
            (INSTALL.to_owned(), self.install.annotation().to_string()),
        ]);
        let object = |name: &str, kind: &str, annotations: &BTreeMap<String, String>| {
            let mut object = json!({"metadata": {"name": name, "labels": {KIND_LABEL: kind}, "annotations": annotations}});
            if !owner.metadata.uid.is_empty() && owner.metadata.namespace == self.namespace {
                let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": plugin, "uid": owner.metadata.uid});
                object["metadata"]["ownerReferences"] = json!([owner]);
            }
            object
        };
        let mut needed = vec![self.status_name(plugin)];
        let mut has_written = false;
        for digest in [&status.current, &status.previous].into_iter().flatten() {
            let name = self.saved_name(plugin, digest);
            let given = || current.filter(|current| *current.digest == **digest).cloned();
            if self.store.get(&name).is_none()
                && let Some(version) = given().or_else(|| self.version(plugin, digest))
            {
                let mut saved = object(&name, "saved", &annotations);
                saved["immutable"] = json!(true);
                saved["data"] = json!(version.map.data);
                saved["binaryData"] = json!(version.map.binary_data);
                self.put(client, saved).await?;
            }
            needed.push(name);
        }

        // A request lasts as long as the version that it was made for.
        let (last, mut annotations) = (self.status_map(plugin), annotations.clone());
        for key in [ROLLBACK_ANNOTATION, PROMOTE_ANNOTATION] {
            let request = last.as_ref().and_then(|map| annotation(map, key));
            let is_open = key == ROLLBACK_ANNOTATION || status.canary.is_some();
            if let Some(request) = request.filter(|it| is_open && it.starts_with(&status.wanted)) {
                annotations.insert(key.to_owned(), request.to_owned());
            }
        }
        let (name, stored) = (&needed[0], self.store.get(&needed[0]));
        let is_current = stored.as_ref().is_some_and(|map| {
            let keys = [INSTALL, ROLLBACK_ANNOTATION, PROMOTE_ANNOTATION];
            keys.iter().all(|key| map.metadata.annotations.get(*key) == annotations.get(*key))
                && Status::read(map).as_ref() == Some(status)
        });
        if !is_current {
            let mut next = object(name, "status", &annotations);
            next["data"] = json!({STATUS_KEY: serde_json::to_string_pretty(status)?});
            next["metadata"]["resourceVersion"] =
                json!(stored.map(|it| it.metadata.resource_version.clone()));
            self.put(client, next).await?;
            has_written = true;
        }
        let is_older = |map: &ConfigMap| {
            plugin_of(map) == Some(plugin)
                && !needed.contains(&map.metadata.name)
                && (annotation(map, INSTALL).is_some() || !self.is_shared(plugin))
        };
        if has_written { self.delete(client, is_older).await } else { Ok(()) }
    }

    /// Spares what is another install's.
    pub async fn delete(
        &self,
        client: &kube::Client,
        unwanted: impl Fn(&ConfigMap) -> bool,
    ) -> anyhow::Result<()> {
        for map in self.store.list().into_iter().filter(|map| unwanted(map) && self.is_ours(map)) {
            config_map::delete(client, &map)
                .await
                .map_err(|error| anyhow!(client::describe(&error)))?;
        }
        Ok(())
    }

    /// Creates the ConfigMap, or replaces the version that it names.
    async fn put(&self, client: &kube::Client, map: serde_json::Value) -> anyhow::Result<()> {
        let map: config_map::Whole = serde_json::from_value(map)?;
        let (api, params) = (config_map::api(client, &self.namespace), PostParams::default());
        let written = match (&map.metadata.name, &map.metadata.resource_version) {
            (Some(name), Some(_)) => api.replace(name, &params, &map).await,
            _ => api.create(&params, &map).await,
        };
        let error = match written {
            Ok(map) => {
                self.store.observe(map.into());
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
