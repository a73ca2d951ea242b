//! Which Nodes a balancer sends traffic to. No I/O.

use std::time::Duration;

use crate::node::Node;

const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
const SAMPLE_SIZE: usize = 8;

/// Readiness does not matter: the balancer's own health check notices sooner.
pub fn is_backend(node: &Node) -> bool {
    let is_false = |value| ["0", "f", "F", "false", "False", "FALSE"].contains(&value);
    !node.deleting
        && !node.has_taint(AUTOSCALER_TAINT)
        && node.label(EXCLUDE_LABEL).is_none_or(is_false)
}

/// How soon balancers must hear of a change to a Node, if at all. The wait gathers a burst into one pass.
pub fn urgency(old: Option<&Node>, new: Option<&Node>) -> Option<Duration> {
    match (old.filter(|node| is_backend(node)), new.filter(|node| is_backend(node))) {
        (None, None) => None,
        (Some(old), Some(new)) if old.uid == new.uid && old.provider_id == new.provider_id => {
            (old.labels != new.labels || old.addresses != new.addresses)
                .then_some(Duration::from_secs(10))
        }
        _ => Some(Duration::from_secs(1)),
    }
}

/// A few provider IDs that are likely to exist, by which a plugin can tell that its credentials
/// are for this cluster's project before it reports a balancer as absent.
pub fn sample_provider_ids(mut nodes: Vec<&Node>) -> String {
    nodes.sort_by_key(|node| (!node.ready, node.created_ms));
    let ids =
        nodes.iter().filter_map(|node| node.provider_id.as_deref()).filter(|id| !id.contains(','));
    ids.take(SAMPLE_SIZE).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn node(labels: Value, spec: Value) -> Node {
        let metadata = json!({"name": "w1", "uid": "1", "resourceVersion": "1", "labels": labels});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn only_excluded_and_departing_nodes_are_no_backends() {
        let tainted =
            |key| node(json!({}), json!({"taints": [{"key": key, "effect": "NoSchedule"}]}));
        for (value, expected) in [("", false), ("true", false), ("junk", false), ("false", true)] {
            assert_eq!(
                is_backend(&node(json!({EXCLUDE_LABEL: value}), json!({}))),
                expected,
                "{value}"
            );
        }
        assert!(is_backend(&tainted("node.kubernetes.io/unschedulable")));
        assert!(!is_backend(&tainted(AUTOSCALER_TAINT)));
        assert!(!is_backend(&Node { deleting: true, ..Node::default() }));
    }

    #[test]
    fn a_new_provider_id_is_news_and_readiness_is_not() {
        let plain = node(json!({}), json!({}));
        let seconds = |new: &Node| urgency(Some(&plain), Some(new)).map(|delay| delay.as_secs());
        assert_eq!(seconds(&node(json!({}), json!({"providerID": "a://1"}))), Some(1));
        assert_eq!(seconds(&Node { deleting: true, ..plain.clone() }), Some(1));
        assert_eq!(seconds(&node(json!({"pool": "edge"}), json!({}))), Some(10));
        assert_eq!(seconds(&Node { ready: true, ..plain.clone() }), None);
    }
}
