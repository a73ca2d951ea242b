//! Waiting for an operation of the cloud, as long as the call's deadline allows.
//!
//! ```
//! use std::time::Duration;
//!
//! use wasm_ccm_sdk::http::Request;
//! use wasm_ccm_sdk::poll::Poll;
//! use wasm_ccm_sdk::step::{Step, Stop};
//!
//! fn wait_for_job(id: u64) -> Step<()> {
//!     let poll = Poll::new(Duration::from_millis(250), Duration::from_secs(4));
//!     let ended = poll.until(|| -> Step<_> {
//!         let status: String = Request::get("cloud", format!("jobs/{id}/status")).fetch()?;
//!         Ok((status == "done").then_some(()))
//!     })?;
//!     ended.ok_or_else(|| Stop::pending(format!("job {id} runs"), Duration::from_secs(3)))
//! }
//! ```

use std::time::Duration;

use crate::clock;

const SHORTEST: Duration = Duration::from_millis(1);

/// How often to look, and when to give up. Make one for each wait.
#[derive(Debug, Clone, Copy)]
pub struct Poll {
    next: Duration,
    longest: Duration,
    reserve: Duration,
}

impl Poll {
    /// Pauses double from `first` to `longest`. A third of the time that the call has now is kept
    /// for the work after the wait.
    pub fn new(first: Duration, longest: Duration) -> Self {
        let reserve = clock::remaining() / 3;
        Self { next: first.max(SHORTEST), longest: longest.max(SHORTEST), reserve }
    }

    /// Keeps this much of the call's time instead. Give all waits of one call the same.
    pub fn reserve(self, reserve: Duration) -> Self {
        Self { reserve, ..self }
    }

    /// Sleeps until the next look. False means that the time is up: report the work as pending, and
    /// the host calls again.
    #[must_use]
    pub fn pause(&mut self) -> bool {
        if clock::remaining() < self.reserve.saturating_add(self.next) {
            return false;
        }
        clock::sleep(self.next);
        self.next = self.next.saturating_mul(2).min(self.longest);
        true
    }

    /// Looks at once, and then after each pause, until `look` gives a value or fails. `None` means
    /// that the time is up.
    pub fn until<T, E>(
        mut self,
        mut look: impl FnMut() -> Result<Option<T>, E>,
    ) -> Result<Option<T>, E> {
        loop {
            let value = look()?;
            if value.is_some() || !self.pause() {
                return Ok(value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::FakeHost;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn pauses_double_and_never_reach_into_the_reserve() {
        let _host = FakeHost::install();
        let mut left = Vec::new();
        let result = Poll::new(SECOND, 4 * SECOND).until(|| {
            left.push(clock::remaining().as_secs());
            Ok::<Option<()>, ()>(None)
        });
        assert_eq!((result, left), (Ok(None), vec![30, 29, 27, 23, 19, 15, 11]));
    }

    #[test]
    fn it_looks_once_even_without_time_and_stops_at_a_failure() {
        let _host = FakeHost::install();
        let poll = Poll::new(SECOND, SECOND);
        assert_eq!(poll.reserve(Duration::MAX).until(|| Ok::<_, ()>(Some(7))), Ok(Some(7)));
        assert_eq!(poll.until(|| Err::<Option<()>, _>("down")), Err("down"));
        assert_eq!(clock::remaining(), 30 * SECOND);
    }
}
