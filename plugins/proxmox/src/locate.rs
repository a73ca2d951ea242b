//! Decides which VM a Node is, or that there is none.

use wasm_ccm_sdk::system_uuid::SystemUuid;
use wasm_ccm_sdk::{Failure, Node, Query, Verdict};

use crate::api::{Guest, Region};
use crate::config::Config;
use crate::identity::{self, ProviderId};
use crate::search::{self, Outcome};
use crate::smbios::Smbios;
use crate::{describe, evidence};

/// A Node's VM.
pub struct Located<'a> {
    pub region: Region<'a>,
    pub vm: Guest,
    pub smbios: Smbios,
}

/// What is at a VM ID.
enum Slot<'a> {
    Own(Box<Located<'a>>),
    /// The list does not show it.
    Unlisted,
    /// Another guest, as described.
    Taken(String),
}

struct Lookup<'a> {
    config: &'a Config,
    query: &'a Query,
    node: &'a Node,
}

pub fn verdict(config: &Config, query: &Query, node: &Node) -> Result<Verdict, Failure> {
    let lookup = Lookup { config, query, node };
    match node.provider_id.as_deref().map(ProviderId::parse).transpose()? {
        Some(ProviderId::Foreign) => Ok(Verdict::NotMine),
        Some(ProviderId::Numbered { region, vmid }) => match config.region(region) {
            Some(region) => lookup.by_number(region, vmid),
            None if !query.alone => Ok(Verdict::NotMine),
            None => Err(Failure::permanent(format!(
                "the provider ID names the region {region:?}: add it to `clusters` in the config"
            ))),
        },
        Some(ProviderId::Uuid(uuid)) => {
            let place = identity::last_place(node);
            lookup.by_uuid(uuid, place.and_then(|(name, vmid)| Some((config.region(name)?, vmid))))
        }
        None => match SystemUuid::parse(&node.system_uuid) {
            Some(uuid) => lookup.by_uuid(uuid, None),
            None => Ok(Verdict::not_seen(
                "the Node reports no systemUUID to search for: give its VM a UUID under Options, \
                 SMBIOS settings, or pass the kubelet --provider-id=proxmox://REGION/VMID",
            )),
        },
    }
}

impl<'a> Lookup<'a> {
    /// The provider ID decides, whatever the VM is called. The UUID only shows a reused VM ID.
    fn by_number(&self, region: Region<'a>, vmid: u32) -> Result<Verdict, Failure> {
        let uuids = identity::uuids(self.node);
        let proof = match self.inspect(region, vmid, &uuids)? {
            Slot::Own(located) => return self.found(&located),
            Slot::Unlisted => evidence::id_is_free(region, vmid, &self.earlier_hosts())?,
            Slot::Taken(by) => evidence::id_is_reused(region, vmid, &by, &self.earlier_hosts())?,
        };
        // A mistyped ID, or a VM restored under another, is no reason to delete a Node.
        if let Some(uuid) = uuids.first()
            && let Outcome::Found(other) = self.search(*uuid)?
        {
            return Err(Failure::permanent(format!(
                "{proof}, but this Node's UUID belongs to {}: delete the Node and restart its \
                 kubelet, so that it registers with that ID",
                identity::numbered_id(other.region.0, other.vm.vmid)
            )));
        }
        Ok(Verdict::Gone(proof))
    }

    fn by_uuid(
        &self,
        uuid: SystemUuid,
        place: Option<(Region<'a>, u32)>,
    ) -> Result<Verdict, Failure> {
        let slot = match place.map(|(region, vmid)| self.inspect(region, vmid, &[uuid])) {
            Some(Ok(Slot::Own(located))) => return self.found(&located),
            other => other,
        };
        match self.search(uuid)? {
            Outcome::Found(located) => return self.found(&located),
            Outcome::Incomplete(gap) => {
                return Err(gap.context(format!("the search for the UUID {uuid} is incomplete")));
            }
            Outcome::NotListed => {}
        }
        // Rights may hide single VMs from any search, so only a known VM ID can be shown to be gone.
        match place.zip(slot.transpose()?) {
            Some(((region, vmid), Slot::Taken(by))) => {
                evidence::id_is_reused(region, vmid, &by, &self.earlier_hosts()).map(Verdict::Gone)
            }
            Some(((region, vmid), _)) => {
                evidence::id_is_free(region, vmid, &self.earlier_hosts()).map(Verdict::Gone)
            }
            None => evidence::absence(self.config, self.query, uuid),
        }
    }

    fn inspect(
        &self,
        region: Region<'a>,
        vmid: u32,
        uuids: &[SystemUuid],
    ) -> Result<Slot<'a>, Failure> {
        let guests = region.guests(self.query.max_age())?;
        let Some(vm) = guests.into_iter().find(|guest| guest.vmid == vmid) else {
            return Ok(Slot::Unlisted);
        };
        if !vm.is_vm() {
            // A kubelet may run in a container, whose UUID is its host's. Only a VM seen before counts.
            return match self.node.instance_id {
                Some(_) => Ok(Slot::Taken("a container".to_owned())),
                None => Err(Failure::permanent(format!(
                    "guest {vmid} in region {region} is a container: only QEMU VMs can be nodes"
                ))),
            };
        }
        let smbios = region.smbios(&[&vm]).remove(0)?;
        match smbios.uuid {
            _ if uuids.is_empty() => Ok(Slot::Own(Box::new(Located { region, vm, smbios }))),
            Some(uuid) if uuids.iter().any(|own| own.is_same_machine(uuid)) => {
                Ok(Slot::Own(Box::new(Located { region, vm, smbios })))
            }
            Some(uuid) => {
                Ok(Slot::Taken(format!("{:?}, which has the other UUID {uuid}", vm.name)))
            }
            None => Err(Failure::retryable(format!(
                "VM {vmid} in region {region} has no UUID in its SMBIOS settings, while this Node \
                 has one, so it may be another VM that is still being created"
            ))),
        }
    }

    /// The hosts that the Node's zone labels name.
    fn earlier_hosts(&self) -> Vec<&str> {
        if self.config.zone_from_ha_group {
            return Vec::new();
        }
        let keys = [describe::ZONE_LABEL, "topology.kubernetes.io/zone"];
        keys.into_iter().filter_map(|key| self.node.label(key)).collect()
    }

    fn search(&self, uuid: SystemUuid) -> Result<Outcome<'a>, Failure> {
        search::by_uuid(self.config, self.query, self.node, uuid)
    }

    fn found(&self, located: &Located) -> Result<Verdict, Failure> {
        describe::instance(self.config, self.query, self.node, located).map(Verdict::Found)
    }
}
