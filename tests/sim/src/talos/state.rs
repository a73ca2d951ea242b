//! What the listeners of one Talos simulator share: machines, faults and the request log.

use std::{
    collections::{HashMap, VecDeque},
    net::IpAddr,
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Fault, Kind, Machine, pki::Authority};

const LOG_LIMIT: usize = 100_000;

/// One call, as it arrived.
#[derive(Clone, Debug)]
pub struct Request {
    /// The index of the listener that took it.
    pub listener: usize,
    /// The number of the client's certificate: 1 for the first talosconfig of this CA, and so on.
    pub certificate: u64,
    /// `Get`, `List`, `Watch` or `Version`.
    pub method: String,
    /// The `node` header.
    pub node: Option<String>,
    /// The machine that has that address.
    pub machine: Option<String>,
    pub kind: Option<Kind>,
}

pub(super) struct Shared {
    pub state: Mutex<State>,
    pub authority: Mutex<Authority>,
    /// Wakes watches.
    pub changed: watch::Sender<()>,
    /// Closes every connection.
    pub disconnect: watch::Sender<()>,
}

pub(super) struct State {
    machines: HashMap<String, Arc<Stored>>,
    owners: HashMap<IpAddr, Arc<Stored>>,
    /// Answers the calls that name no node.
    endpoint: Arc<Stored>,
    revision: u64,
    pub pod_cidrs: Vec<String>,
    pub service_cidrs: Vec<String>,
    /// For IPv4 and IPv6.
    pub node_mask_sizes: [u8; 2],
    pub faults: Vec<Fault>,
    pub requests: VecDeque<Request>,
}

pub(super) struct Stored {
    pub machine: Machine,
    pub version: u64,
    pub control_plane: bool,
}

impl Shared {
    pub fn new(authority: Authority) -> Self {
        let state = State {
            machines: HashMap::new(),
            owners: HashMap::new(),
            endpoint: Arc::new(Stored {
                machine: Machine::new("endpoint"),
                version: 1,
                control_plane: true,
            }),
            revision: 0,
            pod_cidrs: vec!["10.244.0.0/16".into()],
            service_cidrs: vec!["10.96.0.0/12".into()],
            node_mask_sizes: [24, 64],
            faults: Vec::new(),
            requests: VecDeque::new(),
        };
        Self {
            state: Mutex::new(state),
            authority: Mutex::new(authority),
            changed: watch::Sender::new(()),
            disconnect: watch::Sender::new(()),
        }
    }
}

impl State {
    pub fn insert(&mut self, machine: Machine) {
        self.remove(&machine.name);
        self.revision += 1;
        let stored = Arc::new(Stored { machine, version: self.revision, control_plane: false });
        for address in stored.machine.addresses.iter().filter(|address| address.scope().0 == 0) {
            self.owners.insert(address.prefix.addr(), stored.clone());
        }
        self.machines.insert(stored.machine.name.clone(), stored);
    }

    pub fn remove(&mut self, name: &str) {
        let Some(stored) = self.machines.remove(name) else { return };
        for ip in stored.machine.addresses.iter().map(|address| address.prefix.addr()) {
            if self.owners.get(&ip).is_some_and(|owner| Arc::ptr_eq(owner, &stored)) {
                self.owners.remove(&ip);
            }
        }
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Stored>> {
        self.machines.get(name)
    }

    /// The machine that a `node` header leads to.
    pub fn route(&self, node: Option<&str>) -> Option<Arc<Stored>> {
        let Some(node) = node else { return Some(self.endpoint.clone()) };
        let ip: IpAddr = node.trim_matches(['[', ']']).parse().ok()?;
        if ip.is_loopback() { Some(self.endpoint.clone()) } else { self.owners.get(&ip).cloned() }
    }

    /// Logs a call, and returns the fault that hits it.
    pub fn admit(&mut self, request: Request) -> Option<Fault> {
        let fault =
            self.faults.iter_mut().find_map(|fault| fault.strikes(&request).then(|| fault.clone()));
        if self.requests.len() == LOG_LIMIT {
            self.requests.pop_front();
        }
        self.requests.push_back(request);
        fault
    }
}
