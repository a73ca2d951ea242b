//! Whether Nodes join as they should, and get their pod ranges and certificates.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::api::certificates::v1::CertificateSigningRequest as Csr;
use wasm_ccm_base::settings::Controller;
use wasm_ccm_controllers::ipam::plan::Plan;
use wasm_ccm_controllers::ipam::survey::{AnomalyKind, Survey};
use wasm_ccm_kube::node::Node;

use super::unreadable;
use crate::doctor::facts::Facts;
use crate::doctor::leader_report::WAITING_REASONS;
use crate::doctor::report::{CheckResult, Level, count, some_of};
use crate::objects::text;

/// The share of a pool from which `wasm-ccm ipam` shows it in red too.
const NEARLY_FULL: f64 = 0.9;

/// Whether the host runs this controller, or might.
fn may_run(facts: &Facts, controller: Controller) -> bool {
    facts.setup.as_ref().is_none_or(|setup| setup.runs(controller))
}

/// The message of the newest Event with one of these reasons, by the UID of its object.
fn newest<'a>(facts: &'a Facts, reasons: &[&str]) -> HashMap<&'a str, &'a str> {
    let events = facts.events(reasons).into_iter().rev();
    events.map(|event| (text(&event.involved_object.uid), text(&event.message))).collect()
}

pub fn kubelets(facts: &Facts) -> Vec<CheckResult> {
    const CHECK: &str = "kubelets";
    let nodes = match &facts.nodes {
        Ok(nodes) if !nodes.is_empty() && may_run(facts, Controller::Node) => nodes,
        _ => return Vec::new(),
    };
    // The host fills in a missing provider ID, and then only its Event tells.
    let caught_up = newest(facts, &["JoinedUntainted"]);
    let is_untainted = |node: &Node| {
        node.is_initialized() && (node.provider_id.is_none() || caught_up.contains_key(&*node.uid))
    };
    let names: Vec<&str> =
        nodes.iter().filter(|node| is_untainted(node)).map(|node| &*node.name).collect();
    if names.is_empty() {
        return vec![Level::Ok.of(CHECK, "every Node has a provider ID or waits for one")];
    }
    // A few may be meant to stand outside every cloud.
    let level = if names.len() == nodes.len() { Level::Failure } else { Level::Warning };
    let summary = format!(
        "{} joined without the uninitialized taint, so pods can start before the labels are there",
        count(names.len(), "Node")
    );
    vec![
        level
            .of(CHECK, summary)
            .details([some_of(&names)])
            .fix("start each kubelet with --cloud-provider=external")
            .hints(),
    ]
}

pub fn stuck(facts: &Facts) -> Vec<CheckResult> {
    const CHECK: &str = "nodes";
    let nodes = match &facts.nodes {
        Ok(nodes) => nodes,
        Err(error) => return unreadable(CHECK, "list Nodes", error),
    };
    let events = newest(facts, &WAITING_REASONS);
    let unexplained = match facts.leader_report() {
        _ if !may_run(facts, Controller::Node) => {
            "cloud-node-controller is not among the host's --controllers"
        }
        Some(_) => "the leader knows of no obstacle, and may be waiting for a plugin",
        None => "no host has said why, so probably none works",
    };
    let mut by_reason: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    let mut joining = 0;
    for node in nodes.iter().filter(|node| !node.is_initialized()) {
        let told = facts.leader_report().and_then(|report| report.waiting.get(&*node.name));
        let told = told.filter(|reasons| !reasons.is_empty()).map(|reasons| reasons.join("; "));
        let reason = told.or_else(|| events.get(&*node.uid).map(|message| (*message).to_owned()));
        let created = i64::try_from(node.created_ms / 1000).unwrap_or(i64::MAX);
        match reason
            .or_else(|| facts.has_passed(facts.patience, created).then(|| unexplained.to_owned()))
        {
            Some(reason) => by_reason.entry(reason).or_default().push(&node.name),
            None => joining += 1,
        }
    }
    if by_reason.is_empty() {
        let summary =
            format!("{} initialized, {joining} joining", count(nodes.len() - joining, "Node"));
        return vec![Level::Ok.of(CHECK, summary)];
    }
    let stuck = by_reason.values().map(Vec::len).sum();
    vec![
        Level::Failure
            .of(CHECK, format!("{} stuck with the uninitialized taint", count(stuck, "Node")))
            .details(by_reason.iter().map(|(reason, names)| format!("{}: {reason}", some_of(names))))
            .fix("remove the cause, and they open by themselves; `wasm-ccm explain NODE` shows each step"),
    ]
}

pub fn pools(facts: &Facts) -> Vec<CheckResult> {
    const CHECK: &str = "pools";
    let Ok(nodes) = &facts.nodes else { return Vec::new() };
    let setup = facts.setup.clone().unwrap_or_default();
    let plan = Plan { pods: setup.pod_ranges, services: setup.service_ranges, ..Plan::default() };
    let Survey { pools, oddities, .. } = Survey::new(nodes, &plan);

    let mut findings = Vec::new();
    // A prefix that is one Node's whole range is full by design.
    let shared = pools.iter().filter(|pool| pool.capacity > 1.);
    for pool in shared.clone().filter(|pool| pool.usage >= NEARLY_FULL) {
        let (level, state) = if pool.usage >= 1. {
            (Level::Failure, "full")
        } else {
            (Level::Warning, "nearly full")
        };
        let (prefix, held) = (pool.prefix, pool.holders.len());
        let summary = format!(
            "the pool {prefix} is {state}: Nodes hold {held} of its {} /{} ranges",
            pool.capacity, pool.mask
        );
        findings.push(level.of(CHECK, summary).fix("widen --cluster-cidr, or raise --node-cidr-mask-size-ipv4 or -ipv6; `wasm-ccm ipam` lists the holders"));
    }
    let overlaps = oddities.iter().filter(|anomaly| anomaly.kind == AnomalyKind::Overlap);
    let overlaps: Vec<_> = overlaps.map(|it| format!("{}: {}", it.node, it.message)).collect();
    if !overlaps.is_empty() {
        let fix = "make sure that one allocator runs, then drain and delete one Node of each pair";
        findings.push(Level::Failure.of(CHECK, "pod ranges overlap").details(overlaps).fix(fix));
    }
    if let Some(fullest) = shared.max_by(|a, b| a.usage.total_cmp(&b.usage))
        && findings.is_empty()
    {
        let summary =
            format!("the fullest pool, {}, is {:.0}% used", fullest.prefix, fullest.usage * 100.);
        findings.push(Level::Ok.of(CHECK, summary));
    }
    findings
}

pub fn certificates(facts: &Facts) -> Vec<CheckResult> {
    const CHECK: &str = "certificates";
    let mut csrs: Vec<&Csr> = match &facts.csrs {
        Ok(csrs) => csrs.iter().collect(),
        Err(error) => return unreadable(CHECK, "list CertificateSigningRequests", error),
    };
    let names = facts.nodes.as_ref().ok().map(|nodes| nodes.iter().map(|it| &*it.name));
    let existing: Option<BTreeSet<&str>> = names.map(Iterator::collect);
    // A kubelet that gives up asks again, and its older requests stay for a day.
    let created =
        |csr: &Csr| csr.metadata.creation_timestamp.as_ref().map_or(0, |it| it.0.as_second());
    csrs.sort_by_key(|csr| created(csr));
    let by_node = csrs
        .into_iter()
        .filter_map(|csr| Some((text(&csr.spec.username).strip_prefix("system:node:")?, csr)));
    let latest: BTreeMap<&str, &Csr> = by_node.collect();

    let events = newest(facts, &["CertificatePending", "CertificateUpdateFailed"]);
    let trouble = |(node, csr): (&str, &Csr)| {
        let name = text(&csr.metadata.name);
        let mut conditions = csr.status.iter().flat_map(|it| &it.conditions).flatten();
        match conditions.rfind(|it| ["Approved", "Denied", "Failed"].contains(&&*it.type_)) {
            Some(decision) if decision.type_ == "Approved" => None,
            Some(it) => Some(format!("{name} of {node}: {}: {}", it.type_, text(&it.message))),
            None => match events.get(text(&csr.metadata.uid)) {
                Some(message) => Some(format!("{name}: {message}")),
                None => facts
                    .has_passed(facts.patience, created(csr))
                    .then(|| format!("{name} of {node} is pending")),
            },
        }
    };
    let present =
        latest.into_iter().filter(|(node, _)| existing.as_ref().is_none_or(|it| it.contains(node)));
    let troubles: Vec<String> = present.filter_map(trouble).collect();
    if troubles.is_empty() {
        return vec![Level::Ok.of(CHECK, "no kubelet waits for a serving certificate")];
    }
    let fix = match facts.setup.as_ref().map(|setup| setup.runs(Controller::Csr)) {
        Some(true) => {
            "a kubelet may ask only for the addresses that its provider knows: correct its --node-ip, the provider, or the csr section of the host config"
        }
        _ => {
            "add node-csr-approval to the host's --controllers (the chart's enabledControllers), or run another approver"
        }
    };
    let summary = format!(
        "{} without a new serving certificate, which `kubectl logs` and `exec` need",
        count(troubles.len(), "kubelet")
    );
    vec![Level::Failure.of(CHECK, summary).details(troubles).fix(fix)]
}
