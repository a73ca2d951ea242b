//! Checks a provider's "gone" against Ready Nodes, whose machines must exist. No I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use wasm_ccm_contract::{Failure, FailureKind};
use wasm_ccm_kube::node::Node;
use wasm_ccm_plugins::checked::machine::Lookup;

/// For each suspect. Asking about every Ready Node would cost a large cluster too much.
const NEIGHBOURS: usize = 6;
const UNFOUND: usize = 4;

/// The Nodes to ask about beside `suspects`.
///
/// Provider IDs begin with the project, region or zone, so those that sort next to a suspect's are
/// likeliest to share a fault with it. So are those whose machines `is_unfound` at the last refresh.
pub fn choose(
    suspects: &[&Node],
    mut candidates: Vec<Arc<Node>>,
    is_unfound: impl Fn(&Node) -> bool,
) -> Vec<Arc<Node>> {
    let suspects = || suspects.iter().filter(|suspect| !suspect.ready);
    // Another scheme means another API, which says nothing about this one.
    let schemes: BTreeSet<_> = suspects().map(|suspect| scheme(suspect)).collect();
    candidates.retain(|node| {
        let is_working = node.ready && node.is_initialized() && !node.deleting;
        let is_alike = schemes.contains(&scheme(node)) || schemes.contains(&None);
        is_working && is_alike && node.provider_id.is_some()
    });
    candidates.sort_by(|a, b| a.provider_id.cmp(&b.provider_id));
    let mut chosen = BTreeSet::new();
    for suspect in suspects() {
        let place = candidates.partition_point(|node| node.provider_id < suspect.provider_id);
        let end = (place + NEIGHBOURS / 2).max(NEIGHBOURS).min(candidates.len());
        chosen.extend(end.saturating_sub(NEIGHBOURS)..end);
    }
    let unfound = |index: &usize| is_unfound(&candidates[*index]);
    chosen.extend((0..candidates.len()).filter(unfound).take(UNFOUND));
    chosen.into_iter().map(|index| candidates[index].clone()).collect()
}

fn scheme(node: &Node) -> Option<&str> {
    node.provider_id.as_deref()?.split(':').next()
}

/// Why `provider` is not believed, given its `verdicts` on Ready Nodes.
pub fn doubt(
    provider: &str,
    ready_nodes: &[Arc<Node>],
    verdicts: &[Result<Lookup, Failure>],
) -> Option<Failure> {
    let (mut has_found, mut failure) = (false, None);
    for (node, verdict) in ready_nodes.iter().zip(verdicts) {
        let denial = match verdict {
            Ok(Lookup::Gone(evidence)) => &**evidence,
            // A Node that it has never found may belong to another provider.
            Ok(Lookup::Absent(absence))
                if absence.complete && node.recorded_instance(provider).is_some() =>
            {
                &absence.detail
            }
            // A permanent failure concerns only that Node.
            Err(error) if error.kind != FailureKind::Permanent => {
                failure.get_or_insert_with(|| {
                    let message = format!(
                        "it misses this machine, but cannot confirm that of the Ready Node {}: {}",
                        node.name, error.message
                    );
                    Failure { message, ..error.clone() }
                });
                continue;
            }
            _ => {
                has_found |= matches!(verdict, Ok(Lookup::Found(_)));
                continue;
            }
        };
        return Some(Failure::retryable(format!(
            "it also denies the machine of the Ready Node {} ({denial}). If that machine runs, \
             check the provider's project and credentials; if not, this passes when that Node \
             stops being Ready",
            node.name
        )));
    }
    if has_found { None } else { failure }
}

#[cfg(test)]
mod tests {
    use wasm_ccm_contract::Absence;
    use wasm_ccm_kube::node::keys;

    use super::*;

    fn node(id: &str, ready: bool) -> Arc<Node> {
        Arc::new(Node { name: id.into(), provider_id: Some(id.into()), ready, ..Node::default() })
    }

    #[test]
    fn the_nearest_ready_nodes_and_those_already_missed_are_asked_about() {
        let ids = ["a", "b", "c"].map(|zone| (0..10).map(move |n| format!("x://{zone}/{n}")));
        let mut all: Vec<_> = ids.into_iter().flatten().map(|id| node(&id, true)).collect();
        all.extend([node("y://1", true), node("x://b/55", false)]);
        let chosen = |suspect: &str, ready| {
            let is_unfound = |node: &Node| matches!(&*node.name, "x://c/7" | "y://1");
            let chosen = choose(&[&node(suspect, ready)], all.clone(), is_unfound);
            chosen.iter().map(|node| &node.name[4..]).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(chosen("x://b/55", false), "b/3 b/4 b/5 b/6 b/7 b/8 c/7");
        assert_eq!(chosen("x://a", false), "a/0 a/1 a/2 a/3 a/4 a/5 c/7");
        assert_eq!(chosen("x://a", true), "");
    }

    #[test]
    fn one_denial_or_nothing_but_failures_casts_doubt() {
        let absent =
            |complete| Ok(Lookup::Absent(Box::new(Absence { detail: "looked".into(), complete })));
        let annotations = [(keys::MANAGED, r#"{"cloud":{"instance":"1"}}"#)].into_iter().collect();
        let (known, stranger) = (Node { annotations, ..Node::default() }, Node::default());
        let (found, down) = (Ok(Lookup::Found(Arc::default())), Err(Failure::retryable("down")));
        for (witness, verdicts, expected) in [
            (&known, vec![], false),
            (&known, vec![found.clone(), Ok(Lookup::Gone("404".into()))], true),
            (&known, vec![found.clone(), absent(true)], true),
            (&known, vec![absent(false), Ok(Lookup::NotMine)], false),
            (&stranger, vec![absent(true)], false),
            (&known, vec![down.clone()], true),
            (&known, vec![down, found], false),
            (&known, vec![Err(Failure::permanent("a malformed ID"))], false),
        ] {
            let ready_nodes: Vec<_> = verdicts.iter().map(|_| Arc::new(witness.clone())).collect();
            assert_eq!(doubt("cloud", &ready_nodes, &verdicts).is_some(), expected, "{verdicts:?}");
        }
    }
}
