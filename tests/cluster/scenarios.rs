//! Each scenario has one cluster, in which it does as much as it can.

mod plugins;
mod pods;
mod published;
mod upgrade;

use std::fmt;
use std::path::PathBuf;

use clap::ValueEnum;
use wasm_ccm_harness::repository;

use crate::artifacts::Artifacts;
use crate::cloud::Provider;
use crate::cluster::{Cluster, Options};
use crate::machine::Hardware;
use crate::steps::step;

/// The longest come first.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Scenario {
    /// Serving certificates, and plugins in Rust and Python under a memory limit
    Talos,
    /// A worker's machine is destroyed
    Gce,
    /// From the released chart and back, while nodes join
    Upgrade,
    /// From a signed release in a registry
    Hetzner,
    /// The control-plane label of k3s and RKE2, and two pods on one node
    Proxmox,
}

impl fmt::Display for Scenario {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}

impl Scenario {
    fn provider(self) -> Provider {
        match self {
            Self::Talos | Self::Upgrade => Provider::Talos,
            Self::Gce => Provider::Gce,
            Self::Hetzner => Provider::Hetzner,
            Self::Proxmox => Provider::Proxmox,
        }
    }

    pub async fn run(self, artifacts: &Artifacts) {
        let options = Options::new(self.provider(), artifacts);
        match self {
            Self::Talos => {
                let cluster = from_tainted_nodes_to_a_running_pod(artifacts, options).await;
                pods::kubelets_get_serving_certificates(&cluster).await;
                pods::commands_work_in_the_pod(&cluster).await;
                plugins::are_applied_swapped_and_rolled_back(&cluster).await;
            }
            Self::Gce => {
                let cluster = from_tainted_nodes_to_a_running_pod(artifacts, options).await;
                let destroyed = a_destroyed_workers_node_goes(&cluster);
                tokio::join!(destroyed, pods::commands_work_in_the_pod(&cluster));
            }
            Self::Upgrade => upgrade::and_roll_back_while_nodes_join(artifacts, options).await,
            Self::Hetzner => published::install_from_the_registry_alone(artifacts, options).await,
            Self::Proxmox => {
                let options = Options { label_value: "true", ..options };
                let cluster = from_tainted_nodes_to_a_running_pod(artifacts, options).await;
                pods::metrics_are_the_leaders(&cluster).await;
                pods::probes_reach_their_own_pod(&cluster).await;
            }
        }
        step("Passed");
    }

    pub async fn keep(self, artifacts: &Artifacts) {
        let cluster = Cluster::start(artifacts, Options::new(self.provider(), artifacts)).await;
        cluster.install(&chart().to_string_lossy()).await;
        println!(
            "
This shell is in the cluster's network, which leads nowhere else. `exit` removes the cluster. Try:

  kubectl get nodes,pods --all-namespaces -o wide
  wasm-ccm doctor
  kubectl run hello --image={}
",
            crate::machine::SHELL_IMAGE
        );
        let binaries = artifacts.binary.parent().expect("a file has a directory");
        let path = std::env::var("PATH").unwrap_or_default();
        // Without the user's startup files, which may point kubectl at another cluster.
        let shell = tokio::process::Command::new("bash")
            .arg("--norc")
            .env("PS1", format!("({self} cluster) \\w \\$ "))
            .env("PATH", format!("{}:{path}", binaries.display()))
            .env("KUBECONFIG", cluster.kubeconfig())
            .env("KUBECACHEDIR", cluster.dir().join("kubectl-cache"))
            .status();
        shell.await.expect("start bash");
    }
}

fn chart() -> PathBuf {
    repository().join("charts/wasm-ccm")
}

async fn from_tainted_nodes_to_a_running_pod(
    artifacts: &Artifacts,
    options: Options,
) -> Cluster<'_> {
    let cluster = Cluster::start(artifacts, options).await;
    pods::workload_waits_for_the_install(&cluster, &chart().to_string_lossy()).await;
    cluster
}

async fn a_destroyed_workers_node_goes(cluster: &Cluster<'_>) {
    step("Destroying the worker's machine");
    let (worker, history) = (Hardware::worker(1), cluster.record_nodes().await);
    cluster.destroy(&worker);
    cluster.wait_deleted(&worker.name).await;
    assert_eq!(history.deleted().await.len(), 1, "no other Node may go");
    step("Its Node is gone");
}
