//! The plugins that `--cloud-provider` and `--cloud-config` stand for, and the grants they imply.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::version::{CONFIG_KEY, MANIFEST_KEY, Version};
use crate::config::grant::{Grant, Role};
use crate::config::{HostConfig, yaml};
use crate::config_map::ConfigMap;
use crate::names;

/// The name of the `rules` plugin that reads the `transformations` of the provider's file.
pub const TRANSFORMATIONS: &str = "transformations";
const PROVIDER_LABELS: &str = "node.cloudprovider.kubernetes.io/*";

/// `had_rules` keeps the rules running when their last one goes, so that its keys go at once too.
pub fn plugins(
    provider: &str,
    config: &str,
    host: &HostConfig,
    had_rules: bool,
) -> Vec<(Version, Arc<Grant>)> {
    // A grant narrows the provider's roles, so that it can stand beside another provider.
    let written = host.grant(provider);
    let narrows = written.roles.iter().any(|role| *role != Role::Policy);
    let provider_grant = Grant {
        roles: if narrows { written.roles.clone() } else { Role::ALL.into() },
        required: written.required,
        labels: vec![PROVIDER_LABELS.to_owned()],
        annotations: Vec::new(),
        taints: Vec::new(),
        overrides: Default::default(),
        ..Grant::unrestricted()
    };
    let mut plugins = vec![plugin(provider, provider, config, provider_grant, host)];
    if had_rules || has_transformations(config) {
        plugins.push(plugin(TRANSFORMATIONS, "rules", config, rules_grant(config), host));
    }
    plugins
}

fn plugin(
    name: &str,
    builtin: &str,
    config: &str,
    implied: Grant,
    host: &HostConfig,
) -> (Version, Arc<Grant>) {
    let mut map = ConfigMap::default();
    map.metadata.name = name.to_owned();
    map.data.insert(MANIFEST_KEY.to_owned(), format!("source: builtin:{builtin}\norder: 0\n"));
    map.data.insert(CONFIG_KEY.to_owned(), config.to_owned());
    let written = host.grant(name);
    let grant = Grant {
        limits: written.limits.clone(),
        secrets: written.secrets.clone(),
        max_disrupted_percent: written.max_disrupted_percent,
        ..implied
    };
    (Version::new(Arc::new(map)), Arc::new(grant))
}

fn has_transformations(config: &str) -> bool {
    #[derive(Default, Deserialize)]
    struct File {
        transformations: Option<Vec<IgnoredAny>>,
    }
    // Broken rules must still reach the plugin that will say what is wrong with them.
    yaml::parse::<File>(config).map_or_else(
        |_| config.contains("transformations:"),
        |file| file.transformations.is_some_and(|rules| !rules.is_empty()),
    )
}

/// Only the keys that the file names. With `*`, a kubelet that forged its Node's record of
/// ownership could have the host remove a taint or a restricted label that it may not remove itself.
fn rules_grant(config: &str) -> Grant {
    let words = config.split(|c: char| !c.is_ascii_alphanumeric() && !"-_./".contains(c));
    let mut named: Vec<String> =
        words.filter(|word| names::is_qualified_name(word)).map(str::to_owned).collect();
    named.sort();
    named.dedup();
    let reserved: Vec<String> =
        named.iter().filter(|key| names::is_reserved(key)).cloned().collect();
    let usual = [PROVIDER_LABELS, "node-role.kubernetes.io/*"].map(str::to_owned);
    Grant {
        roles: [Role::Policy].into(),
        labels: reserved.iter().cloned().chain(usual).collect(),
        annotations: reserved,
        taints: named,
        overrides: Grant::unrestricted().overrides,
        required: true,
        ..Grant::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::grant::covers;

    #[test]
    fn only_a_file_with_rules_starts_the_rules_plugin() {
        for (config, count) in [
            ("", 1),
            ("[global]\nmultizone = true\n", 1),
            ("global: {}\ntransformations: []\n", 1),
            ("transformations:\n- name: a\n", 2),
            ("transformations:\n- name: [\n", 2),
        ] {
            assert_eq!(
                plugins("talos", config, &HostConfig::default(), false).len(),
                count,
                "{config}"
            );
        }
    }

    #[test]
    fn rules_are_granted_the_keys_that_they_name_and_no_others() {
        let grant = rules_grant(
            "transformations:\n- taints: {\"a.io/gpu\": NoSchedule}\n  labels:\n    x.k8s.io/y: z\n",
        );
        assert!(covers(&grant.taints, "a.io/gpu") && covers(&grant.labels, "x.k8s.io/y"));
        assert!(!covers(&grant.taints, "dedicated"));
        assert!(!covers(&grant.labels, "node-restriction.kubernetes.io/secure"));
    }
}
