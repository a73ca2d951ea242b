//! The verdict on each Node.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use wasm_ccm_sdk::lookup::{Lookup, Proof};
use wasm_ccm_sdk::provider_id::ProviderId;
use wasm_ccm_sdk::{Absence, Failure, Instance, Instances, Node, Query, Verdict, cache, clock};

use crate::inventory::{self, Inventory, Sought};
use crate::machine::{CREATION_PRECISION_MS, Machine};
use crate::names::{Location, is_number, machine_name};
use crate::placement::{Claim, Placement};
use crate::{Gce, compute};

/// Single reads in one call. When more machines than this vanish, the rest wait for the next.
const MOST_CONFIRMATIONS: usize = 200;
const WITNESS_AGE: Duration = Duration::from_secs(600);
/// With the value `true`, the GCP CCM neither initializes nor deletes the Node.
const UNMANAGED_LABEL: &str = "components.gke.io/gke-unmanaged-node";

fn is_foreign(node: &Node) -> bool {
    ProviderId::<Location>::of(node) == ProviderId::Foreign
        || node.label(UNMANAGED_LABEL) == Some("true")
}

impl Instances for Gce {
    fn lookup(&self, query: &Query, nodes: &[Node]) -> Result<Vec<Verdict>, Failure> {
        let placement = match Placement::find(&self.config) {
            Ok(placement) => placement,
            Err(failure) => {
                let failed = || Verdict::Failed(failure.clone());
                let verdict = |node| if is_foreign(node) { Verdict::NotMine } else { failed() };
                return Ok(nodes.iter().map(verdict).collect());
            }
        };
        let claim = |node| match is_foreign(node) {
            true => Ok(Claim::OtherCloud),
            false => placement.claim_of(node),
        };
        let claims: Vec<_> = nodes.iter().map(|node| (node, claim(node))).collect();
        let fresh_ms = inventory::since_ms(query.max_age());
        let sought = claims.iter().filter_map(|(node, claim)| {
            // What was seen before the Node registered may be an earlier machine of that name.
            let since_ms = fresh_ms.max(node.created_ms + CREATION_PRECISION_MS);
            match claim {
                Ok(Claim::None) if ProviderId::<Location>::of(node) == ProviderId::Unset => {
                    Some(Sought::by_name(node).or_seen_since(since_ms))
                }
                Ok(Claim::Machine(location)) => Some(Sought::at(location).or_seen_since(since_ms)),
                _ => None,
            }
        });
        let inventory = Inventory::search(&placement, sought);
        let unlisted = claims.iter().filter_map(|(node, claim)| match claim {
            Ok(Claim::Machine(at)) if matches!(inventory.at(at), Ok(None)) => Some((*node, at)),
            _ => None,
        });
        let direct = read_directly(unlisted.collect());
        let empty_project = OnceCell::new();
        let search = Search { placement, inventory, direct, alone: query.alone, empty_project };
        let verdict = |(node, claim)| Claimed { search: &search, claim }.verdict(node);
        Ok(claims.into_iter().map(verdict).collect())
    }
}

struct Search<'a> {
    placement: Placement<'a>,
    inventory: Inventory,
    /// By the name of the Node.
    direct: BTreeMap<String, Result<Option<Machine>, Failure>>,
    alone: bool,
    /// A project in which no machine at all is listed, looked for at most once.
    empty_project: OnceCell<Result<Option<String>, Failure>>,
}

/// One Node of a search.
struct Claimed<'a> {
    search: &'a Search<'a>,
    claim: Result<Claim, Failure>,
}

impl Lookup for Claimed<'_> {
    type Id = Location;

    fn is_mine(&self, _node: &Node) -> bool {
        match self.claim {
            Ok(Claim::OtherCloud) => false,
            Ok(Claim::OtherProject(_)) => self.search.alone,
            _ => true,
        }
    }

    fn by_id(&self, node: &Node, id: &Location) -> Result<Option<Instance>, Failure> {
        Ok(self.search.by_location(node, self.location(id)?)?.map(|it| self.instance(node, it)))
    }

    fn without_id(&self, node: &Node) -> Result<Option<Instance>, Failure> {
        Ok(self.search.by_name(node)?.map(|machine| self.instance(node, machine)))
    }

    /// A zone that does not exist answers 404 too, which says nothing about the machine.
    fn prove_gone(&self, _node: &Node, id: &Location) -> Result<Proof, Failure> {
        let Location { project, zone, name } = self.location(id)?;
        let path = format!("projects/{project}/zones/{zone}/instances");
        cache::shared(&path, WITNESS_AGE, || {
            let request = compute::get(&path).query("maxResults", 1).query("fields", "items/name");
            Ok(compute::fetch::<Value>(&request.timeout(compute::patience())).map(drop)?)
        })?;
        Ok(Proof::Gone(format!(
            "zone {zone} of project {project} answers, but does not list instance {name}, and \
             reading it gives 404"
        )))
    }

    fn absence(&self, node: &Node) -> Result<Absence, Failure> {
        self.search.absence(node)
    }
}

impl Claimed<'_> {
    /// With the project's ID, where the provider ID may have its number.
    fn location(&self, id: &Location) -> Result<&Location, Failure> {
        let project = match self.claim.as_ref().map_err(Failure::clone)? {
            Claim::Machine(location) => return Ok(location),
            Claim::OtherProject(project) => project,
            Claim::None | Claim::OtherCloud => &id.project,
        };
        Err(Failure::permanent(format!(
            "the provider ID names project {project}: add `projects = {project}` to gce.conf"
        )))
    }

    fn instance(&self, node: &Node, machine: &Machine) -> Instance {
        machine.instance(node, self.search.placement.config.ipv6_first)
    }
}

impl Search<'_> {
    /// `None` only if it is not listed, and reading it gives 404.
    fn by_location(&self, node: &Node, location: &Location) -> Result<Option<&Machine>, Failure> {
        if let Some(machine) = self.inventory.at(location)? {
            return Ok(Some(machine));
        }
        match self.direct.get(&node.name) {
            Some(Ok(Some(machine))) if machine.location.name != location.name => {
                Err(Failure::permanent(format!(
                    "its machine still exists, renamed to {}: delete the Node, since a provider ID \
                     cannot change",
                    machine.location.name
                )))
            }
            Some(read) => read.as_ref().map(Option::as_ref).map_err(Failure::clone),
            None => Err(Failure::retryable(
                "it is not listed, and many others wait to be confirmed first",
            )),
        }
    }

    /// Whether a machine of the Node's name is in a place where the Node's may be.
    fn fits(&self, machine: &Machine, node: &Node) -> bool {
        self.placement.searches(&machine.location.zone) && fits_dns_name(machine, node)
    }

    fn by_name(&self, node: &Node) -> Result<Option<&Machine>, Failure> {
        // A project that failed may hold the right machine of that name, and an ID is permanent.
        if let Some(failure) =
            self.inventory.failed.values().chain(&self.inventory.unsearched).next()
        {
            return Err(failure.clone());
        }
        let named = self.inventory.named(machine_name(node));
        let mut fitting: Vec<&Machine> = named.iter().filter(|it| self.fits(it, node)).collect();
        if fitting.iter().any(|machine| machine.has_ip_of(node)) {
            fitting.retain(|machine| machine.has_ip_of(node));
        } else if self.inventory.unreachable_zone(&self.placement).is_some() {
            fitting.retain(|machine| machine.is_tied_to(node));
        }
        match fitting.as_slice() {
            [] | [_] => Ok(fitting.pop()),
            several => {
                let ids: Vec<String> = several.iter().map(|m| m.location.to_string()).collect();
                Err(Failure::permanent(format!(
                    "the name fits several machines ({}): give the kubelet --provider-id or \
                     --node-ip, or narrow `zones` in gce.conf",
                    ids.join(", ")
                )))
            }
        }
    }

    fn absence(&self, node: &Node) -> Result<Absence, Failure> {
        let name = machine_name(node);
        if let Some(zone) = self.inventory.unreachable_zone(&self.placement) {
            return Err(inventory::unreachable(zone));
        }
        let detail = format!("no instance named {name} in {}", self.placement.describe());
        let elsewhere = self.inventory.named(name).iter().find(|it| !self.fits(it, node));
        if let Some(Machine { location, .. }) = elsewhere {
            return Ok(Absence::incomplete(format!(
                "{detail}; if it is {location}, add its zone to `zones` or its region to `regions` \
                 in gce.conf"
            )));
        }
        if self.inventory.is_zonal {
            return Ok(Absence::incomplete(format!("{detail}; other zones cannot be listed now")));
        }
        if let Some(project) =
            self.empty_project.get_or_init(|| self.find_empty_project()).clone()?
        {
            return Ok(Absence::incomplete(format!(
                "{detail}, nor any other in {project}: check project-id and the credentials"
            )));
        }
        Ok(Absence { detail, complete: self.inventory.unreachable.is_empty() })
    }

    /// Never from the cache: that lists showed machines earlier says nothing of this call's.
    fn find_empty_project(&self) -> Result<Option<String>, Failure> {
        for project in &self.placement.projects {
            if !inventory::has_machines(project)? {
                return Ok(Some(project.clone()));
            }
        }
        Ok(None)
    }
}

/// GCE's own DNS names, `NAME[.ZONE].c.PROJECT.internal`, say where the machine is.
fn fits_dns_name(machine: &Machine, node: &Node) -> bool {
    let Location { project, zone, .. } = &machine.location;
    match *node.name.split('.').collect::<Vec<_>>() {
        [_, in_zone, "c", in_project, "internal"] => in_zone == zone && in_project == project,
        [_, "c", in_project, "internal"] => in_project == project,
        _ => true,
    }
}

/// Reads machines that a list left out. `None` stands for the API's own 404.
fn read_directly(
    mut all: Vec<(&Node, &Location)>,
) -> BTreeMap<String, Result<Option<Machine>, Failure>> {
    if all.len() > MOST_CONFIRMATIONS {
        // Another part each time, so that none waits for ever.
        let start = clock::random() % all.len() as u64;
        all.rotate_left(start as usize);
        all.truncate(MOST_CONFIRMATIONS);
    }
    let replies = inventory::read(all.iter().map(|(_, at)| (*at).clone()), compute::patience());
    let mut machines: BTreeMap<String, _> =
        all.iter().map(|(node, _)| node.name.clone()).zip(replies).collect();
    all.retain(|(node, _)| matches!(machines.get(&node.name), Some(Ok(None))));

    // A renamed machine keeps its ID, by which it can be read too.
    let by_id = all.iter().filter_map(|(node, at)| {
        let id = node.instance_id.clone().filter(|id| is_number(id))?;
        Some((node.name.clone(), Location { name: id, ..(*at).clone() }))
    });
    let (nodes, by_id): (Vec<_>, Vec<_>) = by_id.unzip();
    machines.extend(nodes.into_iter().zip(inventory::read(by_id, compute::patience())));
    machines
}
