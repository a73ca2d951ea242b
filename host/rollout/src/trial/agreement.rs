//! What two versions of a provider must agree on, since it is permanent or carries traffic. No I/O.

use wasm_ccm_base::intern::Text;
use wasm_ccm_controllers::desired_state::disruptions::{changes_internal_ip, internal_ips};
use wasm_ccm_controllers::desired_state::shadow::ShadowResult;
use wasm_ccm_kube::node::{Address, Node, keys};

/// The first difference, in words. A value that the Node already has, in `actual`, is never one.
pub fn difference(was: &ShadowResult, would_be: &ShadowResult, actual: &Node) -> Option<String> {
    let (old, new) = (was.resolution.claim.as_ref()?, would_be.resolution.claim.as_ref()?);
    let differs = |what, old: Option<&Text>, new: Option<&Text>, actual: Option<&Text>| {
        let old = old.filter(|old| Some(*old) != new && (new.is_none() || new != actual))?;
        Some(match new {
            Some(new) => format!("the {what} {new:?}, where the running version gives {old:?}"),
            None => format!("no {what}, where the running version gives {old:?}"),
        })
    };
    // A lifecycle provider is added for the sake of its provider IDs.
    let is_added = old.lifecycle_provider.is_none() && new.lifecycle_provider.is_some();
    let id = if is_added { None } else { Some(&old.machine.provider_id) };
    let (old, new) = (&old.machine, &new.machine);
    let label = |keys: [&str; 2]| actual.labels.get(keys[0]);
    differs("provider ID", id, Some(&new.provider_id), actual.provider_id.as_ref())
        .or_else(|| differs("zone", old.zone.as_ref(), new.zone.as_ref(), label(keys::ZONE)))
        .or_else(|| {
            differs("region", old.region.as_ref(), new.region.as_ref(), label(keys::REGION))
        })
        .or_else(|| addresses(was, would_be, actual))
}

fn addresses(was: &ShadowResult, would_be: &ShadowResult, actual: &Node) -> Option<String> {
    let mismatch =
        |it: &ShadowResult| it.notes.iter().find(|it| it.reason == "InvalidNodeIP").cloned();
    if let (None, Some(note)) = (mismatch(was), mismatch(would_be)) {
        return Some(format!("addresses that its kubelet contradicts ({})", note.message));
    }
    let old: &[Address] = was.resolution.desired.addresses.as_ref()?;
    let new: &[Address] = would_be.resolution.desired.addresses.as_ref()?;
    let restores = internal_ips(new) == internal_ips(&actual.addresses);
    (changes_internal_ip(old, new) && !restores).then(|| {
        let (new, old) = (internal_ips(new), internal_ips(old));
        format!("the InternalIPs {new:?}, where the running version gives {old:?}")
    })
}
