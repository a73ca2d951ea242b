//! Which plugins run: their sources, their trial before a swap, and their last good versions.

pub mod by_flag;
pub mod canary;
mod keeper;
pub mod load;
pub mod manifest;
mod metrics;
pub mod registry;
pub mod saved;
pub mod set;
mod slot;
pub mod sources;
pub mod status;
pub mod trial;
pub mod version;
