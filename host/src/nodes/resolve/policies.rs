//! Runs the policies in order over a claimed Node.

use std::sync::Arc;

use super::{Claim, Mode, Oracle, Pass, Pending, Reply};
use crate::config::grant::{Override, Role};
use crate::intern::Text;
use crate::node::managed::Kind;
use crate::node::{Address, keys};
use crate::nodes::addresses;
use crate::nodes::machine::{Machine, MachineAddress};
use crate::nodes::outcome::Outcome;
use crate::plugins::set::Entry;
use crate::sandbox::contract::Failure;

impl Pass<'_> {
    pub(super) fn ask_policies(
        &mut self,
        Claim { mut machine, partial, .. }: Claim,
        oracle: &mut impl Oracle,
    ) -> Result<(), Pending> {
        let mut addresses = addresses::arrange(self.node, &machine);
        let mut silent: Vec<Text> = self.result.orphans.clone();
        for policy in self.plugins.with_role(Role::Policy) {
            if partial {
                self.hold(&policy.name);
                silent.push(policy.name.clone());
                continue;
            }
            self.result.desired.addresses = addresses.clone().unwrap_or_default();
            let view = self.view();
            if !policy.selects(&view) {
                // The selector of a version that does not run takes nothing away.
                if policy.running.is_none() {
                    self.hold(&policy.name);
                }
                continue;
            }
            match oracle.evaluate(policy, view, &machine) {
                Reply::Ready(outcome) => {
                    self.apply(&policy.name, &outcome, &mut machine);
                    if !outcome.addresses.is_empty() {
                        addresses = addresses::arrange(self.node, &machine);
                    }
                    continue;
                }
                Reply::Pending => return Err(Pending),
                Reply::Late => {
                    self.policy_failed(policy, Failure::retryable("it has not answered yet"))
                }
                Reply::Failed(failure) | Reply::Stale(_, failure) => {
                    self.policy_failed(policy, failure)
                }
            }
            silent.push(policy.name.clone());
        }

        let might =
            |part| silent.iter().any(|name| self.plugins.reach(name).overrides.contains(&part));
        let (addresses_unsure, id_unsure) =
            (might(Override::Addresses), might(Override::ProviderId));
        self.result.desired.addresses = None;
        match addresses {
            Ok(_) if addresses_unsure && self.node.is_initialized() => {}
            Ok(list) => self.result.desired.addresses = list,
            // A malformed annotation has been reported already.
            Err(_) if self.node.provided_ips().is_err() => {}
            Err(problem) => self.wait("InvalidNodeIP", problem),
        }
        if id_unsure && self.node.is_initialized() {
            self.result.desired.provider_id = None;
        }
        Ok(())
    }

    fn policy_failed(&mut self, policy: &Entry, failure: Failure) {
        let (name, problem) = (&policy.name, &failure.message);
        if policy.is_required() && !self.node.is_initialized() {
            let message = format!(
                "the required policy {name} failed: {problem}; the node opens once it succeeds"
            );
            self.wait("WaitingForPolicy", message);
        } else {
            self.note(
                "PolicyFailed",
                format!("the policy {name} failed: {problem}; its keys stay as they are"),
            );
        }
        self.hold(name);
        self.result.failures.push((name.clone(), failure));
    }

    fn apply(&mut self, policy: &Text, outcome: &Outcome, machine: &mut Arc<Machine>) {
        for key in &outcome.dropped_labels {
            self.result.desired.keys.remove(&(Kind::Label, key.clone()));
        }
        for (labels, value) in [
            (keys::ZONE, &outcome.zone),
            (keys::REGION, &outcome.region),
            (keys::INSTANCE_TYPE, &outcome.instance_type),
        ] {
            let Some(value) = value else { continue };
            for label in labels {
                if value.is_empty() {
                    self.result.desired.keys.remove(&(Kind::Label, label.into()));
                } else {
                    self.want(Kind::Label, label.into(), policy, value, Mode::Always);
                }
            }
        }
        for (kind, map) in
            [(Kind::Label, &outcome.labels), (Kind::Annotation, &outcome.annotations)]
        {
            for (key, value) in map.iter() {
                self.want(kind, key.clone(), policy, value, Mode::Always);
            }
        }
        for (taint, keep) in &outcome.taints {
            let mode = if *keep { Mode::Always } else { Mode::AtJoin };
            self.want(Kind::Taint, taint.identity(), policy, &taint.value, mode);
        }
        // While the lifecycle provider is silent the ID stays open, whatever a policy says.
        if let (Some(wanted), Some(id)) =
            (&mut self.result.desired.provider_id, &outcome.provider_id)
        {
            *wanted = id.clone();
        }
        self.warnings(policy, &outcome.warnings);
        let changed = overridden(machine, outcome);
        if changed != **machine {
            *machine = Arc::new(changed);
        }
    }

    fn want(&mut self, kind: Kind, key: Text, policy: &Text, value: &Text, mode: Mode) {
        let earlier = self.result.desired.want(kind, key.clone(), policy, value, mode);
        let rival = earlier.filter(|wish| matches!(wish.mode, Mode::Always | Mode::AtJoin));
        if let Some(rival) = rival.filter(|wish| wish.plugin != *policy && wish.value != *value) {
            let message = format!(
                "{} and {policy} both set the {kind} {key}; {policy} runs later and wins",
                rival.plugin
            );
            self.note("KeyConflict", message);
        }
    }
}

/// The machine as later policies see it.
fn overridden(machine: &Machine, outcome: &Outcome) -> Machine {
    let pick = |new: &Option<Text>, old: &Option<Text>| {
        new.clone().or_else(|| old.clone()).filter(|value| !value.is_empty())
    };
    let unverified =
        |address: &Address| MachineAddress { address: address.clone(), verified: false };
    Machine {
        provider_id: outcome.provider_id.clone().unwrap_or_else(|| machine.provider_id.clone()),
        zone: pick(&outcome.zone, &machine.zone),
        region: pick(&outcome.region, &machine.region),
        instance_type: pick(&outcome.instance_type, &machine.instance_type),
        addresses: machine
            .addresses
            .iter()
            .cloned()
            .chain(outcome.addresses.iter().map(unverified))
            .collect(),
        facts: machine.facts.iter().chain(outcome.facts.iter()).collect(),
        ..machine.clone()
    }
}
