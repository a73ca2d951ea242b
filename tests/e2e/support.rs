//! What every end-to-end test starts from: the harness, bound to the binary that Cargo just built.

pub use wasm_ccm_harness::*;
