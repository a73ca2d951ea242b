//! Everything that was seen, and what could not be.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Pod, Service};
use kube::api::DynamicObject;
use wasm_ccm_kube::node::Node;
use wasm_ccm_kube::node::keys::OWN_DOMAIN;
use wasm_ccm_rollout::saved::Status;

use super::leader_report::LeaderReport;
use super::rights::Review;
use super::setup::Setup;
use crate::objects::{Name, PROGRAM, Workload, text};

pub struct Facts {
    /// By the API server's clock.
    pub now: Timestamp,
    pub patience: Duration,
    /// Who runs the doctor. Empty if the API server does not say.
    pub user: String,
    pub workloads: kube::Result<Vec<Workload>>,
    pub install: Option<Install>,
    pub setup: Option<Setup>,
    pub leases: kube::Result<Vec<LeaseState>>,
    /// The host's.
    pub lease: Option<Name>,
    /// `None` if no leader could be asked.
    pub answer: Option<Result<LeaderReport, String>>,
    /// `None` if the host's account is unknown.
    pub rights: Option<kube::Result<Review>>,
    pub statuses: Vec<Status>,
    pub nodes: kube::Result<Vec<Arc<Node>>>,
    /// The warnings about Nodes, Services and certificate requests, newest first.
    pub events: Vec<Event>,
    pub services: kube::Result<Vec<Service>>,
    /// Each plugin whose change the guard holds, and that change with the command that approves it.
    pub holds: Vec<(String, String)>,
    pub control_plane: kube::Result<Vec<Pod>>,
    /// A 404 means that the issuer has not defined the resource.
    pub credential_requests: kube::Result<Vec<DynamicObject>>,
    pub csrs: kube::Result<Vec<CertificateSigningRequest>>,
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
    pub fn leader_report(&self) -> Option<&LeaderReport> {
        self.answer.as_ref()?.as_ref().ok()
    }

    pub fn own_lease(&self) -> Option<&LeaseState> {
        let name = self.lease.as_ref()?;
        self.leases.iter().flatten().find(|lease| lease.name == *name)
    }

    /// Whether that long has passed since `then`, in seconds since 1970.
    pub fn has_passed(&self, duration: Duration, then: i64) -> bool {
        self.now.as_second().saturating_sub(then).max(0).unsigned_abs() >= duration.as_secs()
    }

    /// The Events that have one of these reasons, newest first.
    pub fn events<'a>(&'a self, reasons: &[&str]) -> Vec<&'a Event> {
        self.events.iter().filter(|event| reasons.contains(&text(&event.reason))).collect()
    }

    pub fn is_within(&self, duration: Duration, event: &Event) -> bool {
        let last = event.last_timestamp.as_ref();
        last.is_some_and(|time| !self.has_passed(duration, time.0.as_second()))
    }
}

#[derive(Default)]
pub struct LeaseState {
    pub name: Name,
    pub holder: String,
    /// The program that renewed it last. The holder's name does not tell: Go CCMs use the same form.
    pub writer: Option<String>,
    pub renewed: Timestamp,
    /// Whether its holder still renews it.
    pub is_live: bool,
}

impl LeaseState {
    pub fn new(Lease { metadata, spec }: Lease, now: Timestamp) -> Self {
        let spec = spec.unwrap_or_default();
        let renewer = metadata.managed_fields.iter().flatten().find(|entry| {
            entry.fields_v1.as_ref().is_some_and(|it| it.0.pointer("/f:spec/f:renewTime").is_some())
        });
        let holder = spec.holder_identity.unwrap_or_default();
        let renewed = spec.renew_time.map(|time| time.0).unwrap_or_default();
        let duration = spec.lease_duration_seconds.unwrap_or_default();
        Self {
            name: Name::of(&metadata),
            writer: renewer.and_then(|entry| entry.manager.clone()),
            is_live: !holder.is_empty() && now.as_second() - renewed.as_second() <= duration.into(),
            holder,
            renewed,
        }
    }

    pub fn is_from_a_host(&self) -> bool {
        text(&self.writer) == PROGRAM
    }

    /// The program that holds it, if that is not a wasm-ccm.
    pub fn other_program(&self) -> Option<&str> {
        self.writer.as_deref().filter(|writer| *writer != PROGRAM)
    }

    /// Whether a host found it missing, and holds it in the name of whoever may still lead.
    pub fn is_placeholder(&self) -> bool {
        self.holder.split_once('/').is_some_and(|(domain, _)| domain == OWN_DOMAIN)
    }
}
