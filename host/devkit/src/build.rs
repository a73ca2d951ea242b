//! `plugin build`: runs the language's own tools, and leaves `plugin.wasm`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use anyhow::{Context, bail, ensure};
use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};
use wasm_ccm_base::output::Output;
use wasm_ccm_toolchain as toolchain;

use crate::project::{COMPONENT, Language, read_code};

/// Build a plugin's directory into the component plugin.wasm
///
/// Rust needs the target wasm32-unknown-unknown, Python needs componentize-py, and JavaScript
/// needs npm, with which the first build installs jco.
#[derive(clap::Args)]
pub struct Args {
    /// The directory that `plugin new` made
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// For Python, the world in wit/ to build [default: by the classes in app.py]
    #[arg(long, value_name = "NAME")]
    world: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Built {
    file: PathBuf,
    size: usize,
    digest: String,
}

pub fn run(Args { directory, world, output }: Args) -> anyhow::Result<()> {
    match Language::of(&directory) {
        Some(Language::Rust) => rust(&directory)?,
        Some(Language::Python) => python(&directory, world)?,
        Some(Language::Js) => javascript(&directory)?,
        None => bail!(
            "{} has no Cargo.toml, app.py or package.json: start with `wasm-ccm plugin new NAME`",
            directory.display()
        ),
    }
    let file = directory.join(COMPONENT);
    let code = read_code(&file)?;
    let built = Built { file, size: code.size(), digest: code.digest().to_owned() };
    output.print(&built, |Built { file, size, digest }| {
        format!("Built {} ({}, {digest})", file.display(), HumanBytes(*size as u64))
    })
}

/// A line of `cargo build --message-format=json`.
#[derive(Deserialize)]
struct Artifact {
    filenames: Vec<PathBuf>,
}

fn rust(directory: &Path) -> anyhow::Result<()> {
    let mut cargo = toolchain::cargo()?;
    cargo.args(["build", "--release", "--lib", "--target", toolchain::TARGET]);
    cargo.arg("--message-format=json-render-diagnostics").stdout(Stdio::piped());
    let messages = run_tool(&mut cargo, directory, "install Rust")?;
    // The package itself is built last.
    let module = String::from_utf8_lossy(&messages)
        .lines()
        .filter_map(|line| serde_json::from_str::<Artifact>(line).ok())
        .flat_map(|artifact| artifact.filenames)
        .rfind(|file| file.extension().is_some_and(|extension| extension == "wasm"))
        .context(r#"Cargo built no WebAssembly: set crate-type = ["cdylib"] under [lib]"#)?;
    let path = directory.join(COMPONENT);
    fs::write(&path, toolchain::wrap(&module)?).with_context(|| path.display().to_string())
}

fn python(directory: &Path, world: Option<String>) -> anyhow::Result<()> {
    let source = fs::read_to_string(directory.join("app.py")).context("app.py")?;
    let is_provider = source.lines().any(|line| line.starts_with("class Instances"));
    let world =
        world.unwrap_or(if is_provider { "provider-plugin" } else { "policy-plugin" }.into());
    let local = std::path::absolute(directory.join(".venv/bin/componentize-py"))?;
    let componentize = |arguments: &[&str]| {
        let mut tool =
            Command::new(if local.exists() { &local } else { Path::new("componentize-py") });
        tool.args(["--wit-path", "wit", "--world", &world]).args(arguments).stdout(io::stderr());
        run_tool(&mut tool, directory, "run `pip install -r requirements.txt`")
    };
    if !directory.join("bindings").exists() {
        componentize(&["bindings", "bindings"])?;
    }
    eprintln!("Bundling app.py with the Python interpreter");
    componentize(&["componentize", "app", "--output", COMPONENT]).map(drop)
}

fn javascript(directory: &Path) -> anyhow::Result<()> {
    let npm = |arguments: &[&str]| {
        let mut tool = Command::new("npm");
        run_tool(tool.args(arguments).stdout(io::stderr()), directory, "install Node.js and npm")
    };
    if !directory.join("node_modules/.bin/jco").exists() {
        eprintln!("Installing the packages that package.json lists");
        npm(&["install", "--include=dev", "--no-audit", "--no-fund"])?;
    }
    npm(&["run", "build"]).map(drop)
}

/// The tool reports its own progress and errors. Returns its standard output, if that is piped.
fn run_tool(tool: &mut Command, directory: &Path, install: &str) -> anyhow::Result<Vec<u8>> {
    let name = tool.get_program().to_string_lossy().into_owned();
    let output = match tool.current_dir(directory).stderr(Stdio::inherit()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!("{name} is missing: {install}"),
        output => output.with_context(|| format!("cannot run {name}"))?,
    };
    ensure!(output.status.success(), "{name} failed ({})", output.status);
    Ok(output.stdout)
}
