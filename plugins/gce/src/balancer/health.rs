//! Health checks.

use serde_json::json;

use super::Pass;
use super::cloud::{Step, holds, merged};
use super::parts::{Parts, Probe};
use super::wish::Wish;
use crate::names;
use crate::operation::Write;

const KUBE_PROXY_PORT: u16 = 10256;
/// Larger values, which somebody must have chosen, are kept.
const LEAST: [(&str, u64); 4] = [
    ("checkIntervalSec", 8),
    ("timeoutSec", 1),
    ("healthyThreshold", 1),
    ("unhealthyThreshold", 3),
];

pub fn port(wish: &Wish) -> u16 {
    wish.health_port.unwrap_or(KUBE_PROXY_PORT)
}

impl Pass<'_> {
    pub(super) fn probe(&self, wish: &Wish) -> Probe {
        self.parts.probe(wish.internal, wish.health_port.is_none())
    }

    /// Returns the check's path.
    pub(super) fn ensure_check(&self, wish: &Wish) -> Step<String> {
        let path = self.probe(wish).check;
        let present = self.claim(&path)?;
        let mut wanted = json!({"port": port(wish), "requestPath": "/healthz"});
        if wish.internal {
            let description =
                wish.health_port.map(|_| self.parts.description()).unwrap_or_default();
            wanted = json!({"type": "HTTP", "httpHealthCheck": wanted, "description": description});
        } else {
            wanted["description"] = json!(Parts::naming(names::last(&path)));
        }
        for (field, least) in LEAST {
            wanted[field] = json!(present[field].as_u64().unwrap_or(0).max(least));
        }
        if present.is_null() {
            self.cloud.apply(Write::insert(&path, &wanted))?;
        } else if !holds(&present, &wanted) {
            // A check of another type has fields that an HTTP check must not have.
            let same_type = present["type"] == wanted["type"];
            let base = if same_type { present } else { json!({"name": names::last(&path)}) };
            self.cloud.apply(Write::update("PUT", &path, &merged(base, &wanted)))?;
        }
        Ok(path)
    }
}
