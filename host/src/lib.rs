//! The wasm-ccm host: a cloud-controller-manager whose providers and policies are WebAssembly components.
//!
//! `docs/architecture.md` is the map of these modules.

pub mod config;

pub mod endpoints;

pub mod fence;

pub mod sandbox;

pub mod text;
