//! A stand-in for the leader that can write nothing, for dry runs and previews.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use wasm_ccm_base::fence::Fence;
use wasm_ccm_base::health::Health;
use wasm_ccm_base::settings::Settings;
use wasm_ccm_controllers::desired_state::node_states::NodeStates;
use wasm_ccm_controllers::guard::Guard;
use wasm_ccm_controllers::leader::Leader;
use wasm_ccm_kube::client;
use wasm_ccm_kube::election::Term;
use wasm_ccm_kube::host_config;
use wasm_ccm_kube::ledger::Ledger;
use wasm_ccm_kube::node;
use wasm_ccm_plugins::load::Loader;
use wasm_ccm_rollout::sources::Sources;

/// What a leader sees, behind a fence that never opens. Unlike a host, it gives up on a server
/// that does not answer.
pub async fn leader(settings: Settings) -> anyhow::Result<Leader> {
    let (client, health) = (client::connect(&settings.api)?, Health::new());
    let nodes = node::watch_all(client.clone(), None);
    nodes.refresh().await.context("cannot list the Nodes")?;
    let config = tokio::time::timeout(
        Duration::from_secs(15),
        host_config::follow(&settings, &client, &health),
    );
    let config = config.await.context("cannot read the ConfigMap of --host-config-map")??;
    let plugins = Sources::open(&settings, &client, config, &health)?
        .load_once(&Loader::new(&settings, &client)?)
        .await?;
    let plugins = tokio::sync::watch::channel(Arc::new(plugins)).1;
    let ledger = Ledger::watch(client.clone(), settings.lease.clone());
    let _ = tokio::time::timeout(Duration::from_secs(15), ledger.catch_up(&client)).await;
    Ok(Leader {
        guard: Guard::new(ledger.clone(), nodes.clone(), plugins.clone()),
        ledger,
        term: Term::new(&client, Fence::never_open(), false),
        settings: Arc::new(settings),
        nodes,
        plugins,
        node_states: NodeStates::new().0,
    })
}
