//! The replicas' writes to the API server, from its audit log.

use std::fs::File;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use super::{text, time_of};
use crate::history::{History, Write, WriteKind};
use crate::settings::{LEASE, REPLICAS, UNKNOWN_HOLDER};
use crate::support::AuditEntry;
use crate::world::World;

/// Only the replicas' writes, and bodies only where the checker reads them.
pub fn policy() -> String {
    let rule = |level: &str, resources: Value| {
        let verbs = ["create", "update", "patch", "delete", "deletecollection"];
        json!({"level": level, "users": REPLICAS, "verbs": verbs, "resources": resources})
    };
    let rules = [
        rule("RequestResponse", json!([{"group": "", "resources": ["nodes", "nodes/status"]}])),
        rule("Request", json!([{"group": "coordination.k8s.io"}])),
        rule("Metadata", json!([])),
    ];
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules,
        "omitStages": ["RequestReceived"], "omitManagedFields": true,
    });
    policy.to_string()
}

pub struct Reader {
    log: BufReader<File>,
    /// What has been read of the next line.
    line: String,
}

impl Reader {
    pub fn open(world: &World) -> Self {
        let log = File::open(world.plane.audit_log()).expect("open the audit log");
        Self { log: BufReader::new(log), line: String::new() }
    }

    pub fn read(&mut self, world: &World) {
        while self.log.read_line(&mut self.line).is_ok() && self.line.ends_with('\n') {
            if let Some(entry) = AuditEntry::parse(&std::mem::take(&mut self.line)) {
                note(&mut world.history(), &entry);
            }
        }
    }
}

fn note(history: &mut History, entry: &AuditEntry) {
    let replica = REPLICAS.iter().position(|user| *user == entry.user).expect("a replica's entry");
    let request = &entry.raw["requestObject"];
    let at = time_of(&entry.raw["requestReceivedTimestamp"]);
    let version =
        |holder: &Value| Some(history.ordered(text(&holder["resourceVersion"]).parse().ok()?, at));
    // A create that was refused before it was read has no name.
    let is_election = entry.name == LEASE || entry.name.is_empty();
    let kind = match (entry.resource.as_str(), entry.verb.as_str()) {
        ("leases", _) if is_election => {
            let identity = text(&request["spec"]["holderIdentity"]);
            if !identity.is_empty() && identity != UNKNOWN_HOLDER {
                history.identities.insert(identity.to_owned(), replica);
            }
            return;
        }
        // A request that was refused before it was read is logged without its body.
        _ if request.is_null() && entry.code >= 400 => WriteKind::Object,
        ("nodes", "delete") => WriteKind::NodeDelete {
            based_on: version(&request["preconditions"]),
            carries_uid: request["preconditions"]["uid"].is_string(),
        },
        ("nodes" | "nodes/status", _) => {
            let based_on = version(&request["metadata"]);
            let result = version(&entry.raw["responseObject"]["metadata"]);
            WriteKind::NodePatch {
                based_on,
                assigns_range: ["podCIDR", "podCIDRs"]
                    .iter()
                    .any(|key| !request["spec"][key].is_null()),
                result,
            }
        }
        _ => WriteKind::Object,
    };
    let what = format!("{} {} {} ({})", entry.verb, entry.resource, entry.name, entry.code);
    history.writes.push(Write { replica, at, what, kind });
}
