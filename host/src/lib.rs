//! The wasm-ccm host: a cloud-controller-manager whose providers and policies are WebAssembly components.
//!
//! `docs/architecture.md` is the map of these modules.

pub mod agenda;
pub mod backoff;
pub mod builtin;
pub mod cli;
pub mod cluster;
pub mod commands;
pub mod config;
pub mod config_map;
pub mod csr;
pub mod doctor;
pub mod election;
pub mod endpoints;
pub mod explain;
pub mod fence;
pub mod guard;
pub mod health;
pub mod install;
pub mod intern;
pub mod ipam;
pub mod leader;
pub mod ledger;
pub mod lifecycle;
pub mod logging;
pub mod metrics;
pub mod migrate;
pub mod names;
pub mod node;
pub mod nodes;
pub mod oci;
pub mod plan;
pub mod plugins;
pub mod query;
pub mod routes;
pub mod run;
pub mod sandbox;
pub mod selector;
pub mod server;
pub mod services;
pub mod settings;
#[cfg(test)]
mod testing;
pub mod text;
pub mod text_file;
pub mod tls;
