//! The host's own config: what each plugin is granted, and how careful the controllers are.

pub mod csr;
pub mod grant;
pub mod lifecycle;
pub mod limits;
pub mod secret_fields;
pub mod signing_key;
pub mod units;
pub mod urls;
pub mod yaml;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use self::grant::Grant;
use crate::csr::CsrConfig;
use crate::lifecycle::LifecycleConfig;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HostConfig {
    /// By plugin name.
    #[serde(deserialize_with = "yaml::section")]
    pub grants: BTreeMap<String, Arc<Grant>>,
    #[serde(deserialize_with = "yaml::section")]
    pub lifecycle: LifecycleConfig,
    #[serde(deserialize_with = "yaml::section")]
    pub csr: CsrConfig,
    #[serde(deserialize_with = "yaml::section")]
    pub nodes: NodeConfig,
    #[serde(deserialize_with = "yaml::section")]
    pub swap: SwapConfig,
    /// The IDs of held changes that may go on.
    #[serde(deserialize_with = "yaml::section")]
    pub approve: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct NodeConfig {
    /// Whether an existing zone or region label follows the provider. Volumes are bound to them.
    pub update_topology: bool,
    /// How long a deleted plugin's keys stay.
    #[serde(deserialize_with = "units::duration")]
    pub removal_grace: Duration,
}

impl Default for NodeConfig {
    fn default() -> Self {
        Self { update_topology: false, removal_grace: Duration::from_secs(120) }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SwapConfig {
    /// The share of nodes that a plugin may give a `NoExecute` taint.
    pub max_no_execute_percent: u8,
    /// How many Nodes a new version of a provider is tried on.
    pub sample_size: usize,
}

impl Default for SwapConfig {
    fn default() -> Self {
        Self { max_no_execute_percent: 25, sample_size: 10 }
    }
}

impl HostConfig {
    pub fn parse(text: &str) -> Result<Self, String> {
        let config: Self = yaml::parse(text)?;
        for (plugin, grant) in &config.grants {
            grant.check().map_err(|problem| format!("grants.{plugin}.{problem}"))?;
        }
        config.lifecycle.check()?;
        if config.swap.max_no_execute_percent > 100 {
            return Err("swap.maxNoExecutePercent must be from 0 to 100".to_owned());
        }
        if config.swap.sample_size == 0 {
            return Err("swap.sampleSize must be at least 1".to_owned());
        }
        Ok(config)
    }

    /// What the plugin of this name may do.
    pub fn grant(&self, plugin: &str) -> Arc<Grant> {
        self.grants.get(plugin).cloned().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let clean = HostConfig::parse(
            "grants:\n  a:\n    limits: {memory: '1048576'}\nnodes: {removalGrace: 1m}\n",
        );
        assert_eq!(clean.as_ref().unwrap().grant("a").limits.memory, 1 << 20);
        for text in [
            "\u{feff}grants:\r\n  a:\r\n    limits: {memory: 1048576}\r\nnodes: {removalGrace: 60s}\r\n",
            r#"{"grants": {"a": {"limits": {"memory": "1Mi"}}}, "nodes": {"removalGrace": "1m"}}"#,
        ] {
            assert_eq!(HostConfig::parse(text), clean, "{text}");
        }
        for text in ["# empty\n", "grants:\n  # a: {}\nlifecycle:\ncsr:\nnodes:\nswap:\n---\n"] {
            assert_eq!(HostConfig::parse(text), Ok(HostConfig::default()), "{text}");
        }
    }

    #[test]
    fn a_stored_grant_of_logins_and_files_is_read_whole() {
        let config = HostConfig::parse(include_str!("../../../tests/frozen/login-grants.yaml"));
        let grant = config.unwrap().grant("cloud");
        assert_eq!(
            (grant.logins.len(), grant.files.len(), &*grant.secret_fields[0]),
            (2, 1, "pin")
        );
    }

    #[test]
    fn a_mistake_names_the_field_and_the_fix() {
        for (text, expected) in [
            ("grants:\n  a:\n    taint: [x]\n", "did you mean `taints`?"),
            ("grants:\n  a:\n    taint: [x]\n", "line 3"),
            ("grants: {a: {roles: [lifecyle]}}", "did you mean `lifecycle`?"),
            ("grants: {a: {roles: [instances]}}", "grants.a.trust is missing"),
            ("grants: {a: {credentials: ['env:X']}}", "grants.a.trust is missing"),
            ("grants: {a: {files: ['file:/x']}}", "grants.a.trust is missing"),
            ("grants: {a: {trust: [any], logins: [DELETE https://a]}}", "grants.a.logins: write"),
            ("grants: {a: {coversMetadata: true}}", "unknown key `coversMetadata`"),
            ("grants: {a: {trust: [talos]}}", "write builtin:NAME"),
            ("grants: {a: {limits: {deadline: 0s}}}", "grants.a.limits"),
            ("grants:\n  a:\n    roles:\n", "line 3: grants.a.roles: it has no value"),
            ("swap: {maxNoExecutePercent: 25%}", "swap.maxNoExecutePercent: write a whole number"),
            ("nodes: {removalGrace: 120}", "line 1: nodes.removalGrace: "),
            ("nodes: {removalGrace: 120}", "like 500ms, 10s"),
        ] {
            let error = HostConfig::parse(text).unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
