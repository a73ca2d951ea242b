//! Components that are not built in: those in `fixtures/` and in `plugins/examples/`.

use std::path::Path;

use parking_lot::Mutex;
use wasm_ccm_toolchain::build_member;

pub const TARGET_DIR: &str = env!("WASM_CCM_PLUGIN_TARGET_DIR");

/// Builds the package `wasm-ccm-NAME`.
pub async fn component(name: &'static str) -> Vec<u8> {
    // Cargo links its output anew on every run, so nobody may be reading it meanwhile.
    static BUILDING: Mutex<()> = Mutex::new(());
    let build = move || {
        let _turn = BUILDING.lock();
        build_member(crate::support::repository(), Path::new(TARGET_DIR), name, "plugin-dev")
    };
    tokio::task::spawn_blocking(build).await.unwrap().unwrap()
}
