//! Whether a Node may be deleted. Absence is not proof. No I/O.

use std::sync::Arc;

use tokio::time::Instant;
use wasm_ccm_base::intern::Text;
use wasm_ccm_config::lifecycle::LifecycleConfig;
use wasm_ccm_contract::{Failure, FailureKind};
use wasm_ccm_kube::node::{Node, keys};
use wasm_ccm_plugins::checked::machine::{Machine, Verdict};

/// What the lifecycle providers say of a Node, taken together.
#[derive(Debug, Clone, PartialEq)]
pub enum Finding {
    Exists {
        judge: Text,
        machine: Arc<Machine>,
    },
    Gone {
        judge: Text,
        evidence: Box<str>,
    },
    Absent {
        detail: String,
        complete: bool,
    },
    Unknown {
        judge: Text,
        failure: Failure,
    },
    /// Every provider that selects it says that its provider ID is another's.
    Foreign {
        judges: String,
    },
    /// No lifecycle provider selects it, or it has no provider ID yet.
    Nobodys,
}

/// A reason to delete a Node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Doom {
    /// `gone`, `absent`, `evicted` or `replaced`.
    pub cause: &'static str,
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
    Suspect(Doom),
    /// If the budget allows.
    Delete(Doom),
}

impl Finding {
    /// `verdicts` are in the providers' order. `described` says that some provider knows the machine.
    pub fn of(
        node: &Node,
        verdicts: Vec<(Text, Result<Verdict, Failure>)>,
        described: bool,
    ) -> Self {
        let (mut gone, mut unknown, mut assumed) = (None, None, None);
        let (mut details, mut complete) = (Vec::new(), !described);
        let mut disowners = Vec::new();
        for (judge, verdict) in verdicts {
            match verdict {
                // It may have guessed an eviction from the Node alone. Any other answer outweighs it.
                Ok(Verdict::Found(machine)) if !has_looked(&machine) => {
                    assumed.get_or_insert(Self::Exists { judge, machine });
                }
                Ok(Verdict::Found(machine)) => return Self::Exists { judge, machine },
                Ok(Verdict::Gone(evidence)) if node.provider_id.is_some() => {
                    gone.get_or_insert(Self::Gone { judge, evidence });
                }
                // Without a provider ID there is no particular machine that could be gone.
                Ok(Verdict::Gone(evidence)) => {
                    details.push(format!("{judge}: {evidence}"));
                    complete = false;
                }
                Ok(Verdict::Absent(absence)) => {
                    details.push(format!("{judge}: {}", absence.detail));
                    complete &= absence.complete;
                }
                Ok(Verdict::NotMine) => disowners.push(judge.to_string()),
                Err(failure) => {
                    unknown.get_or_insert(Self::Unknown { judge, failure });
                }
            }
        }
        let complete = complete && assumed.is_none();
        let absent =
            (!details.is_empty()).then(|| Self::Absent { detail: details.join("; "), complete });
        let foreign = (node.provider_id.is_some() && !disowners.is_empty())
            .then(|| Self::Foreign { judges: disowners.join(" and ") });
        unknown.or(gone).or(absent).or(assumed).or(foreign).unwrap_or(Self::Nobodys)
    }

    /// For a Node that is in no danger.
    pub fn summary(&self) -> Option<String> {
        let Self::Exists { judge, machine } = self else { return None };
        Some(match machine.running {
            Some(true) => format!("{judge} says that the machine runs"),
            Some(false) => format!("{judge} says that the machine is stopped"),
            None => format!("{judge} has no sign that the machine is gone"),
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
pub fn shutdown_taint(node: &Node, finding: &Finding) -> Option<bool> {
    let Finding::Exists { machine, .. } = finding else { return None };
    let wanted = !node.ready && !machine.running?;
    (wanted != node.has_taint(keys::SHUTDOWN_TAINT)).then_some(wanted)
}

/// The reason to delete the Node that this one finding gives, else what to do instead.
pub fn doom(node: &Node, finding: &Finding, config: &LifecycleConfig) -> Result<Doom, Action> {
    let keep = |reason, why: String| Err(Action::Keep { reason, why });
    let opt_in = |cause, allowed: bool, option: &str, evidence: String| match allowed {
        true => Ok(Doom { cause, evidence }),
        false => keep(
            "NodeKept",
            format!(
                "{evidence}; to have such Nodes deleted, set lifecycle.{option} in the host config"
            ),
        ),
    };
    match finding {
        Finding::Exists { judge, machine } => {
            match (node.recorded_instance(judge), &machine.instance_id, &machine.evicted) {
                (Some(first), Some(now), _) if first != *now => {
                    let evidence =
                        format!("{judge} finds instance {now} where this Node had {first}");
                    opt_in("replaced", config.delete_replaced, "deleteReplaced", evidence)
                }
                (_, _, Some(evidence)) => {
                    let evidence =
                        format!("{judge} says that the spot machine was evicted: {evidence}");
                    opt_in("evicted", config.delete_evicted, "deleteEvicted", evidence)
                }
                _ => Err(Action::Nothing),
            }
        }
        _ if node.ready => Err(Action::Nothing),
        Finding::Gone { judge, evidence } => Ok(Doom {
            cause: "gone",
            evidence: format!("{judge} says that the machine is gone: {evidence}"),
        }),
        Finding::Absent { detail, complete: true } if never_initialized(node) => opt_in(
            "absent",
            config.delete_absent,
            "deleteAbsent",
            format!("the Node was never initialized, and no provider has its machine ({detail})"),
        ),
        Finding::Absent { detail, .. } => keep(
            "NodeKept",
            format!("its machine was not seen ({detail}), but that does not prove it gone"),
        ),
        Finding::Unknown { judge, failure } => {
            let advice = if failure.kind == FailureKind::Unauthorized {
                "; check its credentials and their rights"
            } else {
                ""
            };
            keep(
                "MachineUnknown",
                format!(
                    "{judge} cannot tell whether the machine exists, so the Node stays: {}{advice}",
                    failure.message
                ),
            )
        }
        Finding::Foreign { judges } => keep(
            "NodeKept",
            format!(
                "{judges} cannot judge the provider ID {}, so the Node stays; delete it by hand \
                 if its machine is gone",
                node.provider_id.as_deref().unwrap_or_default()
            ),
        ),
        Finding::Nobodys => Err(Action::Nothing),
    }
}

/// What to say of a Node of ours that would stay for ever, since nobody looks for its machine.
fn unjudged(node: &Node, finding: &Finding) -> Action {
    let cause = match finding {
        Finding::Exists { judge, machine } if !has_looked(machine) => {
            format!("{judge} cannot tell whether its machine exists")
        }
        Finding::Nobodys if was_described(node) => "no lifecycle provider judges it".to_owned(),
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
pub struct Case {
    first_seen: Instant,
    not_ready_since: Option<Instant>,
    /// The cause, and when it was first reported. Any other answer clears it.
    suspected: Option<(&'static str, Instant)>,
}

impl Case {
    pub fn new(node: &Node, now: Instant) -> Self {
        Self { first_seen: now, not_ready_since: (!node.ready).then_some(now), suspected: None }
    }

    /// For when the Node's readiness or provider ID has changed.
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

    /// `fresh` says that the finding rests on no cached data.
    pub fn weigh(
        &mut self,
        node: &Node,
        finding: &Finding,
        fresh: bool,
        config: &LifecycleConfig,
        now: Instant,
    ) -> Action {
        let doom = match doom(node, finding, config) {
            Ok(doom) => doom,
            Err(action) => {
                // To be told to wait is no answer. Else a provider that allows one uncached lookup a
                // minute could never give the second report.
                if !matches!(finding, Finding::Unknown { failure, .. } if failure.kind == FailureKind::Throttled)
                {
                    self.suspected = None;
                }
                // Every Node is not Ready for its first moments, and at each reboot.
                let is_overdue =
                    self.not_ready_since.is_some_and(|at| now >= at + config.grace_period);
                return match action {
                    Action::Nothing if is_overdue => unjudged(node, finding),
                    action => action,
                };
            }
        };
        if self.suspected.is_none_or(|(cause, _)| cause != doom.cause) {
            self.suspected = Some((doom.cause, now));
        } else if fresh && self.awaits_confirmation(config, now) {
            return Action::Delete(doom);
        }
        Action::Suspect(doom)
    }
}

#[cfg(test)]
mod tests;
