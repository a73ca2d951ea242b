//! `plugin precompile`: native code for an image, so that its hosts need not compile at start.

use std::path::PathBuf;

use anyhow::Context;
use serde::Serialize;
use wasm_ccm_base::output::Output;
use wasm_ccm_base::progress;
use wasm_ccm_plugins::builtin;
use wasm_ccm_sandbox::Sandbox;

use crate::project::Project;

/// Compile plugins ahead of time, for a host that has WASM_CCM_PRECOMPILED_DIR=DIR
///
/// The files suit this version of wasm-ccm on any CPU of this architecture. A host uses them only
/// if root or its own user owns them and nobody else may write to them.
#[derive(clap::Args)]
pub struct Args {
    /// The directory to fill
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Plugin directories, component files or builtin:NAME [default: every built-in plugin]
    #[arg(value_name = "PLUGIN")]
    plugins: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Precompiled {
    name: String,
    digest: String,
    file: PathBuf,
}

pub async fn run(Args { directory, mut plugins, output }: Args) -> anyhow::Result<()> {
    if plugins.is_empty() {
        plugins.extend(builtin::names().map(|name| format!("builtin:{name}").into()));
    }
    let sandbox = Sandbox::new(Some(directory.clone()))?;
    let mut done = Vec::new();
    for plugin in plugins {
        let project = Project::open(&plugin)?;
        let (code, name) = (project.code()?, project.name);
        let work = sandbox.precompile(&code, &directory);
        let file =
            progress::during(format!("Compiling {name}"), work).await.context(name.clone())?;
        done.push(Precompiled { name, digest: code.digest().to_owned(), file });
    }
    output.print(&done, |done| {
        done.iter().map(|one| format!("{} -> {}\n", one.name, one.file.display())).collect()
    })
}
