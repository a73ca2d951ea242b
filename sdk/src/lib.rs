//! The wasm-ccm plugin SDK.
