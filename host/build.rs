//! Builds the plugins in `plugins/` as components, for `src/builtin.rs` to embed.
//!
//! `WASM_CCM_BUILTINS=talos,rules` embeds only those; when it is empty none is built, which suits
//! linting. `WASM_CCM_PLUGIN_TARGET_DIR` moves the plugins' own target directory.

#[path = "build/sources.rs"]
mod sources;
#[path = "src/builtin/toolchain.rs"]
mod toolchain;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};

fn main() -> anyhow::Result<()> {
    println!("cargo::rustc-env=WASM_CCM_TARGET={}", env::var("TARGET")?);
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let host = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let builder = Builder {
        root: host.parent().context("the host lies outside its workspace")?,
        target_dir: setting("WASM_CCM_PLUGIN_TARGET_DIR")
            .map_or_else(|| beside(&out), PathBuf::from),
        release: env::var("PROFILE")? == "release",
    };

    let names = builder.names()?;
    let mut components = String::new();
    for name in &names {
        let component = builder.component(name).with_context(|| format!("plugins/{name}"))?;
        let (path, digest) = (out.join(format!("{name}.wasm")), Sha256::digest(&component));
        fs::write(&path, component)?;
        components += &format!("(include_bytes!({path:?}), \"sha256:{digest:x}\"),");
    }
    let table = format!(
        "pub const NAMES: &[&str] = &{names:?};\n\
         static COMPONENTS: &[(&[u8], &str)] = &[{components}];\n"
    );
    Ok(fs::write(out.join("builtin.rs"), table)?)
}

fn setting(variable: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={variable}");
    env::var(variable).ok()
}

/// `target/plugins`, for an `out` somewhere under `target/PROFILE/build`.
fn beside(out: &Path) -> PathBuf {
    let build = out.ancestors().find(|directory| directory.ends_with("build"));
    build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out).join("plugins")
}

struct Builder<'a> {
    root: &'a Path,
    target_dir: PathBuf,
    release: bool,
}

impl Builder<'_> {
    fn names(&self) -> anyhow::Result<Vec<String>> {
        if let Some(chosen) = setting("WASM_CCM_BUILTINS") {
            return Ok(chosen.split_terminator(',').map(str::to_owned).collect());
        }
        // A new plugin changes the lock file, so `plugins/` with its examples need not be watched.
        sources::watch(&self.root.join("Cargo.lock"));
        let mut names = Vec::new();
        for entry in fs::read_dir(self.root.join("plugins")).into_iter().flatten() {
            let entry = entry?;
            if entry.file_name() != "examples" && entry.path().join("Cargo.toml").exists() {
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
        names.sort();
        Ok(names)
    }

    /// A debug build reuses the component of the same sources, whatever their timestamps say.
    fn component(&self, name: &str) -> anyhow::Result<Vec<u8>> {
        let sources = sources::fingerprint(self.root, name)?;
        if self.release {
            return self.build(name, "plugin");
        }
        let kept = self.target_dir.join("components");
        let path = kept.join(format!("{name}-{sources}.wasm"));
        fs::read(&path).or_else(|_| {
            let component = self.build(name, "plugin-dev")?;
            let draft = path.with_extension(std::process::id().to_string());
            fs::create_dir_all(&kept)?;
            fs::write(&draft, &component)?;
            fs::rename(&draft, &path)?;
            Ok(component)
        })
    }

    /// One plugin at a time, so that none gets the features of another's dependencies.
    fn build(&self, name: &str, profile: &str) -> anyhow::Result<Vec<u8>> {
        let package = format!("wasm-ccm-{name}");
        let mut cargo = toolchain::cargo()?;
        cargo
            .current_dir(self.root)
            .args(["build", "--locked", "--lib", "--package", &package])
            .args(["--profile", profile, "--target", toolchain::TARGET])
            .stdout(std::io::stderr());
        // The outer Cargo holds the lock on its directories, and its flags are meant for the host.
        // Empty values, unlike missing ones, also overrule Cargo's config files.
        for variable in ["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"] {
            cargo.env(variable, &self.target_dir);
        }
        for variable in ["CARGO_ENCODED_RUSTFLAGS", "RUSTC_WRAPPER", "RUSTC_WORKSPACE_WRAPPER"] {
            cargo.env(variable, "");
        }
        for variable in ["RUSTFLAGS", "CLIPPY_ARGS", "CLIPPY_CONF_DIR"] {
            cargo.env_remove(variable);
        }
        ensure!(cargo.status().context("cannot run cargo")?.success(), "it does not compile");
        let module = format!("{}.wasm", package.replace('-', "_"));
        toolchain::wrap(&self.target_dir.join(toolchain::TARGET).join(profile).join(module))
    }
}
