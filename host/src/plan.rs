//! What applying some plugins would change, or what a whole host would. Writes nothing.

mod render;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::leader::Leader;
use crate::node::managed::Kind;
use crate::node::{Node, keys};
use crate::nodes::diff::Update;
use crate::nodes::shadow::{self, Shadowed};
use crate::plugins::load::Loader;
use crate::plugins::set::PluginSet;
use crate::plugins::trial::{self, Finding};
use crate::plugins::version::Version;
use crate::sandbox::LoadError;
use crate::settings::Controller;
use crate::{csr, lifecycle, routes, services};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Plan {
    pub plugins: Vec<PluginPlan>,
    /// Only those with something to show.
    pub nodes: Vec<NodePlan>,
    pub node_count: usize,
    /// Deletions, pod ranges, routes and Services.
    pub others: Vec<OtherPlan>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PluginPlan {
    pub name: String,
    pub version: Option<String>,
    pub verdict: Verdict,
    /// The reason for the verdict, then the plugin's warnings.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Accepted,
    Forced,
    Deferred,
    Refused,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodePlan {
    pub name: String,
    pub changes: Vec<Change>,
    pub notes: Vec<String>,
}

/// An addition has no `before`, and a removal no `after`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// `label`, `annotation`, `taint` or `field`.
    pub kind: String,
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OtherPlan {
    /// `node`, `route`, `csr` or `service`.
    pub kind: String,
    pub name: String,
    pub change: String,
}

impl Plan {
    pub fn has_refusal(&self) -> bool {
        self.plugins.iter().any(|plugin| plugin.verdict == Verdict::Refused)
    }
}

/// What these versions would change, beyond what the running ones are about to.
///
/// A version that its trial refuses is planned too, to show what forcing it would do.
pub async fn of_applying(leader: &Leader, loader: &Loader, versions: Vec<Version>) -> Plan {
    let before = leader.plugins.borrow().clone();
    let mut after = PluginSet::clone(&before);
    let mut plugins = Vec::new();
    let mut provides = false;
    for version in versions {
        let name = version.map.metadata.name.clone();
        let loaded = match leader.settings.cloud_provider.as_ref() == Some(&name) {
            true => Err(LoadError::Invalid("--cloud-provider runs a plugin of that name".into())),
            false => loader.load(&version, &before.config.grant(&name), None).await,
        };
        let (verdict, notes) = match loaded {
            Ok(loaded) => {
                let (verdict, reason) = match trial::run(leader, &loaded.entry).await {
                    Finding::Passed => (Verdict::Accepted, None),
                    Finding::Deferred(reason) | Finding::Refused(reason) if version.is_forced() => {
                        (Verdict::Forced, Some(reason))
                    }
                    Finding::Deferred(reason) => (Verdict::Deferred, Some(reason)),
                    Finding::Refused(reason) => (Verdict::Refused, Some(reason)),
                };
                provides |= loaded.entry.is_provider();
                after.put(loaded.entry.clone());
                (verdict, reason.into_iter().chain(loaded.warnings().iter().cloned()).collect())
            }
            Err(LoadError::Unavailable(problem)) => (Verdict::Deferred, vec![problem]),
            Err(error) => (Verdict::Refused, vec![error.to_string()]),
        };
        plugins.push(PluginPlan {
            name,
            version: Some(version.digest.to_string()),
            verdict,
            notes,
        });
    }
    let anyway: BTreeMap<String, NodePlan> =
        nodes(leader, &before).await.into_iter().map(|plan| (plan.name.clone(), plan)).collect();
    let mut plan = Plan {
        plugins,
        nodes: nodes(leader, &after).await,
        node_count: leader.nodes.list().len(),
        others: Vec::new(),
    };
    for node in &mut plan.nodes {
        if let Some(anyway) = anyway.get(&node.name) {
            node.changes.retain(|change| !anyway.changes.contains(change));
            node.notes.retain(|note| !anyway.notes.contains(note));
        }
    }
    plan.nodes.retain(|node| !node.changes.is_empty() || !node.notes.is_empty());
    // A policy reaches none of these, and asking costs cloud requests.
    if provides {
        let anyway = others(leader, &before).await;
        plan.others = others(leader, &after)
            .await
            .into_iter()
            .filter(|other| !anyway.contains(other))
            .collect();
    }
    plan
}

/// Everything that this host would do if it led.
pub async fn of_host(leader: &Leader) -> Plan {
    let set = leader.plugins.borrow().clone();
    let plugins = set.entries().iter().map(|entry| match &entry.running {
        Some(running) => (entry, Verdict::Accepted, running.plugin.setup().warnings.clone()),
        None => (entry, Verdict::Refused, entry.problem.iter().cloned().collect()),
    });
    let plugins = plugins
        .map(|(entry, verdict, notes)| PluginPlan {
            name: entry.name.to_string(),
            version: None,
            verdict,
            notes,
        })
        .collect();
    Plan {
        plugins,
        nodes: nodes(leader, &set).await,
        node_count: leader.nodes.list().len(),
        others: others(leader, &set).await,
    }
}

async fn nodes(leader: &Leader, plugins: &PluginSet) -> Vec<NodePlan> {
    let mut plans = Vec::new();
    if leader.settings.controllers.contains(&Controller::Node) {
        shadow::run(
            leader.with_answers(&leader.nodes.list()),
            plugins,
            |Shadowed { node, update, notes, .. }| {
                let (changes, notes): (_, Vec<_>) =
                    (changes(&node, &update), notes.into_iter().map(|note| note.message).collect());
                if !changes.is_empty() || !notes.is_empty() {
                    plans.push(NodePlan { name: node.name.to_string(), changes, notes });
                }
            },
        )
        .await;
    }
    plans.sort_by(|a, b| a.name.cmp(&b.name));
    plans
}

/// The update as people see it, without the host's own record.
pub fn changes(node: &Node, update: &Update) -> Vec<Change> {
    let field = |key: &str, before, after| Change {
        kind: "field".to_owned(),
        key: key.to_owned(),
        before,
        after,
    };
    let list = |addresses: &[_]| {
        Some(addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
            .filter(|text| !text.is_empty())
    };
    let mut changes = Vec::new();
    changes.extend(
        update.provider_id.as_ref().map(|id| field("providerID", None, Some(id.to_string()))),
    );
    changes.extend(update.addresses.as_deref().map(|addresses: &[crate::node::Address]| {
        field("addresses", list(&node.addresses), list(addresses))
    }));
    let mut key = |kind: Kind, key: &str, after: Option<String>| {
        changes.push(Change {
            kind: kind.to_string(),
            key: key.to_owned(),
            before: node.value(kind, key).map(ToString::to_string),
            after,
        });
    };
    for ((kind, name), value) in update.keys.iter().filter(|((_, name), _)| *name != keys::MANAGED)
    {
        key(*kind, name, value.as_ref().map(ToString::to_string));
    }
    for taint in
        node.taints.iter().filter(|taint| update.opens && taint.key == keys::UNINITIALIZED_TAINT)
    {
        key(Kind::Taint, &taint.identity(), None);
    }
    changes
}

async fn others(leader: &Leader, plugins: &PluginSet) -> Vec<OtherPlan> {
    let enabled = |controller| leader.settings.controllers.contains(&controller);
    let all = leader.nodes.list();
    let mut others = Vec::new();
    let mut add = |kind: &str, name: &str, change: String| {
        others.push(OtherPlan { kind: kind.to_owned(), name: name.to_owned(), change })
    };
    for node in all.iter().filter(|node| enabled(Controller::Ipam) && node.pod_cidrs.is_empty()) {
        add("node", &node.name, "assign pod ranges".to_owned());
    }
    if enabled(Controller::Lifecycle) {
        lifecycle::preview(leader, plugins)
            .await
            .into_iter()
            .for_each(|(name, change)| add("node", &name, change));
    }
    if enabled(Controller::Route) {
        routes::preview(leader, plugins)
            .await
            .into_iter()
            .for_each(|(name, change)| add("route", &name, change));
    }
    if enabled(Controller::Csr) {
        for (name, decision) in csr::preview(leader, plugins).await {
            add("csr", &name, decision);
        }
    }
    if enabled(Controller::Service) {
        match services::plan::all(&leader.term.client, plugins, &all).await {
            Ok(plans) => {
                plans.iter().for_each(|plan| add("service", &plan.service, plan.summary()))
            }
            Err(error) => add("service", "*", format!("{error:#}")),
        }
    }
    others
}
