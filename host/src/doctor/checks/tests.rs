//! Each judgement, on a healthy cluster with one thing changed.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::core::v1::{Event, Service};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wasm_ccm_config::HostConfig;
use wasm_ccm_contract::{Failure, FailureKind};
use wasm_ccm_kube::node::Node;
use wasm_ccm_kube::node::keys::UNINITIALIZED_TAINT;

use super::*;
use crate::doctor::facts::LeaseState;
use crate::doctor::gather::leader_may_answer;
use crate::doctor::leader_report::{LeaderReport, Probe};
use crate::doctor::rights::{Review, needed};
use crate::doctor::setup::{Setup, settings_in_pod};
use crate::objects::{Name, Workload};

const NOW: &str = "2026-01-01T12:00:00Z";
const EARLIER: &str = "2026-01-01T11:00:00Z";

fn read<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn setup(flags: &str) -> Setup {
    let flags: Vec<&str> = flags.split(' ').collect();
    Setup::new(&settings_in_pod(&flags, "ccm").unwrap(), &HostConfig::default())
}

fn lease(name: &str, program: &str) -> LeaseState {
    let writer = json!({"manager": program, "fieldsV1": {"f:spec": {"f:renewTime": {}}}});
    let metadata = json!({"namespace": "kube-system", "name": name, "managedFields": [writer]});
    let lease = read(json!({"metadata": metadata, "spec": {"holderIdentity": "cp1_x"}}));
    LeaseState { is_live: true, ..LeaseState::new(lease, NOW.parse().unwrap()) }
}

fn node(name: &str, created: &str, spec: Value) -> Arc<Node> {
    read(
        json!({"metadata": {"name": name, "uid": name, "creationTimestamp": created}, "spec": spec}),
    )
}

fn tainted(name: &str, created: &str) -> Arc<Node> {
    node(name, created, json!({"taints": [{"key": UNINITIALIZED_TAINT, "effect": "NoSchedule"}]}))
}

fn csr(name: &str, created: &str, conditions: Value) -> CertificateSigningRequest {
    let metadata = json!({"name": name, "uid": name, "creationTimestamp": created});
    read(
        json!({"metadata": metadata, "spec": {"username": "system:node:w1"}, "status": {"conditions": conditions}}),
    )
}

fn event(uid: &str, reason: &str, at: &str) -> Event {
    read(
        json!({"involvedObject": {"uid": uid}, "reason": reason, "message": "as told", "lastTimestamp": at}),
    )
}

fn service(status: &str, message: &str) -> Service {
    let condition = json!({"type": "LoadBalancerReady", "status": status, "message": message, "lastTransitionTime": NOW});
    let conditions = if status.is_empty() { json!([]) } else { json!([condition]) };
    read(json!({"metadata": {"uid": "web"}, "status": {"conditions": conditions}}))
}

fn go_manager(replicas: u32, flag: &str) -> Workload {
    let container = json!({"image": "example.com/hcloud-cloud-controller-manager:1", "command": ["/bin/x", flag]});
    read::<Deployment>(
        json!({"spec": {"replicas": replicas, "template": {"spec": {"containers": [container]}}}}),
    )
    .into()
}

fn answer(check: Result<String, Failure>) -> Option<Result<LeaderReport, String>> {
    let probe = Probe {
        name: "talos".into(),
        source: "builtin:talos".into(),
        problem: None,
        loading: false,
        check: Some(check),
    };
    Some(Ok(LeaderReport { plugins: vec![probe], ..LeaderReport::default() }))
}

fn refusal(code: u16) -> kube::Error {
    kube::Error::Api(read(json!({"code": code, "message": "refused"})))
}

fn healthy() -> Facts {
    Facts {
        now: NOW.parse().unwrap(),
        patience: Duration::from_secs(30),
        user: "admin".into(),
        workloads: Ok(Vec::new()),
        install: None,
        setup: Some(setup(
            "--cloud-provider=talos --plugin-namespace=ccm --cluster-cidr=10.0.0.0/20",
        )),
        leases: Ok(vec![lease("cloud-controller-manager", "wasm-ccm")]),
        lease: Some(Name::new("kube-system", "cloud-controller-manager")),
        answer: answer(Ok("reached".into())),
        rights: Some(Ok(Review::default())),
        statuses: Vec::new(),
        nodes: Ok(vec![node("w1", EARLIER, json!({"providerID": "talos://w1"}))]),
        events: Vec::new(),
        services: Ok(Vec::new()),
        holds: Vec::new(),
        control_plane: Ok(Vec::new()),
        credential_requests: Ok(vec![read(json!({}))]),
        csrs: Ok(Vec::new()),
    }
}

fn with_ranges(facts: &mut Facts, thirds: impl IntoIterator<Item = u8>) {
    let holder = |(index, third)| {
        let spec = json!({"providerID": "x", "podCIDRs": [format!("10.0.{third}.0/24")]});
        node(&format!("w{index}"), EARLIER, spec)
    };
    facts.nodes = Ok(thirds.into_iter().enumerate().map(holder).collect());
}

/// The warnings and failures, each as one line.
fn complaints(edit: Edit) -> Vec<String> {
    let mut facts = healthy();
    edit(&mut facts);
    let bad =
        all(&facts).into_iter().filter(|it| matches!(it.level, Level::Warning | Level::Failure));
    bad.map(|CheckResult { check, level, summary, details, fix }| {
        assert!(!fix.is_empty(), "{summary} has no fix");
        format!("{level:?} {check}: {summary} {details:?} {fix:?}")
    })
    .collect()
}

type Edit = fn(&mut Facts);

#[test]
fn what_only_looks_like_a_fault_draws_no_complaint() {
    let edits: &[Edit] = &[
        |_| {},
        |it| it.nodes = Ok(vec![tainted("new", NOW)]),
        // An Event about an earlier Node of that name.
        |it| {
            (it.nodes, it.events) =
                (Ok(vec![tainted("w1", NOW)]), vec![event("old", "WaitingForProvider", NOW)])
        },
        |it| it.csrs = Ok(vec![csr("fresh", NOW, json!([]))]),
        |it| {
            it.csrs =
                Ok(vec![csr("b", NOW, json!([{"type": "Approved"}])), csr("a", EARLIER, json!([]))])
        },
        |it| {
            (it.nodes, it.csrs) =
                (Ok(Vec::new()), Ok(vec![csr("of-a-deleted-node", EARLIER, json!([]))]))
        },
        |it| it.workloads = Ok(vec![go_manager(0, "--leader-elect=false")]),
        |it| {
            it.leases.as_mut().unwrap().push(LeaseState {
                is_live: false,
                ..lease("cloud-controller-manager-talos", "go")
            })
        },
        |it| it.leases.as_mut().unwrap().push(lease("kube-scheduler", "kube-scheduler")),
        // A talosconfig from elsewhere.
        |it| it.credential_requests = Err(refusal(404)),
        // In the host's own pod.
        |it| {
            (it.leases, it.workloads, it.csrs) =
                (Err(refusal(403)), Err(refusal(403)), Err(refusal(403)))
        },
        |it| (it.answer, it.events) = (None, vec![event("w1", "ProviderFailed", EARLIER)]),
        |it| with_ranges(it, 0..14),
        |it| it.events = vec![event("w1", "NodeKept", EARLIER), event("gone", "NodeKept", NOW)],
        // It is served by now.
        |it| {
            it.services = Ok(vec![service("True", "")]);
            it.events = vec![event("web", "LoadBalancerNotManaged", NOW)];
        },
    ];
    for (index, edit) in edits.iter().enumerate() {
        assert_eq!(complaints(*edit), [""; 0], "case {index}");
    }
}

#[test]
fn each_fault_draws_one_complaint_with_a_fix() {
    let cases: &[(Edit, &str, &str)] = &[
        (|it| (it.leases, it.answer) = (Ok(Vec::new()), None), "Failure leader", "has no holder"),
        (
            |it| {
                (it.leases, it.answer) = (
                    Ok(vec![LeaseState {
                        is_live: false,
                        ..lease("cloud-controller-manager", "wasm-ccm")
                    }]),
                    None,
                )
            },
            "Failure leader",
            "cp1_x stopped renewing",
        ),
        (
            |it| (it.leases, it.answer) = (Err(refusal(403)), None),
            "Failure leader",
            "administrator",
        ),
        (
            |it| it.leases.as_mut().unwrap().push(lease("second", "wasm-ccm")),
            "Failure other-ccm",
            "kube-system/second",
        ),
        (
            |it| it.workloads = Ok(vec![go_manager(1, "--leader-elect=false")]),
            "Failure other-ccm",
            "without a Lease",
        ),
        (
            |it| it.workloads = Ok(vec![go_manager(1, "--leader-elect-retry-period=0")]),
            "Warning other-ccm",
            "installed",
        ),
        (
            |it| it.answer = answer(Err(Failure::retryable("timed out"))),
            "Failure plugins",
            "firewalls",
        ),
        (
            |it| it.answer = answer(Err(Failure::new(FailureKind::Throttled, "429"))),
            "Warning plugins",
            "429",
        ),
        (|it| it.answer = Some(Err("silence".into())), "Warning plugins", "silence"),
        (
            |it| {
                it.statuses =
                    vec![read(json!({"name": "talos", "state": "refused", "running": true}))]
            },
            "Failure plugins",
            "last good one runs",
        ),
        (
            |it| (it.answer, it.events) = (None, vec![event("w1", "ProviderFailed", NOW)]),
            "Warning plugins",
            "as told",
        ),
        (
            |it| (it.answer, it.credential_requests) = (None, Ok(Vec::new())),
            "Warning talos",
            "createServiceAccount",
        ),
        (
            |it| {
                (it.answer, it.credential_requests) =
                    (None, Ok(vec![read(json!({"status": {"failureReason": "no"}}))]))
            },
            "Warning talos",
            "Namespaces: [ccm]",
        ),
        (
            |it| it.nodes = Ok(vec![node("w1", NOW, json!({}))]),
            "Failure kubelets",
            "--cloud-provider=external",
        ),
        (
            |it| it.nodes.as_mut().unwrap().push(node("edge", NOW, json!({}))),
            "Warning kubelets",
            "edge",
        ),
        (|it| it.nodes = Ok(vec![tainted("w1", EARLIER)]), "Failure nodes", "no obstacle"),
        (
            |it| {
                (it.nodes, it.events) =
                    (Ok(vec![tainted("w1", NOW)]), vec![event("w1", "CIDRNotAvailable", NOW)])
            },
            "Failure nodes",
            "w1: as told",
        ),
        (
            |it| it.nodes = Ok((0..7).map(|n| tainted(&format!("w{n}"), EARLIER)).collect()),
            "Failure nodes",
            "w4 and 2 more",
        ),
        (|it| it.nodes = Err(refusal(500)), "Failure nodes", "cannot list Nodes"),
        (
            |it| {
                let probe =
                    Probe { problem: Some(String::new()), loading: true, ..Probe::default() };
                it.answer =
                    Some(Ok(LeaderReport { plugins: vec![probe], ..LeaderReport::default() }));
            },
            "Warning plugins",
            "still loading",
        ),
        (
            |it| it.leases.as_mut().unwrap()[0].holder = "wasm-ccm.io/unknown".into(),
            "Warning leader",
            "was missing",
        ),
        (
            |it| it.holds = vec![("rules".into(), "run: approve".into())],
            "Failure guard",
            "run: approve",
        ),
        (|it| it.events = vec![event("w1", "NodeKept", NOW)], "Warning nodes", "as told"),
        (|it| it.events = vec![event("w1", "RouteNotManaged", NOW)], "Warning routes", "as told"),
        (|it| it.services = Ok(vec![service("False", "quota")]), "Warning services", "quota"),
        (|it| it.services = Ok(vec![service("True", "skips w2")]), "Warning services", "skips w2"),
        (
            |it| {
                it.services = Ok(vec![service("", "")]);
                it.events = vec![event("web", "LoadBalancerNotManaged", NOW)];
            },
            "Warning services",
            "as told",
        ),
        (
            |it| it.events = vec![event("gone", "LoadBalancerOrphaned", NOW)],
            "Warning services",
            "as told",
        ),
        (|it| with_ranges(it, 0..15), "Warning pools", "15 of its 16 /24"),
        (|it| with_ranges(it, 0..16), "Failure pools", "is full"),
        (|it| with_ranges(it, [3, 3]), "Failure pools", "overlaps"),
        (
            |it| it.csrs = Ok(vec![csr("a", EARLIER, json!([]))]),
            "Failure certificates",
            "add node-csr-approval",
        ),
        (
            |it| {
                it.csrs = Ok(vec![csr("a", NOW, json!([{"type": "Denied", "message": "foreign"}]))])
            },
            "Failure certificates",
            "Denied: foreign",
        ),
    ];
    for (edit, start, text) in cases {
        let found = complaints(*edit);
        assert!(
            matches!(&found[..], [one] if one.starts_with(start) && one.contains(text)),
            "{start} {text}: {found:#?}"
        );
    }
}

#[test]
fn the_leader_is_not_asked_when_none_can_answer() {
    let cases: &[(Edit, bool)] = &[
        (|_| {}, true),
        (|it| it.leases = Err(refusal(403)), true),
        (|it| (it.lease, it.leases) = (None, Ok(Vec::new())), true),
        (|it| (it.lease, it.setup) = (None, None), false),
        (|it| it.leases = Ok(Vec::new()), false),
        (|it| it.leases = Ok(vec![lease("cloud-controller-manager", "go")]), false),
        (|it| it.setup = Some(setup("--cloud-provider=talos")), false),
    ];
    for (index, (edit, expected)) in cases.iter().enumerate() {
        let mut facts = healthy();
        edit(&mut facts);
        assert_eq!(leader_may_answer(&facts), *expected, "case {index}");
    }
}

#[test]
fn kube_controller_managers_flags_are_read_as_it_reads_them() {
    for (flags, expected) in [
        ("--allocate-node-cidrs", true),
        ("--allocate-node-cidrs=true --controllers=*,tokencleaner", true),
        ("--allocate-node-cidrs --controllers=nodeipam,-nodeipam", true),
        ("--allocate-node-cidrs --controllers=*,-node-ipam-controller", false),
        ("--allocate-node-cidrs --controllers * --controllers -nodeipam", false),
        ("--allocate-node-cidrs --controllers=tokencleaner", false),
        ("--allocate-node-cidrs --allocate-node-cidrs=false", false),
        ("--controllers=*", false),
    ] {
        assert_eq!(
            conflicts::allocates(&flags.split(' ').collect::<Vec<_>>()),
            expected,
            "{flags}"
        );
    }
}

#[test]
fn the_rights_follow_the_flags() {
    for (flags, right, expected) in [
        ("--controllers=cloud-node", "delete nodes ", false),
        ("--controllers=cloud-node-lifecycle", "delete nodes ", true),
        ("--controllers=cloud-node", "watch configmaps ccm", true),
        ("--plugin_namespace=other", "watch configmaps other", true),
        ("--cloud-provider=talos", "watch configmaps ccm", false),
        ("--cloud-provider=talos", "list services ", false),
        ("--cloud-provider=hcloud --cluster-cidr=$(PODS)", "list services ", true),
        ("--leader-elect=false", "update leases kube-system", true),
        ("--plugin-namespace=a", "create configmaps a", true),
        ("--plugin-namespace=a --state-namespace=b", "create configmaps a", false),
        ("--plugin-namespace=a --state-namespace=b", "create configmaps b", true),
    ] {
        let rights = needed(&setup(flags));
        let has = rights
            .iter()
            .any(|it| format!("{} {} {}", it.verb, it.resource, it.namespace) == right);
        assert_eq!(has, expected, "{flags}: {right}");
    }
    assert!(settings_in_pod(&["--leader-elct"], "ccm").unwrap_err().contains("--leader-elect"));
}

#[test]
fn a_provider_that_is_named_by_flag_needs_its_cluster_id_too() {
    let reads_id = |flags| needed(&setup(flags)).iter().any(|it| it.name == "ingress-uid");
    assert!(reads_id("--cloud-provider=gce"));
    assert!(!reads_id("--cloud-provider=gce --controllers=*,-service"));
    assert!(!reads_id("--cloud-provider=hcloud"));
}
