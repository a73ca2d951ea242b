//! A control plane with simulated Talos machines: the setting of tests that are not about a cloud.

use std::ops::Deref;
use std::path::PathBuf;

use wasm_ccm_sim::talos::{Machine, Talos};

use crate::support::*;

/// Lets the ConfigMap `talos` run the built-in provider. Further grants can be appended.
pub const TALOS_GRANT: &str = "\
grants:
  talos:
    trust: [builtin:talos]
    roles: [instances, lifecycle]
    urls: ['https://127.0.0.1:*']
    credentials: [env-file:TALOSCONFIG]
    labels: [node.cloudprovider.kubernetes.io/*]
";

pub struct TalosCluster {
    pub plane: ControlPlane,
    pub talos: Talos,
    talosconfig: PathBuf,
}

impl Deref for TalosCluster {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

impl TalosCluster {
    pub async fn start() -> Self {
        Self::on(ControlPlane::start().await).await
    }

    pub async fn on(plane: ControlPlane) -> Self {
        let talos = Talos::start().await.unwrap();
        let talosconfig = plane.dir().join("talosconfig");
        talos.write_talosconfig(&talosconfig).unwrap();
        Self { plane, talos, talosconfig }
    }

    /// A host that can reach the machines, but has no provider yet.
    pub fn host(&self) -> HostBuilder<'_> {
        host(&self.plane).env("TALOSCONFIG", &self.talosconfig)
    }

    /// Switches the machine on, and gives the Node that its kubelet would register.
    pub fn boot(&self, name: &str, shape: impl FnOnce(Machine) -> Machine) -> TestNode {
        static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0x0a00_0001);
        let ip = std::net::Ipv4Addr::from(NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
            .to_string();
        self.talos.add(shape(Machine::new(name).ip(&ip)));
        TestNode::new(name).talos().ip(&ip)
    }

    /// Boots a plain machine and registers its Node.
    pub async fn join(&self, name: &str) {
        self.register(self.boot(name, |machine| machine)).await;
    }

    pub async fn join_and_open(&self, name: &str) {
        self.join(name).await;
        self.wait_open(name).await;
    }
}
