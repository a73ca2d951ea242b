//! Which version of each plugin runs: its trial before a swap, its canary, and its last good versions.

mod metrics;
pub mod registry;
pub mod saved;
mod slot;
pub mod sources;
mod status;
mod supervisor;
pub mod trial;
