//! Finds the server behind each Node: by its provider ID, else by its name.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::time::Duration;

use wasm_ccm_sdk::{Failure, Instances, Node, Purpose, Query, Verdict, clock};

use crate::api::Api;
use crate::provider_id::ProviderId;
use crate::robot::{self, RobotServer};
use crate::servers::{Inventory, Server};
use crate::settings::Settings;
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
        let in_cloud =
            |node: &&Node| matches!(ProviderId::of(node), ProviderId::Unset | ProviderId::Cloud(_));
        // A list from before a Node registered may lack its server, or hold an earlier one of its name.
        let ages = nodes.iter().map(|node| clock::now_ms().saturating_sub(node.created_ms));
        let max_age = ages.map(Duration::from_millis).fold(query.max_age(), Duration::min);
        let inventory = Inventory::open(&api, max_age, nodes.iter().filter(in_cloud).count());
        let robot_servers = LazyCell::new(|| self.robot_servers(query, nodes));
        let search = Search { settings: &self.settings, query, api: &api, inventory };

        let findings: Vec<_> = nodes.iter().map(|it| search.find(it, || &robot_servers)).collect();
        let (mut cloud, mut dedicated, mut missing) = (Vec::new(), Vec::new(), Vec::new());
        for (node, finding) in nodes.iter().zip(&findings) {
            match (ProviderId::of(node), finding) {
                (ProviderId::Cloud(id), Ok(Finding::Cloud(_))) => cloud.push((node, id)),
                (ProviderId::Robot(id), Ok(Finding::Robot(_))) => dedicated.push((node, id)),
                (ProviderId::Cloud(id), Ok(Finding::Nothing)) => missing.push(id),
                _ => {}
            }
        }
        project::CLOUD.add(&cloud);
        project::ROBOT.add(&dedicated);
        let deleted = history::SERVERS.deleted(&api, &missing);
        let is_out_of_sight = |(node, finding): (&Node, &Result<Finding, Failure>)| {
            let may_exist = match ProviderId::of(node) {
                ProviderId::Cloud(id) => deleted.as_ref().is_ok_and(|ids| !ids.contains(&id)),
                ProviderId::Robot(_) => true,
                _ => false,
            };
            node.ready && may_exist && matches!(finding, Ok(Finding::Nothing))
        };
        if nodes.iter().zip(&findings).any(is_out_of_sight) {
            project::note_server_out_of_sight();
        }
        let verdicts = nodes.iter().zip(findings).map(|(node, finding)| match finding? {
            Finding::Cloud(server) => search.describe_cloud(node, &server),
            Finding::Robot(server) => search.describe_robot(node, &server),
            Finding::Nothing => search.judge_missing(node, &deleted, || &robot_servers),
        });
        Ok(verdicts.map(Verdict::from).collect())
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
            matches!(ProviderId::of(node), ProviderId::Unset | ProviderId::Robot(_))
                && !cached.iter().any(|server| is_server_of(node, server))
        };
        if nodes.iter().any(is_missing) { robot.servers(robot::RECENT) } else { Ok(Some(cached)) }
    }
}

fn is_server_of(node: &Node, server: &RobotServer) -> bool {
    match ProviderId::of(node) {
        ProviderId::Unset => server.server_name.as_ref() == Some(&node.name),
        id => id == ProviderId::Robot(server.server_number),
    }
}

struct Search<'a> {
    settings: &'a Settings,
    query: &'a Query,
    api: &'a Api,
    inventory: Result<Inventory<'a>, Failure>,
}

impl Search<'_> {
    fn inventory(&self) -> Result<&Inventory<'_>, Failure> {
        self.inventory.as_ref().map_err(Failure::clone)
    }

    fn find<'r>(&self, node: &Node, robot: impl Fn() -> &'r RobotList) -> Result<Finding, Failure> {
        let dedicated = || -> Result<Vec<&RobotServer>, Failure> {
            let servers = robot().as_ref().map_err(Failure::clone)?.iter().flatten();
            Ok(servers.filter(|server| is_server_of(node, server)).collect())
        };
        let (cloud, dedicated) = match ProviderId::of(node) {
            ProviderId::Cloud(id) => (self.inventory()?.by_id(id)?, Vec::new()),
            ProviderId::Robot(_) => (None, dedicated()?),
            ProviderId::Unset => (self.inventory()?.by_name(&node.name)?, dedicated()?),
            ProviderId::Malformed | ProviderId::Foreign => (None, Vec::new()),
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

    fn describe_cloud(&self, node: &Node, server: &Server) -> Result<Verdict, Failure> {
        let name =
            self.settings.network.as_ref().filter(|_| self.query.purpose == Purpose::Describe);
        let network =
            name.map(|it| network::id(self.api, it, |id| server.attachment(id).is_some()));
        Ok(Verdict::Found(describe::cloud(self.settings, network.transpose()?, node, server)))
    }

    fn describe_robot(&self, node: &Node, server: &RobotServer) -> Result<Verdict, Failure> {
        let mut instance = describe::robot(self.settings, node, server);
        if let (Purpose::Lifecycle, Some(robot)) = (self.query.purpose, &self.settings.robot) {
            instance.power = robot.power(server.server_number)?;
        }
        Ok(Verdict::Found(instance))
    }

    fn judge_missing<'r>(
        &self,
        node: &Node,
        deleted: &Result<BTreeSet<u64>, Failure>,
        robot: impl Fn() -> &'r RobotList,
    ) -> Result<Verdict, Failure> {
        let robot_servers = || robot().as_ref().ok().and_then(Option::as_deref);
        match ProviderId::of(node) {
            ProviderId::Foreign => Ok(Verdict::NotMine),
            ProviderId::Malformed => Err(Failure::permanent(format!(
                "the provider ID {:?} is neither hcloud://ID nor hrobot://NUMBER: delete the Node \
                 and let it register again",
                node.provider_id.as_deref().unwrap_or_default()
            ))),
            ProviderId::Cloud(id) if deleted.as_ref().map_err(Failure::clone)?.contains(&id) => Ok(
                Verdict::Gone(format!("the project's actions show that server {id} was deleted")),
            ),
            ProviderId::Cloud(id) if project::has_witness(self.inventory()?)? => {
                Ok(Verdict::not_seen(format!(
                    "server {id} is not in the token's project, whose actions do not show its \
                     deletion, so it may have been transferred to another project; if it is gone, \
                     delete the Node"
                )))
            }
            ProviderId::Cloud(id) => Err(project::wrong_token().context(format!(
                "server {id} is neither found nor deleted in the token's project"
            ))),
            ProviderId::Robot(_) if self.settings.robot.is_none() => {
                Err(Failure::permanent("this is a Robot server: set ROBOT_ENABLED to true"))
            }
            ProviderId::Robot(number) => {
                if !has_robot_witness(robot_servers().ok_or_else(robot::no_login)?) {
                    return Err(Failure::unauthorized(format!(
                        "Robot lists neither server {number} nor another of this cluster: check \
                         that ROBOT_USER is for the right account"
                    )));
                }
                Ok(Verdict::not_seen(format!(
                    "Robot does not list server {number}, and does not say whether it was cancelled \
                     or transferred to another account; if it is gone, delete the Node"
                )))
            }
            ProviderId::Unset => {
                let detail = format!("no Hetzner server is named {:?}", node.name);
                let saw_robot =
                    self.settings.robot.is_none() || robot_servers().is_some_and(has_robot_witness);
                let sees_all = !project::has_server_out_of_sight();
                Ok(if saw_robot && sees_all && project::has_witness(self.inventory()?)? {
                    Verdict::absent(detail)
                } else {
                    Verdict::not_seen(format!(
                        "{detail}, if the credentials are for the right project"
                    ))
                })
            }
        }
    }
}

fn has_robot_witness(servers: &[RobotServer]) -> bool {
    let witnesses = project::ROBOT.ids();
    servers.iter().any(|server| witnesses.contains(&server.server_number))
}
