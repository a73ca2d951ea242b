//! Wires the host together and runs it until a signal.

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::election::{self, Term};
use crate::fence::Fence;
use crate::health::Health;
use crate::settings::Settings;
use crate::{cluster, metrics, server};

/// Fails only on a wrong setting, and only at start.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let shutdown = on_signal().context("cannot listen for signals")?;
    let version = env!("CARGO_PKG_VERSION");
    let controllers: Vec<_> = settings.controllers.iter().map(|each| each.name()).collect();
    tracing::info!(version, controllers = controllers.join(","), "starting wasm-ccm");
    metrics::gauge("wasm_ccm_build_info", "Always 1.", &["version"]).with(&[version]).set(1.0);

    let health = Health::new();
    health.set("start", Err("still starting".into()));
    let client = cluster::client::connect(&settings.api)?;
    let _server = server::start(&settings.serving, health.clone())?;

    let lead = |_term: Term| async {};

    health.set("start", Ok(()));
    if settings.dry_run {
        shutdown.run_until_cancelled(lead(Term::new(&client, Fence::never_open(), false))).await;
    } else {
        election::run(client, settings.election.as_ref(), &health, shutdown, lead).await;
    }
    Ok(())
}

/// Cancelled by SIGTERM or SIGINT. A second signal ends the process without waiting.
fn on_signal() -> std::io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if trigger.is_cancelled() {
                std::process::exit(1);
            }
            tracing::info!("stopping");
            trigger.cancel();
        }
    });
    Ok(shutdown)
}
