//! `plugin new`: writes a project that builds as it is, with no checkout and nothing published.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use serde::Serialize;
use wasm_ccm_base::names::object_name;
use wasm_ccm_base::output::Output;

use crate::project::Language;

macro_rules! embed {
    ($($part:literal),+) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", $($part),+))
    };
}

/// The Rust templates are packages of the workspace. All languages share their config and tests.
macro_rules! example {
    ($example:literal: $($path:literal),+) => {
        vec![$(($path, embed!($example, "/", $path))),+]
    };
}

/// Start a plugin: code that works, its config, its grant and its tests
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasm-ccm plugin new team-labels
  wasm-ccm plugin new my-cloud --role provider --lang python")]
pub struct Args {
    /// The directory to create; its name becomes the plugin's
    #[arg(value_name = "NAME")]
    directory: PathBuf,
    /// What the plugin does
    #[arg(long, default_value = "policy")]
    role: Role,
    /// The language to write it in
    #[arg(long, default_value = "rust")]
    lang: Language,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Role {
    /// Decides a node's labels, annotations and taints
    Policy,
    /// Finds the machine behind a node
    Provider,
}

#[derive(Serialize)]
struct Created {
    directory: PathBuf,
    files: Vec<String>,
}

/// `sdk` has the files of `wit/` and `sdk/`, by their paths in the repository.
pub fn run(args: Args, sdk: &[(&str, &str)]) -> anyhow::Result<()> {
    let Args { directory, role, lang, output } = args;
    let name = directory.file_name().unwrap_or_default().to_string_lossy().into_owned();
    check_name(&name)?;
    let is_taken = fs::read_dir(&directory).is_ok_and(|mut entries| entries.next().is_some());
    ensure!(!is_taken, "{} exists and is not empty: choose another name", directory.display());

    let files = files(&name, role, lang, sdk);
    for (file, content) in &files {
        let path = directory.join(file);
        fs::create_dir_all(path.parent().unwrap_or(&directory))
            .and_then(|()| fs::write(&path, content))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let created = Created { directory, files: files.into_iter().map(|(file, _)| file).collect() };
    output.print(&created, |Created { directory, .. }| {
        let (directory, source) = (directory.display(), lang.main_file());
        format!(
            "Created {directory}, with its code in {source}. Next:\n  cd {directory}\n  \
             wasm-ccm plugin build\n  wasm-ccm plugin test\n  {}",
            delivery(&name, lang).replace('\n', "\n  ")
        )
    })
}

/// The name must suit a ConfigMap, Cargo and npm alike.
fn check_name(name: &str) -> anyhow::Result<()> {
    let fits = object_name(name).is_ok() && name.starts_with(char::is_alphabetic);
    (fits && !name.contains('.')).then_some(()).ok_or_else(|| {
        anyhow!("{name:?} cannot name a plugin: use lower-case letters, digits and inner dashes, and start with a letter")
    })
}

fn delivery(name: &str, language: Language) -> String {
    match language {
        Language::Rust => "wasm-ccm plugin pack | kubectl apply -f -".to_owned(),
        Language::Js => "wasm-ccm plugin pack | kubectl apply --server-side -f -".to_owned(),
        Language::Python => format!(
            "source=$(wasm-ccm plugin push plugin.wasm oci://REGISTRY/{name})\n\
             wasm-ccm plugin pack --source \"$source\" | kubectl apply -f -"
        ),
    }
}

fn files(
    name: &str,
    role: Role,
    language: Language,
    sdk: &[(&str, &str)],
) -> Vec<(String, String)> {
    let mut files = match role {
        Role::Policy => {
            example!("../../plugins/examples/capacity": "config.json", "grant.yaml", "tests/labels.yaml")
        }
        Role::Provider => {
            example!("templates/provider": "config.json", "grant.yaml", "tests/lookup.yaml", "tests/lookup.traffic.json")
        }
    };
    files.extend([
        (language.main_file(), source(role, language)),
        ("README.md", embed!("templates/README.md.in")),
        (".gitignore", embed!("templates/gitignore")),
    ]);
    files.extend(match language {
        // Cargo keeps the versions that this host was built with, and drops the rest.
        Language::Rust => vec![
            ("Cargo.toml", embed!("templates/rust/Cargo.toml.in")),
            ("Cargo.lock", embed!("../../Cargo.lock")),
        ],
        Language::Python => vec![
            ("requirements.txt", embed!("templates/python/requirements.txt")),
            ("pyproject.toml", embed!("templates/python/pyproject.toml.in")),
        ],
        Language::Js => vec![
            ("package.json", embed!("templates/js/package.json")),
            ("tsconfig.json", embed!("templates/js/tsconfig.json")),
        ],
    });

    let world = match role {
        Role::Policy => "policy-plugin",
        Role::Provider => "provider-plugin",
    };
    let fill = |text: &str| {
        text.replace("{{notes}}", notes(language))
            .replace("{{deliver}}", &delivery(name, language))
            .replace("{{source}}", language.main_file())
            .replace("{{world}}", world)
            .replace("{{name}}", name)
    };
    let own = files.into_iter().map(|(path, text)| (path.to_owned(), fill(text)));
    own.chain(sdk.iter().filter_map(|(path, text)| sdk_file(path, text, language))).collect()
}

fn source(role: Role, language: Language) -> &'static str {
    match (role, language) {
        (Role::Policy, Language::Rust) => embed!("../../plugins/examples/capacity/src/lib.rs"),
        (Role::Provider, Language::Rust) => embed!("templates/provider/src/lib.rs"),
        (Role::Policy, Language::Python) => embed!("templates/python/policy.py"),
        (Role::Provider, Language::Python) => embed!("templates/python/provider.py"),
        (Role::Policy, Language::Js) => embed!("templates/js/policy.js"),
        (Role::Provider, Language::Js) => embed!("templates/js/provider.js"),
    }
}

fn notes(language: Language) -> &'static str {
    match language {
        Language::Rust => {
            "`sdk/` is a copy of the SDK, and `cargo doc --open -p wasm-ccm-sdk` shows its manual."
        }
        Language::Python => {
            "`wit/` is the contract. Building needs `pip install -r requirements.txt`, and leaves \
             the contract as Python in `bindings/`, for editors and mypy."
        }
        Language::Js => {
            "`wit/` is the contract. `npm run check` lints the code and checks its types."
        }
    }
}

/// Where a file of the SDK goes in the project, and in what form.
fn sdk_file(path: &str, text: &str, language: Language) -> Option<(String, String)> {
    let (path, text) = match (language, path.starts_with("wit/")) {
        (Language::Rust, true) => (format!("sdk/{path}"), text.to_owned()),
        (Language::Rust, false) if path.ends_with("Cargo.toml") => (path.into(), standalone(text)),
        (Language::Rust, false) | (_, true) => (path.into(), text.to_owned()),
        (_, false) => return None,
    };
    Some((path, text))
}

/// The SDK's manifest without what it inherits from our workspace.
fn standalone(manifest: &str) -> String {
    let inherited = [
        ("rust-version", env!("CARGO_PKG_RUST_VERSION")),
        ("version", env!("CARGO_PKG_VERSION")),
        ("license", env!("CARGO_PKG_LICENSE")),
        ("edition", "2024"),
    ];
    let unlinted =
        wasm_ccm_base::text::normalize(manifest).replace("[lints]\nworkspace = true\n\n", "");
    inherited.into_iter().fold(unlinted, |manifest, (key, value)| {
        manifest.replace(&format!("{key}.workspace = true"), &format!("{key} = {value:?}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_project_refers_to_our_workspace_or_keeps_a_placeholder() {
        let sdk = &[("sdk/Cargo.toml", embed!("../../sdk/Cargo.toml"))];
        for role in [Role::Policy, Role::Provider] {
            for language in [Language::Rust, Language::Python, Language::Js] {
                for (path, text) in files("demo", role, language, sdk) {
                    assert!(!text.contains("workspace = true"), "{path}");
                    // JSDoc writes an object's type as `{{ field: type }}`.
                    let has_placeholder = text.replace("{{ ", "").contains("{{");
                    assert!(path.starts_with("sdk/") || !has_placeholder, "{path}");
                }
            }
        }
    }

    #[test]
    fn a_name_must_suit_kubernetes_and_the_package_managers() {
        assert!(check_name("team-labels2").is_ok());
        for name in ["", "Team", "my_plugin", "2fast", "a.b", "a-", "a\"b"] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }
}
