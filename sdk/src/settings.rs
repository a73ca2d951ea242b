//! What the operator has set.

use crate::{host, value_of};

/// The plugin's own config text. [`Plugin::new`](crate::Plugin::new) receives it too.
pub fn config() -> String {
    host::settings::config()
}

/// A variable that the plugin's [`Description`](crate::Description) lists, unless it is unset or empty.
pub fn env(name: &str) -> Option<String> {
    host::settings::env(name).filter(|value| !value.is_empty())
}

/// A setting of the host, such as `cluster-name`, `cluster-cidr` or `roles`.
pub fn option(key: &str) -> Option<String> {
    value_of(&host::settings::options(), key).map(str::to_owned)
}

/// The host's `--cluster-name`.
pub fn cluster_name() -> String {
    option("cluster-name").unwrap_or_else(|| "kubernetes".to_owned())
}

/// Something that an endpoint's credentials say and that is not secret.
pub fn endpoint_fact(endpoint: &str, key: &str) -> Option<String> {
    value_of(&host::settings::endpoint_facts(endpoint), key).map(str::to_owned)
}
