//! Which backends become targets. One that cannot is skipped with a warning.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use wasm_ccm_sdk::labels::Selector;
use wasm_ccm_sdk::names::listed;
use wasm_ccm_sdk::provider_id::ProviderId;
use wasm_ccm_sdk::{AddressKind, Failure, Node, Warning};

use super::model::{LoadBalancer, Target};
use super::notes;
use crate::api::Api;
use crate::provider_id::ServerId;
use crate::robot::{Robot, RobotServer};
use crate::servers::{self, Inventory, Server};

const NAMES_SHOWN: usize = 10;

/// The reason of a warning, and its explanation.
type Skip = (&'static str, &'static str);

const NO_ID: Skip = ("ProviderIDMissing", "they have no provider ID yet");
const FOREIGN: Skip = ("UnknownProviderIDPrefix", "their provider IDs name no Hetzner server");
const NOT_FOUND: Skip = ("ServerNotFound", "their servers are not found");
const NOT_IN_ROBOT: Skip = ("ServerNotFound", "Robot does not list their servers");
const DETACHED: Skip = ("ServerNotAttached", "their servers are not in the private network");
const NO_IPV4: Skip = ("PublicIPMissing", "they have no public IPv4 address; set use-private-ip");
const NO_ROBOT: Skip = (
    "RobotUnavailable",
    "they need ROBOT_ENABLED, and a working Robot login or use-private-ip with an InternalIP",
);
const FULL: Skip =
    ("MaxTargetsReached", "the balancer is full; choose a larger type or a node-selector");

pub struct Chooser<'a> {
    pub api: &'a Api,
    /// `None` if the annotation cannot be read.
    pub selector: Option<&'a Selector>,
    /// Whether nodes are reached through `network`.
    pub private: bool,
    pub network: Option<u64>,
    pub robot: Option<&'a Robot>,
}

impl Chooser<'_> {
    pub fn choose(
        &self,
        balancer: &LoadBalancer,
        backends: &[Node],
        warnings: &mut Vec<Warning>,
    ) -> Result<Vec<Target>, Failure> {
        let present = balancer.managed_targets();
        let mut skipped: BTreeMap<Skip, Vec<&str>> = BTreeMap::new();
        let robot_servers = LazyCell::new(|| self.robot?.servers(Duration::MAX).ok()?);
        let target_of = |node: &Node| self.target_of(node, || robot_servers.as_deref());
        let member_of = |node: &Node| member(node, &present, target_of);
        // Without a selector the present nodes stay, and others come only when none of them serves.
        let has_ready_member =
            LazyCell::new(|| backends.iter().any(|it| it.ready && member_of(it).is_some()));
        let (mut candidates, mut left_out) = (Vec::new(), Vec::new());
        for node in backends {
            let is_selected = match self.selector {
                Some(selector) => selector.matches(|key| node.label(key)),
                None => !*has_ready_member || member_of(node).is_some(),
            };
            if !is_selected {
                left_out.push(node);
                continue;
            }
            match target_of(node) {
                Ok(target) => candidates.push((node, target)),
                Err(skip) => {
                    skipped.entry(skip).or_default().push(&node.name);
                    left_out.push(node);
                }
            }
        }
        if candidates.is_empty() && skipped.is_empty() && !backends.is_empty() {
            warnings.push(Warning::new("NoTargets", "the node-selector matches no node"));
        }
        warnings.extend(self.public_detours(&candidates));
        // While Robot cannot be asked, or is asked in the wrong account, any address may be that of
        // a backend.
        let is_robot_unknown = self.robot.is_some()
            && (skipped.contains_key(&NO_ROBOT) || skipped.contains_key(&NOT_IN_ROBOT));
        let kept =
            present.iter().filter(|target| is_robot_unknown && matches!(target, Target::Ip(_)));
        let mut chosen: Vec<Target> = kept.cloned().collect();
        // Only the host decides that a backend loses its place.
        let mut hold = |node: &Node, chosen: &mut Vec<Target>| {
            if !node.may_leave()
                && let Some(target) = member_of(node)
                && !chosen.contains(&target)
            {
                chosen.push(target);
                warnings.insert(0, notes::unwanted(&node.name));
            }
        };
        left_out.into_iter().for_each(|node| hold(node, &mut chosen));

        // If there is not room for all, present targets stay and Ready nodes come next.
        candidates.sort_by_cached_key(|(node, _)| (member_of(node).is_none(), !node.ready));
        let unmanaged = balancer.targets.len() - present.len();
        let room = balancer.load_balancer_type.max_targets.saturating_sub(unmanaged);
        let new = candidates.iter().filter(|(_, target)| !present.contains(target)).count();
        let inventory = LazyCell::new(|| Inventory::open(self.api, Duration::from_secs(10), new));
        for (node, target) in candidates {
            let skip = match &target {
                _ if chosen.contains(&target) => continue,
                _ if present.contains(&target) => None,
                _ if chosen.len() >= room => Some(FULL),
                // It is taken out before it comes back, so cached data will not do.
                Target::Server { id, .. } if member_of(node).is_some() => {
                    self.judge(servers::fetch(self.api, *id)?)
                }
                Target::Server { id, .. } => {
                    self.obstacle(inventory.as_ref().map_err(Failure::clone)?, *id)?
                }
                Target::Ip(_) => None,
            };
            match skip {
                Some(skip) => {
                    skipped.entry(skip).or_default().push(&node.name);
                    hold(node, &mut chosen);
                }
                None => chosen.push(target),
            }
        }
        warnings.extend(skipped.into_iter().map(|(skip, names)| warning(skip, &names)));
        Ok(chosen)
    }

    /// Robot servers that are reached over the internet in spite of `use-private-ip`.
    fn public_detours(&self, candidates: &[(&Node, Target)]) -> Option<Warning> {
        let public = candidates.iter().filter(|(node, target)| {
            matches!(target, Target::Ip(_)) && internal_ipv4(node).is_none()
        });
        let names: Vec<&str> = public.map(|(node, _)| node.name.as_str()).collect();
        (self.private && !names.is_empty()).then(|| {
            let why = "use-private-ip needs an InternalIP on a Robot Node";
            let message =
                format!("nodes are reached publicly ({}): {why}", listed(&names, NAMES_SHOWN));
            Warning::new("InternalIPMissing", message)
        })
    }

    fn target_of<'r>(
        &self,
        node: &Node,
        robot_servers: impl Fn() -> Option<&'r [RobotServer]>,
    ) -> Result<Target, Skip> {
        let private = self.private;
        let number = match ProviderId::of(node) {
            ProviderId::Own(ServerId::Cloud(id)) => return Ok(Target::Server { id, private }),
            ProviderId::Unset => return Err(NO_ID),
            ProviderId::Malformed | ProviderId::Foreign => return Err(FOREIGN),
            ProviderId::Own(ServerId::Robot(number)) => {
                self.robot.map(|_| number).ok_or(NO_ROBOT)?
            }
        };
        if let Some(ip) = internal_ipv4(node).filter(|_| private) {
            return Ok(Target::Ip(ip.to_string()));
        }
        let server = robot_servers().ok_or(NO_ROBOT)?.iter().find(|it| it.server_number == number);
        Ok(Target::Ip(server.ok_or(NOT_IN_ROBOT)?.ipv4().ok_or(NO_IPV4)?.to_string()))
    }

    /// Cached data can admit a server, but not bar it.
    fn obstacle(&self, inventory: &Inventory, id: u64) -> Result<Option<Skip>, Failure> {
        match self.judge(inventory.by_id(id)?) {
            None => Ok(None),
            Some(_) => Ok(self.judge(servers::fetch(self.api, id)?)),
        }
    }

    /// Why the API would refuse this server.
    fn judge(&self, server: Option<Server>) -> Option<Skip> {
        match server {
            None => Some(NOT_FOUND),
            Some(server) if self.private => {
                self.network.and_then(|id| server.attachment(id)).is_none().then_some(DETACHED)
            }
            Some(server) => server.ipv4().is_none().then_some(NO_IPV4),
        }
    }
}

/// The present target that leads to the Node.
fn member(
    node: &Node,
    present: &[Target],
    target_of: impl Fn(&Node) -> Result<Target, Skip>,
) -> Option<Target> {
    let provider_id = ProviderId::of(node);
    let leads_to_node = |target: &&Target| match (target, provider_id) {
        (Target::Server { id, .. }, ProviderId::Own(ServerId::Cloud(own))) => *id == own,
        (Target::Ip(ip), ProviderId::Own(ServerId::Robot(_))) => {
            node.addresses.iter().any(|address| address.value == *ip)
                || target_of(node).as_ref() == Ok(*target)
        }
        _ => false,
    };
    present.iter().find(leads_to_node).cloned()
}

fn internal_ipv4(node: &Node) -> Option<IpAddr> {
    let internal = node.addresses.iter().filter(|it| it.kind == AddressKind::InternalIp);
    internal.filter_map(|address| address.ip()).find(IpAddr::is_ipv4)
}

fn warning((reason, why): Skip, names: &[&str]) -> Warning {
    Warning::new(reason, format!("nodes are left out ({}): {why}", listed(names, NAMES_SHOWN)))
}
