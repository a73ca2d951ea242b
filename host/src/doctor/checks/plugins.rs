//! Whether each plugin runs, and reaches its cloud with its credentials.

use std::collections::BTreeSet;
use std::time::Duration;

use wasm_ccm_contract::{Failure, FailureKind};
use wasm_ccm_rollout::saved::{State, Status};

use super::unseen;
use crate::doctor::facts::Facts;
use crate::doctor::inside::Probe;
use crate::doctor::objects::Event;
use crate::doctor::report::{CheckResult, Level};

const CHECK: &str = "plugins";
const CORRECT: &str =
    "correct its ConfigMap, or its grant in the host config; either is picked up without a restart";
const WAIT: &str = "wait; the leader's log shows what for";
/// How long an Event still speaks of the present: twice the default refresh of Nodes.
const RECENT: Duration = Duration::from_secs(600);

pub fn plugins(facts: &Facts) -> Vec<CheckResult> {
    let Some(account) = facts.account() else { return without_leader(facts) };
    if account.plugins.is_empty() {
        let fix = "set provider in the chart's values, pass --cloud-provider, or add a plugin's ConfigMap";
        return vec![Level::Warning.of(CHECK, "the host has no plugins").fix(fix)];
    }
    let findings = account.plugins.iter().flat_map(|probe| {
        let status = facts.statuses.iter().find(|status| status.name == probe.name);
        let state = status.filter(|_| probe.problem.is_none()).and_then(state);
        // A check that fails says the same as a failed call, and better.
        let is_repeat = matches!(probe.check, Some(Err(_)))
            && status.is_some_and(|it| it.state == State::Degraded);
        [reach(probe)].into_iter().chain(state.filter(|_| !is_repeat))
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
    let is_deaf = facts.setup.as_ref().is_some_and(|setup| setup.plugin_namespace.is_none());
    let mut findings = vec![match &facts.answer {
        Some(Err(problem)) => Level::Warning
            .of(CHECK, format!("{UNTRIED}: the leader did not answer"))
            .details([problem.clone()])
            .fix("name its --plugin-namespace with -n; a host without that flag beside --cloud-provider cannot be asked"),
        _ if is_deaf => Level::Skipped.of(CHECK, format!("{UNTRIED}: the leader can be asked only if it has --plugin-namespace")),
        _ => Level::Skipped.of(CHECK, format!("{UNTRIED}, since no wasm-ccm leads")),
    }];
    // A host without a plugin namespace keeps no status, so any there is another install's.
    findings.extend(facts.statuses.iter().filter(|_| !is_deaf).filter_map(state));

    let is_failure = |event: &&Event| {
        ["ProviderFailed", "PolicyFailed", "MachineUnknown"].contains(&&*event.reason)
            && event.last_timestamp.is_some_and(|time| !facts.has_passed(RECENT, time.as_second()))
    };
    let messages: BTreeSet<_> =
        facts.events.iter().filter(is_failure).map(|it| it.message.clone()).collect();
    if !messages.is_empty() {
        let finding =
            Level::Warning.of(CHECK, "Events on Nodes tell of failures in the last 10 minutes");
        findings.push(finding.details(messages).fix("check the plugin's credentials and config"));
    }
    findings
}

pub fn talos(facts: &Facts) -> Vec<CheckResult> {
    const CHECK: &str = "talos";
    let Some(setup) = facts.setup.as_ref().filter(|setup| setup.uses_talos()) else {
        return Vec::new();
    };
    let mut probes = facts.account().into_iter().flat_map(|account| &account.plugins);
    let check =
        probes.find(|probe| probe.source == "builtin:talos").and_then(|it| it.check.as_ref());
    // Without the plugin's word, the host may have a talosconfig from elsewhere.
    let level = match check {
        Some(Ok(_)) => return vec![Level::Ok.of(CHECK, "the Talos API lets the host in")],
        Some(Err(failure)) if failure.kind == FailureKind::Unauthorized => Level::Failure,
        _ => Level::Warning,
    };
    let namespace = &setup.namespace;
    let enable = |finding: CheckResult| {
        finding.fix("set this in machine.features of every control plane's machine config, or the two lists in its KubeTalosAPIAccessConfig if it has that document:").fix(format!(
            "kubernetesTalosAPIAccess: {{enabled: true, allowedRoles: [\"os:reader\"], allowedKubernetesNamespaces: [{namespace}]}}"
        ))
    };
    let accounts = match &facts.talos_accounts {
        Ok(accounts) => accounts,
        Err(error) if error.is_absent() => {
            return vec![enable(
                level.of(CHECK, "Talos API access from Kubernetes is not enabled"),
            )];
        }
        Err(error) => return unseen(CHECK, "list Talos ServiceAccounts", error),
    };
    let refused = accounts.iter().filter(|account| !account.status.failure_reason.is_empty());
    let refusals: Vec<_> = refused
        .map(|it| format!("{}: {}", it.metadata.full_name(), it.status.failure_reason))
        .collect();
    let finding = if accounts.is_empty() {
        level
            .of(CHECK, format!("{namespace} has no Talos ServiceAccount, so Talos issues no credentials"))
            .fix("upgrade the chart with talos.createServiceAccount=true, or apply the plain manifest again")
    } else if refusals.is_empty() {
        Level::Ok.of(CHECK, "Talos API access from Kubernetes is enabled")
    } else {
        enable(level.of(CHECK, "Talos refuses to issue credentials").details(refusals))
    };
    vec![finding]
}
