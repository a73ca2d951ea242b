//! Tries a provider's routes beside those of the version that runs.

use std::collections::BTreeSet;

use wasm_ccm_config::grant::Role;
use wasm_ccm_contract::Failure;
use wasm_ccm_plugins::set::Entry;

use super::decide::Changes;
use super::survey::{self, Survey};
use crate::leader::Leader;
use crate::trial_result::TrialResult;

/// Costs one list by each version, and writes nothing.
pub async fn trial(leader: &Leader, candidate: &Entry, old: &Entry) -> TrialResult {
    if !super::is_enabled(&leader.settings) || !old.has(Role::Routes) || old.running.is_none() {
        return TrialResult::Passed;
    }
    let list = async |entry: &Entry| -> Result<Survey, Failure> {
        if entry.has(Role::Routes) {
            survey::take(leader, entry).await
        } else {
            Ok(Survey::default())
        }
    };
    let (was, would_be) = tokio::join!(list(old), list(candidate));
    let harm = match (was, would_be) {
        (Ok(was), Ok(would_be)) => harm(&was.changes, &would_be.changes),
        (Ok(was), Err(failure)) if was.has_routes => {
            return TrialResult::of_failure("the list of routes", &failure);
        }
        // The running version fails and the candidate may fix that, so only harm to Nodes counts
        // against it.
        (Err(_), Ok(would_be)) => would_be.changes.disrupted().first().map(|(node, range)| {
            format!("it would delete the route to {range}, which the node {} uses", node.name)
        }),
        (_, Err(_)) => None,
    };
    harm.map_or(TrialResult::Passed, TrialResult::Refused)
}

/// What the candidate would do to the first route in use that it would not keep.
fn harm(was: &Changes, would_be: &Changes) -> Option<String> {
    let kept: BTreeSet<_> = would_be.present.iter().map(|(node, to)| (&node.name, to)).collect();
    let (node, range) = was.present.iter().find(|(node, to)| !kept.contains(&(&node.name, to)))?;
    let name = &node.name;
    Some(if would_be.delete.iter().any(|(_, unwanted)| unwanted == range) {
        format!("it would delete the route to {range}, which the node {name} uses")
    } else if would_be.create.iter().any(|(_, missing)| missing == range) {
        format!(
            "it does not find the route to {range}, which the node {name} uses, and would make another"
        )
    } else {
        format!("it would stop keeping the route to {range}, which the node {name} uses")
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use wasm_ccm_contract::{Route, Target};
    use wasm_ccm_kube::node::Node;

    use super::*;

    #[test]
    fn a_route_in_use_must_stay_as_it_is() {
        let range = "10.244.1.0/24".parse().unwrap();
        let w1 = || vec![(Arc::new(Node { name: "w1".into(), ..Node::default() }), range)];
        let stray = Route { id: "a".into(), destination: String::new(), target: Target::Stray };
        let kept = Changes { present: w1(), ..Changes::default() };
        let missing = Changes { create: w1(), ..Changes::default() };
        let moved = Changes { create: w1(), delete: vec![(stray, range)], ..Changes::default() };
        assert_eq!(harm(&kept, &kept), None);
        assert_eq!(harm(&missing, &moved), None);
        assert!(harm(&kept, &moved).unwrap().contains("would delete the route to 10.244.1.0/24"));
        assert!(harm(&kept, &missing).unwrap().contains("would make another"));
        assert!(harm(&kept, &Changes::default()).unwrap().contains("would stop keeping"));
    }
}
