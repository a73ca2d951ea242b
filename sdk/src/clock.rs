//! Time and chance. `std::time::Instant` and `SystemTime` do not work in a plugin.

use std::time::Duration;

use crate::host;

/// Milliseconds since 1970.
pub fn now_ms() -> u64 {
    host::clock::now_ms()
}

/// The time until the host stops this call.
pub fn remaining() -> Duration {
    Duration::from_millis(host::clock::remaining_ms().into())
}

/// Waits. The time counts towards the call's deadline.
pub fn sleep(duration: Duration) {
    host::clock::sleep(millis(duration));
}

/// Sixty-four random bits.
pub fn random() -> u64 {
    host::clock::random()
}

pub(crate) fn millis(duration: Duration) -> u32 {
    duration.as_millis().try_into().unwrap_or(u32::MAX)
}
