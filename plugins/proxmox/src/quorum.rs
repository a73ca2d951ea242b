//! Whether the host that answers is up to date.
//!
//! One that is cut off from its cluster still answers, from a copy that no longer changes.

use serde::Deserialize;
use serde::de::IgnoredAny;
use wasm_ccm_sdk::Failure;

use crate::api::{Flag, Region};
use crate::evidence::RIGHTS_FIX;

/// Fails unless the answers are known to cover a VM that was once on one of `earlier_hosts`.
pub fn require(region: Region, earlier_hosts: &[&str]) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Member {
        #[serde(rename = "type")]
        kind: String,
        #[serde(default)]
        quorate: Flag,
    }
    let request = region.request("cluster/status");
    let reply = region.send(&request);
    if reply.as_ref().is_ok_and(|reply| reply.status == 403) {
        return require_hosts_online(region, earlier_hosts);
    }
    let members: Vec<Member> = region.data(&request, reply)?;
    let stale = |why| Err(Failure::retryable(format!("{why}, so its answers may be stale")));
    match members.iter().find(|member| member.kind == "cluster") {
        Some(cluster) if cluster.quorate.is_set() => Ok(()),
        None if members.len() == 1 => {
            // A member without corosync reports only itself, as a lone host does.
            let configured: Vec<IgnoredAny> =
                region.read(&region.request("cluster/config/nodes"))?;
            if configured.is_empty() {
                return Ok(());
            }
            stale(format!("corosync does not run on the host that answers for region {region}"))
        }
        _ => stale(format!("region {region} has no quorum")),
    }
}

/// Needs no privilege. Hosts that reach each other share one copy, and a host's copy has known
/// every VM that was ever on it.
fn require_hosts_online(region: Region, earlier_hosts: &[&str]) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Host {
        node: String,
        status: String,
    }
    let hosts: Vec<Host> =
        region.read(&region.request("cluster/resources").query("type", "node"))?;
    let is_online = |host: &Host| host.status == "online";
    let is_whole_cluster = hosts.len() > 1 && hosts.iter().all(is_online);
    if is_whole_cluster
        || hosts.iter().any(|it| is_online(it) && earlier_hosts.contains(&&*it.node))
    {
        return Ok(());
    }
    Err(Failure::unauthorized(format!(
        "without Sys.Audit nothing shows that the host which answers for region {region} is up to \
         date: {RIGHTS_FIX}"
    )))
}
