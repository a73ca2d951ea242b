//! What the scenes share: the control plane, the simulated clouds and the host.

use std::path::PathBuf;

use wasm_ccm_harness::{Cmd, ControlPlane, Host, TestNode, plugin_cache};
use wasm_ccm_sim::gce::Gce;
use wasm_ccm_sim::netbox::Netbox;
use wasm_ccm_sim::talos::{Machine, Talos};

use crate::view;

const PROVIDER_FLAG: &str = "--cloud-provider=talos";
/// Nobody would watch for the default five minutes until a change in the inventory shows.
const QUICK_REFRESH: &str = "--node-status-update-frequency=2s";

pub struct Stage {
    host: Option<Host>,
    grants: String,
    pub plane: ControlPlane,
    pub talos: Talos,
    pub gce: Gce,
    pub netbox: Netbox,
}

impl Stage {
    pub async fn start() -> Self {
        view::heading("Starting etcd, kube-apiserver and simulated Talos, GCE and NetBox APIs");
        let talos = Talos::start().await.expect("start the Talos simulator");
        let stage = Self {
            host: None,
            grants: String::new(),
            plane: ControlPlane::start().await,
            talos,
            gce: Gce::start().await,
            netbox: Netbox::start().await,
        };
        stage.talos.write_talosconfig(stage.talosconfig()).expect("write a talosconfig");
        stage.plane.set_host_config("grants: {}").await;
        stage
    }

    /// Adds an entry under `grants` in the host's config, beside those of earlier scenes.
    pub async fn grant(&mut self, entry: &str) {
        self.grants.extend(entry.lines().map(|line| format!("  {line}\n")));
        self.plane.set_host_config(&format!("grants:\n{}", self.grants)).await;
    }

    /// Boots a machine, and registers its Node as its kubelet would.
    pub async fn join(&self, name: &str, machine: Machine) {
        let ips: Vec<String> = machine.node_ips().iter().map(ToString::to_string).collect();
        self.talos.add(machine);
        self.plane.register(TestNode::new(name).talos().ip(&ips.join(","))).await;
    }

    /// Starts the host with these further flags, in place of a running one. It watches plugin ConfigMaps, and
    /// the config that [`Stage::grant`] writes.
    pub async fn start_host(&mut self, flags: &[&str]) {
        if let Some(host) = self.host.take() {
            host.terminate().await;
        }
        view::command(&[&["wasm-ccm", PROVIDER_FLAG, QUICK_REFRESH], flags].concat());
        if !plugin_cache(binary()).exists() {
            view::say("(A debug build compiles each plugin slowly, but only the first time.)");
        }
        let host = Host::builder(binary(), &self.plane).args([PROVIDER_FLAG, QUICK_REFRESH]);
        let host = host.args(flags).host_config_map();
        let host = host.env("GCE_METADATA_HOST", self.gce.metadata_host());
        let host = host.env("TALOSCONFIG", self.talosconfig()).start();
        host.wait_ready().await;
        self.host = Some(host);
    }

    /// A `wasm-ccm` subcommand for this cluster, started in `plane.dir()`.
    pub fn wasm_ccm(&self) -> Cmd {
        self.plane.command(Cmd::new(binary())).current_dir(self.plane.dir())
    }

    /// Runs a subcommand as the viewer could, and shows what it prints.
    pub async fn show(&self, args: &[&str]) {
        view::command(&[&["wasm-ccm"], args].concat());
        view::output(&self.wasm_ccm().args(args).ok().await);
    }

    pub fn hand_over(&self) {
        view::heading("Everything keeps running until Ctrl-C. In another terminal:");
        view::say(&format!("export KUBECONFIG={}", self.plane.kubeconfig().display()));
        view::say("./dev exec kubectl get nodes --show-labels");
        view::say(&format!("{} plugin list", binary().display()));
    }

    fn talosconfig(&self) -> PathBuf {
        self.plane.dir().join("talosconfig")
    }
}

/// `target/debug/wasm-ccm`, for this program at `target/debug/examples/demo`.
fn binary() -> PathBuf {
    let demo = std::env::current_exe().expect("the path of the demo");
    demo.ancestors().nth(2).expect("a target directory").join("wasm-ccm")
}
