//! The `wasm-ccm` program: flags, start-up, the built-in plugins, and the commands that read a cluster.
//!
//! `docs/architecture.md` shows the crates that it is made of.

pub mod builtin;
pub mod cli;
mod commands;
mod controller_manager;
mod doctor;
#[cfg(test)]
mod documented_metrics;
mod explain;
mod flags;
#[cfg(test)]
mod layering;
mod migrate;
mod objects;
mod plan;
mod query;
mod query_server;
mod read_only;
mod run;
mod server;
