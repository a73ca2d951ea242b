//! What a built-in plugin is made from.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Context;
use sha2::{Digest, Sha256};

pub fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

/// A digest of the plugin's sources and dependencies. Cargo is told to watch all of them.
pub fn fingerprint(root: &Path, plugin: &str) -> anyhow::Result<String> {
    let mut hash = Sha256::new();
    for part in ["wit", "sdk/Cargo.toml", "sdk/src", &format!("plugins/{plugin}")] {
        watch(&root.join(part));
        add_files(&mut hash, root, Path::new(part)).with_context(|| format!("reading {part}"))?;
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

fn add_files(hash: &mut Sha256, root: &Path, relative: &Path) -> std::io::Result<()> {
    let path = root.join(relative);
    if path.is_dir() {
        let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name()));
        for name in names.collect::<std::io::Result<BTreeSet<_>>>()? {
            add_files(hash, root, &relative.join(name))?;
        }
    } else {
        hash.update(relative.as_os_str().as_encoded_bytes());
        hash.update(Sha256::digest(fs::read(path)?));
    }
    Ok(())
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
