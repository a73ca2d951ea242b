//! Invariant 2: only the host's own keys change, they stay through failures, and no change means no
//! write. That Nodes reach their right state is judged in each calm.

use super::{Verdict, first_unmet};
use crate::history::{History, NodeVersion, WriteKind, clock};
use crate::settings::{FOREIGN_TAINT, JOIN_TAINT, POOL_LABEL, RACK_LABEL, ZONE_LABEL};

pub fn check(history: &History) -> Verdict {
    let changes = history.steps().filter_map(|(before, after)| Some((before?, after)));
    let patches = history.writes.iter().filter_map(|write| match write.kind {
        WriteKind::NodePatch { based_on, result, .. } => {
            Some((write, result.is_some() && result == based_on))
        }
        _ => None,
    });
    Verdict::default()
        .judge("changes of Nodes", changes, |(before, after)| {
            Some(format!("{} {}", history.locate(after), damage(before, after)?))
        })
        .judge("patches", patches, |(write, changed_nothing)| {
            changed_nothing.then(|| format!("{} {} changed nothing", clock(write.at), write.what))
        })
        .witness("objects in calms", history.calms.iter().map(|calm| calm.compared).sum())
}

fn damage(before: &NodeVersion, after: &NodeVersion) -> Option<&'static str> {
    let keeps_label = |key| before.label(key).is_none_or(|value| after.label(key) == Some(value));
    let keeps_taint = |key| after.taints.contains(key) || !before.taints.contains(key);
    // No plugin of the soak is deleted, and only `racks` stops setting a key.
    let keeps_all =
        before.labels.keys().all(|key| *key == RACK_LABEL || after.labels.contains_key(key));
    first_unmet([
        (keeps_label(POOL_LABEL) && keeps_taint(FOREIGN_TAINT), "lost a key of its kubelet's"),
        (keeps_label(ZONE_LABEL), "lost its zone"),
        (keeps_all || before.edit != after.edit, "lost a plugin's label"),
        (keeps_taint(JOIN_TAINT), "lost a plugin's taint"),
        (after.is_open() || !before.is_open(), "was closed again"),
    ])
}
