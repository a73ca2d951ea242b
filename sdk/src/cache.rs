//! Values that the calls of one plugin version share. Any of them may vanish early.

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
    let cached = || get::<(u64, T)>(key).filter(|(began, _)| *began > oldest);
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
}
