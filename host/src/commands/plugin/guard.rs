//! `plugin approve`, `pause` and `resume`: requests to the guard, which go through the ledger.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::json;
use wasm_ccm_base::names::object_name;
use wasm_ccm_base::output::Output;
use wasm_ccm_base::progress;
use wasm_ccm_base::text::printable;
use wasm_ccm_controllers::guard::{self, requests};
use wasm_ccm_kube::ledger::Ledger;

use crate::commands::{ClusterArgs, LedgerArgs};

/// Longer than a failover.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = object_name)]
    name: String,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    ledger: LedgerArgs,
    #[command(flatten)]
    output: Output,
}

/// Let a change that the guard holds go on
#[derive(clap::Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    plugin: Args,
    /// The change, as `plugin list`, `doctor` and the Event ChangeHeld name it
    id: Option<String>,
}

impl Args {
    /// The ledgers of the installs that run this plugin.
    async fn ledgers(&self, client: &kube::Client) -> anyhow::Result<Vec<Ledger>> {
        let (mut ledgers, name) = (self.ledger.find(client).await?, &self.name);
        ledgers.retain(|ledger| requests::plugins(ledger).contains_key(name.as_str()));
        ensure!(
            !ledgers.is_empty(),
            "no install whose Lease is in {} runs a plugin {name}: see `wasm-ccm plugin list`, or \
             pass --lease-namespace",
            self.ledger.lease_namespace
        );
        Ok(ledgers)
    }
}

pub async fn approve(ApproveArgs { plugin: args, id }: ApproveArgs) -> anyhow::Result<()> {
    let (client, name) = (args.cluster.connect()?, args.name.as_str());
    let ledgers = args.ledgers(&client).await?;
    let held = |ledger: &Ledger| guard::holds(ledger).remove(name);
    let holds: Vec<_> = ledgers.iter().filter_map(|it| Some((it, held(it)?))).collect();
    let id = id.unwrap_or_default();
    let Some((ledger, hold)) = holds.iter().find(|(_, hold)| hold.is_approved_by(&id)) else {
        let (ledger, hold) =
            holds.first().with_context(|| format!("no change of {name} is held"))?;
        let mistake = if id.is_empty() { "name the change" } else { "another change is held now" };
        bail!("{mistake}: {}", printable(&hold.describe(ledger, name)));
    };
    requests::approve(ledger, &client, name, &id).await?;
    carried_out(|| held(ledger).is_none_or(|hold| !hold.is_approved_by(&id))).await?;
    args.output.print(hold, |hold| {
        printable(&format!("{name} may now {} on {} nodes.", hold.summary(), hold.nodes))
    })
}

pub async fn set_paused(args: Args, paused: bool) -> anyhow::Result<()> {
    let (client, name) = (args.cluster.connect()?, args.name.as_str());
    for ledger in args.ledgers(&client).await? {
        requests::set_paused(&ledger, &client, name, paused).await?;
        carried_out(|| (requests::plugins(&ledger).get(name) == Some(&true)) == paused).await?;
    }
    args.output.print(&json!({"name": name, "paused": paused}), |_| match paused {
        true => {
            format!("The keys of {name} stay as they are until `wasm-ccm plugin resume {name}`.")
        }
        false => format!("{name} changes nodes again."),
    })
}

async fn carried_out(is_done: impl Fn() -> bool) -> anyhow::Result<()> {
    let poll = async {
        while !is_done() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let wait = tokio::time::timeout(PATIENCE, poll);
    let waited = progress::during("Waiting for the leader".to_owned(), wait).await;
    waited
        .ok()
        .context("the request stands, but no leader has carried it out: see `wasm-ccm doctor`")
}
