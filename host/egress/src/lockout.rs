//! Keeps a wrong password from being tried until its account is locked.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use wasm_ccm_contract::Failure;

/// The seconds to wait after the first, second and later rejections. Directories commonly lock an
/// account after five failures in half an hour, and this makes four.
const WAITS: &[u64] = &[5, 120, 900, 3600];
const WAITS_WITHOUT_LOCKOUT: &[u64] = &[5, 15, 60];
const FORGOTTEN_AFTER: Duration = Duration::from_secs(2 * 3600);
const MOST_REMEMBERED: usize = 4096;

/// A digest of a login and its secrets. A changed secret is another attempt, and waits for nothing.
pub type Attempt = [u8; 32];

/// One for the whole process, so that loading a plugin again does not start the count anew.
#[derive(Default)]
pub struct Rejections(Mutex<HashMap<Attempt, Rejection>>);

struct Rejection {
    count: usize,
    wait_until: Instant,
    failure: Failure,
}

impl Rejections {
    /// The last rejection, while the wait after it lasts.
    pub fn check(&self, attempt: &Attempt) -> Result<(), Failure> {
        match self.0.lock().get(attempt) {
            Some(last) if Instant::now() < last.wait_until => Err(last.failure.clone()),
            _ => Ok(()),
        }
    }

    pub fn accepted(&self, attempt: &Attempt) {
        self.0.lock().remove(attempt);
    }

    pub fn rejected(&self, attempt: Attempt, locks_out: bool, mut failure: Failure) -> Failure {
        let mut all = self.0.lock();
        all.retain(|_, last| last.wait_until.elapsed() < FORGOTTEN_AFTER);
        let count = all.remove(&attempt).map_or(0, |last| last.count);
        let waits = if locks_out { WAITS } else { WAITS_WITHOUT_LOCKOUT };
        let wait = Duration::from_secs(waits[count.min(waits.len() - 1)]);
        if wait > Duration::from_secs(60) {
            failure.message += &format!(
                "; lest the account be locked, the next try waits {} min or for a changed secret",
                wait.as_secs() / 60
            );
        }
        if all.len() < MOST_REMEMBERED {
            let (wait_until, failure) = (Instant::now() + wait, failure.clone());
            all.insert(attempt, Rejection { count: count + 1, wait_until, failure });
        }
        failure
    }
}
