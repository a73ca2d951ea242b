//! The HA groups that a host belongs to. Proxmox VE 9 has node-affinity rules in their place.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wasm_ccm_sdk::{Failure, cache};

use crate::api::{Flag, Region, or_default};
use crate::config::Config;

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
    #[serde(default, deserialize_with = "or_default")]
    nodes: String,
    #[serde(default)]
    disable: Flag,
    #[serde(default, deserialize_with = "or_default")]
    affinity: String,
}

impl Group {
    /// `None` for a rule of another kind.
    fn name(&self) -> Option<&str> {
        match self.kind.as_str() {
            "group" => Some(&self.name),
            "node-affinity" => Some(self.name.strip_prefix(MIGRATED_PREFIX).unwrap_or(&self.name)),
            _ => None,
        }
    }

    fn holds(&self, host: &str) -> bool {
        let lists_host = self.nodes.split(',').any(|entry| entry.split(':').next() == Some(host));
        lists_host && !self.disable.is_set() && self.affinity != "negative"
    }
}

#[derive(Deserialize, Serialize)]
struct Listing {
    groups: Vec<Group>,
    are_rules: bool,
}

/// In alphabetical order. `earlier` are the groups that the host was last known to be in.
pub fn groups_of(
    config: &Config,
    region: Region,
    host: &str,
    earlier: &[&str],
    max_age: Duration,
) -> Result<Vec<String>, Failure> {
    if let Some(groups) = config.ha_groups.get(region.0) {
        let holding = groups.iter().filter(|(_, hosts)| hosts.iter().any(|it| it == host));
        return Ok(holding.map(|(name, _)| name.clone()).collect());
    }
    let Listing { groups, are_rules } =
        cache::shared(&format!("ha/{region}"), max_age.min(MAX_AGE), || read(region))?;
    let mut names: Vec<&str> =
        groups.iter().filter(|it| it.holds(host)).filter_map(Group::name).collect();
    // A rule exists only while it has resources, so the upgrade drops every group that has none.
    if are_rules {
        names.extend(earlier.iter().filter(|name| groups.iter().all(|it| it.name() != Some(name))));
    }
    names.sort_unstable();
    names.dedup();
    Ok(names.into_iter().map(str::to_owned).collect())
}

fn read(region: Region) -> Result<Listing, Failure> {
    let request = region.request("cluster/ha/groups");
    let reply = region.send(&request);
    // 500 once the groups have become rules, 501 once the path is gone.
    if reply.as_ref().is_ok_and(|reply| matches!(reply.status, 500 | 501)) {
        let groups = region.read(&region.request("cluster/ha/rules"))?;
        return Ok(Listing { groups, are_rules: true });
    }
    Ok(Listing { groups: region.data(&request, reply)?, are_rules: false })
}
