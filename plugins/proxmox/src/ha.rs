//! The HA groups that a host belongs to. Proxmox VE 9 has node-affinity rules in their place.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wasm_ccm_sdk::{Failure, cache};

use crate::api::{Flag, Region};

const MAX_AGE: Duration = Duration::from_secs(60);
/// The upgrade to version 9 puts this before a group's name. Without it, zones keep their names.
const MIGRATED_PREFIX: &str = "ha-group-";

#[derive(Deserialize, Serialize)]
struct Group {
    #[serde(rename = "type")]
    kind: String,
    #[serde(rename = "group", alias = "rule")]
    name: String,
    /// Hosts with optional priorities, like `pve1:2,pve2`.
    #[serde(default)]
    nodes: String,
    #[serde(default)]
    disable: Flag,
    #[serde(default)]
    affinity: String,
}

/// In alphabetical order.
pub fn groups_of(region: Region, host: &str, max_age: Duration) -> Result<Vec<String>, Failure> {
    let groups = cache::shared(&format!("ha/{region}"), max_age.min(MAX_AGE), || read(region))?;
    let name = |group: &Group| {
        let has_host = group.nodes.split(',').any(|entry| entry.split(':').next() == Some(host));
        let name = match group.kind.as_str() {
            "group" => &group.name,
            "node-affinity" => group.name.strip_prefix(MIGRATED_PREFIX).unwrap_or(&group.name),
            _ => return None,
        };
        (has_host && !group.disable.is_set() && group.affinity != "negative")
            .then(|| name.to_owned())
    };
    let mut names: Vec<String> = groups.iter().filter_map(name).collect();
    names.sort();
    names.dedup();
    Ok(names)
}

fn read(region: Region) -> Result<Vec<Group>, Failure> {
    let request = region.request("cluster/ha/groups");
    let reply = region.send(&request);
    // 500 once the groups have become rules, 501 once the path is gone.
    if reply.as_ref().is_ok_and(|reply| matches!(reply.status, 500 | 501)) {
        return region.read(&region.request("cluster/ha/rules"));
    }
    region.data(&request, reply)
}
