//! Builds the plugins in `plugins/` as components, for `src/builtin.rs` to embed with each
//! `provider.yaml`, and lists the SDK's files for `plugin new`.
//!
//! `WASM_CCM_BUILTINS=NAME,NAME` embeds only those; when it is empty none is built, which suits
//! linting. `WASM_CCM_PLUGIN_TARGET_DIR` moves the plugins' own target directory.

#[path = "build/sources.rs"]
mod sources;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Context;
use sha2::{Digest, Sha256};
use wasm_ccm_toolchain::build_member;

fn main() -> anyhow::Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let host = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let builder = Builder {
        root: host.parent().context("the host lies outside its workspace")?,
        target_dir: setting("WASM_CCM_PLUGIN_TARGET_DIR")
            .map_or_else(|| beside(&out), PathBuf::from),
        release: env::var("PROFILE")? == "release",
    };

    // The tests build their own plugins there too.
    println!("cargo::rustc-env=WASM_CCM_PLUGIN_TARGET_DIR={}", builder.target_dir.display());
    fs::write(out.join("sdk_files.rs"), sources::sdk_table(builder.root)?)?;

    let all = builder.names()?;
    let mut providers = String::new();
    for name in &all {
        let path = builder.root.join(format!("plugins/{name}/provider.yaml"));
        if path.exists() {
            providers += &format!("({name:?}, include_str!({path:?})),");
        }
    }
    fs::write(out.join("providers.rs"), format!("&[{providers}]"))?;

    let chosen = setting("WASM_CCM_BUILTINS");
    let names = chosen.map_or(all, |it| it.split_terminator(',').map(str::to_owned).collect());
    let mut components = String::new();
    for name in &names {
        let component = builder.component(name).with_context(|| format!("plugins/{name}"))?;
        let (path, digest) = (out.join(format!("{name}.wasm")), Sha256::digest(&component));
        fs::write(&path, component)?;
        let marks = builder.root.join(format!("plugins/{name}/config-marks"));
        let marks = if marks.exists() { fs::read_to_string(marks)? } else { String::new() };
        components += &format!(
            "Builtin {{ name: {name:?}, component: include_bytes!({path:?}), digest: \"sha256:{digest:x}\", config_marks: {marks:?} }},"
        );
    }
    Ok(fs::write(out.join("builtin.rs"), format!("&[{components}]"))?)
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
            return build_member(self.root, &self.target_dir, name, "plugin");
        }
        let kept = self.target_dir.join("components");
        let path = kept.join(format!("{name}-{sources}.wasm"));
        fs::read(&path).or_else(|_| {
            let component = build_member(self.root, &self.target_dir, name, "plugin-dev")?;
            let draft = path.with_extension(std::process::id().to_string());
            fs::create_dir_all(&kept)?;
            fs::write(&draft, &component)?;
            fs::rename(&draft, &path)?;
            Ok(component)
        })
    }
}
