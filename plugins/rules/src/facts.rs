//! What rules can know about a node, under the names that selectors, templates and CEL use.

use std::collections::BTreeMap;

use wasm_ccm_sdk::{Instance, Node};

/// Each fact's name in a template, and its name everywhere else.
pub const NAMES: [(&str, &str); 17] = [
    ("Platform", "platform"),
    ("Hostname", "hostname"),
    ("Region", "region"),
    ("Zone", "zone"),
    ("InstanceType", "instanceType"),
    ("InstanceID", "instanceID"),
    ("ProviderID", "providerID"),
    ("Spot", SPOT),
    ("InternalDNS", "internalDNS"),
    ("ExternalDNS", "externalDNS"),
    ("Manufacturer", "manufacturer"),
    ("ProductName", "productName"),
    ("Version", "version"),
    ("SerialNumber", "serialNumber"),
    ("UUID", "uuid"),
    ("WakeUpType", "wakeUpType"),
    ("SKUNumber", "skuNumber"),
];

/// The one fact that is a boolean.
pub const SPOT: &str = "spot";

/// A node as it was before the first rule: no rule sees what another has set.
pub struct Facts<'a> {
    pub node: &'a Node,
    pub instance: &'a Instance,
    all: BTreeMap<&'a str, &'a str>,
}

impl<'a> Facts<'a> {
    pub fn new(node: &'a Node, instance: &'a Instance) -> Self {
        let mut all: BTreeMap<&str, &str> =
            instance.facts.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        if all.get("hostname").is_none_or(|hostname| hostname.is_empty()) {
            all.insert("hostname", &node.name);
        }
        all.extend([
            ("region", instance.region.as_deref().unwrap_or_default()),
            ("zone", instance.zone.as_deref().unwrap_or_default()),
            ("instanceType", instance.instance_type.as_deref().unwrap_or_default()),
            ("providerID", &instance.provider_id),
            (SPOT, if instance.spot { "true" } else { "false" }),
        ]);
        Self { node, instance, all }
    }

    /// Empty if the provider does not know it.
    pub fn get(&self, name: &str) -> &'a str {
        self.all.get(name).copied().unwrap_or_default()
    }

    pub fn all(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.all.iter().map(|(key, value)| (*key, *value))
    }

    /// The cloud's own labels or tags.
    pub fn tags(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.all().filter_map(|(key, value)| Some((key.strip_prefix("tags.")?, value)))
    }
}
