//! The project's hourly request budget, as the `RateLimit-*` headers report it.
//!
//! Other tools share it. Once it runs low, routine requests slow to a fraction of the refill rate,
//! which leaves the rest to new nodes, routes and balancers.

use std::time::Duration;

use wasm_ccm_sdk::cache::notes;
use wasm_ccm_sdk::http::{self, Response};
use wasm_ccm_sdk::{Failure, clock};

use crate::api::ENDPOINT;

const HOUR: Duration = Duration::from_secs(3600);
const LAST_SEEN: &str = "budget";
const ROUTINE_WAITS_UNTIL: &str = "budget/routine";
/// The budget is low under one part in this many, and routine requests get as small a part.
const SHARE: u32 = 4;
/// How many requests an empty budget must regain before the next is sent.
const RECOVERY: u32 = 5;
/// Work that repeats by the clock may take one part in this many of the budget.
const PERIODIC_SHARE: u32 = 20;
const USUAL_LIMIT: u32 = 3600;

/// Takes note of a reply's headers.
pub fn observe(response: &Response, is_routine: bool) {
    let number = |name| response.header(name).and_then(|value| value.trim().parse::<u32>().ok());
    let limit = number("ratelimit-limit").filter(|limit| *limit > 0);
    let Some((limit, remaining)) = limit.zip(number("ratelimit-remaining")) else { return };
    notes::set(LAST_SEEN, &(limit, remaining), HOUR);
    let refill = HOUR / limit;
    if remaining == 0 {
        http::back_off(ENDPOINT, refill * RECOVERY);
    }
    if is_routine && remaining < limit / SHARE {
        let from = notes::get::<u64>(ROUTINE_WAITS_UNTIL).unwrap_or(0).max(clock::now_ms());
        notes::set(ROUTINE_WAITS_UNTIL, &(from + (refill * SHARE).as_millis() as u64), HOUR);
    }
}

/// Fails as throttled until earlier routine requests are paid for.
pub fn admit_routine() -> Result<(), Failure> {
    let wait = notes::get::<u64>(ROUTINE_WAITS_UNTIL).unwrap_or(0).saturating_sub(clock::now_ms());
    if wait == 0 {
        return Ok(());
    }
    let message = "the project's request budget is low, so routine checks are spaced out";
    Err(Failure::throttled(message, Duration::from_millis(wait)))
}

/// How often work that takes so many requests may repeat.
pub fn least_period(requests: u32) -> Duration {
    let limit = notes::get::<(u32, u32)>(LAST_SEEN).map_or(USUAL_LIMIT, |(limit, _)| limit);
    HOUR * requests * PERIODIC_SHARE / limit
}

pub fn summary() -> Option<String> {
    let (limit, remaining) = notes::get::<(u32, u32)>(LAST_SEEN)?;
    Some(format!("{remaining} of {limit} requests are left"))
}
