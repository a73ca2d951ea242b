//! The projects, zones and network in which the cluster lives.

use std::collections::BTreeSet;
use std::time::Duration;

use wasm_ccm_sdk::provider_id::ProviderId;
use wasm_ccm_sdk::{Failure, Node, cache};

use crate::compute;
use crate::config::Config;
use crate::endpoints::Metadata;
use crate::names::{self, Location, region_of};

pub struct Placement<'a> {
    pub config: &'a Config,
    pub project: String,
    pub zone: String,
    region: String,
    /// Every project that may hold nodes, `project` included.
    pub projects: Vec<String>,
}

/// What a Node's provider ID says.
pub enum Claim {
    /// It is unset or malformed.
    None,
    OtherCloud,
    OtherProject(String),
    Machine(Location),
}

pub struct Network {
    /// The owner of routes, firewalls and subnets: with Shared VPC, the host project.
    pub project: String,
    pub path: String,
}

#[derive(serde::Deserialize)]
struct Named {
    name: String,
}

impl<'a> Placement<'a> {
    pub fn find(config: &'a Config) -> Result<Self, Failure> {
        let project = project_id(&Metadata::PROJECT.value(config)?)?;
        let mut projects = vec![project.clone()];
        for other in &config.projects {
            let other = project_id(other)?;
            if !projects.contains(&other) {
                projects.push(other);
            }
        }
        let zone = Metadata::ZONE.value(config)?;
        Ok(Self { config, project, region: region_of(&zone).to_owned(), zone, projects })
    }

    /// For a balancer that was made elsewhere.
    pub fn move_to(&mut self, project: String, region: String) {
        if !self.projects.contains(&project) {
            self.projects.push(project.clone());
        }
        (self.project, self.region) = (project, region);
    }

    pub fn region(&self) -> &str {
        &self.region
    }

    fn is_single_zone(&self) -> bool {
        self.config.multizone == Some(false) && !self.config.regional
    }

    /// Whether a Node without a provider ID may be a machine in this zone.
    pub fn searches(&self, zone: &str) -> bool {
        let Config { zones, regions, .. } = self.config;
        if !zones.is_empty() || !regions.is_empty() {
            zones.iter().any(|listed| listed == zone)
                || regions.iter().any(|region| region == "*" || region == region_of(zone))
        } else if self.is_single_zone() {
            zone == self.zone
        } else {
            region_of(zone) == self.region()
        }
    }

    /// The zones of a project for which [`Placement::searches`] holds.
    pub fn searched_zones(&self, project: &str) -> Result<BTreeSet<String>, Failure> {
        let Config { zones, regions, .. } = self.config;
        if regions.is_empty() && !zones.is_empty() {
            return Ok(zones.iter().cloned().collect());
        }
        if regions.is_empty() && self.is_single_zone() {
            return Ok([self.zone.clone()].into());
        }
        let path = format!("projects/{project}/zones");
        let all = cache::shared(&path, Duration::from_secs(3600), || {
            let request = compute::get(&path).timeout(compute::patience());
            Ok(compute::list::<Named>(request, "name")?.into_iter().map(|it| it.name).collect())
        });
        all.map(|all: Vec<String>| all.into_iter().filter(|zone| self.searches(zone)).collect())
    }

    /// The searched places, for people.
    pub fn describe(&self) -> String {
        let listed = [self.config.regions.as_slice(), &self.config.zones].concat();
        let places = match listed.as_slice() {
            [] if self.is_single_zone() => self.zone.clone(),
            [] => format!("every zone of {}", self.region()),
            _ if listed.iter().any(|region| region == "*") => "every region".into(),
            _ => listed.join(", "),
        };
        format!("{places} in project {}", self.projects.join(", "))
    }

    pub fn claim_of(&self, node: &Node) -> Result<Claim, Failure> {
        let location: Location = match ProviderId::of(node) {
            ProviderId::Own(location) => location,
            ProviderId::Unset | ProviderId::Malformed => return Ok(Claim::None),
            ProviderId::Foreign => return Ok(Claim::OtherCloud),
        };
        let project = project_id(&location.project)?;
        Ok(if self.projects.contains(&project) {
            Claim::Machine(Location { project, ..location })
        } else {
            Claim::OtherProject(project)
        })
    }

    pub fn network(&self) -> Result<Network, Failure> {
        let network = Metadata::NETWORK.value(self.config)?;
        let linked = names::path_of(&network).strip_prefix("projects/");
        let project = linked.and_then(|path| path.split('/').next());
        let project = project.or(self.config.network_project.as_deref());
        let project = project_id(project.unwrap_or(&self.project))?;
        let path = format!("projects/{project}/global/networks/{}", names::last(&network));
        Ok(Network { project, path })
    }
}

/// Links and provider IDs name a project by its ID, so a number must be translated.
fn project_id(project: &str) -> Result<String, Failure> {
    if !names::is_number(project) {
        return Ok(project.to_owned());
    }
    let path = format!("projects/{project}");
    cache::shared(&path, Duration::from_secs(3600), || {
        Ok(compute::fetch::<Named>(&compute::get(&path).query("fields", "name"))?.name)
    })
}
