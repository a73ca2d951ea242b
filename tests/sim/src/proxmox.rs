//! A Proxmox VE cluster's API over HTTPS, with in-memory hosts, VMs and permissions.

mod api;
mod cluster;
mod server;
mod vm;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};

pub use self::cluster::{Cluster, HostState, Membership, Rights, VisibleVms};
use self::server::Server;
pub use self::vm::Vm;

pub const USER: &str = "kubernetes@pve";
pub const PASSWORD: &str = "correct horse & battery";
pub const TOKEN_ID: &str = "kubernetes@pve!ccm";
pub const TOKEN_SECRET: &str = "5f0c1d52-7a3e-4b9b-9d55-0c8e2f6a41b7";

/// A running simulator. It stops when the last clone is dropped.
#[derive(Clone)]
pub struct Proxmox {
    cluster: Arc<Mutex<Cluster>>,
    server: Arc<Server>,
}

impl Proxmox {
    /// Starts a quorate Proxmox VE 8 cluster without VMs on a free loopback port.
    pub async fn start() -> Result<Self> {
        let cluster = Arc::new(Mutex::new(Cluster::default()));
        Ok(Self { server: Arc::new(Server::start(cluster.clone()).await?), cluster })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// The base URL, as a config file gives it.
    pub fn url(&self) -> String {
        format!("https://{}/api2/json", self.address())
    }

    /// The cluster's own CA, which signed the server's certificate.
    pub fn ca_pem(&self) -> &str {
        &self.server.ca_pem
    }

    /// A whole config file for this cluster, with a token and the CA. `features` may be appended.
    pub fn config(&self, region: &str) -> String {
        let cluster = serde_json::json!({
            "url": self.url(), "region": region, "ca": self.ca_pem(),
            "token_id": TOKEN_ID, "token_secret": TOKEN_SECRET,
        });
        format!("clusters:\n- {cluster}\n")
    }

    /// The cluster's state, to read or edit. Requests wait until the guard is dropped.
    pub fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock()
    }

    /// Adds a VM, or replaces the one with that ID. Its host joins the cluster if it is new.
    pub fn add(&self, vm: Vm) {
        let mut cluster = self.cluster();
        cluster.hosts.entry(vm.host.clone()).or_insert(HostState::Up);
        cluster.vms.insert(vm.id, vm);
    }

    /// Edits a VM.
    ///
    /// # Panics
    /// If there is none with that ID.
    pub fn update(&self, id: u32, edit: impl FnOnce(&mut Vm)) {
        let mut vm = self.cluster().vms[&id].clone();
        edit(&mut vm);
        self.add(vm);
    }

    pub fn destroy(&self, id: u32) {
        self.cluster().vms.remove(&id);
    }

    pub fn set_host(&self, host: &str, state: HostState) {
        self.cluster().hosts.insert(host.into(), state);
    }

    /// The requests so far, oldest first, each like `GET /cluster/resources?type=vm`.
    pub fn requests(&self) -> Vec<String> {
        self.cluster().requests.clone()
    }

    pub fn clear_requests(&self) {
        self.cluster().requests.clear();
    }
}
