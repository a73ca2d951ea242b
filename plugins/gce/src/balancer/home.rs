//! The project and region that hold a balancer. It stays there when the config or the leader moves.

use std::fmt;
use std::time::Duration;

use serde_json::Value;
use wasm_ccm_sdk::provider_id::ProviderId;
use wasm_ccm_sdk::{Failure, Service, cache};

use super::Pass;
use super::cloud::{Step, Stop, path_in};
use crate::compute::{self, Cause, Error};
use crate::listing::Lister;
use crate::names::{Location, is_number, is_project, is_region};

/// The kinds of which a balancer has one under its own name, the most telling first.
const KINDS: [&str; 4] = ["forwardingRules", "targetPools", "backendServices", "addresses"];
/// Long enough for a deletion, whose last steps come when none of those is left.
const REMEMBERED: Duration = Duration::from_secs(600);

pub struct Home {
    pub project: String,
    pub region: String,
}

impl Home {
    /// From the path of a region, or of something in it.
    fn parse(path: &str) -> Option<Self> {
        match *path.split('/').collect::<Vec<_>>() {
            ["projects", project, "regions", region, ..]
                if is_project(project) && is_region(region) =>
            {
                Some(Self { project: project.into(), region: region.into() })
            }
            _ => None,
        }
    }

    /// What the host has kept on the Service.
    pub fn recorded(service: &Service) -> Option<Self> {
        Self::parse(service.option("record")?)
    }

    /// What an earlier pass has found, before there was a record.
    pub fn remembered(service: &Service) -> Option<Self> {
        Self::parse(&cache::get::<String>(&key(service))?)
    }
}

impl fmt::Display for Home {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "projects/{}/regions/{}", self.project, self.region)
    }
}

fn key(service: &Service) -> String {
    format!("home/{}", service.uid)
}

impl Pass<'_> {
    /// Where the balancer is, if that is not where this pass looks.
    pub(super) fn find_other_home(&self) -> Step<Option<Home>> {
        let parts = &self.parts;
        let mut is_here = false;
        for path in [parts.rule(), parts.pool(), parts.backend_service(), parts.address()] {
            is_here = is_here || self.exists(&path)?;
        }
        let other = if is_here { None } else { self.search()? };
        if !self.cloud.is_dry_run {
            let path = other.as_ref().map_or(parts.region.clone(), Home::to_string);
            cache::set(&key(self.service), &path, REMEMBERED);
        }
        Ok(other)
    }

    fn search(&self) -> Step<Option<Home>> {
        // A Service that shows an address has a balancer somewhere, and a second would replace it.
        let must_be_sure = !self.service.ingress.is_empty();
        let lister = if must_be_sure { Lister::patient() } else { Lister::prompt() };
        let lists = KINDS.iter().flat_map(|kind| {
            let list = |project: &String| {
                compute::aggregated(project, kind, &self.service.balancer_name, "selfLink")
            };
            self.placement.projects.iter().map(list)
        });
        let mut doubt = None;
        for list in lister.aggregates::<Value>(lists.collect()) {
            match list {
                Ok(list) => {
                    let mut paths = list.items.iter().map(|part| path_in(&part["selfLink"]));
                    if let Some(home) = paths.find_map(Home::parse) {
                        return Ok(Some(home));
                    }
                    let down = |at: &String| Failure::retryable(format!("{at} is unreachable"));
                    doubt = doubt.or(list.unreachable.first().map(down));
                }
                // A cluster that uses one type of balancer may lack the rights for the other.
                Err(Error { cause: Cause::Forbidden, .. }) => {}
                Err(error) => doubt = Some(error.failure),
            }
        }
        match doubt {
            Some(failure) if must_be_sure => {
                Err(failure.context("cannot look for the balancer in other regions").into())
            }
            _ => Ok(None),
        }
    }

    /// The config describes the network of its own project only.
    pub(super) fn check_project(&self) -> Step<()> {
        let (actual, configured) = (&self.placement.project, &self.configured_project);
        if actual == configured {
            return Ok(());
        }
        let message = format!(
            "the balancer is in project {actual}, not in {configured}: set project-id in gce.conf, \
             or delete the balancer by hand and remove the annotation \
             wasm-ccm.io/load-balancer-record"
        );
        Err(Stop::Refused("BalancerInOtherProject", message))
    }

    /// In a project that holds none of the cluster's machines, finding no balancer proves nothing.
    pub(super) fn check_project_of_nodes(&self) -> Result<(), Failure> {
        let ids = self.service.option("provider-ids").unwrap_or_default().split(',');
        let projects: Vec<String> = ids
            .filter_map(|id| ProviderId::<Location>::parse(id).own())
            .map(|at| at.project)
            .collect();
        let may_be_known =
            |project: &String| is_number(project) || self.placement.projects.contains(project);
        let is_vouched_for =
            Home::recorded(self.service).is_some() || projects.iter().any(may_be_known);
        match projects.first() {
            Some(other) if !is_vouched_for => Err(Failure::permanent(format!(
                "the nodes are in project {other}, not in {}: check project-id in gce.conf",
                self.placement.project
            ))),
            _ => Ok(()),
        }
    }
}
