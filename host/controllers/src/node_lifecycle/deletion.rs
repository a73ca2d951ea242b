//! Whether a Node may be deleted. Absence is not proof. No I/O.

use std::sync::Arc;

use tokio::time::Instant;
use wasm_ccm_base::intern::Text;
use wasm_ccm_config::lifecycle::LifecycleConfig;
use wasm_ccm_contract::{Failure, FailureKind};
use wasm_ccm_kube::node::{Node, keys};
use wasm_ccm_plugins::checked::machine::{Lookup, Machine};

/// What the lifecycle providers say of a Node, taken together.
#[derive(Debug, Clone, PartialEq)]
pub enum MachineStatus {
    Exists {
        provider: Text,
        machine: Arc<Machine>,
    },
    Gone {
        provider: Text,
        evidence: Box<str>,
    },
    Absent {
        detail: String,
        complete: bool,
    },
    Unknown {
        provider: Text,
        failure: Failure,
    },
    /// Every provider that selects it says that its provider ID is another's.
    Foreign {
        providers: String,
    },
    /// No lifecycle provider selects it, or it has no provider ID yet.
    NoProvider,
}

/// A reason to delete a Node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeletionCause {
    /// `gone`, `absent`, `evicted` or `replaced`.
    pub kind: &'static str,
    pub evidence: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Nothing,
    Keep {
        reason: &'static str,
        why: String,
    },
    /// Not yet confirmed, or still in its grace period.
    Suspect(DeletionCause),
    /// If the budget allows.
    Delete(DeletionCause),
}

impl MachineStatus {
    /// `verdicts` are in the providers' order. `described` says that some provider knows the machine.
    pub fn of(
        node: &Node,
        verdicts: Vec<(Text, Result<Lookup, Failure>)>,
        described: bool,
    ) -> Self {
        let (mut gone, mut unknown, mut assumed) = (None, None, None);
        let (mut details, mut complete) = (Vec::new(), !described);
        let mut not_theirs = Vec::new();
        for (provider, verdict) in verdicts {
            match verdict {
                // It may have guessed an eviction from the Node alone. Any other answer outweighs it.
                Ok(Lookup::Found(machine)) if !has_looked(&machine) => {
                    assumed.get_or_insert(Self::Exists { provider, machine });
                }
                Ok(Lookup::Found(machine)) => return Self::Exists { provider, machine },
                Ok(Lookup::Gone(evidence)) if node.provider_id.is_some() => {
                    gone.get_or_insert(Self::Gone { provider, evidence });
                }
                // Without a provider ID there is no particular machine that could be gone.
                Ok(Lookup::Gone(evidence)) => {
                    details.push(format!("{provider}: {evidence}"));
                    complete = false;
                }
                Ok(Lookup::Absent(absence)) => {
                    details.push(format!("{provider}: {}", absence.detail));
                    complete &= absence.complete;
                }
                Ok(Lookup::NotMine) => not_theirs.push(provider.to_string()),
                Err(failure) => {
                    unknown.get_or_insert(Self::Unknown { provider, failure });
                }
            }
        }
        let complete = complete && assumed.is_none();
        let absent =
            (!details.is_empty()).then(|| Self::Absent { detail: details.join("; "), complete });
        let foreign = (node.provider_id.is_some() && !not_theirs.is_empty())
            .then(|| Self::Foreign { providers: not_theirs.join(" and ") });
        unknown.or(gone).or(absent).or(assumed).or(foreign).unwrap_or(Self::NoProvider)
    }

    /// For a Node that is in no danger.
    pub fn summary(&self) -> Option<String> {
        let Self::Exists { provider, machine } = self else { return None };
        Some(match machine.running {
            Some(true) => format!("{provider} says that the machine runs"),
            Some(false) => format!("{provider} says that the machine is stopped"),
            None => format!("{provider} has no sign that the machine is gone"),
        })
    }
}

/// A provider that knows neither power state nor identity only assumes that the machine exists.
pub fn has_looked(machine: &Machine) -> bool {
    machine.running.is_some() || machine.instance_id.is_some()
}

/// Whether a provider of this host has described the Node at some time.
pub fn was_described(node: &Node) -> bool {
    node.annotations.get(keys::MANAGED).is_some()
}

/// Whether the shutdown taint must be added or removed.
pub fn shutdown_taint(node: &Node, status: &MachineStatus) -> Option<bool> {
    let MachineStatus::Exists { machine, .. } = status else { return None };
    let wanted = !node.ready && !machine.running?;
    (wanted != node.has_taint(keys::SHUTDOWN_TAINT)).then_some(wanted)
}

/// The reason to delete the Node that this status gives, else what to do instead.
pub fn cause(
    node: &Node,
    status: &MachineStatus,
    config: &LifecycleConfig,
) -> Result<DeletionCause, Action> {
    let keep = |reason, why: String| Err(Action::Keep { reason, why });
    let opt_in = |kind, allowed: bool, option: &str, evidence: String| {
        if allowed {
            Ok(DeletionCause { kind, evidence })
        } else {
            keep(
                "NodeKept",
                format!(
                    "{evidence}; to have such Nodes deleted, set lifecycle.{option} in the host config"
                ),
            )
        }
    };
    match status {
        MachineStatus::Exists { provider, machine } => {
            match (node.recorded_instance(provider), &machine.instance_id, &machine.evicted) {
                (Some(first), Some(now), _) if first != *now => {
                    let evidence =
                        format!("{provider} finds instance {now} where this Node had {first}");
                    opt_in("replaced", config.delete_replaced, "deleteReplaced", evidence)
                }
                (_, _, Some(evidence)) => {
                    let evidence =
                        format!("{provider} says that the spot machine was evicted: {evidence}");
                    opt_in("evicted", config.delete_evicted, "deleteEvicted", evidence)
                }
                _ => Err(Action::Nothing),
            }
        }
        _ if node.ready => Err(Action::Nothing),
        MachineStatus::Gone { provider, evidence } => Ok(DeletionCause {
            kind: "gone",
            evidence: format!("{provider} says that the machine is gone: {evidence}"),
        }),
        MachineStatus::Absent { detail, complete: true } if never_initialized(node) => opt_in(
            "absent",
            config.delete_absent,
            "deleteAbsent",
            format!("the Node was never initialized, and no provider has its machine ({detail})"),
        ),
        MachineStatus::Absent { detail, .. } => keep(
            "NodeKept",
            format!("its machine was not seen ({detail}), but that does not prove it gone"),
        ),
        MachineStatus::Unknown { provider, failure } => {
            let advice = if failure.kind == FailureKind::Unauthorized {
                "; check its credentials and their rights"
            } else {
                ""
            };
            keep(
                "MachineUnknown",
                format!(
                    "{provider} cannot tell whether the machine exists, so the Node stays: {}{advice}",
                    failure.message
                ),
            )
        }
        MachineStatus::Foreign { providers } => keep(
            "NodeKept",
            format!(
                "{providers} cannot judge the provider ID {}, so the Node stays; delete it by hand \
                 if its machine is gone",
                node.provider_id.as_deref().unwrap_or_default()
            ),
        ),
        MachineStatus::NoProvider => Err(Action::Nothing),
    }
}

/// What to say of a Node of ours that would stay for ever, since nobody looks for its machine.
fn without_lifecycle_provider(node: &Node, status: &MachineStatus) -> Action {
    let cause = match status {
        MachineStatus::Exists { provider, machine } if !has_looked(machine) => {
            format!("{provider} cannot tell whether its machine exists")
        }
        MachineStatus::NoProvider if was_described(node) => {
            "no lifecycle provider judges it".to_owned()
        }
        _ => return Action::Nothing,
    };
    let why = format!(
        "the Node is not Ready, and stays because {cause}; delete it by hand if its machine is \
         gone, or add a provider with the role lifecycle for it"
    );
    Action::Keep { reason: "NodeKept", why }
}

fn never_initialized(node: &Node) -> bool {
    !node.is_initialized() && node.provider_id.is_none() && !was_described(node)
}

/// The evidence against one Node. Times are this leader's own, so no other clock can shorten a wait.
#[derive(Debug)]
pub struct Suspicion {
    first_seen: Instant,
    not_ready_since: Option<Instant>,
    /// The cause, and when it was first reported. Any other answer clears it.
    suspected: Option<(&'static str, Instant)>,
}

impl Suspicion {
    pub fn new(node: &Node, now: Instant) -> Self {
        Self { first_seen: now, not_ready_since: (!node.ready).then_some(now), suspected: None }
    }

    /// For when the Node's readiness or provider ID has changed, or may have.
    pub fn restart(&mut self, node: &Node, now: Instant) {
        *self = Self { first_seen: self.first_seen, ..Self::new(node, now) };
    }

    pub fn forget_evidence(&mut self) {
        self.suspected = None;
    }

    /// Whether one more report, from fresh data, would decide it.
    pub fn awaits_confirmation(&self, config: &LifecycleConfig, now: Instant) -> bool {
        self.suspected.is_some_and(|(cause, since)| {
            let counted_from = if matches!(cause, "evicted" | "replaced") {
                Some(self.first_seen)
            } else {
                self.not_ready_since
            };
            now >= since + config.confirm_after
                && counted_from.is_some_and(|from| now >= from + config.grace_period)
        })
    }

    /// `fresh` says that the status rests on no cached data.
    pub fn weigh(
        &mut self,
        node: &Node,
        status: &MachineStatus,
        fresh: bool,
        config: &LifecycleConfig,
        now: Instant,
    ) -> Action {
        let cause = match cause(node, status, config) {
            Ok(cause) => cause,
            Err(action) => {
                // Throttling keeps the first report. Otherwise a provider that allows one uncached
                // lookup a minute could never give the second.
                if !matches!(status, MachineStatus::Unknown { failure, .. } if failure.kind == FailureKind::Throttled)
                {
                    self.suspected = None;
                }
                // Every Node is not Ready for its first moments, and at each reboot.
                let is_overdue =
                    self.not_ready_since.is_some_and(|at| now >= at + config.grace_period);
                return match action {
                    Action::Nothing if is_overdue => without_lifecycle_provider(node, status),
                    action => action,
                };
            }
        };
        if self.suspected.is_none_or(|(kind, _)| kind != cause.kind) {
            self.suspected = Some((cause.kind, now));
        } else if fresh && self.awaits_confirmation(config, now) {
            return Action::Delete(cause);
        }
        Action::Suspect(cause)
    }
}

#[cfg(test)]
mod tests;
