//! Work of several steps that may have to go on in a later call.
//!
//! Write it as if it ran to its end, and leave with `?` at a step that fails or is still pending.
//! The next call starts from the top, so each step first reads whether it is needed.
//!
//! ```
//! use std::time::Duration;
//!
//! use wasm_ccm_sdk::http::Request;
//! use wasm_ccm_sdk::step::{self, Step, Stop};
//! use wasm_ccm_sdk::{Failure, Progress};
//!
//! fn remove_pool() -> Step<()> {
//!     let members: Vec<String> = Request::get("cloud", "pool/members").fetch()?;
//!     if !members.is_empty() {
//!         return Err(Stop::pending("the pool is draining", Duration::from_secs(5)));
//!     }
//!     Request::new("DELETE", "cloud", "pool").send()?.ok()?;
//!     Ok(())
//! }
//!
//! fn delete() -> Result<Progress, Failure> {
//!     step::progress(remove_pool())
//! }
//! ```

use std::time::Duration;

use crate::{Balancer, Ensured, Failure, Pending, Progress, cache, clock};

/// Why work ends early.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stop {
    /// The cloud is not ready. The host calls again, and reports no failure.
    Pending(Pending),
    /// It failed.
    Failed(Failure),
}

/// The result of one step.
pub type Step<T> = Result<T, Stop>;

impl Stop {
    /// Says what is being waited for, and when to ask again.
    pub fn pending(detail: impl Into<String>, delay: Duration) -> Self {
        Self::Pending(Pending::new(detail, delay))
    }

    /// For a refusal that another operation has caused: it is pending at first, and a failure once
    /// the same message has kept coming back for longer than `patience`.
    pub fn conflict(refusal: Failure, delay: Duration, patience: Duration) -> Self {
        let key = format!("wasm-ccm.io/conflict/{}", refusal.message);
        let since_ms = cache::get(&key).unwrap_or_else(clock::now_ms);
        cache::set(&key, &since_ms, patience.saturating_mul(5));
        if Duration::from_millis(clock::now_ms().saturating_sub(since_ms)) > patience {
            return Self::Failed(refusal);
        }
        Self::pending(refusal.message, delay)
    }

    /// What is pending, or else the failure.
    pub fn into_pending(self) -> Result<Pending, Failure> {
        match self {
            Self::Pending(pending) => Ok(pending),
            Self::Failed(failure) => Err(failure),
        }
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// The answer for a route, or for the deletion of a balancer.
pub fn progress(result: Result<(), impl Into<Stop>>) -> Result<Progress, Failure> {
    match result {
        Ok(()) => Ok(Progress::Done),
        Err(stop) => stop.into().into_pending().map(Progress::Pending),
    }
}

/// The answer of [`LoadBalancers::ensure`](crate::LoadBalancers::ensure).
pub fn ensured(result: Result<Balancer, impl Into<Stop>>) -> Result<Ensured, Failure> {
    match result {
        Ok(balancer) => Ok(Ensured::Ready(balancer)),
        Err(stop) => stop.into().into_pending().map(Ensured::Pending),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::FakeHost;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_pending_step_is_no_failure() {
        let (stop, pending) = (Stop::pending("a", MINUTE), Pending::new("a", MINUTE));
        assert_eq!(progress(Step::Ok(())), Ok(Progress::Done));
        assert_eq!(progress(Err(stop.clone())), Ok(Progress::Pending(pending.clone())));
        assert_eq!(ensured(Err(stop)), Ok(Ensured::Pending(pending)));
        assert_eq!(ensured(Err(Failure::permanent("b"))), Err(Failure::permanent("b")));
    }

    #[test]
    fn a_conflict_that_stays_becomes_a_failure() {
        let host = FakeHost::install();
        let conflict = |message: &str| Stop::conflict(Failure::retryable(message), MINUTE, MINUTE);
        assert_eq!(conflict("a is busy"), Stop::pending("a is busy", MINUTE));
        host.advance(2 * MINUTE);
        assert_eq!(conflict("a is busy"), Stop::Failed(Failure::retryable("a is busy")));
        assert_eq!(conflict("b is busy"), Stop::pending("b is busy", MINUTE));
        host.advance(6 * MINUTE);
        assert_eq!(conflict("a is busy"), Stop::pending("a is busy", MINUTE));
    }
}
