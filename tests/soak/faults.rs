//! One round of faults, which has every kind once.

mod cloud;
mod cluster;
pub mod facts;
mod plugin;
mod restore;

use fastrand::Rng;

use crate::churn::{Churn, Lag};
use crate::history::{Effect, Injected, Time, now};
use crate::world::World;

pub async fn round(world: &World, rng: &mut Rng, churn: &mut Churn<'_>) {
    restore::run(world, churn).await;

    let (baits, steady) = (churn.baits.clone(), churn.steady.clone());
    let (for_cluster, for_cloud, for_plugin) = (rng.fork(), rng.fork(), rng.fork());
    // Each leader of the crash loop has more to delete and to disrupt than it may.
    let changed_at = facts::change(world, &steady);
    churn.lose_many_machines().await;
    churn.during(Lag::None, cluster::crash_loop(world)).await;

    let plugin_lane = async {
        // Before any swap, since an edit explains changes that are otherwise guarded.
        facts::change_back(world, &steady, changed_at).await;
        plugin::lane(world, for_plugin, &baits).await;
    };
    let lanes = async {
        tokio::join!(cluster::lane(world, for_cluster), cloud::lane(world, for_cloud), plugin_lane);
    };
    churn.during(Lag::Random, lanes).await;
}

fn shuffled<T: Copy, const N: usize>(rng: &mut Rng, mut kinds: [T; N]) -> [T; N] {
    rng.shuffle(&mut kinds);
    kinds
}

fn between(rng: &mut Rng, least: Time, most: Time) -> Time {
    least + (most - least) * rng.f64()
}

/// Records a fault that ends now.
fn record(world: &World, kind: &'static str, target: &str, from: Time, effect: Effect) {
    let fault = Injected { kind, from, until: now(), effect };
    world.note(format_args!("{kind} ({target}) ends after {:.1} s", fault.until - from));
    world.history().faults.push(fault);
}
