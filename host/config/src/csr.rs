//! The `csr` section of the host config.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, de::Error};
use wasm_ccm_base::text::glob_matches;

const NODE: &str = "$NODE";

/// Limits on top of what the provider vouches for. An empty list sets none.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct CsrConfig {
    /// Every IP must lie in one of these.
    #[serde(deserialize_with = "subnets")]
    pub subnets: Vec<IpNet>,
    /// Every DNS name must fit one of these. `*` is any text, and `$NODE` the Node's name.
    #[serde(deserialize_with = "patterns")]
    pub names: Vec<String>,
}

impl CsrConfig {
    pub fn allows_ip(&self, ip: &IpAddr) -> bool {
        self.subnets.is_empty() || self.subnets.iter().any(|subnet| subnet.contains(ip))
    }

    pub fn allows_dns_name(&self, node: &str, name: &str) -> bool {
        let fits = |pattern: &String| glob_matches(&pattern.replace(NODE, node), name);
        self.names.is_empty() || self.names.iter().any(fits)
    }
}

fn each<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    read: impl Fn(&str) -> Option<T>,
    form: &str,
) -> Result<Vec<T>, D::Error> {
    let entries = Option::<Vec<String>>::deserialize(deserializer)?.unwrap_or_default();
    let wrong = |entry| D::Error::custom(format!("{entry:?} is not {form}"));
    entries.iter().map(|entry| read(entry).ok_or_else(|| wrong(entry))).collect()
}

fn subnets<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    each(
        deserializer,
        |entry| entry.parse().ok(),
        "a subnet like 10.0.0.0/8 or fd00::/8 (csr.subnets)",
    )
}

fn patterns<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let read = |entry: &str| {
        let parts: Vec<_> =
            entry.trim_end_matches('.').split(NODE).map(str::to_ascii_lowercase).collect();
        let fits = |c: char| c.is_ascii_alphanumeric() || "-_.*".contains(c);
        (!entry.is_empty() && parts.iter().all(|part| part.chars().all(fits)))
            .then(|| parts.join(NODE))
    };
    each(deserializer, read, "a name with * for any text and $NODE for the Node's name (csr.names)")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml;

    #[test]
    fn a_mistake_names_the_field_and_the_form() {
        for (text, fix) in [
            ("subnets: [10.0.0.1]", "like 10.0.0.0/8"),
            ("names: ['^w[0-9]+$']", "$NODE for the Node's name (csr.names)"),
            ("subnet: []", "did you mean `subnets`?"),
        ] {
            let error = yaml::parse::<CsrConfig>(text).unwrap_err();
            assert!(error.contains(fix), "{error}");
        }
    }
}
