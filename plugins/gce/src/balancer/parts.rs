//! The paths and descriptions of a balancer's resources. They are upstream's, so that either
//! controller can take over from the other.

use serde_json::Value;
use wasm_ccm_sdk::{Failure, Service};

use super::wish::Wish;
use crate::compute::text;
use crate::names::is_name;
use crate::placement::{Network, Placement};

const SERVICE_KEY: &str = "kubernetes.io/service-name";
const CLUSTER_KEY: &str = "kubernetes.io/cluster-id";

pub struct Parts {
    /// `projects/P`.
    project: String,
    /// `projects/P/regions/R`.
    pub region: String,
    firewalls: String,
    name: String,
    cluster_id: String,
    /// `NAMESPACE/NAME`.
    service: String,
}

/// A health check, and the firewall that lets its probes in.
pub struct Probe {
    pub check: String,
    pub firewall: String,
}

impl Parts {
    pub fn new(
        service: &Service,
        placement: &Placement,
        network: &Network,
    ) -> Result<Self, Failure> {
        let cluster_id = service.cluster_id.clone().unwrap_or_default();
        if !is_name(&format!("k8s-{cluster_id}-node-http-hc")) || cluster_id.is_empty() {
            return Err(Failure::permanent(
                "the cluster ID in ConfigMap kube-system/ingress-uid must be up to 46 lower-case \
                 letters and digits",
            ));
        }
        if !is_name(&service.balancer_name) {
            return Err(Failure::permanent("the Service's UID gives no valid resource name"));
        }
        let project = format!("projects/{}", placement.project);
        Ok(Self {
            region: format!("{project}/regions/{}", placement.region()),
            project,
            firewalls: format!("projects/{}/global/firewalls", network.project),
            name: service.balancer_name.clone(),
            cluster_id,
            service: format!("{}/{}", service.namespace, service.name),
        })
    }

    pub fn rule(&self) -> String {
        format!("{}/forwardingRules/{}", self.region, self.name)
    }

    /// Shows that a new rule can be made, before the old one is removed.
    pub fn trial_rule(&self) -> String {
        format!("{}-trial", self.rule())
    }

    /// Holds the IP while the rule is replaced.
    pub fn address(&self) -> String {
        format!("{}/addresses/{}", self.region, self.name)
    }

    pub fn pool(&self) -> String {
        format!("{}/targetPools/{}", self.region, self.name)
    }

    pub fn backend_service(&self) -> String {
        format!("{}/backendServices/{}", self.region, self.name)
    }

    /// What the paths of shared backend services begin with.
    pub fn shared_service_prefix(&self) -> String {
        format!("{}/backendServices/k8s-{}-internal-", self.region, self.cluster_id)
    }

    pub fn shared_service(&self, wish: &Wish) -> String {
        // The start of the SHA-1 of `ClientIP`, and of `None`.
        let affinity = if wish.client_ip { "1668fd70f588116e" } else { "6eef6648406c333a" };
        format!("{}{}-nmv1-{affinity}", self.shared_service_prefix(), wish.protocol.to_lowercase())
    }

    pub fn group_name(&self) -> String {
        format!("k8s-ig--{}", self.cluster_id)
    }

    pub fn group(&self, zone: &str) -> String {
        format!("{}/zones/{zone}/instanceGroups/{}", self.project, self.group_name())
    }

    pub fn firewall(&self) -> String {
        format!("{}/k8s-fw-{}", self.firewalls, self.name)
    }

    /// Made only by upstream, under a flag.
    pub fn deny_firewall(&self) -> String {
        format!("{}-deny", self.firewall())
    }

    /// A shared probe asks kube-proxy, and the other kind the Service's own port.
    pub fn probe(&self, internal: bool, shared: bool) -> Probe {
        let Self { project, firewalls, .. } = self;
        let name = if shared { format!("k8s-{}-node", self.cluster_id) } else { self.name.clone() };
        let (kind, firewall) = match (internal, shared) {
            (true, _) => ("healthChecks", format!("{name}-hc")),
            (false, true) => ("httpHealthChecks", format!("{name}-http-hc")),
            (false, false) => ("httpHealthChecks", format!("k8s-{name}-http-hc")),
        };
        Probe {
            check: format!("{project}/global/{kind}/{name}"),
            firewall: format!("{firewalls}/{firewall}"),
        }
    }

    /// Every resource that only this Service can have, in an order in which they can be deleted.
    pub fn own(&self) -> Vec<String> {
        let [external, internal] = [false, true].map(|internal| self.probe(internal, false));
        let firewall_of_old_versions = format!("{}/{}", self.firewalls, self.name);
        vec![
            self.rule(),
            self.trial_rule(),
            self.address(),
            self.pool(),
            self.backend_service(),
            external.check,
            internal.check,
            self.firewall(),
            self.deny_firewall(),
            firewall_of_old_versions,
            external.firewall,
            internal.firewall,
        ]
    }

    pub fn description(&self) -> String {
        Self::naming(&self.service)
    }

    pub fn naming(owner: &str) -> String {
        format!(r#"{{"{SERVICE_KEY}":"{owner}"}}"#)
    }

    pub fn firewall_description(&self, ip: &str) -> String {
        format!(r#"{{"{SERVICE_KEY}":"{}", "kubernetes.io/service-ip":"{ip}"}}"#, self.service)
    }

    pub fn cluster_description(&self) -> String {
        format!(r#"{{"{CLUSTER_KEY}":"{}"}}"#, self.cluster_id)
    }

    /// The other Service or cluster that the resource's description names.
    pub fn other_owner(&self, resource: &Value) -> Option<String> {
        let description: Value = serde_json::from_str(text(&resource["description"])).ok()?;
        // A legacy health check is described by its own name.
        let is_other = |name: &&str| *name != self.service && resource["name"] != *name;
        let service = description[SERVICE_KEY].as_str().filter(is_other);
        let cluster = description[CLUSTER_KEY].as_str().filter(|id| *id != self.cluster_id);
        service.map(|name| format!("Service {name}")).or(cluster.map(|id| format!("cluster {id}")))
    }

    /// Whether an address is the temporary one. Any other was reserved by a person, and stays.
    pub fn is_own_hold(&self, address: &Value) -> bool {
        address["name"] == self.name && address["description"] == self.description()
    }
}
