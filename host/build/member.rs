//! Builds a plugin of this workspace from inside another run of Cargo.

use std::path::Path;

use anyhow::{Context, ensure};

use super::toolchain;

/// One plugin at a time, so that none gets the features of another's dependencies.
pub fn build(root: &Path, target_dir: &Path, name: &str, profile: &str) -> anyhow::Result<Vec<u8>> {
    let package = format!("wasm-ccm-{name}");
    let mut cargo = toolchain::cargo()?;
    cargo
        .current_dir(root)
        .args(["build", "--quiet", "--locked", "--lib", "--package", &package])
        .args(["--profile", profile, "--target", toolchain::TARGET])
        .stdout(std::io::stderr());
    // The outer Cargo holds the lock on its directories, and its flags are meant for the host.
    // Empty values, unlike missing ones, also overrule Cargo's config files.
    for variable in ["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"] {
        cargo.env(variable, target_dir);
    }
    for variable in ["CARGO_ENCODED_RUSTFLAGS", "RUSTC_WRAPPER", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env(variable, "");
    }
    for variable in ["RUSTFLAGS", "CLIPPY_ARGS", "CLIPPY_CONF_DIR"] {
        cargo.env_remove(variable);
    }
    ensure!(cargo.status().context("cannot run cargo")?.success(), "it does not compile");
    let module = format!("{}.wasm", package.replace('-', "_"));
    toolchain::wrap(&target_dir.join(toolchain::TARGET).join(profile).join(module))
}
