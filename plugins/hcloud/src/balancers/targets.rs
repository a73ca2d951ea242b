//! Which backends become targets. One that cannot is skipped with a warning.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use wasm_ccm_sdk::{AddressKind, Failure, Node, Warning};

use super::model::{LoadBalancer, Target};
use super::spec::Spec;
use crate::api::Api;
use crate::provider_id::ProviderId;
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
    pub spec: &'a Spec,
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
        let mut candidates = Vec::new();
        for node in backends.iter().filter(|node| self.spec.nodes.matches(node)) {
            match self.target_of(node, || robot_servers.as_deref()) {
                Ok(target) => candidates.push((node, target)),
                Err(skip) => skipped.entry(skip).or_default().push(&node.name),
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

        // If there is not room for all, present targets stay and Ready nodes come next.
        candidates.sort_by_cached_key(|(node, target)| {
            (!present.iter().any(|known| known.key() == target.key()), !node.ready)
        });
        let unmanaged = balancer.targets.len() - present.len();
        let room = balancer.load_balancer_type.max_targets.saturating_sub(unmanaged);
        let new = candidates.iter().filter(|(_, target)| !present.contains(target)).count();
        let inventory = LazyCell::new(|| Inventory::open(self.api, Duration::from_secs(10), new));
        for (node, target) in candidates {
            let skip = match &target {
                _ if chosen.contains(&target) => continue,
                _ if present.contains(&target) => None,
                _ if chosen.len() >= room => Some(FULL),
                Target::Server { id, .. } => {
                    self.obstacle(inventory.as_ref().map_err(Failure::clone)?, *id)?
                }
                Target::Ip(_) => None,
            };
            match skip {
                Some(skip) => skipped.entry(skip).or_default().push(&node.name),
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
        (self.spec.private_targets && !names.is_empty()).then(|| {
            let why = "use-private-ip needs an InternalIP on a Robot Node";
            let message = format!("nodes are reached publicly ({}): {why}", listed(&names));
            Warning::new("InternalIPMissing", message)
        })
    }

    fn target_of<'r>(
        &self,
        node: &Node,
        robot_servers: impl Fn() -> Option<&'r [RobotServer]>,
    ) -> Result<Target, Skip> {
        let private = self.spec.private_targets;
        let number = match ProviderId::of(node) {
            ProviderId::Cloud(id) => return Ok(Target::Server { id, private }),
            ProviderId::Unset => return Err(NO_ID),
            ProviderId::Malformed | ProviderId::Foreign => return Err(FOREIGN),
            ProviderId::Robot(number) => self.robot.map(|_| number).ok_or(NO_ROBOT)?,
        };
        if let Some(ip) = internal_ipv4(node).filter(|_| private) {
            return Ok(Target::Ip(ip.to_string()));
        }
        let server = robot_servers().ok_or(NO_ROBOT)?.iter().find(|it| it.server_number == number);
        Ok(Target::Ip(server.ok_or(NOT_IN_ROBOT)?.ipv4().ok_or(NO_IPV4)?.to_string()))
    }

    /// Why the API would refuse this server. Cached data can admit one, but not bar it.
    fn obstacle(&self, inventory: &Inventory, id: u64) -> Result<Option<Skip>, Failure> {
        let judge = |server: Option<Server>| match server {
            None => Some(NOT_FOUND),
            Some(server) if self.spec.private_targets => {
                self.network.and_then(|id| server.attachment(id)).is_none().then_some(DETACHED)
            }
            Some(server) => server.ipv4().is_none().then_some(NO_IPV4),
        };
        match judge(inventory.by_id(id)?) {
            None => Ok(None),
            Some(_) => Ok(judge(servers::fetch(self.api, id)?)),
        }
    }
}

fn internal_ipv4(node: &Node) -> Option<IpAddr> {
    let internal = node.addresses.iter().filter(|it| it.kind == AddressKind::InternalIp);
    internal.filter_map(|address| address.ip()).find(IpAddr::is_ipv4)
}

fn warning((reason, why): Skip, names: &[&str]) -> Warning {
    Warning::new(reason, format!("nodes are left out ({}): {why}", listed(names)))
}

fn listed(names: &[&str]) -> String {
    let mut shown = names.iter().take(NAMES_SHOWN).copied().collect::<Vec<_>>().join(", ");
    if names.len() > NAMES_SHOWN {
        shown += &format!(" and {} more", names.len() - NAMES_SHOWN);
    }
    shown
}
