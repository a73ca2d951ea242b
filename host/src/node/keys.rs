//! Label, annotation and taint keys that mean something to the host.

/// The prefix of every key that the host keeps for itself.
pub const OWN_DOMAIN: &str = "wasm-ccm.io";
/// On every object that the host or its commands make: `status`, `saved`, `query` or `ledger`.
pub const KIND_LABEL: &str = "wasm-ccm.io/kind";
/// The annotation that holds a Node's [`Managed`](super::managed::Managed) record.
pub const MANAGED: &str = "wasm-ccm.io/managed";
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

/// Whether this is one of the labels above, which are never removed.
pub fn is_topology(label: &str) -> bool {
    [ZONE, REGION, INSTANCE_TYPE].as_flattened().contains(&label)
}
