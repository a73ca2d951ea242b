//! The `plugin` commands that need no cluster: from an empty directory to a packed, tested plugin.

pub mod build;
pub mod conformance;
pub mod inspect;
pub mod new;
pub mod pack;
pub mod precompile;
mod project;
pub mod push;
pub mod test;
