//! Holds the host's crates and modules to the layers that `docs/architecture.md` shows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::builtin::provider::PROVIDERS;

fn host() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    directory.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path())
}

fn crates() -> impl Iterator<Item = PathBuf> {
    children(host()).filter(|path| path.join("Cargo.toml").exists())
}

fn name_of(path: &Path) -> String {
    path.file_stem().unwrap().to_string_lossy().into_owned()
}

/// The code of a module and of all below it, without comments.
fn code(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap_or_default();
    let own = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let below = children(&file.with_extension("")).filter(|it| it.is_file()).map(|it| code(&it));
    own.map(str::to_owned).chain(below).collect::<Vec<_>>().join("\n")
}

#[test]
fn each_crate_uses_only_what_the_manual_allows() {
    let manual = fs::read_to_string(host().join("../docs/architecture.md")).unwrap();
    for path in crates() {
        let name = name_of(&path);
        let row = manual.lines().find(|line| line.starts_with(&format!("| `{name}` |")));
        let allowed =
            row.unwrap_or_else(|| panic!("{name} has no row")).rsplit('|').nth(1).unwrap();
        let manifest = fs::read_to_string(path.join("Cargo.toml")).unwrap();
        let manifest = manifest.split("[dev-dependencies]").next().unwrap();
        for used in manifest.lines().filter_map(|line| line.strip_prefix("wasm-ccm-")) {
            let used = used.split(['.', ' ']).next().unwrap();
            assert!(allowed.contains(&format!("`{used}`")), "{name} uses {used}");
        }
        assert_eq!(manifest.contains("\nwasmtime"), name == "sandbox", "{name} and wasmtime");
        assert!(!path.join("build.rs").exists(), "{name} has a build script");
    }
}

#[test]
fn the_top_level_modules_of_a_crate_form_no_cycle() {
    let import = Regex::new(r"\bcrate::(\w+|\{[^;]*\})").unwrap();
    for source in crates().chain([host().to_owned()]).map(|path| path.join("src")) {
        let mut uses = BTreeMap::new();
        for file in children(&source).filter(|it| it.is_file()) {
            let code = code(&file);
            let paths = import.captures_iter(&code).map(|it| it.get(1).unwrap().as_str());
            let heads = paths.flat_map(|it| it.trim_matches(['{', '}']).split(','));
            let heads = heads.map(|it| it.trim().split("::").next().unwrap().to_owned());
            let others: BTreeSet<_> = heads.filter(|it| *it != name_of(&file)).collect();
            uses.insert(name_of(&file), others);
        }
        // Only a cycle, and what depends on it, is never peeled off.
        while let Some((leaf, _)) =
            uses.iter().find(|(_, used)| used.iter().all(|it| !uses.contains_key(it)))
        {
            uses.remove(&leaf.clone());
        }
        assert!(uses.is_empty(), "a cycle in {}: {uses:#?}", source.display());
    }
}

#[test]
fn no_code_names_a_provider() {
    // The contract has kinds of credentials that are named after them.
    let is_exempt = |path: &Path| {
        ["tests", "testing", "layering", "credentials", "connector"].contains(&&*name_of(path))
    };
    let names: Vec<&str> = PROVIDERS.iter().flat_map(|it| [it.name, &it.title]).collect();
    let name = Regex::new(&format!("(?i)({})", names.join("|"))).unwrap();
    let tests = Regex::new(r"#\[cfg\(test\)\]\n.*[{\[]\n").unwrap();
    let (mut unread, mut found) = (vec![host().to_owned()], Vec::new());
    while let Some(path) = unread.pop() {
        unread.extend(children(&path).filter(|it| !is_exempt(it)));
        if path.extension().is_some_and(|it| it == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let lines = tests.split(&text).next().unwrap().lines();
            let code = lines.filter(|line| !line.trim_start().starts_with("//"));
            let naming = code.filter(|line| name.is_match(line));
            found.extend(naming.map(|line| format!("{}: {line}", path.display())));
        }
    }
    assert!(found.is_empty(), "this belongs in plugins/NAME/provider.yaml: {found:#?}");
}
