//! The wasm-ccm host: a cloud-controller-manager whose providers and policies are WebAssembly components.
//!
//! `docs/architecture.md` is the map of these modules.

pub mod backoff;

pub mod builtin;

pub mod cli;

pub mod cluster;

pub mod commands;

pub mod config;

pub mod election;

pub mod endpoints;

pub mod fence;

pub mod health;

pub mod logging;

pub mod metrics;

pub mod oci;

pub mod run;

pub mod sandbox;

pub mod server;

pub mod settings;

pub mod text;
