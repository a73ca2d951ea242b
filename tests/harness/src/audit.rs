//! The API server's own record of who asked for what.

use std::path::PathBuf;

use serde_json::Value;

use crate::ControlPlane;

pub(crate) const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, users: ['system:apiserver']}
  - {level: Metadata}
";

/// One answered request. A watch counts when it starts.
#[derive(Clone, Debug)]
pub struct AuditEntry {
    pub user: String,
    pub verb: String,
    /// Such as `nodes` or `nodes/status`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u16,
    /// The whole audit Event, with its timestamps.
    pub raw: Value,
}

impl AuditEntry {
    pub fn is_write(&self) -> bool {
        matches!(self.verb.as_str(), "create" | "update" | "patch" | "delete" | "deletecollection")
    }

    /// Reads one line of [`ControlPlane::audit_log`].
    pub fn parse(line: &str) -> Option<Self> {
        let raw: Value = serde_json::from_str(line).ok()?;
        let text =
            |pointer| raw.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        if text("/verb") == "watch" && text("/stage") == "ResponseComplete" {
            return None;
        }
        let resource = [text("/objectRef/resource"), text("/objectRef/subresource")].join("/");
        Some(Self {
            user: text("/user/username"),
            verb: text("/verb"),
            resource: resource.trim_end_matches('/').to_owned(),
            namespace: text("/objectRef/namespace"),
            name: text("/objectRef/name"),
            uri: text("/requestURI"),
            code: raw["responseStatus"]["code"].as_u64()?.try_into().ok()?,
            raw,
        })
    }
}

impl ControlPlane {
    pub fn audit_log(&self) -> PathBuf {
        self.dir().join("audit.log")
    }

    /// Every request so far. An entry can appear a moment after a watcher has seen its effect.
    pub fn audit(&self) -> Vec<AuditEntry> {
        let log = std::fs::read_to_string(self.audit_log());
        log.expect("ControlPlane::builder().audit() turns the log on")
            .lines()
            .filter_map(AuditEntry::parse)
            .collect()
    }
}
