//! Invariant 7: a plugin cannot hurt the host or another plugin. That the host stays up is invariant
//! 6, and that other plugins' work gets done is judged in each calm.

use super::Verdict;
use crate::history::{History, clock};
use crate::settings::{FORBIDDEN_LABEL, FORBIDDEN_TAINT, REPLICAS};

/// A debug build, and the 192 MiB that all calls of one plugin may take.
const MOST_RESIDENT_BYTES: u64 = 400 << 20;

pub fn check(history: &History) -> Verdict {
    let provoked = history.versions.iter().filter(|version| version.deed.is_some());
    Verdict::default()
        .judge("versions of Nodes on which a plugin misbehaves", provoked, |node| {
            (node.label(FORBIDDEN_LABEL).is_some() || node.taints.contains(FORBIDDEN_TAINT))
                .then(|| format!("{} has a key that no grant allows", history.locate(node)))
        })
        .judge("readings of memory", &history.probes, |probe| {
            let (replica, mebibytes) = (REPLICAS[probe.replica], probe.resident_bytes >> 20);
            (probe.resident_bytes > MOST_RESIDENT_BYTES)
                .then(|| format!("{} {replica} held {mebibytes} MiB", clock(probe.from)))
        })
        .witness("PolicyFailed Events", history.events.get("PolicyFailed").copied().unwrap_or(0))
}
