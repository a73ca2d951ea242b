//! What a Node says about which VM it is.

use wasm_ccm_sdk::system_uuid::SystemUuid;
use wasm_ccm_sdk::{Failure, Node};

use crate::describe::{REGION_LABEL, VMID_ANNOTATION};

const SCHEME: &str = "proxmox://";

#[derive(Debug, PartialEq)]
pub enum ProviderId<'a> {
    Numbered {
        region: &'a str,
        vmid: u32,
    },
    /// The form of Cluster API's Proxmox provider.
    Uuid(SystemUuid),
    Foreign,
}

impl<'a> ProviderId<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Failure> {
        let Some(rest) = text.strip_prefix(SCHEME) else { return Ok(Self::Foreign) };
        let parsed = match rest.split_once('/') {
            Some((region, vmid)) => vmid.parse().ok().map(|vmid| Self::Numbered { region, vmid }),
            None => SystemUuid::parse(rest).map(Self::Uuid),
        };
        parsed.ok_or_else(|| {
            Failure::permanent(format!(
                "the provider ID {text:?} is neither {SCHEME}REGION/VMID nor {SCHEME}UUID: correct \
                 what sets it, then delete the Node so that it registers again"
            ))
        })
    }
}

pub fn numbered_id(region: &str, vmid: u32) -> String {
    format!("{SCHEME}{region}/{vmid}")
}

pub fn uuid_id(uuid: SystemUuid) -> String {
    format!("{SCHEME}{uuid}")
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
    use super::*;

    #[test]
    fn both_forms_read_back_and_damaged_ones_are_never_foreign() {
        let mut random = fastrand::Rng::with_seed(1);
        let uuid = SystemUuid::parse("00112233-4455-6677-8899-aabbccddeeff").unwrap();
        assert_eq!(ProviderId::parse(&uuid_id(uuid)), Ok(ProviderId::Uuid(uuid)));
        assert_eq!(ProviderId::parse("talos://nocloud/10.0.0.5"), Ok(ProviderId::Foreign));
        for _ in 0..500 {
            let region: String = (0..random.usize(1..9)).map(|_| random.alphanumeric()).collect();
            let vmid = random.u32(..);
            let id = numbered_id(&region, vmid);
            assert_eq!(ProviderId::parse(&id), Ok(ProviderId::Numbered { region: &region, vmid }));
            let damaged =
                format!("{id}{}", ["/", "x", " ", "/1", "99999999999"][random.usize(..5)]);
            assert!(ProviderId::parse(&damaged).is_err(), "{damaged}");
        }
    }
}
