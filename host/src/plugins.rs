//! Which plugins run: their sources, their trial before a swap, and their last good versions.

mod by_flag;
pub mod load;
pub mod manifest;
mod metrics;
pub mod registry;
pub mod saved;
pub mod set;
mod slot;
pub mod trial;
pub mod version;
