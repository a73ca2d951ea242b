//! Invariant 8: a swap is all or nothing. That the last good version runs is judged in each calm.

use super::{Verdict, first_unmet};
use crate::history::{History, NodeVersion, clock};
use crate::settings::{FORBIDDEN_TAINT, POLICY_LABELS, PROVIDER_LABEL};

pub fn check(history: &History) -> Verdict {
    let changes = history.steps().flat_map(|(before, after)| {
        [POLICY_LABELS[0], POLICY_LABELS[1], PROVIDER_LABEL].into_iter().filter_map(move |key| {
            let (old, new) = (before.and_then(|it| it.label(key)), after.label(key)?);
            (old != Some(new)).then_some((after, key, old, new))
        })
    });
    Verdict::default()
        .judge("changes of a version label", changes, |(node, key, old, new)| {
            let problem = problem(history, node, old, new)?;
            Some(format!("{} got {key}={new}, {problem}", history.locate(node)))
        })
        .judge("broken versions", history.swaps.iter().filter(|swap| !swap.is_good), |swap| {
            let quoted = format!("{:?}", swap.version);
            let (at, _) = history.saved.iter().find(|(_, config)| config.contains(&quoted))?;
            Some(format!("{} the broken version {} was saved as good", clock(*at), swap.version))
        })
        .witness("saved versions", history.saved.len())
}

fn problem(
    history: &History,
    node: &NodeVersion,
    old: Option<&str>,
    new: &str,
) -> Option<&'static str> {
    let place = |version: &str| history.swaps.iter().position(|swap| swap.version == version);
    let [left, right] = POLICY_LABELS.map(|key| node.label(key));
    // The soak itself removes the right one.
    let is_whole = right.is_none_or(|_| left == right) && !node.taints.contains(FORBIDDEN_TAINT);
    first_unmet([
        (place(new).is_some_and(|index| history.swaps[index].is_good), "which is no good version"),
        (is_whole, "beside the output of another version"),
        (old.and_then(place) <= place(new), "which is older than what it had"),
    ])
}
