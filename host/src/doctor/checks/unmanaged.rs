//! What the host holds, skips or refuses, as it has said on each object.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use wasm_ccm_rollout::saved::State;

use super::unreadable;
use crate::doctor::facts::Facts;
use crate::doctor::report::{CheckResult, Level, count, some_of};
use crate::objects::{Name, text};

/// The host repeats an Event about something that lasts every 30 minutes.
const RECENT: Duration = Duration::from_secs(35 * 60);
const AS_IT_SAYS: &str =
    "take the step that each line names; one from an Event stays for up to 35 minutes afterwards";

const NODE_REASONS: [&str; 9] = [
    "KeyConflict",
    "TopologyKept",
    "ForeignProviderID",
    "MachineReplaced",
    "NodeKept",
    "DeletionBudgetExhausted",
    "DeletingNodeFailed",
    "DeletionNotRecorded",
    "CIDRMismatch",
];
const ROUTE_REASONS: [&str; 2] = ["RouteNotManaged", "FailedToCreateRoute"];

pub fn held(facts: &Facts) -> Vec<CheckResult> {
    // The check of the plugins shows those that have a status.
    let has_status = |plugin: &str| {
        facts.statuses.iter().any(|status| status.name == plugin && status.state == State::Held)
    };
    let holds = facts.holds.iter().filter(|(plugin, _)| !has_status(plugin));
    let holds: Vec<String> = holds.map(|(_, change)| change.clone()).collect();
    if holds.is_empty() {
        return Vec::new();
    }
    let summary = format!("the guard holds {}", count(holds.len(), "change"));
    let fix = "correct its cause, or approve it with the command above or in hostConfig.approve";
    vec![Level::Failure.of("guard", summary).details(holds).fix(fix)]
}

pub fn nodes(facts: &Facts) -> Vec<CheckResult> {
    let existing: BTreeSet<&str> = facts.nodes.iter().flatten().map(|node| &*node.uid).collect();
    let kinds = [
        ("nodes", "the host leaves something undone for", &NODE_REASONS[..]),
        ("routes", "the host does not keep the pod routes of", &ROUTE_REASONS[..]),
    ];
    let mut findings = Vec::new();
    for (check, what, reasons) in kinds {
        let mut by_message: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        let mut names = BTreeSet::new();
        for Event { involved_object: node, message, .. } in recent(facts, reasons) {
            if existing.contains(text(&node.uid)) {
                by_message.entry(text(message)).or_default().push(text(&node.name));
                names.insert(&node.name);
            }
        }
        if !names.is_empty() {
            let details =
                by_message.iter().map(|(text, names)| format!("{}: {text}", some_of(names)));
            let summary = format!("{what} {}", count(names.len(), "Node"));
            findings.push(Level::Warning.of(check, summary).details(details).fix(AS_IT_SAYS));
        }
    }
    findings
}

pub fn services(facts: &Facts) -> Vec<CheckResult> {
    const CHECK: &str = "services";
    let services = match &facts.services {
        Ok(services) => services,
        Err(error) => return unreadable(CHECK, "list Services", error),
    };
    let mut troubles = BTreeMap::new();
    // Whether each Service that exists is still without the host's word on its balancer.
    let mut is_unserved = BTreeMap::new();
    for service in services {
        let mut conditions = service.status.iter().flat_map(|it| &it.conditions).flatten();
        let ready = conditions.find(|it| it.type_ == "LoadBalancerReady");
        is_unserved.insert(text(&service.metadata.uid), ready.is_none());
        if let Some(ready) = ready.filter(|it| it.status != "True" || !it.message.is_empty()) {
            let trouble = format!("{}: {}", ready.reason, ready.message);
            troubles.insert(Name::of(&service.metadata).to_string(), trouble);
        }
    }
    for event in recent(facts, &["LoadBalancerNotManaged", "LoadBalancerOrphaned"]) {
        let service = &event.involved_object;
        let is_orphaned = text(&event.reason) == "LoadBalancerOrphaned";
        if is_orphaned || is_unserved.get(text(&service.uid)) == Some(&true) {
            let name = Name::new(text(&service.namespace), text(&service.name));
            troubles.entry(name.to_string()).or_insert_with(|| text(&event.message).to_owned());
        }
    }
    if troubles.is_empty() {
        return Vec::new();
    }
    let summary =
        format!("{} without the balancer that was asked for", count(troubles.len(), "Service"));
    let details = troubles.iter().map(|(name, trouble)| format!("{name}: {trouble}"));
    vec![Level::Warning.of(CHECK, summary).details(details).fix(AS_IT_SAYS)]
}

/// The newest Event for each object and reason.
fn recent<'a>(facts: &'a Facts, reasons: &[&str]) -> Vec<&'a Event> {
    let (mut events, mut seen) = (facts.events(reasons), BTreeSet::new());
    events.retain(|&it| {
        facts.is_within(RECENT, it) && seen.insert((&it.involved_object.uid, &it.reason))
    });
    events
}
