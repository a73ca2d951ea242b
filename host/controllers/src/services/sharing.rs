//! Which Services share a balancer. No I/O.

use std::sync::Arc;

use super::object::Service;

/// How one plugin's Services name their balancer.
pub struct Sharing<'a> {
    pub plugin: &'a str,
    pub annotation: &'a str,
}

impl Sharing<'_> {
    /// Two while a Service moves from one balancer to another.
    pub fn ids<'s>(&self, service: &'s Service) -> Vec<&'s str> {
        if service.owner.as_ref().is_some_and(|owner| owner.plugin != self.plugin) {
            return Vec::new();
        }
        let named = service.intent.annotations.get(self.annotation).map(|id| id.trim());
        let recorded = service.record.as_ref().and_then(|text| text.split_whitespace().next());
        named.into_iter().chain(recorded).filter(|id| !id.is_empty()).collect()
    }

    /// The others that still want the balancer. One that is being deleted does not count, or two
    /// that go together would each leave the balancer to the other.
    pub fn others<'s>(&self, service: &Service, all: &'s [Arc<Service>]) -> Vec<&'s str> {
        let ids = self.ids(service);
        let shares = |other: &&Arc<Service>| {
            other.intent.uid != service.intent.uid
                && other.wants_balancer()
                // After a takeover, some have not been claimed yet.
                && (other.owner.is_some() || other.class().is_none() || other.class() == service.class())
                && self.ids(other).iter().any(|id| ids.contains(id))
        };
        let mut others: Vec<_> = all.iter().filter(shares).map(|other| &*other.key).collect();
        others.sort_unstable();
        others
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::object::tests::service;
    use super::super::object::{OWNER, RECORD};
    use super::*;

    #[test]
    fn a_balancer_is_shared_with_those_that_name_it_and_still_want_it() {
        let named = |name: &str, annotations: Value, spec: Value| {
            let metadata = json!({"name": name, "uid": name, "annotations": annotations});
            Arc::new(service(json!({"metadata": metadata, "spec": spec})))
        };
        let foreign = r#"{"plugin":"other","product":"x"}"#;
        let all = [
            named("first", json!({RECORD: "7 project"}), json!({})),
            named("joined", json!({"a.io/id": " 7 "}), json!({})),
            named("moving", json!({RECORD: "7", "a.io/id": "8"}), json!({})),
            named("apart", json!({RECORD: "70", "a.io/id": ""}), json!({})),
            named("leaving", json!({"a.io/id": "7"}), json!({"type": "ClusterIP"})),
            named("foreign", json!({"a.io/id": "7", OWNER: foreign}), json!({})),
            named("classed", json!({"a.io/id": "7"}), json!({"loadBalancerClass": "b.io/c"})),
            named("new", json!({"a.io/id": ""}), json!({})),
        ];
        let sharing = Sharing { plugin: "cloud", annotation: "a.io/id" };
        assert_eq!(sharing.others(&all[0], &all), ["default/joined", "default/moving"]);
        assert!(sharing.others(&all[7], &all).is_empty());
    }
}
