//! Everything that was seen, and what could not be.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use wasm_ccm_kube::node::Node;
use wasm_ccm_rollout::saved::Status;

use super::api::{Read, ReadError};
use super::inside::Account;
use super::objects::{Csr, Event, Lease, Name, Pod, Service, TalosAccount, Workload};
use super::rights::Review;
use super::setup::Setup;

pub struct Facts {
    /// By the API server's clock.
    pub now: Timestamp,
    pub patience: Duration,
    /// Who runs the doctor. Empty if the API server does not say.
    pub user: String,
    pub workloads: Read<Vec<Workload>>,
    pub install: Option<Install>,
    pub setup: Option<Setup>,
    pub leases: Read<Vec<Lease>>,
    /// The host's.
    pub lease: Option<Name>,
    /// `None` if no leader could be asked.
    pub answer: Option<Result<Account, String>>,
    /// `None` if the host's account is unknown.
    pub rights: Option<Read<Review>>,
    pub statuses: Vec<Status>,
    pub nodes: Read<Vec<Arc<Node>>>,
    /// The warnings about Nodes, Services and certificate requests, newest first.
    pub events: Vec<Event>,
    pub services: Read<Vec<Service>>,
    /// Each plugin whose change the guard holds, and that change with the command that approves it.
    pub holds: Vec<(String, String)>,
    pub control_plane: Read<Vec<Pod>>,
    /// A 404 means that Talos has not defined the resource.
    pub talos_accounts: Read<Vec<TalosAccount>>,
    pub csrs: Read<Vec<Csr>>,
}

/// The host's Deployment or DaemonSet.
#[derive(Default)]
pub struct Install {
    pub workload: Workload,
    pub pods: Vec<Pod>,
    pub wrong_flags: Option<String>,
    pub wrong_config: Option<(Name, String)>,
}

impl Facts {
    pub fn account(&self) -> Option<&Account> {
        self.answer.as_ref()?.as_ref().ok()
    }

    pub fn own_lease(&self) -> Option<&Lease> {
        let name = self.lease.as_ref()?;
        self.leases.iter().flatten().find(|lease| lease.metadata.full_name() == *name)
    }

    /// Whether that long has passed since `then`, in seconds since 1970.
    pub fn has_passed(&self, duration: Duration, then: i64) -> bool {
        self.now.as_second().saturating_sub(then).max(0).unsigned_abs() >= duration.as_secs()
    }
}

impl ReadError {
    pub fn is_absent(&self) -> bool {
        self.code == Some(404)
    }
}
