//! The plugins that the build compiled from `plugins/` into this binary.

pub mod provider;

use wasm_ccm_plugins::builtin::Builtin;

pub static BUILTINS: &[Builtin] = include!(concat!(env!("OUT_DIR"), "/builtin.rs"));

/// `wit/` and `sdk/`, by their paths in the repository, for `plugin new`.
pub static SDK_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sdk_files.rs"));

#[cfg(test)]
#[path = "../../sdk/src/taints.rs"]
mod sdk_taints;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn plugins_know_the_very_taints_that_the_host_reserves() {
        let reserved = BTreeSet::from(wasm_ccm_kube::node::keys::SYSTEM_TAINTS);
        assert_eq!(BTreeSet::from(super::sdk_taints::RESERVED), reserved);
    }
}
