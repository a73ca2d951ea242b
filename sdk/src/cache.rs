//! Values that the calls of one plugin version share. Any of them may vanish early.
//!
//! A lookup that confirms a deletion, with a `max_age` of zero, sees only what it has written
//! itself. What it must still know belongs in [`notes`].

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::clock::{self, millis};
use crate::{Failure, host};

/// The value, unless it has expired or is of another type.
pub fn get<T: DeserializeOwned>(key: &str) -> Option<T> {
    serde_json::from_slice(&host::cache::get(key)?).ok()
}

/// Keeps a value for at most `lifetime`.
pub fn set<T: Serialize>(key: &str, value: &T, lifetime: Duration) {
    if let Ok(bytes) = serde_json::to_vec(value) {
        host::cache::set(key, &bytes, millis(lifetime));
    }
}

/// Forgets a value.
pub fn remove(key: &str) {
    host::cache::remove(key);
}

/// What a plugin knows of its own doings: a request budget, a pause after a refused login.
///
/// Every call sees these. Never keep an answer of the cloud here that could make a machine look gone.
pub mod notes {
    use super::{DeserializeOwned, Duration, Serialize};

    pub(crate) const PREFIX: &str = "wasm-ccm.io/note/";

    /// The note, unless it has expired or is of another type.
    pub fn get<T: DeserializeOwned>(key: &str) -> Option<T> {
        super::get(&format!("{PREFIX}{key}"))
    }

    /// Keeps a note for at most `lifetime`.
    pub fn set<T: Serialize>(key: &str, value: &T, lifetime: Duration) {
        super::set(&format!("{PREFIX}{key}"), value, lifetime);
    }

    /// Forgets a note.
    pub fn remove(key: &str) {
        super::remove(&format!("{PREFIX}{key}"));
    }
}

/// Waits until no other call holds `name`, and holds it until the result is dropped.
pub fn lock(name: &str) -> Lock {
    host::cache::lock(name);
    Lock(name.to_owned())
}

/// A held name; see [`lock`].
#[must_use = "the name is released when this is dropped"]
pub struct Lock(String);

impl Drop for Lock {
    fn drop(&mut self) {
        host::cache::unlock(&self.0);
    }
}

/// A value no older than `max_age`, fetched by one call at a time and shared with the others.
///
/// Age counts from when the fetch began. With a `max_age` of zero the value is therefore from a
/// fetch that began after this function was called. Read such a key through this function only.
pub fn shared<T: Serialize + DeserializeOwned>(
    key: &str,
    max_age: Duration,
    fetch: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    const LONGEST_USE: Duration = Duration::from_secs(3600);
    let oldest = clock::now_ms().saturating_sub(millis(max_age).into());
    // A time in the future is from before the clock was set back, and tells no age.
    let is_recent = |began: u64| oldest < began && began <= clock::now_ms();
    let cached = || get::<(u64, T)>(key).filter(|(began, _)| is_recent(*began));
    if let Some((_, value)) = cached() {
        return Ok(value);
    }
    let _only_fetcher = lock(key);
    if let Some((_, value)) = cached() {
        return Ok(value);
    }
    let entry = (clock::now_ms(), fetch()?);
    set(key, &entry, LONGEST_USE.max(max_age));
    Ok(entry.1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::FakeHost;

    #[test]
    fn a_shared_value_is_fetched_again_only_when_too_old() {
        let _host = FakeHost::install();
        let minute = Duration::from_secs(60);
        assert_eq!(shared("list", minute, || Ok(1)), Ok(1));
        assert_eq!(shared("list", minute, || Ok(2)), Ok(1));
        assert_eq!(shared("list", Duration::ZERO, || Ok(3)), Ok(3));
        clock::sleep(2 * minute);
        assert!(shared::<u8>("list", minute, || Err(Failure::retryable("down"))).is_err());
        assert_eq!(shared("list", minute, || Ok(4)), Ok(4));
    }

    #[test]
    fn a_value_from_before_the_clock_was_set_back_is_fetched_again() {
        let _host = FakeHost::install();
        let minute = Duration::from_secs(60);
        set("list", &(clock::now_ms() + 600_000, 1), 60 * minute);
        assert_eq!(shared("list", minute, || Ok(2)), Ok(2));
    }

    #[test]
    fn only_notes_outlast_the_cache() {
        let host = FakeHost::install();
        set("a", &1, Duration::MAX);
        notes::set("a", &2, Duration::MAX);
        assert_eq!((get("a"), notes::get("a")), (Some(1), Some(2)));
        host.expire_cache();
        assert_eq!((get::<u8>("a"), notes::get("a")), (None, Some(2)));
    }
}
