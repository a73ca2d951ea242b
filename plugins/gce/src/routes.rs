//! One VPC route per pod range.

mod survey;

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::json;
use wasm_ccm_sdk::names::{cut, uid_after};
use wasm_ccm_sdk::{Failure, Node, Progress, Route, RouteTable, Routes, WantedRoute, settings};

use crate::Gce;
use crate::compute::{self, Cause, Error};
use crate::inventory::{self, Inventory, Sought};
use crate::listing::{self, Lister};
use crate::machine::Machine;
use crate::names::{self, Location, is_name};
use crate::operation::{self, Outcome, State, Write};
use crate::placement::{Claim, Network, Placement};

const DESCRIPTION: &str = "k8s-node-route";
const PRIORITY: u32 = 1000;
/// What a name of 63 characters leaves beside a dash and a UID.
const LONGEST_PREFIX: usize = 26;
/// Each costs two to six requests, of the thousand that a call has by default.
const MOST_WRITES: usize = 150;

type Results = Vec<Result<Progress, Failure>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CloudRoute {
    name: String,
    description: String,
    network: String,
    dest_range: String,
    next_hop_instance: String,
}

impl CloudRoute {
    fn hop(&self) -> Option<Location> {
        Location::from_link(&self.next_hop_instance)
    }
}

/// The cluster's routes in its network.
struct Table<'a> {
    placement: Placement<'a>,
    network: Network,
    prefix: String,
}

impl Routes for Gce {
    fn list_routes(&self, nodes: &[Node]) -> Result<RouteTable, Failure> {
        Table::open(self)?.list(nodes)
    }

    fn create_routes(&self, routes: &[WantedRoute]) -> Results {
        in_part(self, routes, Table::create)
    }

    fn delete_routes(&self, routes: &[Route]) -> Results {
        in_part(self, routes, Table::delete)
    }
}

/// Works on as many items as one call can, and leaves the others pending.
fn in_part<'a, T>(gce: &'a Gce, all: &[T], work: fn(&Table<'a>, &[T]) -> Vec<Outcome>) -> Results {
    let table = match Table::open(gce) {
        Ok(table) => table,
        Err(failure) => return vec![Err(failure); all.len()],
    };
    let mut outcomes = work(&table, all.get(..MOST_WRITES).unwrap_or(all));
    outcomes.resize(all.len(), Ok(State::Running));
    let progress = |outcome| match outcome {
        Ok(State::Done) => Ok(Progress::Done),
        Ok(State::Running) => {
            Ok(Progress::Pending(operation::pending("route operations are under way")))
        }
        Err(Error { cause: Cause::Busy, failure }) => {
            operation::wait_out(failure).map(Progress::Pending)
        }
        Err(error) => Err(error.failure),
    };
    outcomes.into_iter().map(progress).collect()
}

impl<'a> Table<'a> {
    fn open(gce: &'a Gce) -> Result<Self, Failure> {
        let prefix = cut(&settings::cluster_name(), LONGEST_PREFIX).to_owned();
        if !is_name(&format!("{prefix}-0")) {
            return Err(Failure::permanent(
                "routes are named after --cluster-name, so it must begin with a lower-case letter \
                 and hold only such letters, digits and `-`",
            ));
        }
        let placement = Placement::find(&gce.config)?;
        Ok(Self { network: placement.network()?, placement, prefix })
    }

    fn collection(&self) -> String {
        format!("projects/{}/global/routes", self.network.project)
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.collection())
    }

    /// Upstream's name, which has room for one route per Node.
    fn plain_name(&self, node: &Node) -> String {
        format!("{}-{}", self.prefix, node.uid)
    }

    fn family_name(&self, node: &Node, family: &str) -> String {
        format!("{}-{}-{family}", self.prefix, node.uid.replace('-', ""))
    }

    /// The prefix alone would make cluster `prod` the owner of the routes of `prod-eu`.
    fn is_own_name(&self, name: &str) -> bool {
        let prefix = format!("{}-", self.prefix);
        let is_hex = |uid: &str| uid.len() == 32 && uid.bytes().all(|it| it.is_ascii_hexdigit());
        match name.strip_prefix(&prefix).and_then(|rest| rest.split_once('-')) {
            Some((uid, "v4" | "v6")) => is_hex(uid),
            _ => uid_after(&prefix, name).is_some(),
        }
    }

    fn create(&self, routes: &[WantedRoute]) -> Vec<Outcome> {
        let plans: Vec<Result<Plan, Error>> = routes.iter().map(|route| self.plan(route)).collect();
        let machines = self.machines(plans.iter().flatten().map(|plan| &plan.hop).collect());
        // An `Err` holds the outcome of a route that is not written.
        let check = |plan: Result<Plan, Error>| {
            let plan = plan.map_err(Err)?;
            match machines.get(&plan.hop) {
                // It may own the range, and a failure would make its Node unavailable.
                None => Err(Ok(State::Running)),
                Some(Some(machine)) if machine.owns(&plan.range) => Err(Ok(State::Done)),
                Some(Some(machine)) if !machine.is_in_network(&self.network.path) => {
                    Err(Err(self.outside_network(&plan)))
                }
                Some(_) => Ok(plan),
            }
        };
        let plans: Vec<Result<Plan, Outcome>> = plans.into_iter().map(check).collect();
        let writes: Vec<Write> = plans.iter().flatten().map(|plan| self.insert(plan)).collect();
        let mut outcomes = operation::run(&writes).into_iter();
        let settle = |plan| match plan {
            Ok(plan) => self.settle(plan, outcomes.next()),
            Err(outcome) => outcome,
        };
        plans.into_iter().map(settle).collect()
    }

    /// `None` for a machine that does not exist. One whose zone does not answer is left out.
    fn machines(&self, hops: Vec<&Location>) -> BTreeMap<Location, Option<Machine>> {
        let sought: Vec<Sought> = hops.iter().map(|hop| Sought::at(hop)).collect();
        let inventory = Inventory::search_with(&Lister::prompt(), &self.placement, &sought);
        let (mut machines, mut unlisted) = (BTreeMap::new(), Vec::new());
        for hop in hops {
            match inventory.at(hop) {
                Ok(Some(machine)) => drop(machines.insert(hop.clone(), Some(machine.clone()))),
                _ => unlisted.push(hop.clone()),
            }
        }
        let replies = inventory::read(unlisted.clone(), listing::PROMPT);
        let read = unlisted.into_iter().zip(replies);
        machines.extend(read.filter_map(|(hop, reply)| Some((hop, reply.ok()?))));
        machines
    }

    /// The API would accept such a route with a warning, and drop its traffic.
    fn outside_network(&self, plan: &Plan) -> Error {
        Failure::permanent(format!(
            "machine {} is not in the network {}: check network-name and project-id in gce.conf",
            plan.hop.name, self.network.path
        ))
        .into()
    }

    fn settle(&self, plan: Plan, outcome: Option<Outcome>) -> Outcome {
        match outcome.unwrap_or(Ok(State::Running)) {
            Err(error) if error.cause == Cause::AlreadyExists => self.resolve_conflict(plan),
            outcome => outcome,
        }
    }

    fn plan(&self, route: &WantedRoute) -> Result<Plan, Error> {
        let WantedRoute { node, destination } = route;
        let refuse = |why: &str| Failure::permanent(format!("cannot route {destination}: {why}"));
        let range: IpNet = destination.parse().map_err(|_| refuse("it is not a prefix"))?;
        let Claim::Machine(hop) = self.placement.claim_of(node)? else {
            return Err(refuse("the Node's provider ID names no machine of these projects").into());
        };
        let (name, other_name) = match range {
            IpNet::V4(_) => (self.plain_name(node), Some(self.family_name(node, "v4"))),
            IpNet::V6(_) => (self.family_name(node, "v6"), None),
        };
        if !self.is_own_name(&name) {
            return Err(refuse("the Node's UID is not a UUID").into());
        }
        Ok(Plan { name, other_name, range, hop })
    }

    fn insert(&self, plan: &Plan) -> Write {
        let body = json!({
            "description": DESCRIPTION,
            "network": self.network.path,
            "destRange": plan.range.to_string(),
            "nextHopInstance": plan.hop.path(),
            "priority": PRIORITY,
        });
        Write::insert(&self.path(&plan.name), &body)
    }

    /// The name is taken, which is success only if that route is the wanted one.
    fn resolve_conflict(&self, plan: Plan) -> Outcome {
        let existing: CloudRoute = compute::fetch(&compute::get(&self.path(&plan.name)))?;
        let same = existing.dest_range.parse() == Ok(plan.range)
            && existing.hop().as_ref() == Some(&plan.hop)
            && names::path_of(&existing.network) == self.network.path;
        match plan.other_name {
            _ if same => Ok(State::Done),
            // Upstream gives its one name to whichever family comes first.
            Some(name) if existing.dest_range.contains(':') => {
                let plan = Plan { name, other_name: None, ..plan };
                let outcome = operation::run(&[self.insert(&plan)]).pop();
                self.settle(plan, outcome)
            }
            _ => {
                let CloudRoute { name, dest_range, next_hop_instance: hop, .. } = &existing;
                let hop = names::last(hop);
                let message = format!("route {name} exists, but leads {dest_range} to {hop:?}");
                Err(Failure::retryable(format!("{message}: delete it")).into())
            }
        }
    }

    fn delete(&self, routes: &[Route]) -> Vec<Outcome> {
        let write = |route: &Route| match self.is_own_name(&route.id) {
            true => Ok(Write::delete(&self.path(&route.id))),
            false => Err(Failure::permanent(format!("{} is not this cluster's", route.id)).into()),
        };
        let outcomes = write_all(routes.iter().map(write).collect()).into_iter();
        outcomes.map(|outcome| Ok(compute::optional(outcome)?.unwrap_or(State::Done))).collect()
    }
}

/// A route to create.
struct Plan {
    name: String,
    /// For when the other family has the name.
    other_name: Option<String>,
    range: IpNet,
    hop: Location,
}

/// Runs the writes that could be made, and keeps the errors of the others in their places.
fn write_all(writes: Vec<Result<Write, Error>>) -> Vec<Outcome> {
    let places: Vec<Result<(), Error>> =
        writes.iter().map(|write| write.as_ref().map(drop).map_err(Error::clone)).collect();
    let mut outcomes =
        operation::run(&writes.into_iter().flatten().collect::<Vec<_>>()).into_iter();
    let next = |place: Result<(), Error>| {
        place.and_then(|()| outcomes.next().unwrap_or(Ok(State::Running)))
    };
    places.into_iter().map(next).collect()
}
