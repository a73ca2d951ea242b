//! Constructors and accessors for the contract's records.

use std::net::IpAddr;
use std::time::Duration;

use crate::clock::millis;
use crate::*;

/// The value of `key` in a list of pairs. When a key repeats, the last value counts.
pub fn value_of<'a>(pairs: &'a [(String, String)], key: &str) -> Option<&'a str> {
    pairs.iter().rev().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
}

impl Failure {
    fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after_ms: None }
    }

    /// It may pass by itself.
    pub fn retryable(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Retryable, message)
    }

    /// The cloud wants no requests for a while.
    pub fn throttled(message: impl Into<String>, delay: Duration) -> Self {
        Self { retry_after_ms: Some(millis(delay)), ..Self::new(FailureKind::Throttled, message) }
    }

    /// The credentials are missing, refused, or see too little.
    pub fn unauthorized(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Unauthorized, message)
    }

    /// Somebody has to edit a setting or the object.
    pub fn permanent(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Permanent, message)
    }

    /// Puts what was being done before the message.
    pub fn context(self, doing: impl AsRef<str>) -> Self {
        Self { message: format!("{}: {}", doing.as_ref(), self.message), ..self }
    }
}

impl Family {
    /// The family of an address.
    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Family::Ipv4 } else { Family::Ipv6 }
    }
}

impl Address {
    /// An address that the provider knows to be the machine's.
    pub fn new(kind: AddressKind, value: impl ToString) -> Self {
        Self { kind, value: value.to_string(), verified: true }
    }

    /// An address that only repeats what the Node says. It is published, but never certified.
    pub fn unverified(kind: AddressKind, value: impl ToString) -> Self {
        Self { verified: false, ..Self::new(kind, value) }
    }

    /// The value, if it is an IP address.
    pub fn ip(&self) -> Option<IpAddr> {
        self.value.parse().ok()
    }
}

impl Node {
    /// A Node that has just registered, for tests.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self {
            uid: format!("uid-{name}"),
            name,
            created_ms: 0,
            provider_id: None,
            instance_id: None,
            labels: Vec::new(),
            annotations: Vec::new(),
            taints: Vec::new(),
            addresses: Vec::new(),
            provided_ips: Vec::new(),
            pod_cidrs: Vec::new(),
            system_uuid: String::new(),
            os_image: String::new(),
            ready: false,
            initialized: false,
            facts: Vec::new(),
        }
    }

    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        value_of(&self.labels, key)
    }

    /// The value of an annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        value_of(&self.annotations, key)
    }

    /// Whether the host lets a balancer drop this backend, though the Node is still among them.
    pub fn may_leave(&self) -> bool {
        value_of(&self.facts, "may-leave") == Some("true")
    }
}

impl Instance {
    /// A machine of which only the provider ID is known.
    pub fn new(provider_id: impl Into<String>) -> Self {
        Self {
            provider_id: provider_id.into(),
            instance_id: None,
            addresses: Vec::new(),
            other_addresses: Vec::new(),
            owned_prefixes: Vec::new(),
            zone: None,
            region: None,
            instance_type: None,
            power: Power::Unknown,
            spot: false,
            evicted: None,
            labels: Vec::new(),
            annotations: Vec::new(),
            pod_offers: Vec::new(),
            facts: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// The value of a fact.
    pub fn fact(&self, key: &str) -> Option<&str> {
        value_of(&self.facts, key)
    }

    /// Adds a fact, unless its value is empty.
    pub fn add_fact(&mut self, key: impl Into<String>, value: impl Into<String>) {
        let value = value.into();
        if !value.is_empty() {
            self.facts.push((key.into(), value));
        }
    }

    /// Adds a label for the Node.
    pub fn add_label(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.labels.push((key.into(), value.into()));
    }
}

impl Absence {
    /// The search covered every place, with credentials known to see the machine.
    pub fn complete(detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), complete: true }
    }

    /// The search may have missed the machine.
    pub fn incomplete(detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), complete: false }
    }
}

impl Verdict {
    /// Not seen in a search that covered every place, with credentials known to see the machine.
    pub fn absent(detail: impl Into<String>) -> Self {
        Verdict::Absent(Absence::complete(detail))
    }

    /// Not seen in a search that may have missed it.
    pub fn not_seen(detail: impl Into<String>) -> Self {
        Verdict::Absent(Absence::incomplete(detail))
    }
}

impl From<Result<Verdict, Failure>> for Verdict {
    fn from(result: Result<Verdict, Failure>) -> Self {
        result.unwrap_or_else(Verdict::Failed)
    }
}

impl Query {
    /// What a lone provider is asked when it must not use its cache, for tests.
    pub fn new(purpose: Purpose) -> Self {
        Self { purpose, alone: true, max_age_ms: 0, options: Vec::new() }
    }

    /// How old cached cloud data may be.
    pub fn max_age(&self) -> Duration {
        Duration::from_millis(self.max_age_ms.into())
    }

    /// How old a cached list may be that must answer for these Nodes. One from before a Node
    /// registered may lack its machine, or hold an earlier one of its name.
    pub fn max_age_for(&self, nodes: &[Node]) -> Duration {
        let now_ms = clock::now_ms();
        let ages = nodes.iter().map(|node| now_ms.saturating_sub(node.created_ms));
        ages.map(Duration::from_millis).fold(self.max_age(), Duration::min)
    }
}

// The generator derives nothing but what every record can have.
#[allow(clippy::derivable_impls)]
impl Default for Outcome {
    fn default() -> Self {
        Self {
            labels: Vec::new(),
            dropped_labels: Vec::new(),
            annotations: Vec::new(),
            taints: Vec::new(),
            zone: None,
            region: None,
            instance_type: None,
            provider_id: None,
            addresses: Vec::new(),
            facts: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

impl Outcome {
    /// Adds a label.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.push((key.into(), value.into()));
        self
    }

    /// Adds an annotation.
    pub fn annotation(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.annotations.push((key.into(), value.into()));
        self
    }

    /// Adds a taint that is set when the node joins, and that others may remove.
    pub fn taint_at_join(mut self, taint: Taint) -> Self {
        self.taints.push(WantedTaint { taint, keep: false });
        self
    }

    /// Adds a taint that is always restored.
    pub fn taint_always(mut self, taint: Taint) -> Self {
        self.taints.push(WantedTaint { taint, keep: true });
        self
    }
}

impl Taint {
    /// A taint; the value may be empty.
    pub fn new(key: impl Into<String>, value: impl Into<String>, effect: Effect) -> Self {
        Self { key: key.into(), value: value.into(), effect }
    }
}

impl Pending {
    /// Asks the host to call again after `delay`.
    pub fn new(detail: impl Into<String>, delay: Duration) -> Self {
        Self { detail: detail.into(), retry_after_ms: millis(delay) }
    }
}

impl RouteTable {
    /// A table without routes, of a network that can route these families.
    pub fn new(families: &[Family]) -> Self {
        Self { routes: vec![], families: families.into(), served: vec![], options: vec![] }
    }

    /// Sets `network`, `min-resync-ms` or `routes-follow-nodes`.
    pub fn option(mut self, key: &str, value: impl ToString) -> Self {
        self.options.push((key.into(), value.to_string()));
        self
    }
}

impl Needs {
    /// Promises `keeps-backends` or `dry-run`.
    pub fn promise(mut self, promise: &str) -> Self {
        self.options.push((promise.into(), "true".into()));
        self
    }
}

impl Default for Needs {
    fn default() -> Self {
        Self {
            enabled: true,
            classes: Vec::new(),
            finalizers: Vec::new(),
            cluster_id: None,
            options: Vec::new(),
        }
    }
}

impl Service {
    /// An IPv4 Service without ports, for tests.
    pub fn new(namespace: &str, name: &str, uid: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            uid: uid.to_owned(),
            balancer_name: "a".chars().chain(uid.chars().filter(|c| *c != '-')).take(32).collect(),
            cluster_id: None,
            annotations: Vec::new(),
            class: None,
            ports: Vec::new(),
            families: vec![Family::Ipv4],
            requested_ip: None,
            source_ranges: Vec::new(),
            health_check_node_port: None,
            client_ip_affinity: false,
            ingress: Vec::new(),
            options: Vec::new(),
        }
    }

    /// The value of an annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        value_of(&self.annotations, key)
    }

    /// What the host says beside the Service's own fields, such as `record` or `provider-ids`.
    pub fn option(&self, key: &str) -> Option<&str> {
        value_of(&self.options, key)
    }

    /// Whether the host records each change for a plan, and fails it unsent.
    pub fn is_dry_run(&self) -> bool {
        self.option("dry-run") == Some("true")
    }
}

impl Warning {
    /// Not a warning but a note to the host: `record`, `refused`, `node-labels`, `unwanted` or
    /// `rebuilds`.
    pub fn note(name: &str, text: impl Into<String>) -> Self {
        Self::new(format!("wasm-ccm.io/{name}"), text)
    }

    /// `reason` is one word in CamelCase.
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}
