//! Faults of the leader, of its connections and of the control plane.

use std::time::Duration;

use fastrand::Rng;

use super::{between, record, shuffled};
use crate::history::{Effect, Probe, Replica, Time, now};
use crate::replicas::deny_leases;
use crate::settings::{LEASE_DURATION, RENEW_DEADLINE, REPLICAS};
use crate::support::{Fault, Signal};
use crate::world::{World, pause, within};

#[derive(Clone, Copy)]
pub enum Kind {
    Kill,
    Terminate,
    Pause,
    DenyLease,
    Connection(Fault),
    Silence,
    RestartApiServer,
    RestartEtcd,
    Compact,
}

pub const KINDS: [(&str, Kind); 11] = [
    ("leader killed", Kind::Kill),
    ("leader terminated", Kind::Terminate),
    ("leader paused", Kind::Pause),
    ("leader denied the Lease", Kind::DenyLease),
    ("API connections cut", Kind::Connection(Fault::Refuse)),
    ("API connections frozen", Kind::Connection(Fault::Freeze)),
    ("API replies lost", Kind::Connection(Fault::LoseReplies)),
    ("API connections silenced", Kind::Silence),
    ("API server restarted", Kind::RestartApiServer),
    ("etcd restarted", Kind::RestartEtcd),
    ("etcd compacted", Kind::Compact),
];

pub async fn lane(world: &World, mut rng: Rng) {
    for (name, kind) in shuffled(&mut rng, KINDS) {
        let (anyone, length) = (rng.usize(..REPLICAS.len()), rng.f64());
        pause(between(&mut rng, 0.5, 2.5)).await;
        let leader = leader(world).await.unwrap_or(anyone);
        // Right after a Node has changed, a write is most likely on its way.
        let _ = tokio::time::timeout(Duration::from_secs(2), world.node_changed.notified()).await;
        pause(between(&mut rng, 0.0, 0.04)).await;
        world.note(format_args!("{name} begins, {} leads", REPLICAS[leader]));
        strike(world, name, kind, leader, anyone, length).await;
    }
}

/// Waits for a renewal, and gives the replica that made it.
async fn leader(world: &World) -> Option<Replica> {
    let renewer = || {
        let history = world.history();
        let last = history.renewals.last().filter(|last| now() - last.at < 1.0)?;
        history.identities.get(&last.holder).copied()
    };
    within(60.0, || renewer().is_some()).await;
    renewer()
}

/// `length` is from 0 to 1.
async fn strike(
    world: &World,
    name: &'static str,
    kind: Kind,
    leader: Replica,
    anyone: Replica,
    length: f64,
) {
    let (plane, replicas, from) = (&world.plane, &world.replicas, now());
    // From a hiccup that the leader survives to well after a standby has taken over.
    let outage: Time = RENEW_DEADLINE / 2.0 + length * LEASE_DURATION;
    let done = |target, effect| record(world, name, target, from, effect);
    match kind {
        Kind::Kill | Kind::Terminate => {
            let host = replicas.take(&world.logs, leader);
            if let (Kind::Terminate, Some(host)) = (kind, host.filter(|host| host.is_running())) {
                host.terminate().await;
            }
            pause(length).await;
            replicas.start(world, leader);
        }
        Kind::Pause => {
            set_paused(world, leader, true);
            pause(LEASE_DURATION + 2.0 * length).await;
            set_paused(world, leader, false);
            return done(REPLICAS[leader], Effect::Holds(leader));
        }
        // Everything but renewing still works, so only the leader's own deadline can stop it.
        Kind::DenyLease => {
            deny_leases(world, Some(leader)).await;
            pause(LEASE_DURATION + 2.0 + length).await;
            deny_leases(world, None).await;
        }
        Kind::Connection(fault) => {
            replicas.proxies[leader].fail(fault).await;
            pause(outage).await;
            replicas.proxies[leader].heal().await;
            if fault == Fault::Freeze {
                return done(REPLICAS[leader], Effect::Holds(leader));
            }
        }
        Kind::Silence => {
            replicas.proxies[anyone].silence_open_connections();
            return done(REPLICAS[anyone], Effect::Other);
        }
        Kind::RestartApiServer => {
            plane.stop_apiserver();
            // Over a silenced connection a replica would learn of it only much later.
            replicas.proxies.iter().for_each(|proxy| proxy.cut());
            let stopped = now();
            pause(LEASE_DURATION).await;
            let is_late = |probe: &Probe| probe.from > stopped + RENEW_DEADLINE;
            within(60.0, || world.history().probes.last().is_some_and(is_late)).await;
            record(world, name, "all", stopped, Effect::ApiServerDown);
            return plane.start_apiserver().await;
        }
        Kind::RestartEtcd => {
            plane.stop_etcd();
            pause(3.0 * length).await;
            plane.start_etcd().await;
            return done("all", Effect::Other);
        }
        Kind::Compact => {
            let seen = world.history().revision.to_string();
            plane.etcdctl().args(["--command-timeout=60s", "compact", &seen]).ok().await;
            // A watch meets the compaction only when it starts again.
            replicas.proxies.iter().for_each(|proxy| proxy.cut());
            return done("all", Effect::Other);
        }
    }
    done(REPLICAS[leader], Effect::Other);
}

fn set_paused(world: &World, replica: Replica, paused: bool) {
    let mut slot = world.replicas.slot(replica);
    (slot.paused, slot.epoch) = (paused, slot.epoch + 1);
    if let Some(host) = slot.host.as_ref().filter(|host| host.is_running()) {
        host.signal(if paused { Signal::STOP } else { Signal::CONT });
    }
}
