//! Invariant 3: absence is not proof, for Nodes, routes and balancers.

use super::{Verdict, first_unmet};
use crate::history::{Doomed, History, Member, NodeVersion, Pool, Time, WriteKind, clock};
use crate::settings::*;

/// A route's deletion may have been decided just before a new Node got the same range and machine.
const CROSSING: Time = 2.0;

pub fn check(history: &History) -> Verdict {
    let requests = history.writes.iter().filter_map(|write| match write.kind {
        WriteKind::NodeDelete { carries_uid, .. } => Some((write, carries_uid)),
        _ => None,
    });
    let removals = history.writes.iter().filter_map(|write| match &write.kind {
        WriteKind::Cloud(doomed) => Some((write, doomed.as_ref()?)),
        _ => None,
    });
    let deletions: Vec<&NodeVersion> = history.deletions().collect();
    let led = times_led(history);
    Verdict::default()
        .judge("deleted Nodes", deletions.iter().enumerate(), |(index, node)| {
            let problem = haste(&history.members[&node.serial], node).or_else(|| {
                exceeds_budget(history, &deletions[..=index], &led).then_some("beyond the budget")
            })?;
            Some(format!("{} was deleted {problem}", history.locate(node)))
        })
        .judge("delete requests", requests, |(write, carries_uid)| {
            (!carries_uid).then(|| format!("{} {} carried no UID", clock(write.at), write.what))
        })
        .judge("deletions of routes and balancers", removals, |(write, doomed)| {
            let user = user_of(history, doomed, write.at)?;
            Some(format!("{} {} hit what {user} uses", clock(write.at), write.what))
        })
}

fn haste(member: &Member, node: &NodeVersion) -> Option<&'static str> {
    let has_lasted = |since: Option<Time>, time| since.is_some_and(|at| at + time <= node.seen_at);
    first_unmet([
        (has_lasted(member.destroyed_at, 0.0), "although no machine of its was destroyed"),
        (member.pool != Pool::Metal && node.provider_id.is_some(), "with no provider to judge it"),
        (!node.ready, "while Ready"),
        (has_lasted(member.not_ready_since, GRACE_PERIOD), "within its grace period"),
        (has_lasted(member.destroyed_at, CONFIRM_AFTER), "too soon for a second report"),
    ])
}

/// The stretches in which a leader may have been running.
fn times_led(history: &History) -> Vec<(Time, Time)> {
    let stretches = history.renewals.iter().enumerate().filter_map(|(index, renewal)| {
        let leader = history.identities.get(&renewal.holder)?;
        let next = history.renewals.get(index + 1).map(|next| next.at);
        let kill = history.kills.iter().find(|(at, killed)| killed == leader && *at > renewal.at);
        let ends = next.into_iter().chain(kill.map(|(at, _)| *at));
        Some((renewal.at, ends.fold(renewal.at + RENEW_DEADLINE, Time::min)))
    });
    stretches.collect()
}

/// Whether the last of these deletions is one too many. A Node is charged at some time between when
/// it is due and its end. All leaders share one budget, which refills only while one runs.
fn exceeds_budget(history: &History, deletions: &[&NodeVersion], led: &[(Time, Time)]) -> bool {
    let Some(until) = deletions.last().map(|last| last.seen_at) else { return false };
    let due = deletions.iter().rev().filter_map(|node| {
        let member = &history.members[&node.serial];
        Some((member.destroyed_at? + CONFIRM_AFTER).max(member.not_ready_since? + GRACE_PERIOD))
    });
    let mut due: Vec<Time> = due.take(20 * BUDGET).collect();
    due.sort_by(|a, b| b.total_cmp(a));
    due.iter().zip(1..).any(|(from, charged)| {
        let overlap = |(start, end): &(Time, Time)| (end.min(until) - start.max(*from)).max(0.0);
        let refills = led.iter().map(overlap).sum::<Time>() / BUDGET_REFILL;
        f64::from(charged) > BUDGET as f64 * (1.0 + refills)
    })
}

/// Who needed the route or balancer at that time.
fn user_of<'a>(history: &'a History, doomed: &Doomed, at: Time) -> Option<&'a str> {
    let lasts = |end: Option<Time>| end.is_none_or(|end| at < end);
    let node = |fits: &dyn Fn(&NodeVersion, &Member) -> bool| {
        let earlier = history.versions.iter().take_while(|node| node.seen_at + CROSSING < at);
        let mut nodes = earlier.map(|node| (node, &history.members[&node.serial]));
        let user = nodes.find(|(node, member)| {
            let ends = [member.destroyed_at, member.transferred_at, member.removed_at];
            ends.into_iter().all(lasts) && fits(node, member)
        });
        user.map(|(_, member)| member.name.as_str())
    };
    match doomed {
        Doomed::Foreign => Some("another cluster"),
        Doomed::RouteOf(uid) => node(&|node, _| node.uid == *uid),
        Doomed::RouteVia { range, gateway } => node(&|node, member| {
            node.ranges.contains(range) && member.machine.iter().any(|it| it.private_ip == *gateway)
        }),
        Doomed::Balancer(key) => {
            let mut services = history.services.iter();
            let user =
                services.find(|(_, service)| service.key == *key && lasts(service.retired_at));
            user.map(|(name, _)| name.as_str())
        }
    }
}
