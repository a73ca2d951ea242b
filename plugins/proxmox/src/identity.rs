//! What a Node says about which VM it is.

use wasm_ccm_sdk::Node;
use wasm_ccm_sdk::provider_id::MachineId;
use wasm_ccm_sdk::system_uuid::SystemUuid;

use crate::describe::{REGION_LABEL, VMID_ANNOTATION};

#[derive(Debug, PartialEq)]
pub enum VmId {
    Numbered {
        region: String,
        vmid: u32,
    },
    /// The form of Cluster API's Proxmox provider.
    Uuid(SystemUuid),
}

impl MachineId for VmId {
    const SCHEMES: &[&str] = &["proxmox"];
    const FORM: &str = "proxmox://REGION/VMID or proxmox://UUID";

    fn parse(_scheme: &str, rest: &str) -> Option<Self> {
        match rest.split_once('/') {
            Some((region, vmid)) => {
                Some(Self::Numbered { region: region.into(), vmid: vmid.parse().ok()? })
            }
            None => SystemUuid::parse(rest).map(Self::Uuid),
        }
    }
}

pub fn numbered_id(region: &str, vmid: u32) -> String {
    format!("proxmox://{region}/{vmid}")
}

pub fn uuid_id(uuid: SystemUuid) -> String {
    format!("proxmox://{uuid}")
}

/// The UUIDs that a VM may have to count as this Node's: the kubelet's, and the one first seen.
pub fn uuids(node: &Node) -> Vec<SystemUuid> {
    let texts = [Some(&node.system_uuid), node.instance_id.as_ref()];
    texts.into_iter().flatten().filter_map(|text| SystemUuid::parse(text)).collect()
}

/// The region and VM ID at which a Node with a UUID for its provider ID was last found.
pub fn last_place(node: &Node) -> Option<(&str, u32)> {
    let region =
        node.label(REGION_LABEL).or_else(|| node.label("topology.kubernetes.io/region"))?;
    Some((region, node.annotation(VMID_ANNOTATION)?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use wasm_ccm_sdk::provider_id::ProviderId::{self, Foreign, Malformed, Own};

    use super::*;

    #[test]
    fn both_forms_read_back_and_damaged_ones_are_never_foreign() {
        let parse = ProviderId::<VmId>::parse;
        let mut random = fastrand::Rng::with_seed(1);
        let uuid = SystemUuid::parse("00112233-4455-6677-8899-aabbccddeeff").unwrap();
        assert_eq!(parse(&uuid_id(uuid)), Own(VmId::Uuid(uuid)));
        assert_eq!(parse("talos://nocloud/10.0.0.5"), Foreign);
        for _ in 0..500 {
            let region: String = (0..random.usize(1..9)).map(|_| random.alphanumeric()).collect();
            let vmid = random.u32(..);
            let id = numbered_id(&region, vmid);
            assert_eq!(parse(&id), Own(VmId::Numbered { region, vmid }));
            let damaged =
                format!("{id}{}", ["/", "x", " ", "/1", "99999999999"][random.usize(..5)]);
            assert_eq!(parse(&damaged), Malformed, "{damaged}");
        }
    }
}
