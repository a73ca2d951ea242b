//! The shadow run that a new version must pass before it replaces the running one.

mod policy;
mod provider;

use super::set::{Entry, PluginSet};
use crate::config::grant::Role;
use crate::leader::Leader;
use crate::node::managed::Kind;
use crate::node::{Effect, Taint};
use crate::nodes::shadow::Shadowed;
use crate::sandbox::contract::{Failure, FailureKind};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Finding {
    Passed,
    /// There is no telling yet, for this reason.
    Deferred(String),
    Refused(String),
}

/// Writes nothing, to the cluster or to a cloud.
pub async fn run(leader: &Leader, candidate: &Entry) -> Finding {
    let plugins = leader.plugins.borrow().clone();
    let mut finding = Finding::Passed;
    if candidate.is_provider() || plugins.get(&candidate.name).is_some_and(Entry::is_provider) {
        finding = provider::run(leader, &plugins, candidate).await;
        // The two versions ask at different moments, and the cloud may have changed in between.
        if matches!(finding, Finding::Refused(_)) {
            finding = provider::run(leader, &plugins, candidate).await;
        }
    }
    if finding == Finding::Passed && candidate.has(Role::Policy) {
        finding = policy::run(leader, candidate).await;
    }
    finding
}

impl Finding {
    /// A cloud's passing error proves nothing about the version; any other failure does.
    pub fn of_failure(subject: &str, failure: &Failure) -> Self {
        let problem = format!("it fails on {subject}: {}", failure.message);
        match failure.kind {
            // Its Secret or Role may have been applied a moment after its ConfigMap.
            _ if failure.lacks_credential() => Self::Deferred(problem),
            FailureKind::Retryable | FailureKind::Throttled => Self::Deferred(problem),
            FailureKind::Unauthorized | FailureKind::Permanent => Self::Refused(problem),
        }
    }

    /// The graver of the two, else the first.
    pub fn and(self, other: Self) -> Self {
        match (&self, &other) {
            (Self::Passed, _) | (Self::Deferred(_), Self::Refused(_)) => other,
            _ => self,
        }
    }
}

fn failure_of<'a>(shadowed: &'a Shadowed, plugin: &Entry) -> Option<&'a Failure> {
    shadowed
        .resolution
        .failures
        .iter()
        .find(|(name, _)| *name == plugin.name)
        .map(|(_, failure)| failure)
}

/// A `NoExecute` taint that an open Node would gain.
fn no_execute(shadowed: &Shadowed) -> Option<Taint> {
    let taints = shadowed.update.keys.iter().filter(|((kind, _), _)| *kind == Kind::Taint);
    let mut added =
        taints.filter_map(|((_, identity), value)| Taint::from_identity(identity, value.as_ref()?));
    added.find(|taint| taint.effect == Effect::NoExecute && shadowed.node.is_initialized())
}

/// `taints` has one entry for each of the `tried` open Nodes that would lose its pods.
fn evictions(taints: &[Taint], tried: usize, plugins: &PluginSet) -> Finding {
    let limit = usize::from(plugins.config.swap.max_no_execute_percent);
    match taints.first() {
        Some(taint) if taints.len() * 100 > tried * limit => Finding::Refused(format!(
            "it would evict pods from {} of {tried} nodes with the taint {taint}, more than the \
             {limit}% of swap.maxNoExecutePercent",
            taints.len()
        )),
        _ => Finding::Passed,
    }
}
