//! How a new version of a plugin did in a trial.

use wasm_ccm_contract::{Failure, FailureKind};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TrialResult {
    Passed,
    /// It cannot be decided yet, for this reason.
    Deferred(String),
    Refused(String),
}

impl TrialResult {
    /// A temporary cloud error proves nothing about the version. Any other failure refuses it.
    pub fn of_failure(subject: &str, failure: &Failure) -> Self {
        let problem = format!("it fails on {subject}: {}", failure.message);
        match failure.kind {
            // Its Secret or Role may have been applied a moment after its ConfigMap.
            _ if failure.lacks_credential() => Self::Deferred(problem),
            FailureKind::Retryable | FailureKind::Throttled => Self::Deferred(problem),
            FailureKind::Unauthorized | FailureKind::Permanent => Self::Refused(problem),
        }
    }

    /// The worse of the two, else the first.
    pub fn and(self, other: Self) -> Self {
        match (&self, &other) {
            (Self::Passed, _) | (Self::Deferred(_), Self::Refused(_)) => other,
            _ => self,
        }
    }
}
