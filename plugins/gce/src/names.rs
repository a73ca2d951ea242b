//! Names and links of Compute resources. Only checked names go into paths and filters.

use std::fmt;

use wasm_ccm_sdk::Node;
/// Whether a machine, zone, network or the like can have this name.
pub use wasm_ccm_sdk::names::is_dns_label as is_name;
use wasm_ccm_sdk::provider_id::{MachineId, ProviderId};

/// A project's ID, which may have a domain (`example.com:shop`), or its number.
pub fn is_project(text: &str) -> bool {
    is_number(text) || text.split([':', '.']).all(is_name)
}

pub fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Such as `us-central1-b`.
pub fn is_zone(text: &str) -> bool {
    is_name(text) && is_region(region_of(text))
}

/// Such as `us-central1`.
pub fn is_region(text: &str) -> bool {
    is_name(text) && text.contains('-') && text.ends_with(|last: char| last.is_ascii_digit())
}

pub fn region_of(zone: &str) -> &str {
    zone.rsplit_once('-').map_or(zone, |(region, _)| region)
}

/// The last segment of a link.
pub fn last(link: &str) -> &str {
    link.rsplit_once('/').map_or(link, |(_, name)| name)
}

/// A link from `projects/` on. The API writes links with its own host, whichever one was called.
pub fn path_of(link: &str) -> &str {
    link.find("projects/").and_then(|start| link.get(start..)).unwrap_or(link)
}

/// The name that a Node's machine has, unless its provider ID says otherwise.
pub fn machine_name(node: &Node) -> &str {
    node.name.split('.').next().unwrap_or_default()
}

/// The names that the machine of a Node may have, if its provider ID could not be placed.
pub fn possible_machines(node: &Node) -> impl Iterator<Item = String> {
    let claimed = ProviderId::<Location>::of(node).own();
    claimed.map(|location| location.name).into_iter().chain([machine_name(node).to_owned()])
}

/// Where a machine is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Location {
    pub project: String,
    pub zone: String,
    pub name: String,
}

impl MachineId for Location {
    const SCHEMES: &[&str] = &["gce"];
    const FORM: &str = "gce://PROJECT/ZONE/NAME";

    fn parse(_scheme: &str, rest: &str) -> Option<Self> {
        match *rest.split('/').collect::<Vec<_>>() {
            // Some installers put the node's whole DNS name there.
            [project, zone, name] => Self::checked(project, zone, name.split('.').next()?),
            _ => None,
        }
    }
}

impl Location {
    pub fn from_link(link: &str) -> Option<Self> {
        match *path_of(link).split('/').collect::<Vec<_>>() {
            ["projects", project, "zones", zone, "instances", name] => {
                Self::checked(project, zone, name)
            }
            _ => None,
        }
    }

    fn checked(project: &str, zone: &str, name: &str) -> Option<Self> {
        let valid = is_project(project) && is_name(zone) && is_name(name);
        valid.then(|| Self { project: project.into(), zone: zone.into(), name: name.into() })
    }

    pub fn path(&self) -> String {
        format!("projects/{}/zones/{}/instances/{}", self.project, self.zone, self.name)
    }
}

/// The provider ID.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gce://{}/{}/{}", self.project, self.zone, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_accepted_provider_id_stays_one_machines_path() {
        let mut random = fastrand::Rng::with_seed(5);
        let parts = ["a", "w-1", "a.b:c", "12", "projects", "", "..", "A", "a/b", "a?b", "a|b"];
        let mut accepted = 0;
        for _ in 0..3000 {
            let id = format!("gce://{}", [(); 3].map(|()| random.choice(parts).unwrap()).join("/"));
            let Some(location) = ProviderId::<Location>::parse(&id).own() else { continue };
            let link = format!("https://compute.example/compute/v1/{}", location.path());
            assert!(!location.path().contains(['?', '|']) && !link.contains(".."), "{id}");
            assert_eq!(Location::from_link(&link), Some(location), "{id}");
            accepted += 1;
        }
        assert!(accepted > 50);
    }
}
