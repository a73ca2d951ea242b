//! The programs that are compared, and how each is started.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use wasm_ccm_harness::{Cmd, Host, HostBuilder, Port, Process};

use crate::Bench;
use crate::arena::{Arena, Cloud};

pub const OURS: &str = "wasm-ccm";
const NODE_CONTROLLER: &str = "--controllers=cloud-node";
const TUNING: [&str; 3] =
    ["--kube-api-qps=5000", "--kube-api-burst=5000", "--concurrent-node-syncs=32"];

/// A Go CCM.
#[derive(Clone)]
pub struct Peer {
    pub cloud: Cloud,
    path: PathBuf,
    name: String,
}

impl FromStr for Peer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (cloud, path) = text.split_once('=').map_or((None, text), |(c, path)| (Some(c), path));
        let name = path.rsplit('/').next().unwrap_or(path);
        let cloud = match cloud.unwrap_or(name) {
            hint if hint.contains("talos") => Cloud::Talos,
            hint if hint.contains("gce") || hint.contains("gcp") => Cloud::Gce,
            _ => return Err("its cloud is unknown: write talos=PATH or gce=PATH".into()),
        };
        Ok(Self { cloud, path: program(path)?, name: name.into() })
    }
}

/// Absolute, since contenders start in other directories.
pub fn program(path: &str) -> Result<PathBuf, String> {
    let path = std::fs::canonicalize(path).map_err(|error| error.to_string())?;
    if path.is_file() { Ok(path) } else { Err("it is not a file".into()) }
}

#[derive(Clone, Copy)]
pub enum Contender<'a> {
    Ours,
    Peer(&'a Peer),
    /// Without its client-side rate limit, and with as many workers as the host.
    Tuned(&'a Peer),
}

/// A contender's process, which is killed when this is dropped.
pub struct Running {
    host: Host,
    _port: Option<Port>,
}

impl Deref for Running {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.host
    }
}

impl Contender<'_> {
    pub fn name(self) -> String {
        match self {
            Self::Ours => OURS.into(),
            Self::Peer(peer) => peer.name.clone(),
            Self::Tuned(peer) => format!("{}, tuned", peer.name),
        }
    }

    /// Runs the node controller alone, with leader election and an HTTPS port.
    pub fn start(self, bench: &Bench, arena: &Arena) -> Running {
        let (peer, tuning) = match self {
            Self::Ours => return with_cache(bench, arena, bench.cache.path()),
            Self::Peer(peer) => (peer, &[][..]),
            Self::Tuned(peer) => (peer, &TUNING[..]),
        };
        let port = Port::reserve();
        let command = Cmd::new(&peer.path)
            .current_dir(arena.plane.dir())
            .arg(format!("--cloud-provider={}", arena.cloud.name()))
            .path_flag("--cloud-config", arena.plane.write_file("cloud-config", &arena.config))
            .path_flag("--kubeconfig", arena.plane.user("peer", "system:masters").kubeconfig())
            .arg(format!("--secure-port={}", port.number()))
            .args(["--bind-address=127.0.0.1", NODE_CONTROLLER])
            .args(tuning);
        let command = arena.env.iter().fold(command, |command, (k, v)| command.env(k, v));
        Running { host: Host::adopt(command.spawn(), port.number()), _port: Some(port) }
    }
}

/// [`Contender::Ours`], with its compiled plugins in this directory.
pub fn with_cache(bench: &Bench, arena: &Arena, cache: &Path) -> Running {
    let host = host(bench, arena, cache).cloud(arena.cloud.name(), &arena.config);
    Running { host: host.arg(NODE_CONTROLLER).start(), _port: None }
}

/// The host under measurement, still without a provider.
pub fn host<'a>(bench: &Bench, arena: &'a Arena, cache: &Path) -> HostBuilder<'a> {
    let host = Host::builder(&bench.host, &arena.plane);
    let host = host.arg(format!("--plugin-cache-dir={}", cache.display()));
    arena.env.iter().fold(host, |host, (name, value)| host.env(name, value))
}
