//! A Talos API (`apid`) over mutual TLS that answers for in-memory machines and never dials anything.

mod api;
mod fault;
mod listener;
mod machine;
mod pki;
mod proto;
mod resources;
mod state;

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use tokio::sync::watch;

pub use self::{
    fault::Fault,
    listener::ListenerState,
    machine::{Address, Machine, PlatformMetadata, SystemInformation},
    resources::{Encoding, Kind},
    state::Request,
};
use self::{pki::Authority, state::Shared};

/// A running simulator. It stops when the last clone is dropped.
#[derive(Clone)]
pub struct Talos {
    shared: Arc<Shared>,
    listeners: Arc<Vec<(SocketAddr, watch::Sender<ListenerState>)>>,
}

/// What goes into a talosconfig. The default is what Talos gives a ServiceAccount, but for the endpoints.
#[derive(Clone, Debug)]
pub struct Account {
    /// `None` lists every listener.
    pub endpoints: Option<Vec<String>>,
    pub roles: Vec<String>,
    /// Of the client certificate, from now.
    pub lifetime: Duration,
    pub cluster: Option<String>,
}

impl Default for Account {
    fn default() -> Self {
        Self {
            endpoints: None,
            roles: vec!["os:reader".into()],
            lifetime: Duration::from_secs(6 * 3600),
            cluster: None,
        }
    }
}

impl Talos {
    /// Starts one listener on a free loopback port.
    pub async fn start() -> Result<Self> {
        Self::with_listeners(1).await
    }

    /// Starts one listener per control-plane node, each on a free loopback port.
    pub async fn with_listeners(count: usize) -> Result<Self> {
        Self::listen_on(&vec![SocketAddr::from((Ipv4Addr::LOCALHOST, 0)); count]).await
    }

    /// Starts listeners on these addresses. Fixed ports belong in a network namespace of the test's own.
    pub async fn listen_on(addresses: &[SocketAddr]) -> Result<Self> {
        let shared =
            Arc::new(Shared::new(Authority::new(addresses.iter().map(SocketAddr::ip).collect())?));
        let listeners = addresses
            .iter()
            .enumerate()
            .map(|(index, address)| listener::spawn(*address, index, shared.clone()))
            .collect::<Result<_>>()?;
        Ok(Self { shared, listeners: Arc::new(listeners) })
    }

    /// The address of each listener.
    pub fn endpoints(&self) -> Vec<SocketAddr> {
        self.listeners.iter().map(|(address, _)| *address).collect()
    }

    /// Switches one listener off, on or to silence. It keeps its port.
    pub fn set_listener(&self, index: usize, state: ListenerState) {
        self.listeners[index].1.send_replace(state);
    }

    /// Adds a machine, or replaces the one of that name.
    pub fn add(&self, machine: Machine) {
        self.shared.state.lock().insert(machine);
        self.shared.changed.send_replace(());
    }

    /// Edits a machine.
    ///
    /// # Panics
    /// If there is none of that name.
    pub fn update(&self, name: &str, edit: impl FnOnce(&mut Machine)) {
        let mut machine =
            self.machine(name).unwrap_or_else(|| panic!("no Talos machine is named {name}"));
        edit(&mut machine);
        self.add(machine);
    }

    /// Destroys a machine: its addresses become unreachable.
    pub fn remove(&self, name: &str) {
        self.shared.state.lock().remove(name);
        self.shared.changed.send_replace(());
    }

    /// A copy of the machine of that name.
    pub fn machine(&self, name: &str) -> Option<Machine> {
        self.shared.state.lock().named(name).map(|stored| stored.machine.clone())
    }

    /// Sets the ranges of `ControllerManagerConfig`, which start as Talos's defaults.
    pub fn set_cluster_ranges(&self, pods: &[&str], services: &[&str]) {
        let owned = |ranges: &[&str]| ranges.iter().map(ToString::to_string).collect();
        let mut state = self.shared.state.lock();
        (state.pod_cidrs, state.service_cidrs) = (owned(pods), owned(services));
    }

    /// Sets the sizes of `KubeNetworkConfig`, which start as Talos's defaults.
    pub fn set_node_mask_sizes(&self, ipv4: u8, ipv6: u8) {
        self.shared.state.lock().node_mask_sizes = [ipv4, ipv6];
    }

    /// Makes matching calls fail or wait. The first fault that matches a call counts.
    pub fn inject(&self, fault: Fault) {
        self.shared.state.lock().faults.push(fault);
    }

    /// Ends all faults. Calls that already hang stay so.
    pub fn clear_faults(&self) {
        self.shared.state.lock().faults.clear();
    }

    /// The calls so far, oldest first, up to the newest 100,000.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.state.lock().requests.iter().cloned().collect()
    }

    /// Empties the request log.
    pub fn clear_requests(&self) {
        self.shared.state.lock().requests.clear();
    }

    /// Issues a new server certificate and closes all connections, so that every client shakes hands again.
    pub fn rotate_server_certificate(&self) -> Result<()> {
        self.shared.authority.lock().reissue_server_certificate()?;
        self.shared.disconnect.send_replace(());
        Ok(())
    }

    /// Replaces the CA and closes all connections. Earlier talosconfigs stop working.
    pub fn rotate_ca(&self) -> Result<()> {
        *self.shared.authority.lock() =
            Authority::new(self.endpoints().iter().map(SocketAddr::ip).collect())?;
        self.shared.disconnect.send_replace(());
        Ok(())
    }

    /// A talosconfig with a new key. Its certificates are numbered from 1; see [`Request::certificate`].
    pub fn talosconfig(&self, account: &Account) -> Result<String> {
        let client = self.shared.authority.lock().issue_client(&account.roles, account.lifetime)?;
        let listeners = || self.endpoints().iter().map(ToString::to_string).collect();
        let endpoints: Vec<String> = account.endpoints.clone().unwrap_or_else(listeners);
        let mut text = String::from("context: default\ncontexts:\n    default:\n");
        text += &format!("        endpoints: {}\n", serde_json::to_string(&endpoints)?);
        for (key, pem) in [("ca", &client.ca), ("crt", &client.certificate), ("key", &client.key)] {
            text += &format!("        {key}: {}\n", STANDARD.encode(pem));
        }
        if let Some(cluster) = &account.cluster {
            text += &format!("        cluster: {}\n", serde_json::to_string(cluster)?);
        }
        Ok(text)
    }

    /// Writes a talosconfig for the default [`Account`].
    pub fn write_talosconfig(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write_talosconfig_for(&Account::default(), path)
    }

    /// Writes a talosconfig in one step, as the kubelet updates a mounted Secret.
    pub fn write_talosconfig_for(&self, account: &Account, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let staged = path.with_extension("staged");
        std::fs::write(&staged, self.talosconfig(account)?)
            .and_then(|()| std::fs::rename(&staged, path))
            .with_context(|| format!("writing {}", path.display()))
    }
}
