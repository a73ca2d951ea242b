//! Every resource, as the JSON that the API shows, by its path from `projects/` on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::{Value, json};

use super::ZONES;
use super::error::Error;

/// The real API writes links with this prefix, whichever endpoint it was reached at.
const LINK_PREFIX: &str = "https://www.googleapis.com/compute/v1/";

#[derive(Default)]
pub struct Store {
    pub resources: BTreeMap<String, Value>,
    /// Resources with an unfinished operation.
    pub busy: BTreeSet<String>,
    /// Parts of subnets that machines have had, and that outlive them.
    pub subnet_ranges: BTreeSet<IpNet>,
    pub unreachable: BTreeSet<String>,
    pub hide_listed_instances: bool,
    pub forbids_balancers: bool,
    pub page_size: Option<usize>,
    /// How far the cloud's clock is ahead of the real one.
    pub skipped: Duration,
    serial: u32,
}

impl Store {
    pub fn now(&self) -> Timestamp {
        Timestamp::now() + self.skipped
    }

    /// The time as the API writes it: in Pacific time, not UTC.
    pub fn timestamp(&self) -> Value {
        json!(format!("{:.3}", self.now().display_with_offset(Offset::constant(-8))))
    }

    /// Never repeats, so neither does an ID or an ephemeral address.
    pub fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    /// Stores a new resource with the fields that every kind has.
    pub fn put(&mut self, path: &str, mut resource: Value) {
        // Above the range of `i64` and the precision of `f64`, as real IDs may be.
        let id = 9_300_000_000_000_000_000 + u64::from(self.next_serial());
        resource["id"] = json!(id.to_string());
        resource["name"] = json!(last(path));
        resource["selfLink"] = json!(link(path));
        resource["creationTimestamp"] = self.timestamp();
        add_scope(&mut resource, parent(parent(path)));
        self.resources.insert(path.to_owned(), resource);
    }

    pub fn add_project(&mut self, name: &str, number: &str) {
        let project = format!("projects/{name}");
        self.resources.insert(project.clone(), json!({"name": name, "id": number}));
        let network = format!("{project}/global/networks/default");
        self.put(&network, json!({"autoCreateSubnetworks": true}));
        for zone in ZONES {
            let region = format!("{project}/regions/{}", region_of(zone));
            self.put(&region, json!({"status": "UP"}));
            let described = json!({"status": "UP", "region": link(&region)});
            self.put(&format!("{project}/zones/{zone}"), described);
            let range = if zone.starts_with("us-") { "10.128.0.0/16" } else { "10.132.0.0/16" };
            let subnet = json!({"network": link(&network), "ipCidrRange": range});
            self.put(&format!("{region}/subnetworks/default"), subnet);
        }
    }

    pub fn get(&self, path: &str) -> Result<&Value, Error> {
        self.resources.get(path).ok_or_else(|| Error::not_found(path))
    }

    /// A resource that may be changed or referred to.
    pub fn ready(&self, path: &str) -> Result<&Value, Error> {
        if self.busy.contains(path) { Err(Error::not_ready(path)) } else { self.get(path) }
    }

    pub fn collection<'a>(
        &'a self,
        collection: &str,
    ) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        let prefix = format!("{collection}/");
        let length = prefix.len();
        self.resources
            .range(prefix.clone()..)
            .take_while(move |(path, _)| path.starts_with(&prefix))
            .filter(move |(path, _)| !path[length..].contains('/'))
    }

    /// The resources of one kind in every project and scope.
    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.resources.iter().filter(move |(path, _)| kind_of(path) == kind)
    }

    /// A resource as a client sees it.
    pub fn shown(&self, path: &str, resource: &Value) -> Value {
        let mut shown = resource.clone();
        match kind_of(path) {
            "instanceGroups" => {
                shown["size"] = json!(items(&resource["instances"]).len());
                shown["instances"] = Value::Null;
            }
            "addresses" => super::addresses::show_use(self, path, &mut shown),
            "routes" => {
                let hop = resource["nextHopInstance"].as_str();
                if hop.is_some_and(|hop| self.get(&path_of(hop, "")).is_err()) {
                    shown["warnings"] = json!([{"code": "NEXT_HOP_INSTANCE_NOT_FOUND"}]);
                }
            }
            _ => {}
        }
        if let Some(fields) = shown.as_object_mut() {
            fields.retain(|_, value| !value.is_null() && *value != json!([]));
        }
        shown
    }
}

/// Sets `zone` or `region` if `scope` is the path of one.
pub fn add_scope(resource: &mut Value, scope: &str) {
    match kind_of(scope) {
        "zones" => resource["zone"] = json!(link(scope)),
        "regions" => resource["region"] = json!(link(scope)),
        _ => {}
    }
}

/// The path that a full or partial URL names.
pub fn path_of(reference: &str, project: &str) -> String {
    match reference.find("projects/") {
        Some(start) => reference[start..].to_owned(),
        None => format!("projects/{project}/{}", reference.trim_start_matches('/')),
    }
}

pub fn link(path: &str) -> String {
    format!("{LINK_PREFIX}{path}")
}

pub fn last(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// The collection's name, such as `routes`.
pub fn kind_of(path: &str) -> &str {
    last(parent(path))
}

pub fn project_of(path: &str) -> &str {
    path.split('/').nth(1).unwrap_or_default()
}

/// The zone or region in which a resource lies.
pub fn location_of(path: &str) -> &str {
    path.split('/').nth(3).unwrap_or_default()
}

pub fn region_of(zone: &str) -> &str {
    zone.rsplit_once('-').map_or(zone, |(region, _)| region)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
