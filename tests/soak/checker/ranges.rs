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
    Verdict::default().judge("assigned ranges", problems, |problem| problem).judge(
        "requests to assign one",
        assignments,
        |(write, based_on)| {
            let what = &write.what;
            based_on.is_none().then(|| format!("{} {what} carried no version", clock(write.at)))
        },
    )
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
