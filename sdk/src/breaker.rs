//! A circuit breaker: for a while after a failure, every call fails the same way without asking.
//!
//! Use one where asking again does harm: a silent host that would take up every call's time, or a
//! login that is locked after a few refusals.
//!
//! ```
//! use std::time::Duration;
//!
//! use wasm_ccm_sdk::Failure;
//! use wasm_ccm_sdk::breaker::Breaker;
//! use wasm_ccm_sdk::http::{Request, Response};
//!
//! fn ask(region: &str) -> Result<Response, Failure> {
//!     let breaker = Breaker::new(region);
//!     breaker.check()?;
//!     let reply = Request::get(region, "servers").send();
//!     reply.inspect_err(|failure| breaker.trip(failure, Duration::from_secs(10)))
//! }
//! ```

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cache::notes;
use crate::{Failure, FailureKind, clock};

const MEMORY: Duration = Duration::from_secs(300);

/// A breaker that all calls share by its name.
#[derive(Debug, Clone)]
pub struct Breaker {
    key: String,
}

#[derive(Serialize, Deserialize)]
struct Trip {
    until_ms: u64,
    #[serde(with = "Kind")]
    kind: FailureKind,
    message: String,
    retry_after_ms: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FailureKind")]
enum Kind {
    Retryable,
    Throttled,
    Unauthorized,
    Permanent,
}

impl Breaker {
    /// The breaker of this name.
    pub fn new(name: &str) -> Self {
        Self { key: format!("wasm-ccm.io/breaker/{name}") }
    }

    /// Gives the failure that tripped the breaker, until its pause is over.
    pub fn check(&self) -> Result<(), Failure> {
        match notes::get(&self.key) {
            Some(Trip { until_ms, kind, message, retry_after_ms })
                if clock::now_ms() < until_ms =>
            {
                Err(Failure { kind, message, retry_after_ms })
            }
            _ => Ok(()),
        }
    }

    /// Makes [`Breaker::check`] fail like this for `pause`.
    pub fn trip(&self, failure: &Failure, pause: Duration) {
        let Failure { kind, message, retry_after_ms } = failure.clone();
        let until_ms = clock::now_ms() + u64::from(clock::millis(pause));
        notes::set(&self.key, &Trip { until_ms, kind, message, retry_after_ms }, pause.max(MEMORY));
    }

    /// Whether it is tripped, or was tripped in the last five minutes: a reason to ask others first.
    pub fn tripped_lately(&self) -> bool {
        notes::get::<Trip>(&self.key).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::FakeHost;

    #[test]
    fn every_call_fails_alike_until_the_pause_is_over() {
        let host = FakeHost::install();
        let (breaker, pause) = (Breaker::new("a"), Duration::from_secs(10));
        let failure = Failure::throttled("slow down", pause);
        assert_eq!((breaker.check(), breaker.tripped_lately()), (Ok(()), false));
        breaker.trip(&failure, pause);
        host.expire_cache();
        assert_eq!((Breaker::new("a").check(), Breaker::new("b").check()), (Err(failure), Ok(())));
        host.advance(pause);
        assert_eq!((breaker.check(), breaker.tripped_lately()), (Ok(()), true));
        host.advance(MEMORY);
        assert!(!breaker.tripped_lately());
    }
}
