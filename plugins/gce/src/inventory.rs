//! Finds many machines by name with one list per project, and remembers what it saw.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasm_ccm_sdk::paging::{self, Page};
use wasm_ccm_sdk::{Failure, Node, cache, clock};

use crate::compute;
use crate::listing::{self, Lister};
use crate::machine::{self, Machine};
use crate::names::{Location, is_name, machine_name};
use crate::placement::Placement;

/// Keeps the URL far below what Google's front ends and proxies accept.
const LONGEST_PATTERN: usize = 1500;
/// Each costs a read in every call, and `regions = *` has over a hundred.
const MOST_SEARCHED_ZONES: usize = 16;
const REMEMBERED: Duration = Duration::from_secs(600);

/// The machines of one name, from a list that reached every zone.
#[derive(Serialize, Deserialize)]
struct Sighting {
    at_ms: u64,
    machines: Vec<Machine>,
}

/// A machine to look for.
pub struct Sought<'a> {
    name: &'a str,
    /// Without one, it may be in any searched zone.
    location: Option<&'a Location>,
    /// The Node for which it is sought by name.
    node: Option<&'a Node>,
    /// The time from which a remembered sighting is good enough.
    since_ms: u64,
}

impl<'a> Sought<'a> {
    pub fn by_name(node: &'a Node) -> Self {
        Self { name: machine_name(node), location: None, node: Some(node), since_ms: u64::MAX }
    }

    pub fn at(location: &'a Location) -> Self {
        Self { name: &location.name, location: Some(location), node: None, since_ms: u64::MAX }
    }

    pub fn or_seen_since(self, since_ms: u64) -> Self {
        Self { since_ms, ..self }
    }
}

/// What a search saw.
#[derive(Default)]
pub struct Inventory {
    by_name: BTreeMap<String, Vec<Machine>>,
    /// Zones that did not answer.
    pub unreachable: BTreeSet<String>,
    /// Projects that did not answer.
    pub failed: BTreeMap<String, Failure>,
    /// Whether some project was listed only in the zones that the sought machines should be in.
    pub is_zonal: bool,
    /// Why not even those could be listed, for the machines that have no location.
    pub unsearched: Option<Failure>,
}

impl Inventory {
    /// Waits for a slow list only if there is no answer yet that would have to wait too.
    pub fn search<'a>(placement: &Placement, sought: impl IntoIterator<Item = Sought<'a>>) -> Self {
        let sought: Vec<Sought> = sought.into_iter().collect();
        let lister = Lister::prompt();
        let inventory = Self::search_with(&lister, placement, &sought);
        if !lister.was_cut_short() || sought.iter().any(|it| inventory.answers(placement, it)) {
            return inventory;
        }
        Self::search_with(&Lister::patient(), placement, &sought)
    }

    pub fn search_with(lister: &Lister, placement: &Placement, sought: &[Sought]) -> Self {
        let mut inventory = Self::default();
        let mut sought: Vec<&Sought> = sought.iter().filter(|it| is_name(it.name)).collect();
        let mut missing = BTreeSet::new();
        for Sought { name, since_ms, .. } in &sought {
            match cache::get::<Sighting>(&key(name)).filter(|seen| seen.at_ms > *since_ms) {
                Some(seen) => drop(inventory.by_name.insert((*name).to_owned(), seen.machines)),
                None => drop(missing.insert(*name)),
            }
        }
        sought.retain(|it| missing.contains(it.name));
        if !missing.is_empty() {
            inventory.list(lister, placement, &sought, &missing);
        }
        inventory
    }

    fn answers(&self, placement: &Placement, sought: &Sought) -> bool {
        if let Some(location) = sought.location {
            return self.at(location).is_ok();
        }
        let sees_all = self.unreachable_zone(placement).is_none();
        let fits = |machine: &Machine| {
            placement.searches(&machine.location.zone)
                && (sees_all || sought.node.is_some_and(|node| machine.is_tied_to(node)))
        };
        self.failed.is_empty()
            && self.unsearched.is_none()
            && self.named(sought.name).iter().any(fits)
    }

    /// A searched zone that did not answer.
    pub fn unreachable_zone(&self, placement: &Placement) -> Option<&String> {
        self.unreachable.iter().find(|zone| placement.searches(zone))
    }

    fn list(
        &mut self,
        lister: &Lister,
        placement: &Placement,
        sought: &[&Sought],
        names: &BTreeSet<&str>,
    ) {
        let (at_ms, pattern) = (clock::now_ms(), pattern(names));
        let mut listed: BTreeMap<String, Vec<Machine>> = BTreeMap::new();
        for project in &placement.projects {
            let found = match lister.everywhere(project, &pattern) {
                Err(error) if listing::is_outage(&error) => {
                    self.is_zonal = true;
                    let zones = self.zones_of(sought, placement, project, &error.failure);
                    lister.in_zones(project, &zones, &pattern)
                }
                found => found.map_err(Failure::from),
            };
            match found {
                Ok(found) => {
                    self.unreachable.extend(found.unreachable);
                    for machine in found.items {
                        listed.entry(machine.location.name.clone()).or_default().push(machine);
                    }
                }
                Err(failure) => drop(self.failed.insert(project.clone(), failure)),
            }
        }
        for name in names {
            self.by_name.remove(*name);
            forget(name);
        }
        let is_whole = self.unreachable.is_empty() && self.failed.is_empty() && !self.is_zonal;
        // A pattern of prefixes finds further names, of which a part must not replace the whole.
        listed.retain(|name, _| is_whole || names.contains(name.as_str()));
        for (name, machines) in listed {
            let sighting = Sighting { at_ms, machines };
            if is_whole {
                cache::set(&key(&name), &sighting, REMEMBERED);
            }
            self.by_name.insert(name, sighting.machines);
        }
    }

    /// The zones to list one by one during an `outage` of the list of all.
    fn zones_of(
        &mut self,
        sought: &[&Sought],
        placement: &Placement,
        project: &str,
        outage: &Failure,
    ) -> BTreeSet<String> {
        let located = sought.iter().filter_map(|it| it.location).filter(|at| at.project == project);
        let mut zones: BTreeSet<String> = located.map(|at| at.zone.clone()).collect();
        if sought.iter().any(|it| it.location.is_none()) {
            match placement.searched_zones(project) {
                Ok(searched) if searched.len() <= MOST_SEARCHED_ZONES => zones.extend(searched),
                Ok(_) => self.unsearched = Some(outage.clone()),
                Err(failure) => self.unsearched = Some(failure.context(&outage.message)),
            }
        }
        zones
    }

    pub fn named(&self, name: &str) -> &[Machine] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// The machine, or `None` if a list that would have shown it did not.
    pub fn at(&self, location: &Location) -> Result<Option<&Machine>, Failure> {
        let found = self.named(&location.name).iter().find(|m| m.location == *location);
        match self.failed.get(&location.project) {
            _ if found.is_some() => Ok(found),
            Some(failure) => Err(failure.clone()),
            None if self.unreachable.contains(&location.zone) => Err(unreachable(&location.zone)),
            None => Ok(None),
        }
    }
}

/// Reads single machines side by side. `None` stands for the API's own 404.
pub fn read(
    locations: impl IntoIterator<Item = Location>,
    timeout: Duration,
) -> Vec<Result<Option<Machine>, Failure>> {
    let request =
        |at: Location| compute::get(&at.path()).query("fields", machine::FIELDS).timeout(timeout);
    let replies = compute::fetch_all(&locations.into_iter().map(request).collect::<Vec<_>>());
    replies.into_iter().map(|reply| Ok(compute::optional(reply)?)).collect()
}

pub fn unreachable(zone: &str) -> Failure {
    Failure::retryable(format!("the Compute API cannot reach zone {zone}"))
}

pub fn forget(name: &str) {
    cache::remove(&key(name));
}

fn key(name: &str) -> String {
    format!("machines/{name}")
}

/// The time from which data is no older than `max_age`.
pub fn since_ms(max_age: Duration) -> u64 {
    clock::now_ms().saturating_sub(max_age.as_millis().try_into().unwrap_or(u64::MAX))
}

/// Whether the credentials see any machine at all in the project.
pub fn has_machines(project: &str) -> Result<bool, Failure> {
    let first = compute::get(&format!("projects/{project}/aggregated/instances"))
        .timeout(compute::patience())
        .query("returnPartialSuccess", true)
        .query("maxResults", 1)
        .query("fields", "items/*/instances/name,nextPageToken");
    let any = paging::all("machines", |token| {
        let request = token.map_or(first.clone(), |token| first.clone().query("pageToken", token));
        let page: Value = compute::fetch(&request)?;
        let mut scopes = page["items"].as_object().into_iter().flatten();
        Ok::<_, Failure>(if scopes.any(|(_, scope)| scope["instances"][0].is_object()) {
            Page::new(vec![()], None)
        } else {
            Page::new(vec![], Some(compute::text(&page["nextPageToken"]).to_owned()))
        })
    })?;
    Ok(!any.is_empty())
}

/// The names themselves if they fit into a filter, else their longest prefixes that do.
fn pattern(names: &BTreeSet<&str>) -> String {
    let alternatives = |length: usize| {
        let mut prefixes: Vec<&str> = names.iter().map(|n| n.get(..length).unwrap_or(n)).collect();
        prefixes.dedup();
        Some(prefixes.join("|")).filter(|joined| joined.len() <= LONGEST_PATTERN)
    };
    match alternatives(usize::MAX) {
        Some(exact) => format!("({exact})"),
        None => {
            let longest = names.iter().map(|name| name.len()).max().unwrap_or_default();
            format!("({}).*", (1..longest).rev().find_map(alternatives).unwrap_or_default())
        }
    }
}
