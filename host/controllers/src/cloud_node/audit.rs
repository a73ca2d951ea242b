//! The trace of each change to an initialized Node: a log line, and an Event for each plugin.

use std::collections::BTreeMap;

use wasm_ccm_kube::events::Recorder;
use wasm_ccm_kube::node::Node;
use wasm_ccm_plugins::set::PluginSet;
use wasm_ccm_plugins::version::short;

use super::SOURCE;
use crate::desired_state::change::Change;

/// `plugins` are those that the changes were decided with.
pub fn record(events: &Recorder, node: &Node, plugins: &PluginSet, changes: &[Change]) {
    let plugins = plugins.serving(node);
    let mut by_author = BTreeMap::<_, Vec<String>>::new();
    for change in changes {
        let plugin = change.plugin.as_deref().unwrap_or("wasm-ccm");
        let version = match change.plugin.as_ref().map(|plugin| plugins.get(plugin)) {
            Some(Some(entry)) => entry.version.as_deref().map_or("none", short),
            Some(None) => "deleted",
            None => env!("CARGO_PKG_VERSION"),
        };
        let show =
            |value: &Option<String>| value.as_ref().map_or("none".into(), |it| format!("{it:?}"));
        let text =
            format!("{}: {} -> {}", change.name(), show(&change.before), show(&change.after));
        tracing::info!(node = %node.name, plugin, version, "changed {}", wasm_ccm_base::text::printable(&text));
        by_author.entry((plugin, version)).or_default().push(text);
    }
    for ((plugin, version), texts) in by_author {
        let message = format!("{plugin} (version {version}) changed {}", texts.join("; "));
        events.paced(SOURCE, &node.reference(), "NodeChanged", &message);
    }
}
