//! Label, annotation and taint keys that mean something to the host.

use wasm_ccm_base::names::is_under;

use super::managed::Kind;

/// The prefix of every key that the host keeps for itself.
pub const OWN_DOMAIN: &str = "wasm-ccm.io";
/// On every object that the host or its commands make: `status`, `saved`, `query` or `ledger`.
pub const KIND_LABEL: &str = "wasm-ccm.io/kind";
/// The annotation that holds a Node's [`Managed`](super::managed::Managed) record.
pub const MANAGED: &str = "wasm-ccm.io/managed";
/// The annotation that names the [`Install`](crate::install::Install) that a record belongs to.
pub const INSTALL: &str = "wasm-ccm.io/install";
/// The label that vouches for a Node's record; see [`Record`](super::record::Record).
pub(crate) const SEAL: &str = "wasm-ccm.node-restriction.kubernetes.io/managed";
/// An annotation that asks for the provider's zone and region, once.
pub const REPAIR_TOPOLOGY: &str = "wasm-ccm.io/repair-topology";
/// Where providers keep their own labels.
pub(crate) const PROVIDER_DOMAIN: &str = "node.cloudprovider.kubernetes.io";
pub const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";
pub const EXCLUDE_FROM_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// Taints that controllers act on, which no grant lets a plugin set.
pub const SYSTEM_TAINTS: [&str; 10] = [
    UNINITIALIZED_TAINT,
    SHUTDOWN_TAINT,
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/out-of-service",
];

/// Each of these is the GA key, then the beta key.
pub const ZONE: [&str; 2] =
    ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
pub const REGION: [&str; 2] =
    ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"];
pub const INSTANCE_TYPE: [&str; 2] =
    ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];

/// Whether this label or annotation is the host's bookkeeping, which plugins do not see.
pub fn is_record(key: &str) -> bool {
    key.starts_with(MANAGED) || key.starts_with(SEAL) || key == INSTALL || key == REPAIR_TOPOLOGY
}

/// Whether no plugin may set this key. A taint's may have its effect.
pub fn is_the_hosts(kind: Kind, key: &str) -> bool {
    let key = key.split_once(':').map_or(key, |(taint, _effect)| taint);
    let is_system = match kind {
        Kind::Label => is_record(key),
        Kind::Annotation => key == PROVIDED_NODE_IP,
        Kind::Taint => SYSTEM_TAINTS.contains(&key),
    };
    is_system || is_under(key, OWN_DOMAIN)
}

/// Whether this is one of the labels above, which are never removed.
pub fn is_topology(label: &str) -> bool {
    [ZONE, REGION, INSTANCE_TYPE].as_flattened().contains(&label)
}
