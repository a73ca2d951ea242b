//! One version of a plugin: everything in its ConfigMap.

use std::sync::Arc;

use ring::digest::{Context, SHA256};
use wasm_ccm_base::text;
use wasm_ccm_config::yaml;
use wasm_ccm_kube::config_map::ConfigMap;

use crate::manifest::{Manifest, Source};

/// With the value `true`, marks a ConfigMap as a plugin.
pub const LABEL: &str = "wasm-ccm.io/plugin";
/// Names the version that is to run although its trial fails.
pub const FORCE_ANNOTATION: &str = "wasm-ccm.io/force";

pub const MANIFEST_KEY: &str = "plugin.yaml";
pub const CONFIG_KEY: &str = "config";
pub const CODE_KEY: &str = "plugin.wasm";

#[derive(Clone)]
pub struct Version {
    /// `sha256:HEX` over the keys and values, which saved versions are checked against.
    pub digest: Arc<str>,
    pub map: Arc<ConfigMap>,
}

/// The twelve digits by which people name a digest.
pub fn short(digest: &str) -> &str {
    let hex = digest.trim_start_matches("sha256:");
    hex.get(..12).unwrap_or(hex)
}

impl Version {
    pub fn new(map: Arc<ConfigMap>) -> Self {
        let text = map.data.iter().map(|(key, value)| (key, value.as_bytes()));
        let binary = map.binary_data.iter().map(|(key, value)| (key, value.0.as_slice()));
        let mut hash = Context::new(&SHA256);
        for part in text.chain(binary).flat_map(|(key, value)| [key.as_bytes(), value]) {
            hash.update(&(part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        Self { digest: format!("sha256:{}", hex::encode(hash.finish())).into(), map }
    }

    pub fn short(&self) -> &str {
        short(&self.digest)
    }

    /// Whether the ConfigMap's force annotation names this version, in full or in short.
    pub fn is_forced(&self) -> bool {
        self.map.metadata.annotations.get(FORCE_ANNOTATION).is_some_and(|named| {
            let named = named.trim().trim_start_matches("sha256:");
            named.len() >= self.short().len()
                && self.digest.trim_start_matches("sha256:").starts_with(named)
        })
    }

    /// Also checks the keys: a config under a misspelt one would be taken for an empty config.
    pub fn manifest(&self) -> Result<Manifest, String> {
        const KEYS: [&str; 3] = [MANIFEST_KEY, CONFIG_KEY, CODE_KEY];
        let mut keys = self.map.data.keys().chain(self.map.binary_data.keys());
        if let Some(odd) = keys.find(|key| !KEYS.contains(&key.as_str())) {
            let hint = text::nearest(odd, KEYS)
                .map(|key| format!("; did you mean {key}?"))
                .unwrap_or_default();
            return Err(format!(
                "the ConfigMap has the key {odd:?}, which is none of {}{hint}",
                KEYS.join(", ")
            ));
        }
        let text = self.map.text(MANIFEST_KEY)?.unwrap_or_default();
        let manifest: Manifest =
            yaml::parse(&text).map_err(|problem| format!("{MANIFEST_KEY}: {problem}"))?;
        match (&manifest.source, self.code()) {
            (Source::Inline, None) => Err(format!(
                "the ConfigMap has no code: add binaryData.{CODE_KEY}, as `wasm-ccm plugin pack` \
                 does, or name a source in {MANIFEST_KEY}"
            )),
            (Source::Builtin(_) | Source::Oci(_), Some(_)) => Err(format!(
                "the ConfigMap has both {CODE_KEY} and the source {}: remove one",
                manifest.source
            )),
            _ => Ok(manifest),
        }
    }

    pub fn config(&self) -> Result<String, String> {
        self.map.text(CONFIG_KEY).map(Option::unwrap_or_default)
    }

    pub fn code(&self) -> Option<&[u8]> {
        self.map.binary_data.get(CODE_KEY).map(|bytes| bytes.0.as_slice())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(data: &[(&str, &str)], force: &str) -> Version {
        let mut map = ConfigMap::default();
        map.data.extend(data.iter().map(|(key, value)| (key.to_string(), value.to_string())));
        map.metadata.annotations.insert(FORCE_ANNOTATION.into(), force.into());
        Version::new(Arc::new(map))
    }

    #[test]
    fn the_digest_is_stable_and_only_its_own_name_forces_it() {
        let data = [("config", "a: 1\n")];
        let digest = version(&data, "").digest;
        assert_eq!(
            &*digest,
            "sha256:9948716e0016eeac9f9fe4e313c735ee5ee56999e9bb21da825a660cdbf0badb"
        );
        assert!(version(&data, &digest).is_forced() && version(&data, short(&digest)).is_forced());
        assert!(!version(&data, "").is_forced() && !version(&data, "true").is_forced());
        assert!(!version(&[("config", "a: 2\n")], &digest).is_forced());
    }

    #[test]
    fn a_misspelt_key_is_not_taken_for_an_empty_config() {
        let error = version(&[("plugin.yaml", "source: builtin:rules"), ("config.yaml", "")], "")
            .manifest();
        assert!(error.unwrap_err().ends_with("did you mean config?"));
        assert!(version(&[], "").manifest().unwrap_err().contains("has no code"));
    }
}
