//! Searches every cluster for a UUID. The list has no UUIDs, so each VM looked at costs a request.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wasm_ccm_sdk::cache::{self, notes};
use wasm_ccm_sdk::system_uuid::SystemUuid;
use wasm_ccm_sdk::{Failure, Node, Power, Query, clock};

use crate::api::{Guest, Region, TIMEOUT};
use crate::config::Config;
use crate::identity::numbered_id;
use crate::locate::Located;

/// How many VMs are read side by side.
const ROUND: usize = 16;
/// Below the host's default limit of requests. The next call carries on from the cache.
const READS_PER_CALL: usize = 800;
const SIGHTING_LIFETIME: Duration = Duration::from_secs(15 * 60);

pub enum Outcome<'a> {
    Found(Box<Located<'a>>),
    /// Every VM that the lists show has another UUID.
    NotListed,
    /// Not found, but something could not be read.
    Incomplete(Failure),
}

/// The UUID that a VM had when it was last read.
#[derive(Deserialize, Serialize)]
struct Sighting {
    at_ms: u64,
    uuid: Option<SystemUuid>,
}

struct Search<'a> {
    uuid: SystemUuid,
    matches: Vec<Located<'a>>,
    gap: Option<Failure>,
    reads: usize,
}

/// Fails if the UUID fits several VMs equally well.
pub fn by_uuid<'a>(
    config: &'a Config,
    query: &Query,
    node: &Node,
    uuid: SystemUuid,
) -> Result<Outcome<'a>, Failure> {
    let mut search = Search { uuid, matches: Vec::new(), gap: None, reads: 0 };
    let mut regions: Vec<Region> = config.regions().collect();
    regions.sort_by_key(|region| region.was_silent());

    let mut unlikely = Vec::new();
    for region in regions {
        let mut vms = region.guests(query.max_age()).unwrap_or_else(|failure| {
            search.gap.get_or_insert(failure);
            Vec::new()
        });
        vms.retain(|guest| guest.is_vm() && !guest.template.is_set());
        let (likely, rest): (Vec<_>, Vec<_>) =
            vms.into_iter().partition(|vm| is_named_after(vm, &node.name));
        search.read(region, &likely);
        if search.is_settled() {
            return search.finish();
        }
        unlikely.push((region, rest));
    }

    // One call at a time, so that each can skip the VMs that the one before has read.
    let _only_scanner = cache::lock("scan");
    for (region, vms) in unlikely {
        search.read(region, &worth_reading(region, vms, node, uuid));
    }
    search.finish()
}

/// `w1` fits `w1`, `W1.example` and `w1-old`, but not `w10`.
fn is_named_after(vm: &Guest, node_name: &str) -> bool {
    let short_name = node_name.split('.').next().unwrap_or(node_name);
    let name = vm.name.to_lowercase();
    name.strip_prefix(short_name).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
}

/// Those last seen with the UUID, then those never seen, then those that may have changed.
fn worth_reading(region: Region, vms: Vec<Guest>, node: &Node, uuid: SystemUuid) -> Vec<Guest> {
    let rank = |vm: &Guest| match notes::get::<Sighting>(&sighting_key(region, vm)) {
        Some(Sighting { uuid: Some(seen), .. }) if seen.is_same_machine(uuid) => Some(0),
        None => Some(1),
        // A VM has its UUID before its Node exists, so any later sighting rules it out.
        Some(Sighting { at_ms, .. }) => (at_ms <= node.created_ms).then_some(2),
    };
    let mut ranked: Vec<_> = vms.into_iter().filter_map(|vm| Some((rank(&vm)?, vm))).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, vm)| vm).collect()
}

fn sighting_key(region: Region, vm: &Guest) -> String {
    format!("sighting/{region}/{}/{}", vm.vmid, vm.name)
}

impl<'a> Search<'a> {
    fn read(&mut self, region: Region<'a>, vms: &[Guest]) {
        for round in vms.chunks(ROUND) {
            if self.is_settled() {
                return;
            }
            // Leave time for this round, and for describing what it finds.
            if self.reads + round.len() > READS_PER_CALL || clock::remaining() < 2 * TIMEOUT {
                self.gap.get_or_insert(Failure::retryable("more VMs remain to be read"));
                return;
            }
            let at_ms = clock::now_ms();
            let results = region.smbios(&round.iter().collect::<Vec<_>>());
            self.reads += round.iter().filter(|vm| vm.is_reported()).count();
            for (vm, result) in round.iter().zip(results) {
                let Ok(smbios) = result.map_err(|failure| self.gap.get_or_insert(failure)) else {
                    continue;
                };
                let sighting = Sighting { at_ms, uuid: smbios.uuid };
                notes::set(&sighting_key(region, vm), &sighting, SIGHTING_LIFETIME);
                if smbios.uuid.is_some_and(|uuid| uuid.is_same_machine(self.uuid)) {
                    self.matches.push(Located { region, vm: vm.clone(), smbios });
                }
            }
        }
    }

    /// A stopped match may be a restored backup of the running VM, which keeps the UUID.
    fn is_settled(&self) -> bool {
        self.matches.iter().any(|located| located.vm.power() == Power::Running)
    }

    fn finish(mut self) -> Result<Outcome<'a>, Failure> {
        if self.is_settled() {
            self.matches.retain(|located| located.vm.power() == Power::Running);
        } else if let Some(gap) = self.gap {
            return match self.matches.is_empty() {
                true => Ok(Outcome::Incomplete(gap)),
                false => Err(gap.context("a stopped VM has this UUID, and a running one may too")),
            };
        }
        if self.matches.len() > 1 {
            let ids = self.matches.iter().map(|it| numbered_id(it.region.0, it.vm.vmid));
            return Err(Failure::retryable(format!(
                "several VMs have the UUID {}: {}; give each its own in its SMBIOS settings",
                self.uuid,
                ids.collect::<Vec<_>>().join(", ")
            )));
        }
        Ok(self.matches.pop().map(Box::new).map_or(Outcome::NotListed, Outcome::Found))
    }
}
