//! A plugin from its ConfigMap to a version that can be called, and the set of those that run.

pub mod builtin;
pub mod by_flag;
pub mod checked;
pub mod load;
pub mod manifest;
pub mod set;
pub mod trust;
pub mod version;
