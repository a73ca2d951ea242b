//! The binary as users get it. `./dev verify` runs this with release builds, named by `WASM_CCM_PACKAGED`.

use std::path::{Path, PathBuf};

use wasm_ccm_sim::talos::{Machine, Talos};

use crate::support::*;

async fn unpacked_tarball(directory: &Path) -> PathBuf {
    let archive =
        Cmd::new(repository().join("scripts/tarball.sh")).arg(BINARY).arg(directory).ok().await;
    assert!(
        archive.contains(concat!("/wasm-ccm-", env!("CARGO_PKG_VERSION"), "-linux-")),
        "{archive}"
    );
    tool("tar")
        .args(["--extract", "--strip-components=1", "--file", archive.trim()])
        .current_dir(directory)
        .ok()
        .await;
    assert!(directory.join("LICENSE").is_file() && directory.join("docs/install.md").is_file());
    // Spares a debug build the slow compilation.
    std::fs::create_dir_all(plugin_cache(BINARY)).unwrap();
    std::os::unix::fs::symlink(plugin_cache(BINARY), plugin_cache(directory.join("wasm-ccm")))
        .unwrap();
    directory.join("wasm-ccm")
}

#[tokio::test]
async fn packaged_binary_initializes_a_node_outside_the_checkout() {
    let directory = tempfile::tempdir().unwrap();
    let binary = match std::env::var_os("WASM_CCM_PACKAGED") {
        Some(binary) => binary.into(),
        None => unpacked_tarball(directory.path()).await,
    };
    let plane = ControlPlane::start().await;
    let talos = Talos::start().await.unwrap();
    talos.add(Machine::new("w1").ip("10.0.0.5").platform("metal").zone("rack-1"));
    let talosconfig = plane.dir().join("talosconfig");
    talos.write_talosconfig(&talosconfig).unwrap();
    plane.register(TestNode::new("w1").talos().ip("10.0.0.5")).await;

    let host =
        Host::builder(binary, &plane).cloud("talos", "").env("TALOSCONFIG", talosconfig).start();
    host.wait_ready().await;

    let node = plane.wait_open("w1").await;
    assert_eq!(node.provider_id(), Some("talos://metal/10.0.0.5"));
    assert_eq!(node.label("topology.kubernetes.io/zone"), Some("rack-1"));
    host.terminate().await;
}
