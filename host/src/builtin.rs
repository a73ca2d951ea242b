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
