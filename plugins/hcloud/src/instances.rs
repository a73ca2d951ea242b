//! Finds the server behind each Node: by its provider ID, else by its name.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::time::Duration;

use wasm_ccm_sdk::lookup::{Lookup, Proof};
use wasm_ccm_sdk::provider_id::ProviderId::{self, Foreign, Malformed, Own, Unset};
use wasm_ccm_sdk::{Absence, Failure, Instance, Instances, Node, Purpose, Query, Verdict};

use crate::api::Api;
use crate::provider_id::ServerId::{self, Cloud, Robot};
use crate::robot::{self, RobotServer};
use crate::servers::{Inventory, Server};
use crate::{Hcloud, describe, history, network, project};

/// What a search found, before a missing server is judged.
enum Finding {
    Cloud(Box<Server>),
    Robot(RobotServer),
    Nothing,
}

impl Instances for Hcloud {
    fn lookup(&self, query: &Query, nodes: &[Node]) -> Result<Vec<Verdict>, Failure> {
        let is_joining =
            query.purpose == Purpose::Describe && nodes.iter().any(|it| !it.initialized);
        let api = if is_joining { Api::urgent() } else { Api::routine() };
        let in_cloud = |node: &&Node| matches!(ProviderId::of(node), Unset | Own(Cloud(_)));
        let max_age = query.max_age_for(nodes);
        let inventory = Inventory::open(&api, max_age, nodes.iter().filter(in_cloud).count());
        let search =
            Search { hcloud: self, query, nodes, api: &api, inventory, robot: OnceCell::new() };

        let findings: Vec<_> = nodes.iter().map(|node| search.find(node)).collect();
        let (mut cloud, mut dedicated, mut missing) = (Vec::new(), Vec::new(), Vec::new());
        for (node, finding) in nodes.iter().zip(&findings) {
            match (ProviderId::of(node), finding) {
                (Own(Cloud(id)), Ok(Finding::Cloud(_))) => cloud.push((node, id)),
                (Own(Robot(id)), Ok(Finding::Robot(_))) => dedicated.push((node, id)),
                (Own(Cloud(id)), Ok(Finding::Nothing)) => missing.push(id),
                _ => {}
            }
        }
        project::CLOUD.add(&cloud);
        project::ROBOT.add(&dedicated);
        let deleted = history::SERVERS.deleted(&api, &missing);
        let is_out_of_sight = |(node, finding): (&Node, &Result<Finding, Failure>)| {
            let may_exist = match ProviderId::of(node) {
                Own(Cloud(id)) => deleted.as_ref().is_ok_and(|ids| !ids.contains(&id)),
                Own(Robot(_)) => true,
                _ => false,
            };
            node.ready && may_exist && matches!(finding, Ok(Finding::Nothing))
        };
        if nodes.iter().zip(&findings).any(is_out_of_sight) {
            project::note_server_out_of_sight();
        }
        let verdict = |(node, finding)| {
            Searched { search: &search, finding, deleted: &deleted }.verdict(node)
        };
        Ok(nodes.iter().zip(findings).map(verdict).collect())
    }
}

/// `None` if Robot is off or has no login.
type RobotList = Result<Option<Vec<RobotServer>>, Failure>;

impl Hcloud {
    /// The cached list, unless a Node may belong to a server that is newer.
    fn robot_servers(&self, query: &Query, nodes: &[Node]) -> RobotList {
        let Some(robot) = &self.settings.robot else { return Ok(None) };
        if query.max_age().is_zero() {
            robot::admit_uncached_lookup()?;
        }
        let Some(cached) = robot.servers(Duration::MAX)? else { return Ok(None) };
        let is_missing = |node: &Node| {
            matches!(ProviderId::of(node), Unset | Own(Robot(_)))
                && !cached.iter().any(|server| is_server_of(node, server))
        };
        if nodes.iter().any(is_missing) { robot.servers(robot::RECENT) } else { Ok(Some(cached)) }
    }
}

fn is_server_of(node: &Node, server: &RobotServer) -> bool {
    match ProviderId::of(node) {
        Unset => server.server_name.as_ref() == Some(&node.name),
        id => id == Own(Robot(server.server_number)),
    }
}

struct Search<'a> {
    hcloud: &'a Hcloud,
    query: &'a Query,
    nodes: &'a [Node],
    api: &'a Api,
    inventory: Result<Inventory<'a>, Failure>,
    robot: OnceCell<RobotList>,
}

impl Search<'_> {
    fn inventory(&self) -> Result<&Inventory<'_>, Failure> {
        self.inventory.as_ref().map_err(Failure::clone)
    }

    fn robot(&self) -> &RobotList {
        self.robot.get_or_init(|| self.hcloud.robot_servers(self.query, self.nodes))
    }

    fn find(&self, node: &Node) -> Result<Finding, Failure> {
        let dedicated = || -> Result<Vec<&RobotServer>, Failure> {
            let servers = self.robot().as_ref().map_err(Failure::clone)?.iter().flatten();
            Ok(servers.filter(|server| is_server_of(node, server)).collect())
        };
        let (cloud, dedicated) = match ProviderId::of(node) {
            Own(Cloud(id)) => (self.inventory()?.by_id(id)?, Vec::new()),
            Own(Robot(_)) => (None, dedicated()?),
            Unset => (self.inventory()?.by_name(&node.name)?, dedicated()?),
            Malformed | Foreign => (None, Vec::new()),
        };
        match (cloud, dedicated.as_slice()) {
            (None, []) => Ok(Finding::Nothing),
            (Some(server), []) => Ok(Finding::Cloud(Box::new(server))),
            (None, [server]) => Ok(Finding::Robot((*server).clone())),
            _ => Err(Failure::permanent(format!(
                "several Cloud or Robot servers are named {:?}: rename all but one, or give the \
                 kubelet a --provider-id",
                node.name
            ))),
        }
    }

    fn describe(&self, node: &Node, finding: &Finding) -> Result<Option<Instance>, Failure> {
        let (settings, purpose) = (&self.hcloud.settings, self.query.purpose);
        match finding {
            Finding::Nothing => Ok(None),
            Finding::Cloud(server) => {
                let network = match (purpose, &settings.network) {
                    (Purpose::Describe, Some(name)) => {
                        Some(network::id(self.api, name, |id| server.attachment(id).is_some())?)
                    }
                    _ => None,
                };
                Ok(Some(describe::cloud(settings, network, node, server)))
            }
            Finding::Robot(server) => {
                let mut instance = describe::robot(settings, node, server);
                if let (Purpose::Lifecycle, Some(robot)) = (purpose, &settings.robot) {
                    instance.power = robot.power(server.server_number)?;
                }
                Ok(Some(instance))
            }
        }
    }
}

/// One Node, after its whole batch was searched: the servers that were found vouch for the token.
struct Searched<'a> {
    search: &'a Search<'a>,
    finding: Result<Finding, Failure>,
    /// The missing Cloud servers whose deletion the project's actions show.
    deleted: &'a Result<BTreeSet<u64>, Failure>,
}

impl Searched<'_> {
    fn robot_servers(&self) -> Option<&[RobotServer]> {
        self.search.robot().as_ref().ok()?.as_deref()
    }
}

impl Lookup for Searched<'_> {
    type Id = ServerId;

    fn by_id(&self, node: &Node, _id: &ServerId) -> Result<Option<Instance>, Failure> {
        self.search.describe(node, self.finding.as_ref().map_err(Failure::clone)?)
    }

    fn without_id(&self, node: &Node) -> Result<Option<Instance>, Failure> {
        self.search.describe(node, self.finding.as_ref().map_err(Failure::clone)?)
    }

    fn prove_gone(&self, _node: &Node, id: &ServerId) -> Result<Proof, Failure> {
        match *id {
            Cloud(id) if self.deleted.as_ref().map_err(Failure::clone)?.contains(&id) => {
                Ok(Proof::Gone(format!("the project's actions show that server {id} was deleted")))
            }
            Cloud(id) if project::has_witness(self.search.inventory()?)? => {
                Ok(Proof::Unproved(Absence::incomplete(format!(
                    "server {id} is not in the token's project, whose actions do not show its \
                     deletion, so it may have been transferred to another project; if it is gone, \
                     delete the Node"
                ))))
            }
            Cloud(id) => Err(project::wrong_token().context(format!(
                "server {id} is neither found nor deleted in the token's project"
            ))),
            Robot(_) if self.search.hcloud.settings.robot.is_none() => {
                Err(Failure::permanent("this is a Robot server: set ROBOT_ENABLED to true"))
            }
            Robot(number) => {
                if !has_robot_witness(self.robot_servers().ok_or_else(robot::no_login)?) {
                    return Err(Failure::unauthorized(format!(
                        "Robot lists neither server {number} nor another of this cluster: check \
                         that ROBOT_USER is for the right account"
                    )));
                }
                Ok(Proof::Unproved(Absence::incomplete(format!(
                    "Robot does not list server {number}, and does not say whether it was cancelled \
                     or transferred to another account; if it is gone, delete the Node"
                ))))
            }
        }
    }

    fn absence(&self, node: &Node) -> Result<Absence, Failure> {
        let detail = format!("no Hetzner server is named {:?}", node.name);
        let saw_robot = self.search.hcloud.settings.robot.is_none()
            || self.robot_servers().is_some_and(has_robot_witness);
        let sees_all = !project::has_server_out_of_sight();
        Ok(if saw_robot && sees_all && project::has_witness(self.search.inventory()?)? {
            Absence::complete(detail)
        } else {
            Absence::incomplete(format!("{detail}, if the credentials are for the right project"))
        })
    }
}

fn has_robot_witness(servers: &[RobotServer]) -> bool {
    let witnesses = project::ROBOT.ids();
    servers.iter().any(|server| witnesses.contains(&server.server_number))
}
