//! Invariant 4: no two Nodes share a pod address.

use std::collections::BTreeMap;

use ipnet::Ipv4Net;

use super::Verdict;
use crate::history::{History, NodeVersion, Serial, WriteKind, clock};
use crate::settings::CLUSTER_CIDR;

pub fn check(history: &History) -> Verdict {
    let assignments = history.writes.iter().filter_map(|write| match write.kind {
        WriteKind::NodePatch { assigns_range: true, based_on, .. } => Some((write, based_on)),
        _ => None,
    });
    let mut held = BTreeMap::new();
    let problems = history.versions.iter().filter_map(|version| {
        if version.deleted {
            held.remove(&version.serial);
            return None;
        }
        let is_new = !version.ranges.is_empty() && held.insert(version.serial, version).is_none();
        is_new.then(|| clash(history, version, &held))
    });
    Verdict::default()
        .judge("assigned ranges", problems, |problem| problem)
        .judge("requests to assign one", assignments, |(write, based_on)| {
            let what = &write.what;
            based_on.is_none().then(|| format!("{} {what} carried no version", clock(write.at)))
        })
        .judge("by a successor", exposures(history), |problem| problem)
}

/// For each range that a successor assigned, whether a write of its predecessor's could still land.
fn exposures(history: &History) -> impl Iterator<Item = Option<String>> {
    let takeovers = history.renewals.windows(2).filter(|pair| pair[0].holder != pair[1].holder);
    let takeovers: Vec<_> = takeovers.map(|pair| &pair[1]).collect();
    let assignments = history.writes.iter().filter_map(|write| {
        let WriteKind::NodePatch { assigns_range: true, result, .. } = write.kind else {
            return None;
        };
        let is_authors = |holder| history.identities.get(holder) == Some(&write.replica);
        let takeover = takeovers.iter().rfind(|it| it.at <= write.at && is_authors(&it.holder))?;
        Some((result?, takeover.revision))
    });
    let taken_over_at: BTreeMap<u64, u64> = assignments.collect();
    let mut without_range: BTreeMap<Serial, u64> = BTreeMap::new();
    history.versions.iter().filter_map(move |version| {
        let exposure = taken_over_at.get(&version.revision).map(|takeover| {
            let (unmoved, _) = without_range.iter().find(|(_, revision)| *revision < takeover)?;
            let (node, unmoved) = (history.locate(version), &history.members[unmoved].name);
            Some(format!("{node} got its range before the version of {unmoved} had moved"))
        });
        match version.ranges.is_empty() && !version.deleted {
            true => without_range.insert(version.serial, version.revision),
            false => without_range.remove(&version.serial),
        };
        exposure
    })
}

fn clash(
    history: &History,
    node: &NodeVersion,
    held: &BTreeMap<Serial, &NodeVersion>,
) -> Option<String> {
    let cluster: Ipv4Net = CLUSTER_CIDR.parse().expect("a range");
    node.ranges.iter().find_map(|range| {
        let overlaps = |theirs: &Ipv4Net| theirs.contains(range) || range.contains(theirs);
        let mut others = held.values().filter(|other| other.serial != node.serial);
        let problem = match others.find(|other| other.ranges.iter().any(overlaps)) {
            Some(other) => format!("overlaps that of {}", history.members[&other.serial].name),
            None if !cluster.contains(range) => "is outside the cluster's".to_owned(),
            None => return None,
        };
        Some(format!("{} got the range {range}, which {problem}", history.locate(node)))
    })
}
