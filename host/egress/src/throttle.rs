//! Pauses a whole endpoint when its server asks for fewer requests, and resumes gently.

use std::time::Duration;

use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Without `Retry-After`, pauses double from the first to the longest.
const FIRST_GUESS: Duration = Duration::from_secs(1);
const LONGEST_GUESS: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// After a pause, requests start this far apart. The gap then halves [`HALVINGS`] times over about
/// as long as the pause lasted.
const FIRST_GAP: Duration = Duration::from_secs(1);
const HALVINGS: f64 = 7.0;
const SHORTEST_RECOVERY: Duration = Duration::from_secs(2);
const LONGEST_RECOVERY: Duration = Duration::from_secs(60);
/// A request whose turn is further off fails instead of waiting.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Throttle {
    pause: Mutex<Option<Pause>>,
}

struct Pause {
    /// When the first of a run of pauses began.
    since: Instant,
    until: Instant,
    next_turn: Instant,
}

impl Pause {
    fn recovery(&self) -> Duration {
        (self.until - self.since).clamp(SHORTEST_RECOVERY, LONGEST_RECOVERY)
    }

    fn is_over(&self, now: Instant) -> bool {
        now >= self.until + self.recovery()
    }
}

impl Throttle {
    /// Waits for a turn, or says how long to stay away.
    pub async fn admit(&self) -> Result<(), Duration> {
        let Some(turn) = self.take_turn()? else { return Ok(()) };
        tokio::time::sleep_until(turn).await;
        let now = Instant::now();
        match &*self.pause.lock() {
            Some(pause) if now < pause.until => Err(pause.until - now),
            _ => Ok(()),
        }
    }

    fn take_turn(&self) -> Result<Option<Instant>, Duration> {
        let now = Instant::now();
        let mut pause = self.pause.lock();
        let Some(pause) = pause.as_mut().filter(|pause| !pause.is_over(now)) else {
            return Ok(None);
        };
        let turn = pause.next_turn.max(now);
        if now < pause.until || turn - now > LONGEST_WAIT {
            return Err(turn - now);
        }
        let recovered = (turn - pause.until).div_duration_f64(pause.recovery());
        pause.next_turn = turn + FIRST_GAP.mul_f64(0.5_f64.powf(HALVINGS * recovered));
        Ok(Some(turn))
    }

    /// Never shortens a pause.
    pub fn pause(&self, delay: Option<Duration>) {
        let now = Instant::now();
        let mut pause = self.pause.lock();
        let running = pause.as_ref().filter(|pause| !pause.is_over(now));
        let (since, earlier) = running.map_or((now, now), |pause| (pause.since, pause.until));
        let delay = match delay {
            Some(delay) => delay.min(LONGEST_PAUSE),
            // The request left before this pause began, so its refusal is no news.
            None if now < earlier => return,
            None => (now - since).clamp(FIRST_GUESS, LONGEST_GUESS),
        };
        let until = earlier.max(now + delay);
        *pause = Some(Pause { since, until, next_turn: until });
    }

    pub fn observe(&self, status: StatusCode, headers: &HeaderMap) {
        let delay = asked_delay(headers);
        if status == StatusCode::TOO_MANY_REQUESTS || (status.is_server_error() && delay.is_some())
        {
            self.pause(delay);
        }
    }
}

/// What a reply's `Retry-After` asks for, within reason.
pub fn asked_delay(headers: &HeaderMap) -> Option<Duration> {
    let delay = retry_after(headers.get(header::RETRY_AFTER)?.to_str().ok()?)?;
    Some(delay.min(LONGEST_PAUSE))
}

/// Seconds, or an HTTP date. A time that is not in the future says nothing.
fn retry_after(text: &str) -> Option<Duration> {
    let delay = text.trim().parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        date.duration_since(jiff::Timestamp::now()).try_into().ok()
    });
    delay.filter(|delay| !delay.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn pauses_double_while_the_server_keeps_refusing() {
        let throttle = Throttle::default();
        for seconds in [1, 1, 2, 4, 8, 16, 32, 60, 60] {
            throttle.pause(None);
            throttle.pause(None);
            assert_eq!(throttle.admit().await, Err(seconds * SECOND));
            tokio::time::advance(seconds * SECOND).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_that_waited_out_a_pause_does_not_come_back_at_once() {
        let throttle = Throttle::default();
        throttle.pause(Some(600 * SECOND));
        throttle.pause(Some(SECOND));
        assert_eq!(throttle.admit().await, Err(600 * SECOND));
        tokio::time::advance(600 * SECOND).await;

        let crowd = || futures::future::join_all((0..100).map(|_| throttle.admit()));
        let admitted = crowd().await.iter().filter(|turn| turn.is_ok()).count();
        assert!((5..10).contains(&admitted), "{admitted} in the first five seconds");

        tokio::time::advance(LONGEST_RECOVERY).await;
        let recovered = Instant::now();
        assert!(crowd().await.iter().all(Result::is_ok));
        assert_eq!(recovered.elapsed(), Duration::ZERO);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(retry_after("120"), Some(120 * SECOND));
        assert!(retry_after("Fri, 01 Jan 2100 00:00:00 GMT").unwrap() > LONGEST_PAUSE);
        for text in ["0", "-1", "soon", "Thu, 01 Jan 1970 00:00:00 GMT"] {
            assert_eq!(retry_after(text), None, "{text}");
        }
    }
}
