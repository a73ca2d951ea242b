//! What the controllers share during one term of leadership.

use std::sync::Arc;

use tokio::sync::watch;
use wasm_ccm_base::settings::Settings;
use wasm_ccm_config::HostConfig;
use wasm_ccm_kube::election::Term;
use wasm_ccm_kube::ledger::Ledger;
use wasm_ccm_kube::node::Node;
use wasm_ccm_kube::watch::Store;
use wasm_ccm_plugins::set::PluginSet;

use crate::desired_state::answers::Answers;
use crate::desired_state::node_states::NodeStates;
use crate::desired_state::resolve::Exceptions;
use crate::desired_state::shadow;
use crate::guard::Guard;
use crate::node_writer::Writer;

#[derive(Clone)]
pub struct Leader {
    pub term: Term,
    pub settings: Arc<Settings>,
    /// Has finished its first list.
    pub nodes: Store<Node>,
    /// Changes with every swap, and with the host config.
    pub plugins: watch::Receiver<Arc<PluginSet>>,
    pub node_states: NodeStates,
    /// Has read what the last leader wrote.
    pub ledger: Ledger,
    pub guard: Guard,
}

impl Leader {
    pub fn config(&self) -> Arc<HostConfig> {
        self.plugins.borrow().config.clone()
    }

    pub fn writer(&self) -> Writer {
        Writer::new(self.term.client.clone(), self.nodes.clone())
    }

    /// For a shadow run that shows what would really be written.
    pub fn shadow_options(&self) -> shadow::Options {
        let exceptions = Exceptions { paused: self.guard.paused(), ..Exceptions::default() };
        shadow::Options { exceptions, ask_only: None }
    }

    /// Each Node with what the plugins have said of it, for a shadow run.
    pub fn with_answers(&self, nodes: &[Arc<Node>]) -> Vec<(Arc<Node>, Answers)> {
        nodes.iter().map(|node| (node.clone(), self.node_states.answers(node))).collect()
    }
}
