//! What every end-to-end test starts from: the harness, bound to the binary that Cargo just built.

pub use wasm_ccm_harness::*;

pub const BINARY: &str = env!("CARGO_BIN_EXE_wasm-ccm");

/// A host for this control plane, ready to be configured and started.
pub fn host(plane: &ControlPlane) -> HostBuilder<'_> {
    Host::builder(BINARY, plane)
}

/// The binary with no cluster in reach. `plane.command(wasm_ccm())` gives it the administrator's kubeconfig.
pub fn wasm_ccm() -> Cmd {
    Cmd::new(BINARY)
}
