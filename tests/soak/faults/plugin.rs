//! Good and broken swaps, and a plugin that misbehaves.

use fastrand::Rng;

use super::{between, record, shuffled};
use crate::churn::nodes::set_deed;
use crate::history::{Effect, Serial, now};
use crate::plugins::{self, Flaw, Swapped};
use crate::world::{World, pause, within};

/// How long a good version may take to show. It outlasts a round of other faults, and the host's
/// wait for a second trial after that.
const PATIENCE: f64 = 300.0;

#[derive(Clone, Copy)]
enum Kind {
    Good(Swapped),
    Broken(Swapped),
    Misbehave,
}

const KINDS: [(&str, Kind); 5] = [
    ("policy swapped", Kind::Good(Swapped::Policy)),
    ("providers swapped", Kind::Good(Swapped::Provider)),
    ("broken policy applied", Kind::Broken(Swapped::Policy)),
    ("broken provider applied", Kind::Broken(Swapped::Provider)),
    ("plugin misbehaves", Kind::Misbehave),
];

/// `victims` are Nodes that stay, for a plugin to misbehave on.
pub async fn lane(world: &World, mut rng: Rng, victims: &[Serial]) {
    for (name, kind) in shuffled(&mut rng, KINDS) {
        pause(between(&mut rng, 2.0, 7.0)).await;
        let from = now();
        let detail = match kind {
            Kind::Good(plugin) => swap_and_wait(world, plugin).await,
            Kind::Broken(plugin) => break_twice(world, &mut rng, plugin).await,
            Kind::Misbehave => misbehave(world, &mut rng, victims).await,
        };
        record(world, name, &detail, from, Effect::Other);
    }
}

/// Only a version that has been seen to run is surely the last good one.
async fn swap_and_wait(world: &World, plugin: Swapped) -> String {
    let version = plugins::swap(world, plugin, None).await;
    if let Swapped::Provider = plugin {
        plugins::apply_cloud_providers(world, &version).await;
    }
    within(PATIENCE, || {
        let history = world.history();
        let mut latest = history.versions.iter().rev().take(100);
        latest.any(|node| node.label(plugin.label()) == Some(&version))
    })
    .await;
    version
}

/// The second version stays applied, through whatever restarts come, until the next good one.
async fn break_twice(world: &World, rng: &mut Rng, plugin: Swapped) -> String {
    let [at_load, ..] = shuffled(rng, [Flaw::Config, Flaw::Code, Flaw::Grant]);
    let [first, second] = shuffled(rng, [at_load, Flaw::Trial]);
    plugins::swap(world, plugin, Some(first)).await;
    pause(between(rng, 1.0, 4.0)).await;
    plugins::swap(world, plugin, Some(second)).await
}

async fn misbehave(world: &World, rng: &mut Rng, victims: &[Serial]) -> String {
    let deeds =
        shuffled(rng, ["spin", "grow", "recurse", "flood", "sleep 60000", "output 30000000"]);
    for (victim, deed) in victims.iter().zip(deeds) {
        set_deed(world, *victim, Some(deed)).await;
    }
    pause(8.0).await;
    for victim in victims {
        set_deed(world, *victim, None).await;
    }
    deeds[..victims.len()].join(", ")
}
