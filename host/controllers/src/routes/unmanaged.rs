//! Says on a Node that seems to need a route why the host keeps none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use wasm_ccm_base::intern::Text;
use wasm_ccm_base::settings::Controller;
use wasm_ccm_config::grant::Role;
use wasm_ccm_kube::events::REPEAT_AFTER;
use wasm_ccm_kube::node::Node;
use wasm_ccm_kube::watch::Change;
use wasm_ccm_plugins::set::Entry;

use super::SOURCE;
use super::decide::{self, CREATED, NOT_CREATED};
use super::survey::{self, Survey};
use crate::leader::Leader;

const REASON: &str = "RouteNotManaged";

/// In each period. One cause tends to hold for every Node, and `explain` shows it on all.
const MOST_EVENTS: usize = 20;
const BETWEEN_LOOKS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Reporter {
    /// By the ID of the running version. `None` if the routes could not be listed.
    coverage: Mutex<BTreeMap<u64, Option<Coverage>>>,
    changed: Notify,
}

/// What a provider's latest list says of the Nodes.
#[derive(Default)]
struct Coverage {
    has_routes: bool,
    routed: BTreeSet<Text>,
    targets: BTreeSet<Text>,
    skipped: BTreeMap<Text, IpNet>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    ControllerOff,
    NoClusterCidr,
    On,
}

#[derive(Debug, PartialEq)]
enum Notice {
    /// Somebody should act.
    Missing(String),
    /// The network cannot do it.
    Impossible(String),
}

impl Reporter {
    pub fn wake(&self) {
        self.changed.notify_one();
    }

    pub fn node_changed(&self, Change { old, new, .. }: &Change<Node>) {
        let Some(new) = new.as_ref().filter(|node| !node.pod_cidrs.is_empty()) else { return };
        if old.as_ref().is_none_or(|old| !old.same_but_for_version(new)) {
            self.wake();
        }
    }

    pub fn surveyed(&self, version: u64, Survey { has_routes, changes, targets, .. }: &Survey) {
        let coverage = Coverage {
            has_routes: *has_routes,
            routed: changes.routed.iter().map(|node| node.name.clone()).collect(),
            targets: targets.clone(),
            skipped: changes.skipped.iter().map(|(node, to)| (node.name.clone(), *to)).collect(),
        };
        self.coverage.lock().insert(version, Some(coverage));
        self.wake();
    }

    pub async fn run(&self, leader: &Leader) {
        let mode = if !leader.settings.runs(Controller::Route) {
            Mode::ControllerOff
        } else if leader.settings.cluster_cidrs.is_empty() {
            Mode::NoClusterCidr
        } else {
            Mode::On
        };
        loop {
            let (end, mut told) = (Instant::now() + REPEAT_AFTER, BTreeSet::new());
            if mode != Mode::On {
                self.coverage.lock().clear();
            }
            while Instant::now() < end {
                self.look(leader, mode, &mut told).await;
                tokio::time::sleep(BETWEEN_LOOKS).await;
                let _ = tokio::time::timeout_at(end, self.changed.notified()).await;
            }
        }
    }

    async fn look(&self, leader: &Leader, mode: Mode, told: &mut BTreeSet<(Text, String)>) {
        let plugins = leader.plugins.borrow().clone();
        let mut nodes = leader.nodes.list();
        nodes.retain(|node| !node.pod_cidrs.is_empty() && node.is_initialized() && !node.deleting);
        if nodes.is_empty() || plugins.with_role(Role::Routes).any(|it| it.running.is_none()) {
            return;
        }
        let able = plugins.entries().iter().filter_map(|entry| {
            let running = entry.running.as_ref()?;
            running.plugin.exports().routes.then_some((running.id, entry))
        });
        let able: Vec<(u64, &Entry)> = able.collect();
        // Nothing else lists the routes then, and only they tell whether the cluster has any.
        for (id, entry) in &able {
            let is_listed = self.coverage.lock().contains_key(id);
            if mode == Mode::NoClusterCidr && entry.has(Role::Routes) && !is_listed {
                match survey::take(leader, entry).await {
                    Ok(survey) => self.surveyed(*id, &survey),
                    Err(_) => drop(self.coverage.lock().insert(*id, None)),
                }
            }
        }
        let mut coverage = self.coverage.lock();
        coverage.retain(|id, _| able.iter().any(|(known, _)| known == id));
        let providers: Vec<_> = able
            .iter()
            .map(|(id, entry)| (*entry, coverage.get(id).and_then(Option::as_ref)))
            .collect();
        for node in nodes {
            let notice = notice(&node, mode, &providers);
            let text =
                notice.as_ref().map(|(Notice::Missing(text) | Notice::Impossible(text))| text);
            leader.node_states.remark(&node, "routing", text.cloned());
            let Some(text) = text else { continue };
            if told.len() < MOST_EVENTS && told.insert((node.uid.clone(), text.clone())) {
                let (events, on) = (&leader.term.events, node.reference());
                if matches!(notice, Some(Notice::Missing(_))) {
                    tracing::warn!(node = %node.name, "{text}");
                    events.warning(SOURCE, &on, REASON, text);
                } else {
                    events.normal(SOURCE, &on, REASON, text);
                }
            }
        }
    }
}

/// `providers` are the running plugins whose code can keep routes.
fn notice(node: &Node, mode: Mode, providers: &[(&Entry, Option<&Coverage>)]) -> Option<Notice> {
    let missing = |why: String| Some(Notice::Missing(format!("no pod route is kept, as {why}")));
    let routers: Vec<_> = providers.iter().filter(|(it, _)| it.has(Role::Routes)).collect();
    let coverages = || routers.iter().filter_map(|(_, coverage)| *coverage);
    let by_controller = |reason: &str| [CREATED, NOT_CREATED].contains(&reason);
    let had_route = node.network_unavailable.as_ref().is_some_and(|it| by_controller(&it.reason))
        || coverages().any(|it| it.targets.contains(&node.name));

    let (fallback, _) = providers.first()?;
    if mode == Mode::ControllerOff && had_route {
        return missing(
            "the route controller is off: unless another controller keeps it, add route to \
             --controllers and leave --configure-cloud-routes true"
                .to_owned(),
        );
    }
    if routers.is_empty() && had_route {
        let name = &fallback.name;
        return missing(format!(
            "no plugin has the role routes: add it to the roles of {name}, in its grant and its plugin.yaml"
        ));
    }
    if mode == Mode::NoClusterCidr {
        // A CNI that tunnels needs none, and says that the network is up by itself.
        let is_expected =
            |it: &Coverage| !it.targets.is_empty() || (it.has_routes && !decide::has_network(node));
        if had_route || coverages().any(is_expected) {
            return missing(
                "there is no --cluster-cidr: set it to the cluster's pod range, or set \
                 --configure-cloud-routes=false if the CNI needs no routes"
                    .to_owned(),
            );
        }
    }
    if mode != Mode::On || coverages().count() < routers.len() {
        return None;
    }
    if let Some(range) = coverages().find_map(|it| it.skipped.get(&node.name)) {
        let text = format!("{range} gets no route: the cloud's network does not carry its family");
        return Some(Notice::Impossible(text));
    }
    if !had_route || coverages().any(|it| it.routed.contains(&node.name)) {
        return None;
    }
    let (entry, coverage) = routers.iter().find(|(it, _)| it.selects(node)).or(routers.first())?;
    let name = &entry.name;
    missing(if coverage.is_some_and(|it| !it.has_routes) {
        format!("routes are off in the config of plugin {name}: switch them on there")
    } else if entry.selects(node) {
        format!("plugin {name} does not take this Node for its own: check the Node's provider ID")
    } else {
        format!("the nodeSelector of plugin {name} does not match this Node: correct either")
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use wasm_ccm_config::grant::Grant;
    use wasm_ccm_kube::node::Condition;

    use super::*;

    fn said(reason: Option<&str>, mode: Mode, manifest: &str, coverage: &Coverage) -> String {
        let manifest = wasm_ccm_config::yaml::parse(manifest).unwrap();
        let entry = Entry::waiting(
            "cloud".into(),
            manifest,
            Arc::new(Grant::unrestricted()),
            String::new(),
        );
        let network_unavailable =
            reason.map(|it| Condition { status: Some(false), reason: it.into() });
        let node = Node { name: "w1".into(), network_unavailable, ..Node::default() };
        format!("{:?}", notice(&node, mode, &[(&entry, Some(coverage))]))
    }

    #[test]
    fn a_node_that_seems_to_need_a_route_is_told_the_cause_and_no_other_is() {
        let w1 = || BTreeSet::from([Text::from("w1")]);
        let (off, empty) =
            (Coverage::default(), Coverage { has_routes: true, ..Coverage::default() });
        let in_use = Coverage { has_routes: true, targets: w1(), ..Coverage::default() };
        let kept = Coverage { has_routes: true, routed: w1(), ..Coverage::default() };
        let (ours, cni, all) = (Some(CREATED), Some("CiliumIsUp"), "order: 1");
        for (reason, mode, manifest, coverage, expected) in [
            (ours, Mode::ControllerOff, all, &off, "controller is off"),
            (cni, Mode::ControllerOff, all, &off, "None"),
            (ours, Mode::On, "roles: [lifecycle]", &off, "no plugin has the role"),
            (None, Mode::NoClusterCidr, all, &empty, "no --cluster-cidr"),
            (cni, Mode::NoClusterCidr, all, &in_use, "no --cluster-cidr"),
            (cni, Mode::NoClusterCidr, all, &empty, "None"),
            (None, Mode::NoClusterCidr, all, &off, "None"),
            (ours, Mode::On, all, &off, "off in the config"),
            (cni, Mode::On, "nodeSelector: pool=a", &in_use, "nodeSelector"),
            (ours, Mode::On, all, &empty, "provider ID"),
            (None, Mode::On, all, &empty, "None"),
            (ours, Mode::On, all, &kept, "None"),
        ] {
            let said = said(reason, mode, manifest, coverage);
            assert!(said.contains(expected), "{expected}: {said}");
        }
    }
}
