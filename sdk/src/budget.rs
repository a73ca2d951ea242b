//! Living within an API's rate limit, which other tools may share.
//!
//! Once the budget runs low, routine requests slow to a quarter of the rate at which it refills.
//! That leaves the rest to new nodes, routes and balancers.
//!
//! ```
//! use std::time::Duration;
//!
//! use wasm_ccm_sdk::Failure;
//! use wasm_ccm_sdk::budget::Budget;
//! use wasm_ccm_sdk::http::{Request, Response};
//!
//! const BUDGET: Budget = Budget::new("cloud", 5000, Duration::from_secs(3600));
//!
//! fn send(request: &Request, is_routine: bool) -> Result<Response, Failure> {
//!     if is_routine {
//!         BUDGET.admit_routine()?;
//!     }
//!     request.send().inspect(|response| BUDGET.observe(response, is_routine))
//! }
//! ```

use std::time::Duration;

use crate::cache::notes;
use crate::http::{self, Response};
use crate::{Failure, clock};

/// The budget is low under one part in this many, and routine requests get as small a part.
const ROUTINE_SHARE: u32 = 4;
/// How many requests an empty budget must regain before the next is sent.
const RECOVERY: u32 = 5;
/// Work that repeats by the clock may take one part in this many of the budget.
const PERIODIC_SHARE: u32 = 20;

/// The requests that an endpoint allows in a period. All calls share what is known of it.
#[derive(Debug, Clone, Copy)]
pub struct Budget<'a> {
    endpoint: &'a str,
    usual_limit: u32,
    period: Duration,
}

impl<'a> Budget<'a> {
    /// `usual_limit` counts until a reply has given the real one.
    pub const fn new(endpoint: &'a str, usual_limit: u32, period: Duration) -> Self {
        Self { endpoint, usual_limit, period }
    }

    /// Takes note of a reply's `RateLimit-Limit` and `RateLimit-Remaining`, with or without `X-`
    /// in front. An empty budget pauses the endpoint for every call.
    pub fn observe(&self, response: &Response, is_routine: bool) {
        let number = |name: &str| {
            let value = response.header(name).or_else(|| response.header(&format!("x-{name}")));
            value?.trim().parse::<u32>().ok()
        };
        let limit = number("ratelimit-limit").filter(|limit| *limit > 0);
        let Some((limit, remaining)) = limit.zip(number("ratelimit-remaining")) else { return };
        notes::set(&self.key("seen"), &(remaining, limit), self.period);
        let refill = self.period / limit;
        if remaining == 0 {
            http::back_off(self.endpoint, refill.saturating_mul(RECOVERY));
        }
        if is_routine && remaining < limit / ROUTINE_SHARE {
            let cost_ms = u64::from(clock::millis(refill.saturating_mul(ROUTINE_SHARE)));
            let until_ms = self.routine_waits_until_ms().max(clock::now_ms()) + cost_ms;
            notes::set(&self.key("routine"), &until_ms, self.period);
        }
    }

    /// Fails as throttled until earlier routine requests are paid for. Ask before a list and not
    /// between its pages: half a list is of no use.
    pub fn admit_routine(&self) -> Result<(), Failure> {
        let wait_ms = self.routine_waits_until_ms().saturating_sub(clock::now_ms());
        if wait_ms == 0 {
            return Ok(());
        }
        let message = "the request budget is low, so routine checks are spaced out";
        Err(Failure::throttled(message, Duration::from_millis(wait_ms)))
    }

    /// How often work of so many requests may repeat, to take a twentieth of the budget.
    pub fn least_period(&self, requests: u32) -> Duration {
        let limit = self.remaining().map_or(self.usual_limit, |(_, limit)| limit);
        self.period.saturating_mul(requests).saturating_mul(PERIODIC_SHARE) / limit.max(1)
    }

    /// How many requests were left at the last reply, and of how many.
    pub fn remaining(&self) -> Option<(u32, u32)> {
        notes::get(&self.key("seen"))
    }

    fn routine_waits_until_ms(&self) -> u64 {
        notes::get(&self.key("routine")).unwrap_or(0)
    }

    fn key(&self, part: &str) -> String {
        format!("wasm-ccm.io/budget/{part}/{}", self.endpoint)
    }
}

/// For an API that only says "too many": pauses the endpoint for every call, and gives the pause.
///
/// It lasts `first`, or twice as long as the last one if that was recent, up to `longest`.
pub fn slow_down(endpoint: &str, first: Duration, longest: Duration) -> Duration {
    let key = format!("wasm-ccm.io/budget/pause/{endpoint}");
    let now = Duration::from_millis(clock::now_ms());
    let pause = match notes::get::<(Duration, Duration)>(&key) {
        // Requests that were already under way say nothing new.
        Some((until, _)) if now < until => return until - now,
        Some((_, last)) => last.saturating_mul(2).min(longest),
        None => first,
    };
    notes::set(&key, &(now.saturating_add(pause), pause), pause.saturating_add(longest));
    http::back_off(endpoint, pause);
    pause
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::Request;
    use crate::testing::FakeHost;

    const SECOND: Duration = Duration::from_secs(1);
    const BUDGET: Budget = Budget::new("cloud", 7200, Duration::from_secs(3600));

    fn reply(prefix: &str, remaining: u32) -> Response {
        let header = |name, value: u32| (format!("{prefix}ratelimit-{name}"), value.to_string());
        let headers = vec![header("limit", 3600), header("remaining", remaining)];
        Response { status: 200, reason: String::new(), headers, body: Vec::new() }
    }

    fn pause_ms() -> Option<u32> {
        Request::get("cloud", "a").send().unwrap_err().retry_after_ms
    }

    #[test]
    fn only_routine_requests_yield_and_only_when_the_budget_is_low() {
        let host = FakeHost::install();
        BUDGET.observe(&reply("", 900), true);
        BUDGET.observe(&reply("", 899), false);
        assert_eq!(BUDGET.admit_routine(), Ok(()));
        BUDGET.observe(&reply("", 898), true);
        BUDGET.observe(&reply("x-", 897), true);
        host.expire_cache();
        assert_eq!(BUDGET.admit_routine().unwrap_err().retry_after_ms, Some(8000));
        assert_eq!(Budget::new("other", 1, SECOND).admit_routine(), Ok(()));
        host.advance(8 * SECOND);
        assert_eq!((BUDGET.admit_routine(), pause_ms()), (Ok(()), None));
    }

    #[test]
    fn an_empty_budget_pauses_the_endpoint_and_the_real_limit_sets_the_period() {
        let _host = FakeHost::install();
        assert_eq!((BUDGET.remaining(), BUDGET.least_period(3)), (None, 30 * SECOND));
        BUDGET.observe(&reply("", 0), false);
        assert_eq!((BUDGET.remaining(), BUDGET.least_period(3)), (Some((0, 3600)), 60 * SECOND));
        assert_eq!(pause_ms(), Some(5000));
    }

    #[test]
    fn pauses_double_while_refusals_go_on() {
        let host = FakeHost::install();
        let refused_after = |seconds: u32| {
            host.advance(seconds * SECOND);
            slow_down("cloud", 2 * SECOND, 6 * SECOND).as_secs()
        };
        assert_eq!([0, 1, 1, 4, 6, 13].map(refused_after), [2, 1, 4, 6, 6, 2]);
        assert_eq!(pause_ms(), Some(2000));
    }
}
