//! From a plugin's answer to a patch of the Service. No I/O.

use serde_json::{Value, json};
use wasm_ccm_contract::ServiceNotes;

use super::answer::Balancer;
use super::object::{FINALIZER, OWNER, Owner, RECORD, Service};

const CONDITION: &str = "LoadBalancerReady";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition {
    is_ready: bool,
    reason: String,
    message: String,
}

impl Condition {
    pub fn not_ready(reason: &str, message: &str) -> Self {
        Self { is_ready: false, reason: reason.to_owned(), message: message.to_owned() }
    }

    pub fn of(balancer: &Balancer) -> Self {
        if let Some(refusal) = &balancer.refusal {
            return Self::not_ready(&refusal.reason, &refusal.message);
        }
        let messages: Vec<&str> = balancer.warnings.iter().map(|it| &*it.message).collect();
        let reason = if messages.is_empty() { "Ready" } else { "ReadyWithWarnings" };
        Self { is_ready: true, reason: reason.to_owned(), message: messages.join("; ") }
    }
}

pub fn is_ready(service: &Service) -> bool {
    service.conditions.iter().any(|it| it["type"] == CONDITION && it["status"] == "True")
}

/// A JSON merge patch that applies only to the version that it was made from, since it replaces lists.
fn patch(service: &Service, mut metadata: Value, status: Value) -> Value {
    metadata["uid"] = json!(service.intent.uid);
    metadata["resourceVersion"] = json!(service.resource_version);
    json!({"metadata": metadata, "status": status})
}

/// Adds the finalizer and records the owner, unless both are there.
pub fn claim(service: &Service, owner: &Owner) -> Option<Value> {
    let mut finalizers = service.finalizers.clone();
    if !service.has_finalizer(FINALIZER) {
        finalizers.push(FINALIZER.to_owned());
    } else if service.owner.as_ref() == Some(owner) {
        return None;
    }
    let annotations = json!({OWNER: json!(owner).to_string()});
    Some(patch(service, json!({"finalizers": finalizers, "annotations": annotations}), json!({})))
}

/// Stores what differs of a plugin's notes. It applies to any version of the Service, since an edit
/// during the call must not lose the ID of what the call has made.
pub fn keep(service: &Service, notes: &ServiceNotes) -> Option<Value> {
    let mut annotations = serde_json::Map::new();
    for (key, value) in &notes.annotations {
        if value.as_ref() != service.intent.annotations.get(key) {
            annotations.insert(key.clone(), json!(value));
        }
    }
    if let Some(record) = &notes.record
        && record != service.record.as_deref().unwrap_or_default()
    {
        annotations
            .insert(RECORD.into(), if record.is_empty() { json!(null) } else { json!(record) });
    }
    (!annotations.is_empty())
        .then(|| json!({"metadata": {"uid": service.intent.uid, "annotations": annotations}}))
}

/// Removes every trace of the balancer, and the `inherited` finalizers with the host's own.
pub fn release(service: &Service, inherited: &[&String]) -> Value {
    let kept = service.finalizers.iter().filter(|it| *it != FINALIZER && !inherited.contains(it));
    let annotations = json!({OWNER: null, RECORD: null});
    let metadata = json!({"finalizers": kept.collect::<Vec<_>>(), "annotations": annotations});
    let mut status = json!({"conditions": conditions(service, None, "")});
    // A Service that has moved to another class may show its new controller's address already.
    if !service.wants_balancer() {
        status["loadBalancer"] = json!({"ingress": null});
    }
    patch(service, metadata, status)
}

/// Sets or removes the condition, and shows what is known of the balancer; `None` if nothing would change.
pub fn report(
    service: &Service,
    condition: Option<&Condition>,
    balancer: Option<&Balancer>,
    now: &str,
) -> Option<Value> {
    let mut status = json!({});
    let conditions = conditions(service, condition, now);
    if conditions != service.conditions {
        status["conditions"] = json!(conditions);
    }
    let mut metadata = json!({});
    if let Some(Balancer { ingress, record, refusal, .. }) = balancer {
        if refusal.is_none() && *ingress != service.ingress {
            status["loadBalancer"] = json!({"ingress": ingress});
        }
        if record.is_some() && *record != service.record {
            metadata["annotations"] = json!({RECORD: record});
        }
    }
    (status != json!({}) || metadata != json!({})).then(|| patch(service, metadata, status))
}

fn conditions(service: &Service, ours: Option<&Condition>, now: &str) -> Vec<Value> {
    let mut conditions = service.conditions.clone();
    let place = conditions.iter().position(|condition| condition["type"] == CONDITION);
    let old = place.map(|place| conditions.remove(place));
    if let Some(Condition { is_ready, reason, message }) = ours {
        let status = if *is_ready { "True" } else { "False" };
        let since =
            old.filter(|old| old["status"] == status).map(|old| old["lastTransitionTime"].clone());
        let condition = json!({"type": CONDITION, "status": status, "reason": reason,
            "message": message, "lastTransitionTime": since.unwrap_or(json!(now))});
        conditions.insert(place.unwrap_or(conditions.len()), condition);
    }
    conditions
}

#[cfg(test)]
mod tests {
    use wasm_ccm_contract::Warning;

    use super::*;
    use crate::services::answer::tests::reported;
    use crate::services::object::tests::service;

    #[test]
    fn a_status_that_is_already_right_is_not_written() {
        let balancer = reported(Some("192.0.2.1"), None).unwrap();
        let write = |service: &Service, now| {
            report(service, Some(&Condition::of(&balancer)), Some(&balancer), now)
        };
        let first = write(&service(json!({"status": {"conditions": [{"type": "Other"}]}})), "then")
            .unwrap();
        assert_eq!(first["metadata"]["resourceVersion"], "7");
        assert_eq!(first["status"]["conditions"][0]["type"], "Other");
        assert_eq!(write(&service(json!({"status": first["status"]})), "now"), None);
    }

    #[test]
    fn only_notes_that_differ_are_written() {
        let annotations = json!({RECORD: "7", "same": "1", "old": "1"});
        let service = service(json!({"metadata": {"annotations": annotations}}));
        let mut notes = ServiceNotes { record: Some("7".into()), ..ServiceNotes::default() };
        notes.annotations = [("same".into(), Some("1".into())), ("gone".into(), None)].into();
        assert_eq!(keep(&service, &notes), None);

        notes.record = Some(String::new());
        notes.annotations.extend([("old".into(), None), ("new".into(), Some("2".into()))]);
        let annotations = json!({RECORD: null, "old": null, "new": "2"});
        let expected = json!({"metadata": {"uid": service.intent.uid, "annotations": annotations}});
        assert_eq!(keep(&service, &notes), Some(expected));
    }

    #[test]
    fn a_failure_keeps_the_addresses() {
        let service =
            service(json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}));
        let patch =
            report(&service, Some(&Condition::not_ready("SyncFailed", "down")), None, "now")
                .unwrap();
        assert_eq!(patch["status"].get("loadBalancer"), None);
    }

    #[test]
    fn a_refusal_names_its_cause_keeps_the_addresses_and_stores_the_record() {
        let service =
            service(json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}));
        let refusal = Some(Warning { reason: "NoFirewall".into(), message: "it is open".into() });
        let balancer = Balancer { refusal, record: Some("7".into()), ..Balancer::default() };
        let patch = report(&service, Some(&Condition::of(&balancer)), Some(&balancer), "").unwrap();
        let condition = &patch["status"]["conditions"][0];
        assert_eq!([&condition["status"], &condition["reason"]], ["False", "NoFirewall"]);
        assert_eq!(patch["status"].get("loadBalancer"), None);
        assert_eq!(patch["metadata"]["annotations"][RECORD], "7");
    }

    #[test]
    fn other_finalizers_survive_a_claim_and_a_release() {
        let owner = Owner { plugin: "a".into(), product: "a".into(), class: None };
        let fresh = service(json!({"metadata": {"finalizers": ["old/lb", "other/x"]}}));
        let claimed = service(claim(&fresh, &owner).unwrap());
        assert_eq!(claimed.finalizers, ["old/lb", "other/x", FINALIZER]);
        assert_eq!(claim(&claimed, &owner), None);
        assert_eq!(
            release(&claimed, &[&"old/lb".to_owned()])["metadata"]["finalizers"],
            json!(["other/x"])
        );
    }
}
