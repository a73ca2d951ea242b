//! What is built before the clusters start, since they have no network. It is kept beside the debug build.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use wasm_ccm_harness::{Cmd, repository};

use crate::enclosure::{enclosed, script};
use crate::steps::step;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The tag of the image that runs under the released chart.
pub const RELEASED_TAG: &str = "released";
/// A first build of a plugin downloads and compiles its toolchain's packages.
const BUILD_TIME: Duration = Duration::from_secs(20 * 60);

pub struct Artifacts {
    pub binary: PathBuf,
    released_binary: Option<PathBuf>,
    /// Cargo's target directory.
    target: PathBuf,
    directory: PathBuf,
}

impl Artifacts {
    pub fn locate(
        binary: Option<PathBuf>,
        released_binary: Option<PathBuf>,
    ) -> anyhow::Result<Self> {
        let example = std::env::current_exe()?;
        let target = example.ancestors().nth(3).context("this is not in a target directory")?;
        let find = |path: PathBuf| {
            ensure!(path.is_file(), "there is no file {}", path.display());
            Ok(path.canonicalize()?)
        };
        Ok(Self {
            binary: find(binary.unwrap_or_else(|| target.join("debug/wasm-ccm")))?,
            released_binary: released_binary.map(find).transpose()?,
            directory: target.join("cluster"),
            target: target.to_owned(),
        })
    }

    /// The archive of the image that the chart names by default.
    pub fn host_image(&self) -> PathBuf {
        self.directory.join("wasm-ccm.tar")
    }

    /// The archive of the image with [`RELEASED_TAG`], if a released binary was given.
    pub fn released_image(&self) -> Option<PathBuf> {
        self.released_binary.as_ref().map(|_| self.directory.join("released.tar"))
    }

    pub fn shell_image(&self) -> PathBuf {
        self.directory.join("shell.tar")
    }

    /// A project that `plugin new` made, and `plugin build` built.
    pub fn plugin(&self, language: &str) -> PathBuf {
        self.directory.join(format!("{language}-labels"))
    }

    pub async fn build_images(&self) {
        step("Building the image from the Dockerfile");
        fs::create_dir_all(&self.directory).expect("create a directory in the target directory");
        enclosed(script("pod-image.sh")).arg(self.shell_image()).ok().await;
        build_image(&self.binary, &self.host_image(), VERSION).await;
        if let (Some(binary), Some(archive)) = (&self.released_binary, self.released_image()) {
            build_image(binary, &archive, RELEASED_TAG).await;
        }
    }

    pub async fn build_plugins(&self) {
        step("Making a Rust and a Python plugin with `plugin new`");
        tokio::join!(self.build_plugin("rust"), self.build_plugin("python"));
    }

    async fn build_plugin(&self, language: &str) {
        let project = self.plugin(language);
        if project.exists() {
            fs::remove_dir_all(&project).expect("remove the last run's project");
        }
        let plugin = || Cmd::new(&self.binary).arg("plugin").inherit_env().time_limit(BUILD_TIME);
        let name = project.file_name().expect("a name");
        let new = plugin().arg("new").arg(name).args(["--lang", language]);
        new.current_dir(&self.directory).ok().await;
        // The end-to-end tests have built the SDK's dependencies there.
        let shared = self.target.join("plugins/authoring");
        let build = plugin().arg("build").arg(&project);
        build.env("CARGO_TARGET_DIR", &shared).env("CARGO_BUILD_BUILD_DIR", &shared).ok().await;
    }
}

async fn build_image(binary: &Path, archive: &Path, tag: &str) {
    let build = enclosed(repository().join("scripts/image.sh")).args([binary, archive]);
    build.arg(format!("localhost/wasm-ccm:{tag}")).time_limit(BUILD_TIME).ok().await;
}
