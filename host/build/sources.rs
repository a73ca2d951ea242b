//! What a built-in plugin is made from.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use sha2::{Digest, Sha256};

const SDK: [&str; 3] = ["wit", "sdk/Cargo.toml", "sdk/src"];
/// Code that some built-in plugins share.
const LIBRARIES: &str = "plugins/lib";

pub fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

/// A digest of the plugin's sources and dependencies. Cargo is told to watch all of them.
pub fn fingerprint(root: &Path, plugin: &str) -> anyhow::Result<String> {
    let mut hash = Sha256::new();
    let own = format!("plugins/{plugin}");
    let mut parts = [&SDK[..], &[own.as_str()]].concat();
    if fs::read_to_string(root.join(&own).join("Cargo.toml"))?.contains("\"../lib/") {
        parts.push(LIBRARIES);
    }
    for file in files(root, &parts)? {
        let content = fs::read(root.join(&file)).with_context(|| file.display().to_string())?;
        hash.update(file.as_os_str().as_encoded_bytes());
        hash.update(Sha256::digest(content));
    }
    let read = |name| {
        watch(&root.join(name));
        fs::read_to_string(root.join(name))
    };
    // The list of members comes first, and has no bearing on any of them.
    let manifest = read("Cargo.toml")?;
    hash.update(manifest.split_once("[workspace.package]").map_or(&*manifest, |(_, rest)| rest));
    for entry in locked_packages(&read("Cargo.lock")?, &format!("wasm-ccm-{plugin}")) {
        hash.update(entry);
    }
    Ok(format!("{:x}", hash.finalize()))
}

/// A Rust expression that embeds the SDK's files and the contract, each with its path.
pub fn sdk_table(root: &Path) -> anyhow::Result<String> {
    let mut table = String::new();
    for file in files(root, &SDK)? {
        table += &format!("({file:?}, include_str!({:?})),", root.join(&file));
    }
    Ok(format!("&[{table}]"))
}

/// The files at or under these paths, relative to `root`.
fn files(root: &Path, parts: &[&str]) -> anyhow::Result<BTreeSet<PathBuf>> {
    parts.iter().for_each(|part| watch(&root.join(part)));
    let mut found = BTreeSet::new();
    let mut unseen: Vec<_> = parts.iter().map(PathBuf::from).collect();
    while let Some(relative) = unseen.pop() {
        let path = root.join(&relative);
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                let name = entry?.file_name();
                // Editors and file managers leave hidden files about.
                if !name.as_encoded_bytes().starts_with(b".") {
                    unseen.push(relative.join(name));
                }
            }
        } else {
            found.insert(relative);
        }
    }
    Ok(found)
}

/// The lock file's entries for `package` and for every version of all that it depends on.
fn locked_packages<'a>(lock: &'a str, package: &'a str) -> BTreeSet<&'a str> {
    let mut found = BTreeSet::new();
    let mut wanted = vec![package];
    while let Some(name) = wanted.pop() {
        let heading = format!("name = \"{name}\"");
        for entry in lock.split("[[package]]").map(str::trim) {
            if entry.starts_with(&heading) && found.insert(entry) {
                let dependencies = entry.lines().filter_map(|line| line.strip_prefix(" \""));
                wanted.extend(dependencies.filter_map(|line| line.split([' ', '"']).next()));
            }
        }
    }
    found
}
