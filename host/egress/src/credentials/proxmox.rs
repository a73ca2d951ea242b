//! The kind `proxmox-password`, as the login that it stands for.

use serde_json::json;
use url::Url;

pub const PROOF: &str = r#"{"headers": {
    "cookie": {"$slot": "ticket", "prefix": "PVEAuthCookie="},
    "csrfpreventiontoken": {"$slot": "csrf"}
}}"#;

/// Every host of a Proxmox cluster accepts the ticket of the first that answers.
pub fn login(bases: &[Url]) -> String {
    let url = |base: &Url| format!("{}/access/ticket", base.as_str().trim_end_matches('/'));
    let second_factor = "the user needs a second factor: use an API token instead";
    let step = json!({
        "method": "POST",
        "urls": bases.iter().map(url).collect::<Vec<_>>(),
        "body": {"form": {"username": {"$slot": "username"}, "password": {"$slot": "password"}}},
        "take": {"ticket": {"json": "/data/ticket"}, "csrf": {"json": "/data/CSRFPreventionToken"}},
        "failsIf": [{"place": {"json": "/data/NeedTFA"}, "message": second_factor}],
        "lifetimeSeconds": 2 * 3600,
    });
    json!({"steps": [step]}).to_string()
}
