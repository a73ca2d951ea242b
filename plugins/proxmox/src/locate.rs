//! Decides which VM a Node is, or that there is none.

use std::cell::OnceCell;

use wasm_ccm_sdk::lookup::{Lookup, Proof};
use wasm_ccm_sdk::provider_id::ProviderId;
use wasm_ccm_sdk::system_uuid::SystemUuid;
use wasm_ccm_sdk::{Absence, Failure, Instance, Node, Query, Verdict};

use crate::api::{Guest, Region};
use crate::config::Config;
use crate::identity::{self, VmId};
use crate::search::{self, Outcome};
use crate::smbios::Smbios;
use crate::{describe, evidence};

/// A Node's VM.
pub struct Located<'a> {
    pub region: Region<'a>,
    pub vm: Guest,
    pub smbios: Smbios,
}

/// A region and a VM ID.
type Place<'a> = (Region<'a>, u32);
type Found<'a> = Result<Option<Located<'a>>, Failure>;

/// The search for one Node.
struct Finder<'a> {
    config: &'a Config,
    query: &'a Query,
    node: &'a Node,
    /// The other guest that was found at the Node's VM ID.
    taken_by: OnceCell<String>,
}

pub fn verdict(config: &Config, query: &Query, node: &Node) -> Verdict {
    Finder { config, query, node, taken_by: OnceCell::new() }.verdict(node)
}

impl Lookup for Finder<'_> {
    type Id = VmId;

    fn is_mine(&self, node: &Node) -> bool {
        self.query.alone || ProviderId::of(node).own().is_none_or(|id| self.place(&id).is_ok())
    }

    /// A numbered ID decides, whatever the VM is called. The UUID only shows a reused VM ID.
    fn by_id(&self, node: &Node, id: &VmId) -> Result<Option<Instance>, Failure> {
        let place = self.place(id)?;
        self.describe(match id {
            VmId::Uuid(uuid) => self.by_uuid(*uuid, place)?,
            VmId::Numbered { .. } => self.inspect(place, &identity::uuids(node))?,
        })
    }

    fn without_id(&self, node: &Node) -> Result<Option<Instance>, Failure> {
        let Some(uuid) = SystemUuid::parse(&node.system_uuid) else { return Ok(None) };
        self.describe(self.by_uuid(uuid, None)?)
    }

    fn prove_gone(&self, node: &Node, id: &VmId) -> Result<Proof, Failure> {
        // Rights may hide single VMs from any search, so only a known VM ID can be shown to be gone.
        let Some((region, vmid)) = self.place(id)? else {
            return self.absence(node).map(Proof::Unproved);
        };
        let proof = match self.taken_by.get() {
            Some(by) => evidence::id_is_reused(region, vmid, by, &self.earlier_hosts())?,
            None => evidence::id_is_free(region, vmid, &self.earlier_hosts())?,
        };
        // A mistyped ID, or a VM restored under another, is no reason to delete a Node.
        if let (VmId::Numbered { .. }, Some(uuid)) = (id, identity::uuids(node).first())
            && let Outcome::Found(other) = search::by_uuid(self.config, self.query, node, *uuid)?
        {
            return Err(Failure::permanent(format!(
                "{proof}, but this Node's UUID belongs to {}: delete the Node and restart its \
                 kubelet, so that it registers with that ID",
                identity::numbered_id(other.region.0, other.vm.vmid)
            )));
        }
        Ok(Proof::Gone(proof))
    }

    fn absence(&self, node: &Node) -> Result<Absence, Failure> {
        match (ProviderId::of(node), SystemUuid::parse(&node.system_uuid)) {
            (ProviderId::Own(VmId::Uuid(uuid)), _) | (_, Some(uuid)) => {
                evidence::absence(self.config, self.query, uuid)
            }
            _ => Ok(Absence::incomplete(
                "the Node reports no systemUUID to search for: give its VM a UUID under Options, \
                 SMBIOS settings, or pass the kubelet --provider-id=proxmox://REGION/VMID",
            )),
        }
    }
}

impl<'a> Finder<'a> {
    /// Where a numbered ID says that the VM is, or where the one with a UUID was last found.
    fn place(&self, id: &VmId) -> Result<Option<Place<'a>>, Failure> {
        let VmId::Numbered { region, vmid } = id else {
            let last = identity::last_place(self.node);
            return Ok(last.and_then(|(name, vmid)| Some((self.config.region(name)?, vmid))));
        };
        match self.config.region(region) {
            Some(region) => Ok(Some((region, *vmid))),
            None => Err(Failure::permanent(format!(
                "the provider ID names the region {region:?}: add it to `clusters` in the config"
            ))),
        }
    }

    fn by_uuid(&self, uuid: SystemUuid, place: Option<Place<'a>>) -> Found<'a> {
        let in_place = self.inspect(place, &[uuid]);
        if matches!(in_place, Ok(Some(_))) {
            return in_place;
        }
        match search::by_uuid(self.config, self.query, self.node, uuid)? {
            Outcome::Found(located) => Ok(Some(*located)),
            Outcome::Incomplete(gap) => {
                Err(gap.context(format!("the search for the UUID {uuid} is incomplete")))
            }
            Outcome::NotListed => in_place,
        }
    }

    /// The VM at that place, unless it is not listed or is another guest.
    fn inspect(&self, place: Option<Place<'a>>, uuids: &[SystemUuid]) -> Found<'a> {
        let Some((region, vmid)) = place else { return Ok(None) };
        let guests = region.guests(self.query.max_age())?;
        let Some(vm) = guests.into_iter().find(|guest| guest.vmid == vmid) else { return Ok(None) };
        if !vm.is_vm() {
            // A kubelet may run in a container, whose UUID is its host's. Only a VM seen before counts.
            return match self.node.instance_id {
                Some(_) => self.taken("a container".to_owned()),
                None => Err(Failure::permanent(format!(
                    "guest {vmid} in region {region} is a container: only QEMU VMs can be nodes"
                ))),
            };
        }
        let smbios = region.smbios(&[&vm]).remove(0)?;
        match smbios.uuid {
            _ if uuids.is_empty() => Ok(Some(Located { region, vm, smbios })),
            Some(uuid) if uuids.iter().any(|own| own.is_same_machine(uuid)) => {
                Ok(Some(Located { region, vm, smbios }))
            }
            Some(uuid) => self.taken(format!("{:?}, which has the other UUID {uuid}", vm.name)),
            None => Err(Failure::retryable(format!(
                "VM {vmid} in region {region} has no UUID in its SMBIOS settings, while this Node \
                 has one, so it may be another VM that is still being created"
            ))),
        }
    }

    fn taken(&self, by: String) -> Found<'a> {
        self.taken_by.get_or_init(|| by);
        Ok(None)
    }

    /// The hosts that the Node's zone labels name.
    fn earlier_hosts(&self) -> Vec<&str> {
        if self.config.zone_from_ha_group {
            return Vec::new();
        }
        let keys = [describe::ZONE_LABEL, "topology.kubernetes.io/zone"];
        keys.into_iter().filter_map(|key| self.node.label(key)).collect()
    }

    fn describe(&self, vm: Option<Located>) -> Result<Option<Instance>, Failure> {
        vm.map(|vm| describe::instance(self.config, self.query, self.node, &vm)).transpose()
    }
}
