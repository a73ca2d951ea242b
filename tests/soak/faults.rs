//! One round of faults. Three lanes run side by side, and each has every one of its kinds once.

mod cloud;
mod cluster;
mod plugin;

use fastrand::Rng;

use crate::history::{Effect, Injected, Serial, Time, now};
use crate::world::World;

/// The name of every kind.
pub fn kinds() -> impl Iterator<Item = &'static str> {
    (cluster::KINDS.iter().map(|(name, _)| *name))
        .chain(cloud::KINDS.iter().map(|(name, _)| *name))
        .chain(plugin::KINDS.iter().map(|(name, _)| *name))
}

/// `victims` are Nodes that stay, for a plugin to misbehave on.
pub async fn round(world: &World, rng: &mut Rng, victims: &[Serial]) {
    tokio::join!(
        cluster::lane(world, rng.fork()),
        cloud::lane(world, rng.fork()),
        plugin::lane(world, rng.fork(), victims),
    );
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
