//! Turns Rust source into a component. The build script, `plugin build` and the tests use it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};

pub const TARGET: &str = "wasm32-unknown-unknown";

/// This program's directory in the user's cache.
pub fn user_cache() -> Option<PathBuf> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = set("XDG_CACHE_HOME").or_else(|| Some(set("HOME")?.join(".cache")))?;
    Some(cache.join("wasm-ccm"))
}

/// Cargo of the active toolchain if that has the target, else of the one that `./dev` installed.
pub fn cargo() -> anyhow::Result<Command> {
    let active = |variable, program: &str| env::var_os(variable).unwrap_or_else(|| program.into());
    if has_target(active("RUSTC", "rustc").as_ref()) {
        return Ok(Command::new(active("CARGO", "cargo")));
    }
    let installed = user_cache().map(|cache| cache.join("tools/bin"));
    let Some(tools) = installed.filter(|tools| has_target(&tools.join("rustc"))) else {
        bail!(
            "no Rust toolchain here can build for {TARGET}: run `rustup target add {TARGET}`, \
             or `./dev build` in a checkout of wasm-ccm, which installs one"
        );
    };
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([tools.clone()].into_iter().chain(env::split_paths(&path)))?;
    let mut cargo = Command::new(tools.join("cargo"));
    // An outer Cargo points the library path at its own toolchain.
    cargo.env("RUSTC", tools.join("rustc")).env("PATH", path).env_remove("LD_LIBRARY_PATH");
    Ok(cargo)
}

fn has_target(rustc: &Path) -> bool {
    Command::new(rustc)
        .args(["--print", "target-libdir", "--target", TARGET])
        .output()
        .is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
}

/// Wraps the core module that Cargo built.
pub fn wrap(module: &Path) -> anyhow::Result<Vec<u8>> {
    let wrap = || -> anyhow::Result<_> {
        wit_component::ComponentEncoder::default().module(&std::fs::read(module)?)?.encode()
    };
    wrap().with_context(|| format!("cannot make a component of {}", module.display()))
}

/// Builds the package `wasm-ccm-NAME` of the workspace at `root`, from inside another run of Cargo.
/// One plugin at a time, so that none gets the features of another's dependencies.
pub fn build_member(
    root: &Path,
    target_dir: &Path,
    name: &str,
    profile: &str,
) -> anyhow::Result<Vec<u8>> {
    let package = format!("wasm-ccm-{name}");
    let mut cargo = cargo()?;
    cargo
        .current_dir(root)
        .args(["build", "--quiet", "--locked", "--lib", "--package", &package])
        .args(["--profile", profile, "--target", TARGET])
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
    wrap(&target_dir.join(TARGET).join(profile).join(module))
}
