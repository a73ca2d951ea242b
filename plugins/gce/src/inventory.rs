//! Finds many machines by name with one list per project, and remembers what it saw.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasm_ccm_sdk::{Failure, cache, clock};

use crate::compute;
use crate::machine::{self, Machine};
use crate::names::{Location, is_name};

/// Keeps the URL far below what Google's front ends and proxies accept.
const LONGEST_PATTERN: usize = 1500;
const REMEMBERED: Duration = Duration::from_secs(600);

/// The machines of one name, from a list that reached every zone.
#[derive(Serialize, Deserialize)]
struct Sighting {
    at_ms: u64,
    machines: Vec<Machine>,
}

/// What a search saw, in every region.
#[derive(Default)]
pub struct Inventory {
    by_name: BTreeMap<String, Vec<Machine>>,
    /// Zones that did not answer.
    pub unreachable: BTreeSet<String>,
    /// Projects that did not answer.
    pub failed: BTreeMap<String, Failure>,
}

impl Inventory {
    /// Each name comes with the time from which a remembered sighting is good enough.
    pub fn search<'a>(
        projects: &[String],
        names: impl IntoIterator<Item = (&'a str, u64)>,
    ) -> Self {
        let mut inventory = Self::default();
        let mut missing = BTreeSet::new();
        for (name, since_ms) in names.into_iter().filter(|(name, _)| is_name(name)) {
            match cache::get::<Sighting>(&key(name)).filter(|seen| seen.at_ms > since_ms) {
                Some(seen) => drop(inventory.by_name.insert(name.to_owned(), seen.machines)),
                None => drop(missing.insert(name)),
            }
        }
        if !missing.is_empty() {
            inventory.list(projects, &missing);
        }
        inventory
    }

    fn list(&mut self, projects: &[String], names: &BTreeSet<&str>) {
        let (at_ms, pattern) = (clock::now_ms(), pattern(names));
        let mut listed: BTreeMap<String, Vec<Machine>> = BTreeMap::new();
        for project in projects {
            match compute::aggregated::<Machine>(project, "instances", &pattern, machine::FIELDS) {
                Ok(found) => {
                    self.unreachable.extend(found.unreachable);
                    for machine in found.items {
                        listed.entry(machine.location.name.clone()).or_default().push(machine);
                    }
                }
                Err(error) => drop(self.failed.insert(project.clone(), error.into())),
            }
        }
        for name in names {
            self.by_name.remove(*name);
            forget(name);
        }
        for (name, machines) in listed {
            let sighting = Sighting { at_ms, machines };
            if self.unreachable.is_empty() && self.failed.is_empty() {
                cache::set(&key(&name), &sighting, REMEMBERED);
            }
            self.by_name.insert(name, sighting.machines);
        }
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
        .query("returnPartialSuccess", true)
        .query("maxResults", 1)
        .query("fields", "items/*/instances/name,nextPageToken");
    let mut page: Value = compute::fetch(&first)?;
    loop {
        let mut scopes = page["items"].as_object().into_iter().flatten();
        if scopes.any(|(_, scope)| scope["instances"][0].is_object()) {
            return Ok(true);
        }
        match compute::text(&page["nextPageToken"]) {
            "" => return Ok(false),
            token => page = compute::fetch(&first.clone().query("pageToken", token))?,
        }
    }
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
