//! The config file, in the Talos CCM's format.

use serde::Deserialize;
use serde::de::IgnoredAny;
use wasm_ccm_sdk::config::{self, LABEL_VALUE_RULE, UnknownKeys, is_label_value, unknown_keys};
use wasm_ccm_sdk::settings;

#[derive(Debug, Default, Deserialize)]
pub struct Config {
    global: Option<Global>,
    /// The `rules` plugin reads these.
    transformations: Option<Vec<IgnoredAny>>,
    #[serde(flatten)]
    unknown: UnknownKeys,
}

#[derive(Debug, Default, Deserialize)]
struct Global {
    #[serde(rename = "clusterName")]
    cluster_name: Option<String>,
    /// The Talos CCM reads the first spelling and documents the second.
    #[serde(rename = "preferIPv6", alias = "PreferIPv6")]
    prefer_ipv6: Option<bool>,
    #[serde(flatten)]
    unknown: UnknownKeys,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, String> {
        config::refuse_foreign(text, &["talos", "rules"])?;
        let config: Self = config::yaml(text)?;
        match config.cluster_name() {
            Some(name) if !is_label_value(name) => {
                Err(format!("global.clusterName {name:?} cannot be a label: {LABEL_VALUE_RULE}"))
            }
            _ => Ok(config),
        }
    }

    pub fn cluster_name(&self) -> Option<&str> {
        self.global.as_ref()?.cluster_name.as_deref().filter(|name| !name.is_empty())
    }

    pub fn prefers_ipv6(&self) -> bool {
        self.global.as_ref().is_some_and(|global| global.prefer_ipv6 == Some(true))
    }

    /// What has no effect. None of it is an error, since the Talos CCM accepts such a file.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = unknown_keys("", &self.unknown, &["global", "transformations"]);
        if let Some(global) = &self.global {
            warnings.extend(unknown_keys(
                "global.",
                &global.unknown,
                &["clusterName", "preferIPv6"],
            ));
        }
        let has_rules = self.transformations.as_ref().is_some_and(|rules| !rules.is_empty());
        if has_rules && settings::option("transformations-handled").as_deref() != Some("true") {
            warnings.push(
                "`transformations` have no effect here: move them to the config of a plugin with \
                 `source: builtin:rules`"
                    .to_owned(),
            );
        }
        warnings
    }
}

#[cfg(test)]
mod tests {
    use wasm_ccm_sdk::testing::FakeHost;

    use super::*;

    #[test]
    fn prefer_ipv6_is_read_in_both_spellings() {
        for text in ["global: {preferIPv6: true}", "\u{feff}global:\r\n  PreferIPv6: true\r\n"] {
            let config = Config::parse(text).unwrap();
            assert!(config.prefers_ipv6() && config.warnings().is_empty(), "{text:?}");
        }
    }

    #[test]
    fn empty_files_and_sections_are_the_default() {
        for text in ["", "# none\n", "global:\ntransformations:\n", "transformations: []"] {
            let config = Config::parse(text).unwrap();
            assert_eq!((config.cluster_name(), config.prefers_ipv6()), (None, false), "{text:?}");
            assert_eq!(config.warnings(), [""; 0], "{text:?}");
        }
    }

    #[test]
    fn misspelt_keys_get_a_suggestion() {
        let config = Config::parse("global: {clustername: a}\ntransformation: [{a: 1}]").unwrap();
        assert_eq!(
            config.warnings(),
            [
                "the unknown key `transformation` is ignored; did you mean `transformations`?",
                "the unknown key `global.clustername` is ignored; did you mean `clusterName`?",
            ]
        );
    }

    #[test]
    fn transformations_are_reported_unless_the_host_runs_them() {
        let host = FakeHost::install();
        let config = Config::parse("transformations:\n- labels: {a: '{{ .Zone }}'}\n").unwrap();
        assert!(config.warnings()[0].contains("builtin:rules"));
        host.option("transformations-handled", "true");
        assert_eq!(config.warnings(), [""; 0]);
    }

    #[test]
    fn bad_files_are_refused_with_the_reason() {
        let marks = concat!(
            include_str!("../../gce/config-marks"),
            include_str!("../../proxmox/config-marks"),
            include_str!("../../talos/config-marks")
        );
        wasm_ccm_sdk::testing::FakeHost::install().option("config-marks", marks);
        for (text, expected) in [
            ("clusters:\n- url: https://pve:8006/api2/json\n", "Proxmox CCM"),
            ("[Global]\nmultizone = true\n", "gce.conf"),
            ("context: a\ncontexts:\n  a: {}\n", "talosconfig"),
            ("global:\n  preferIPv6: perhaps\n", "line 2"),
            ("global: {clusterName: my cluster}", "global.clusterName"),
        ] {
            let error = Config::parse(text).unwrap_err();
            assert!(error.contains(expected), "{text:?}: {error}");
        }
    }
}
