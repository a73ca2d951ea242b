//! The wasm-ccm host.
