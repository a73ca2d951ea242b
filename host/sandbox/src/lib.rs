//! Runs plugins. No other crate names `wasmtime`.
//!
//! Code becomes [`Compiled`] through a [`Sandbox`], and a [`Plugin`] once it has a config and a grant.

mod bindings;
mod call;
mod clock;
pub mod compiler;
mod disk;
mod engine;
mod environment;
mod exceeded;
mod lists;
mod log;
mod memory;
mod plugin;
mod sanitize;
mod scheduler;
mod secrets;
mod shared;
mod wasmtime_config;

pub use call::Inputs;
pub use call::compiled::{Compiled, Exports};
pub use engine::Sandbox;
pub use plugin::Plugin;
pub use plugin::scripted::Snapshot;
