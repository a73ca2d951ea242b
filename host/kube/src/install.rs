//! Tells this install's records from those of another wasm-ccm in the same cluster.

use ring::digest::{SHA256, digest};
use wasm_ccm_base::intern::Text;
use wasm_ccm_base::settings::Settings;

/// The election's Lease, then the host config's ConfigMap with the plugin namespace, if it has both.
/// Either may change from one release to the next without making it another install.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Install(Text);

impl Install {
    pub fn of(settings: &Settings) -> Self {
        let mut names = format!("{}/{}", settings.lease.namespace, settings.lease.name);
        if let Some((map, plugins)) =
            settings.host_config_map.as_ref().zip(settings.plugin_namespace.as_ref())
        {
            names += &format!(" {}/{map}:{plugins}", settings.namespace);
        }
        Self::named(&names)
    }

    pub fn named(names: &str) -> Self {
        Self(names.into())
    }

    /// The value of the annotation [`INSTALL`](crate::node::keys::INSTALL) on what it owns.
    pub fn annotation(&self) -> &Text {
        &self.0
    }

    /// An object without the annotation belongs to whichever install sees it first.
    pub fn owns(&self, annotation: Option<&str>) -> bool {
        let is_ours = |name| self.0.split(' ').any(|ours| ours == name);
        annotation.is_none_or(|names| names.split(' ').any(is_ours))
    }

    /// For the names of its records, where another install already uses the plain names.
    pub fn suffix(&self) -> String {
        let lease = self.0.split(' ').next().unwrap_or_default();
        format!("-{}", hex::encode(&digest(&SHA256, lease.as_bytes()).as_ref()[..4]))
    }
}
