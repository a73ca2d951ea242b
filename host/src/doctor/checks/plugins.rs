//! Whether each plugin runs, and reaches its cloud with its credentials.

use std::collections::BTreeSet;
use std::time::Duration;

use kube::api::DynamicObject;
use wasm_ccm_contract::{Failure, FailureKind};
use wasm_ccm_kube::client::status_code;
use wasm_ccm_rollout::saved::{State, Status};

use super::unreadable;
use crate::builtin::provider::Provider;
use crate::doctor::facts::Facts;
use crate::doctor::leader_report::Probe;
use crate::doctor::report::{CheckResult, Level};
use crate::objects::{Name, text};

const CHECK: &str = "plugins";
const CORRECT: &str =
    "correct its ConfigMap, or its grant in the host config; either is picked up without a restart";
const WAIT: &str = "wait; the leader's log shows what for";
/// How long an Event still speaks of the present: twice the default refresh of Nodes.
const RECENT: Duration = Duration::from_secs(600);

pub fn plugins(facts: &Facts) -> Vec<CheckResult> {
    let Some(report) = facts.leader_report() else { return without_leader(facts) };
    if report.plugins.is_empty() {
        let fix = "set provider in the chart's values, pass --cloud-provider, or add a plugin's ConfigMap";
        return vec![Level::Warning.of(CHECK, "the host has no plugins").fix(fix)];
    }
    let findings = report.plugins.iter().flat_map(|probe| {
        let status = facts.statuses.iter().find(|status| status.name == probe.name);
        // A check that fails says the same as a failed call, and better.
        let is_repeat = matches!(probe.check, Some(Err(_)))
            && status.is_some_and(|it| it.state == State::Degraded);
        let state =
            if probe.problem.is_some() || is_repeat { None } else { status.and_then(state) };
        [reach(probe)].into_iter().chain(state)
    });
    findings.collect()
}

fn reach(Probe { name, problem, loading, check, .. }: &Probe) -> CheckResult {
    let Failure { kind, message, .. } = match (problem, check) {
        (Some(_), _) if *loading => {
            return Level::Warning.of(CHECK, format!("{name} is still loading")).fix(WAIT);
        }
        (Some(problem), _) => {
            return Level::Failure
                .of(CHECK, format!("{name} does not run"))
                .details([problem.clone()])
                .fix(CORRECT);
        }
        (None, None) => return Level::Ok.of(CHECK, format!("{name} runs")),
        (None, Some(Ok(reached))) => return Level::Ok.of(CHECK, format!("{name} runs: {reached}")),
        (None, Some(Err(failure))) => failure,
    };
    let (level, what, fix) = match kind {
        FailureKind::Unauthorized => (
            Level::Failure,
            "has no credentials that work",
            "put valid credentials with enough rights into its Secret or file, which is read again without a restart; a new variable needs one",
        ),
        FailureKind::Retryable => (
            Level::Failure,
            "cannot reach its cloud",
            "check the URL in its config, and DNS, proxies and firewalls from the leader's node",
        ),
        FailureKind::Throttled => (
            Level::Warning,
            "is throttled by its cloud",
            "give it credentials of its own, or raise --node-status-update-frequency",
        ),
        FailureKind::Permanent => (Level::Failure, "fails its own check", CORRECT),
    };
    level.of(CHECK, format!("{name} {what}")).details([message.clone()]).fix(fix)
}

/// What is amiss by the status that a leader stored.
fn state(status: &Status) -> Option<CheckResult> {
    let (level, what, fix) = match status.state {
        State::Running if status.warnings.is_empty() => return None,
        State::Running => (Level::Warning, "has warnings about its config", CORRECT),
        State::Loading => (Level::Warning, "is still loading", WAIT),
        State::Degraded => (
            Level::Warning,
            "failed its latest call",
            "`wasm-ccm explain NODE` shows what that means for a Node",
        ),
        State::Held => {
            (Level::Failure, "has a change that is held", "correct the cause, or approve it")
        }
        State::Paused => (Level::Warning, "is paused", "`wasm-ccm plugin resume NAME` ends that"),
        State::Canary => (
            Level::Warning,
            "runs a canary",
            "`wasm-ccm plugin promote NAME` or `plugin rollback NAME` ends that",
        ),
        State::RolledBack => (Level::Warning, "is rolled back", "apply a corrected ConfigMap"),
        State::Deferred => (
            Level::Failure,
            "has a version that waits for its registry or cloud",
            "restore what it waits for; it is tried again by itself",
        ),
        State::Refused => (Level::Failure, "has a version that was refused", CORRECT),
    };
    let kept = if !status.state.is_settled() && status.running && level == Level::Failure {
        "; the last good one runs"
    } else {
        ""
    };
    let details = status.error.iter().chain(&status.warnings).cloned();
    Some(level.of(CHECK, format!("{} {what}{kept}", status.name)).details(details).fix(fix))
}

fn without_leader(facts: &Facts) -> Vec<CheckResult> {
    const UNTRIED: &str = "credentials and endpoints were not tried";
    let takes_no_queries =
        facts.setup.as_ref().is_some_and(|setup| setup.plugin_namespace.is_none());
    let mut findings = vec![match &facts.answer {
        Some(Err(problem)) => Level::Warning
            .of(CHECK, format!("{UNTRIED}: the leader did not answer"))
            .details([problem.clone()])
            .fix("name its --plugin-namespace with -n; a host without that flag beside --cloud-provider cannot be asked"),
        _ if takes_no_queries => Level::Skipped.of(CHECK, format!("{UNTRIED}: the leader can be asked only if it has --plugin-namespace")),
        _ => Level::Skipped.of(CHECK, format!("{UNTRIED}, since no wasm-ccm leads")),
    }];
    // A host without a plugin namespace keeps no status, so any there is another install's.
    if !takes_no_queries {
        findings.extend(facts.statuses.iter().filter_map(state));
    }

    let mut failures = facts.events(&["ProviderFailed", "PolicyFailed", "MachineUnknown"]);
    failures.retain(|event| facts.is_within(RECENT, event));
    let messages: BTreeSet<_> = failures.iter().map(|it| text(&it.message).to_owned()).collect();
    if !messages.is_empty() {
        let finding =
            Level::Warning.of(CHECK, "Events on Nodes tell of failures in the last 10 minutes");
        findings.push(finding.details(messages).fix("check the plugin's credentials and config"));
    }
    findings
}

/// Whether the platform issues the host's credentials, for a provider that gets them so.
pub fn issuer(facts: &Facts) -> Vec<CheckResult> {
    let Some(setup) = &facts.setup else { return Vec::new() };
    let Some((Provider { name, title, .. }, issuer)) = setup.issuer() else { return Vec::new() };
    let (namespace, kind, source) = (&setup.namespace, &issuer.kind, format!("builtin:{name}"));
    let mut probes = facts.leader_report().into_iter().flat_map(|report| &report.plugins);
    // Without the plugin's word, the host may have credentials from elsewhere.
    let level = match probes.find(|it| it.source == source).and_then(|it| it.check.as_ref()) {
        Some(Ok(_)) => {
            return vec![Level::Ok.of(name, format!("the {title} API lets the host in"))];
        }
        Some(Err(failure)) if failure.kind == FailureKind::Unauthorized => Level::Failure,
        _ => Level::Warning,
    };
    let enable = |summary: String| {
        let lines = issuer.enable.iter().map(|line| line.replace("NAMESPACE", namespace));
        lines.fold(level.of(name, summary), CheckResult::fix)
    };
    let requests = match &facts.credential_requests {
        Ok(requests) => requests,
        Err(error) if status_code(error) == Some(404) => {
            return vec![enable(format!("{title} API access from Kubernetes is not enabled"))];
        }
        Err(error) => return unreadable(name, &format!("list {title} {kind}s"), error),
    };
    let refusal = |request: &DynamicObject| {
        let reason = request.data["status"]["failureReason"].as_str().filter(|it| !it.is_empty());
        Some(format!("{}: {}", Name::of(&request.metadata), reason?))
    };
    let refusals: Vec<_> = requests.iter().filter_map(refusal).collect();
    vec![if requests.is_empty() {
        let summary =
            format!("{namespace} has no {title} {kind}, so {title} issues no credentials");
        level.of(name, summary).fix(format!(
            "upgrade the chart with {}=true, or apply the plain manifest again",
            issuer.chart_value
        ))
    } else if refusals.is_empty() {
        Level::Ok.of(name, format!("{title} API access from Kubernetes is enabled"))
    } else {
        enable(format!("{title} refuses to issue credentials")).details(refusals)
    }]
}
