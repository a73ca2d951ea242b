//! What the controllers share during one term, and the start of each.

use std::sync::{Arc, LazyLock};

use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::cluster::watch::Store;
use crate::config::HostConfig;
use crate::election::Term;
use crate::guard::{self, Guard};
use crate::ledger::Ledger;
use crate::metrics::{self, GaugeVec};
use crate::node::Node;
use crate::nodes::answers::Answers;
use crate::nodes::knowledge::Knowledge;
use crate::nodes::resolve::Exceptions;
use crate::nodes::{self, shadow, writer::Writer};
use crate::plugins::registry::Registry;
use crate::plugins::set::PluginSet;
use crate::settings::{Controller, Settings};
use crate::{lifecycle, query, routes, services};

static RUNNING: LazyLock<GaugeVec> = LazyLock::new(|| {
    metrics::gauge(
        "running_managed_controllers",
        "1 for each controller that runs in this replica.",
        &["name", "manager"],
    )
});

#[derive(Clone)]
pub struct Leader {
    pub term: Term,
    pub settings: Arc<Settings>,
    /// Synced.
    pub nodes: Store<Node>,
    /// Changes with every swap, and with the host config.
    pub plugins: watch::Receiver<Arc<PluginSet>>,
    pub knowledge: Knowledge,
    /// Current.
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
        nodes.iter().map(|node| (node.clone(), self.knowledge.answers(node))).collect()
    }
}

/// Runs the controllers until this is dropped, which stops them all.
pub async fn lead(term: Term, settings: Arc<Settings>, nodes: Store<Node>, registry: Registry) {
    let ledger = registry.ledger.clone();
    tokio::join!(ledger.open(&term.client), async {
        if term.has_predecessor {
            registry.catch_up().await;
        }
    });
    let (knowledge, wakeups) = Knowledge::new();
    let plugins = registry.plugins();
    let guard = Guard::new(ledger.clone(), nodes.clone(), plugins.clone());
    let leader = Leader { term, settings, nodes, plugins, knowledge, ledger, guard };
    let unsealed = registry.unsealed();
    registry.lead(leader.clone());
    let _shown = Shown::new(leader.settings.clone());

    let mut controllers = JoinSet::new();
    controllers.spawn(nodes::controller::run(leader.clone(), wakeups, unsealed));
    controllers.spawn(guard::run(leader.guard.clone(), leader.term.clone()));
    controllers.spawn(query::serve(leader.clone(), registry.clone()));
    let enabled = |controller| leader.settings.controllers.contains(&controller);
    if enabled(Controller::Lifecycle) {
        controllers.spawn(lifecycle::run(leader.clone()));
    }
    // Switched off, these two still say so on the objects that miss them.
    controllers.spawn(routes::run(leader.clone()));
    controllers.spawn(services::controller::run(leader.clone()));
    if enabled(Controller::Csr) {
        controllers.spawn(crate::csr::controller::run(leader.clone()));
    }

    while let Some(ended) = controllers.join_next().await {
        // A leader without one of its controllers must make way for a standby.
        if let Err(error) = ended {
            std::panic::resume_unwind(error.into_panic());
        }
    }
}

/// Shows the enabled controllers as running for as long as it lives.
struct Shown(Arc<Settings>);

impl Shown {
    fn new(settings: Arc<Settings>) -> Self {
        let shown = Self(settings);
        shown.set(1.0);
        shown
    }

    fn set(&self, value: f64) {
        for controller in &self.0.controllers {
            RUNNING.with(&[controller.name(), "cloud-controller-manager"]).set(value);
        }
    }
}

impl Drop for Shown {
    fn drop(&mut self) {
        self.set(0.0);
    }
}
