//! What one plugin may use. Its grant can change each limit.

use std::time::Duration;

use serde::Deserialize;

use crate::units;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Limits {
    /// The whole of one call, waiting for the cloud included.
    #[serde(deserialize_with = "units::duration")]
    pub deadline: Duration,
    /// Linear memory of one call.
    #[serde(deserialize_with = "units::size")]
    pub memory: usize,
    /// HTTP and gRPC requests of one call.
    pub requests: u32,
    /// One reply from an endpoint.
    #[serde(deserialize_with = "units::size")]
    pub reply_size: usize,
    /// Log lines of one call.
    pub log_lines: u32,
    /// The cache that its calls share.
    #[serde(deserialize_with = "units::size")]
    pub cache_size: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            deadline: Duration::from_secs(30),
            memory: 64 << 20,
            requests: 1000,
            reply_size: 8 << 20,
            log_lines: 100,
            cache_size: 8 << 20,
        }
    }
}
