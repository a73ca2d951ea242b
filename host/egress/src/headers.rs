//! The headers that a plugin may not set.

use http::HeaderName;
use wasm_ccm_base::text::glob_matches;

const CREDENTIALS: [&str; 3] = ["authorization", "cookie", "csrfpreventiontoken"];

/// Framing, and ways to ask for another method, host or path than was checked.
const ROUTING: [&str; 17] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "forwarded",
    "grpc-*",
    "host",
    "keep-alive",
    "proxy-*",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-*method*",
    "x-forwarded-*",
    "x-original-url",
    "x-rewrite-url",
];

pub fn carries_credentials(name: &HeaderName) -> bool {
    CREDENTIALS.contains(&name.as_str())
}

pub fn steers_request(name: &HeaderName) -> bool {
    // Some servers read `_` as `-`.
    let usual = name.as_str().replace('_', "-");
    ROUTING.iter().any(|pattern| glob_matches(pattern, &usual))
}
