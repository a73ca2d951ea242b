//! Removing a forwarding rule, which cannot be edited, only when another can take its place.

use serde_json::{Value, json};

use super::cloud::{Step, Stop};
use super::{Goal, Pass};
use crate::compute::{Cause, Error};
use crate::operation::Write;

impl Pass<'_> {
    /// `successor` has the fields of a rule that could be made now, of the kind that will follow.
    pub(super) fn remove_rule(&self, goal: &Goal, successor: &Value) -> Step<()> {
        let path = self.parts.rule();
        let rule = self.cloud.read(&path)?;
        if rule.is_null() {
            return Ok(());
        }
        // An ephemeral IP would go with the rule.
        self.hold_address(&goal.address, &goal.wish)?;
        match self.try_out(successor) {
            // The rule's own room goes to a successor of its kind.
            Err(Stop::Failed(Error { cause: Cause::NoRoom, .. }))
                if rule["loadBalancingScheme"] == successor["loadBalancingScheme"] => {}
            tried => tried?,
        }
        self.cloud.delete(&path)?;
        if self.cloud.is_dry_run {
            self.note("rebuilds", "its forwarding rule would be replaced".into());
        }
        Ok(())
    }

    /// Frees the pool or backend service that the rule leads to, for a change that needs it unused.
    pub(super) fn remove_all_rules(&self, goal: &Goal, successor: &Value) -> Step<()> {
        self.remove_rule(goal, successor)?;
        self.remove(&self.parts.trial_rule())
    }

    /// Only making a rule shows whether an organization policy or a missing right forbids it.
    /// The trial rule stays until the sweep, which tells later passes that it could be made.
    fn try_out(&self, successor: &Value) -> Step<()> {
        let path = self.parts.trial_rule();
        if self.cloud.read(&path)?["loadBalancingScheme"] == successor["loadBalancingScheme"] {
            return Ok(());
        }
        self.remove(&path)?;
        let mut trial = successor.clone();
        trial["description"] = json!(self.parts.description());
        if let Some(fields) = trial.as_object_mut() {
            fields.remove("IPAddress");
        }
        self.cloud.apply(Write::insert(&path, &trial))
    }
}
