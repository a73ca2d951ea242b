//! The plugins that the build compiled from `plugins/` into this binary.

pub mod drop_in;
pub mod toolchain;

use crate::sandbox::Code;

// Defines `NAMES`, and in the same order `COMPONENTS`, each with its digest.
include!(concat!(env!("OUT_DIR"), "/builtin.rs"));

/// Costs no memory until it is compiled.
pub fn code(name: &str) -> Option<Code> {
    let (_, (component, digest)) = NAMES.iter().zip(COMPONENTS).find(|(own, _)| **own == name)?;
    Some(Code::embedded(component, digest))
}

#[cfg(test)]
#[path = "../../sdk/src/taints.rs"]
mod sdk_taints;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn plugins_know_the_very_taints_that_the_host_reserves() {
        let reserved = BTreeSet::from(crate::node::keys::SYSTEM_TAINTS);
        assert_eq!(BTreeSet::from(super::sdk_taints::RESERVED), reserved);
    }
}
