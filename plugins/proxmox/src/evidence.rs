//! The proof that a VM is gone. A list without it is none: Proxmox thins lists by the caller's rights.

use std::collections::BTreeSet;

use serde::Deserialize;
use wasm_ccm_sdk::system_uuid::SystemUuid;
use wasm_ccm_sdk::{Absence, Failure, Query};

use crate::api::Region;
use crate::config::Config;
use crate::quorum;

pub const RIGHTS_FIX: &str = "give the credentials VM.Audit and Sys.Audit on `/` (and \
    VM.GuestAgent.Audit for guest addresses); a token with privilege separation needs them itself";

/// Shows that no guest has the ID, in words for an Event. The VM was once on one of `hosts`.
pub fn id_is_free(region: Region, vmid: u32, hosts: &[&str]) -> Result<String, Failure> {
    if !region.privileges(&format!("/vms/{vmid}"))?.has("VM.Audit") {
        return Err(Failure::unauthorized(format!(
            "VM {vmid} is not listed in region {region}, but the credentials would not see it: \
             {RIGHTS_FIX}"
        )));
    }
    // This path sees all guests whatever the rights, which may have changed since the list was read.
    let request = region.request("cluster/nextid").query("vmid", vmid);
    let reply = region.send(&request);
    if reply.as_ref().is_ok_and(|reply| reply.status == 400 && reply.text().contains("exists")) {
        return Err(Failure::retryable(format!(
            "VM {vmid} exists in region {region}, but is not listed yet"
        )));
    }
    let free: serde_json::Value = region.data(&request, reply)?;
    if free != vmid && free.as_str() != Some(&vmid.to_string()) {
        return Err(Failure::retryable(format!(
            "region {region} does not confirm that the VM ID {vmid} is free"
        )));
    }
    quorum::require(region, hosts)?;
    Ok(format!("region {region} does not list VM {vmid}, and confirms that the ID is free"))
}

/// Confirms that what was read of the guest that now has the ID is current.
pub fn id_is_reused(
    region: Region,
    vmid: u32,
    by: &str,
    hosts: &[&str],
) -> Result<String, Failure> {
    quorum::require(region, hosts)?;
    Ok(format!("the VM ID {vmid} in region {region} now belongs to {by}"))
}

/// What is known once every listed VM is known to have another UUID.
pub fn absence(config: &Config, query: &Query, uuid: SystemUuid) -> Result<Absence, Failure> {
    let mut doubt = None;
    for region in config.regions() {
        if region.privileges("/vms")?.reaches_below("VM.Audit") {
            let proof = quorum::require(region, &[]).and_then(|()| require_nothing_hidden(region));
            doubt = doubt.or(proof.err().map(|failure| failure.message));
        } else if region.guests(query.max_age())?.is_empty() {
            let message = format!("the credentials see no VM in region {region}: {RIGHTS_FIX}");
            return Err(Failure::unauthorized(message));
        } else {
            doubt = Some(format!("the credentials see only some VMs in region {region}"));
        }
    }
    Ok(match doubt {
        None => Absence::complete(format!("no Proxmox VM has the UUID {uuid}")),
        Some(doubt) => {
            Absence::incomplete(format!("no listed VM has the UUID {uuid}, but {doubt}"))
        }
    })
}

/// An ACL on one VM or pool overrides the rights that reach down from `/vms`.
fn require_nothing_hidden(region: Region) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Acl {
        path: String,
    }
    const MOST_PATHS: usize = 100;
    let doubt = |why: String| Err(Failure::unauthorized(format!("in region {region} {why}")));
    // Without it the list of ACLs is thinned too.
    if !region.privileges("/access")?.has("Sys.Audit") {
        return doubt("the credentials cannot read which ACLs might hide a VM".into());
    }
    let acls: Vec<Acl> = region.read(&region.request("access/acl"))?;
    let covers_vms = |path: &String| path.starts_with("/vms/") || path.starts_with("/pool");
    let paths: BTreeSet<String> = acls.into_iter().map(|acl| acl.path).filter(covers_vms).collect();
    if paths.len() > MOST_PATHS {
        return doubt(format!("over {MOST_PATHS} VMs and pools have ACLs that might hide a VM"));
    }
    for path in paths {
        if !region.privileges(&path)?.has("VM.Audit") {
            return doubt(format!("the credentials lack VM.Audit on {path}"));
        }
    }
    Ok(())
}
