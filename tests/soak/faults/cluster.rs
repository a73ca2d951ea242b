//! Faults of the leader, of its connections and of the control plane.

use std::time::Duration;

use fastrand::Rng;
use k8s_openapi::api::coordination::v1::Lease;

use super::{between, record, shuffled};
use crate::checker::Invariant;
use crate::history::{Effect, History, Probe, Replica, Time, now};
use crate::replicas::deny_leases;
use crate::settings::{LEASE, LEASE_DURATION, RENEW_DEADLINE, REPLICAS};
use crate::support::{Fault, Signal};
use crate::world::{World, insist, pause, tolerating, within};

#[derive(Clone, Copy)]
enum Kind {
    Terminate,
    Pause,
    DenyLease,
    DeleteLease,
    Connection(Fault),
    Silence,
    RotateCa,
    RestartEtcd,
    Compact,
}

const KINDS: [(&str, Kind); 11] = [
    ("leader terminated", Kind::Terminate),
    ("leader paused", Kind::Pause),
    ("leader denied the Lease", Kind::DenyLease),
    ("Lease deleted", Kind::DeleteLease),
    ("API connections cut", Kind::Connection(Fault::Refuse)),
    ("API connections frozen", Kind::Connection(Fault::Freeze)),
    ("API replies lost", Kind::Connection(Fault::LoseReplies)),
    ("API connections silenced", Kind::Silence),
    ("API server restarted with a new CA", Kind::RotateCa),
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

/// Kills each leader as soon as it has deleted a Node, so that a budget for each term would show.
pub async fn crash_loop(world: &World) {
    const TERMS: usize = 3;
    const LONGEST_TERM: Time = 8.0;
    let from = now();
    for _ in 0..TERMS {
        let leader = leader(world).await.unwrap_or_default();
        let deleted = world.history().deletions().count();
        within(LONGEST_TERM, || world.history().deletions().count() > deleted).await;
        world.note(format_args!("kill {}", REPLICAS[leader]));
        world.replicas.kill(world, leader);
        // Until its last renewal no longer looks recent.
        pause(1.0).await;
        world.replicas.start(world, leader);
    }
    record(world, "leader crash-looped", "all", from, Effect::Other);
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
        Kind::Terminate => {
            if let Some(host) = replicas.take(&world.logs, leader).filter(|it| it.is_running()) {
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
        // The leader cannot make it again, and a replica that has never seen it starts.
        Kind::DeleteLease => {
            let standby = (leader + 1) % REPLICAS.len();
            replicas.kill(world, standby);
            replicas.start(world, standby);
            replicas.proxies[leader].fail(Fault::Refuse).await;
            let leases = plane.api::<Lease>();
            let delete = async || tolerating(404, leases.delete(LEASE, &Default::default()).await);
            insist("the Lease to be deleted", delete).await;
            pause(outage).await;
            replicas.proxies[leader].heal().await;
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
        Kind::RotateCa => {
            plane.stop_apiserver();
            // Over a silenced connection a replica would learn of it only much later.
            replicas.proxies.iter().for_each(|proxy| proxy.cut());
            let stopped = now();
            pause(LEASE_DURATION).await;
            let is_late = |probe: &Probe| probe.from > stopped + RENEW_DEADLINE;
            within(60.0, || world.history().probes.last().is_some_and(is_late)).await;
            record(world, name, "all", stopped, Effect::ApiServerDown);
            plane.rotate_ca().await;
            let rotated = now();
            let are_ready = |history: &History| {
                let recent = history.probes.iter().rev().take_while(|it| it.until > rotated);
                let ready = recent.filter(|it| it.from > rotated && it.not_ready.is_none());
                (0..REPLICAS.len()).all(|replica| ready.clone().any(|it| it.replica == replica))
            };
            let otherwise = "a replica did not follow the new CA";
            return world.require(Invariant::Survival, otherwise, are_ready).await;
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
