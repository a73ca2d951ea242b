//! The statuses that the leader keeps, for the commands that read them and ask for changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde_json::json;
use tokio::time::Instant;
use wasm_ccm_base::progress;
use wasm_ccm_base::text::printable;
use wasm_ccm_kube::client;
use wasm_ccm_kube::config_map::{self, ConfigMap};
use wasm_ccm_kube::watch::Store;
use wasm_ccm_plugins::version::{self, Version, short};
use wasm_ccm_rollout::saved::{self, KIND_LABEL, State, Status};

use crate::commands::CommonArgs;

/// Enough to pull and compile a version again.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// How long a refusal must last: a grant may be a moment behind its plugin, or a status behind a request.
const REFUSAL_STANDS_AFTER: Duration = Duration::from_secs(3);

pub struct Statuses {
    client: kube::Client,
    namespace: String,
    recorded: Store<ConfigMap>,
    plugins: Store<ConfigMap>,
}

impl Statuses {
    /// They follow the cluster from now on.
    pub async fn watch(common: &CommonArgs) -> anyhow::Result<Self> {
        let (client, namespace) = (common.connect()?, common.namespace.clone());
        let state = saved::state_namespace(&client, &namespace).await;
        let list = async |namespace: &str, selector: String| {
            let maps = config_map::watch_labelled(client.clone(), namespace, selector, None);
            let listed = maps.refresh().await;
            listed
                .with_context(|| format!("cannot list the ConfigMaps in {namespace}"))
                .map(|()| maps)
        };
        // In turn, since a 401 closes the connection under any other request.
        let recorded = list(&state, format!("{KIND_LABEL}=status")).await?;
        let plugins = list(&namespace, format!("{}=true", version::LABEL)).await?;
        Ok(Self { client, namespace, recorded, plugins })
    }

    /// A version that no leader has seen yet is loading.
    pub fn all(&self) -> BTreeMap<String, Status> {
        let recorded = self.recorded.list().into_iter().filter_map(|map| Status::read(&map));
        let mut statuses: BTreeMap<_, _> = recorded.map(|it| (it.name.clone(), it)).collect();
        for map in self.plugins.list() {
            let (name, wanted) = (map.metadata.name.clone(), Version::new(map).digest.to_string());
            let status = statuses.entry(name.clone()).or_default();
            if status.wanted != wanted {
                let error = Some("no leader has recorded this version yet".to_owned());
                *status = Status { name, wanted, state: State::Loading, error, ..status.clone() };
            }
        }
        statuses
    }

    pub fn get(&self, name: &str) -> anyhow::Result<Status> {
        let namespace = &self.namespace;
        self.all().remove(name).with_context(|| {
            format!("there is no plugin {name} in {namespace}: see `wasm-ccm plugin list`")
        })
    }

    /// Leaves a request for the leader on the plugin's status.
    pub async fn annotate(&self, name: &str, key: &str, value: &str) -> anyhow::Result<()> {
        let mut maps = self.recorded.list();
        maps.retain(|map: &Arc<ConfigMap>| saved::plugin_of(map) == Some(name));
        let map = match &maps[..] {
            [map] => &map.metadata,
            [] => bail!("no leader has recorded the plugin {name} yet"),
            [first, second, ..] => bail!(
                "two installs run {name}: give each a --state-namespace of its own, or delete the \
                 ConfigMap {} or {} if its install is gone",
                first.metadata.name,
                second.metadata.name
            ),
        };
        let patch = json!({"metadata": {"annotations": {key: value}}});
        config_map::merge(&self.client, map, patch)
            .await
            .map_err(|error| anyhow!(client::describe(&error)))
    }

    /// Waits until `is_done`. Fails if it does, if the version is refused, or at the deadline.
    pub async fn wait(
        &self,
        name: &str,
        deadline: Instant,
        is_done: impl Fn(&Status) -> anyhow::Result<bool>,
    ) -> anyhow::Result<Status> {
        let poll = async {
            let mut last_not_refused = Instant::now();
            loop {
                let status = self.get(name)?;
                if is_done(&status)? {
                    return Ok(status);
                }
                let (version, state) = (short(&status.wanted), status.state.name());
                let why =
                    status.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
                let summary = printable(&format!("version {version} of {name} is {state}{why}"));
                if status.state != State::Refused {
                    last_not_refused = Instant::now();
                } else if last_not_refused.elapsed() > REFUSAL_STANDS_AFTER {
                    bail!(summary);
                }
                if Instant::now() > deadline {
                    bail!("gave up waiting; {summary}");
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        progress::during(format!("Waiting for {name}"), poll).await
    }
}
