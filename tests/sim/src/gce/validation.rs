//! The defaults and checks of inserts, updates and deletes.

use std::sync::LazyLock;

use ipnet::IpNet;
use regex::Regex;
use serde_json::{Value, json};

use super::addresses;
use super::error::Error;
use super::store::{
    Store, items, kind_of, link, location_of, path_of, project_of, region_of, text,
};

/// The kinds that clients can create.
pub const WRITABLE: [&str; 9] = [
    "addresses",
    "backendServices",
    "firewalls",
    "forwardingRules",
    "healthChecks",
    "httpHealthChecks",
    "instanceGroups",
    "routes",
    "targetPools",
];

/// Fields that hold one reference, or a list of them.
const REFERENCES: [&str; 7] = [
    "network",
    "subnetwork",
    "nextHopInstance",
    "target",
    "backendService",
    "healthChecks",
    "instances",
];

static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$").unwrap());

/// Returns the new resource's path.
pub fn insert(store: &mut Store, collection: &str, mut resource: Value) -> Result<String, Error> {
    if !NAME.is_match(text(&resource["name"])) {
        return Err(Error::invalid_field("name", &resource["name"], "Must be a match of regex."));
    }
    let path = format!("{collection}/{}", text(&resource["name"]));
    if store.resources.contains_key(&path) {
        let message = format!("The resource '{path}' already exists");
        return Err(Error::new(409, "alreadyExists", message));
    }
    if store.forbids_balancers && kind_of(&path) == "forwardingRules" {
        let message = format!(
            "Constraint constraints/compute.restrictLoadBalancerCreationForTypes violated for \
             projects/{}. {path} is not allowed.",
            project_of(&path)
        );
        return Err(Error::new(412, "conditionNotMet", message));
    }
    check(store, &path, &mut resource)?;
    store.put(&path, resource);
    Ok(path)
}

/// `PUT`, or with `merge` a `PATCH`.
pub fn update(store: &mut Store, path: &str, body: Value, merge: bool) -> Result<(), Error> {
    let old = store.ready(path)?.clone();
    match kind_of(path) {
        "backendServices" if body["fingerprint"] != old["fingerprint"] => {
            return Err(Error::new(412, "conditionNotMet", "Invalid fingerprint."));
        }
        "backendServices" if body["protocol"] != old["protocol"] => check_unused(store, path)?,
        "backendServices" | "firewalls" | "healthChecks" | "httpHealthChecks" => {}
        kind => return Err(Error::invalid(format!("{kind} cannot be updated."))),
    }
    let mut new = if merge { old.clone() } else { json!({}) };
    for (name, value) in body.as_object().into_iter().flatten() {
        new[name] = value.clone();
    }
    check(store, path, &mut new)?;
    for fixed in ["id", "name", "selfLink", "creationTimestamp", "region"] {
        if let Some(value) = old.get(fixed) {
            new[fixed] = value.clone();
        }
    }
    store.resources.insert(path.to_owned(), new);
    Ok(())
}

/// An address in use can be deleted: its IP stays with the forwarding rule, as an ephemeral one.
pub fn check_unused(store: &Store, path: &str) -> Result<(), Error> {
    let wanted = json!(link(path));
    let uses = |user: &Value| {
        REFERENCES
            .iter()
            .any(|field| user[field] == wanted || items(&user[field]).contains(&wanted))
            || items(&user["backends"]).iter().any(|backend| backend["group"] == wanted)
    };
    match store.resources.iter().find(|(_, user)| uses(user)) {
        Some((user, _)) => Err(Error::in_use(path, user)),
        None => Ok(()),
    }
}

/// Rewrites a reference as a full URL, if what it names exists and is ready.
pub fn resolve(store: &Store, owner: &str, reference: &mut Value) -> Result<(), Error> {
    let path = path_of(text(reference), project_of(owner));
    store.ready(&path)?;
    *reference = json!(link(&path));
    Ok(())
}

fn check(store: &mut Store, path: &str, resource: &mut Value) -> Result<(), Error> {
    for (name, value) in defaults(kind_of(path)).as_object().into_iter().flatten() {
        if resource[name].is_null() {
            resource[name] = value.clone();
        }
    }
    for field in REFERENCES {
        match resource.get_mut(field) {
            None | Some(Value::Null) => {}
            Some(Value::Array(all)) => all.iter_mut().try_for_each(|r| resolve(store, path, r))?,
            Some(reference) => resolve(store, path, reference)?,
        }
    }
    match kind_of(path) {
        "addresses" => addresses::reserve(store, path, resource),
        "backendServices" => check_backend_service(store, path, resource),
        "firewalls" => check_firewall(resource),
        "forwardingRules" => check_forwarding_rule(store, path, resource),
        "routes" => check_route(store, resource),
        "targetPools" => check_target_pool(path, resource),
        _ => Ok(()),
    }
}

fn defaults(kind: &str) -> Value {
    let network = "global/networks/default";
    match kind {
        "addresses" => json!({"addressType": "EXTERNAL", "networkTier": "PREMIUM"}),
        "backendServices" => json!({"sessionAffinity": "NONE", "timeoutSec": 30}),
        "firewalls" => {
            json!({"network": network, "priority": 1000, "direction": "INGRESS", "disabled": false})
        }
        "forwardingRules" => {
            json!({"loadBalancingScheme": "EXTERNAL", "networkTier": "PREMIUM", "IPProtocol": "TCP"})
        }
        "healthChecks" | "httpHealthChecks" => json!({
            "checkIntervalSec": 5, "timeoutSec": 5, "healthyThreshold": 2, "unhealthyThreshold": 2,
        }),
        "routes" => json!({"network": network, "priority": 1000}),
        "targetPools" => json!({"sessionAffinity": "NONE"}),
        _ => json!({}),
    }
}

fn require(holds: bool, resource: &Value, field: &str, why: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::invalid_field(field, &resource[field], why)) }
}

fn check_route(store: &Store, route: &mut Value) -> Result<(), Error> {
    let range = text(&route["destRange"]).parse::<IpNet>().ok().filter(|net| *net == net.trunc());
    require(range.is_some(), route, "destRange", "Must be a CIDR address range.")?;
    let hides = range.is_some_and(|range| store.subnet_ranges.iter().any(|it| it.contains(&range)));
    require(!hides, route, "destRange", "It hides the address space of a subnetwork.")?;
    route["destRange"] = json!(range);
    Ok(())
}

fn check_firewall(firewall: &mut Value) -> Result<(), Error> {
    // The real API's default, and the reason why an empty list must never be sent by accident.
    if items(&firewall["sourceRanges"]).is_empty() {
        firewall["sourceRanges"] = json!(["0.0.0.0/0"]);
    }
    let ranges = ["sourceRanges", "destinationRanges"].map(|field| items(&firewall[field]));
    let is_ipv6: Vec<bool> = ranges.concat().iter().map(|r| text(r).contains(':')).collect();
    let one_family = is_ipv6.iter().all(|family| *family == is_ipv6[0]);
    require(one_family, firewall, "sourceRanges", "Mixture of IPv4 and IPv6 is not allowed.")?;
    let targets = ["targetTags", "targetServiceAccounts"].map(|field| items(&firewall[field]));
    let one_kind = targets.iter().any(|targets| targets.is_empty());
    require(one_kind, firewall, "targetTags", "Tags and service accounts cannot be mixed.")?;
    let allows_or_denies = firewall["allowed"].is_null() != firewall["denied"].is_null();
    require(allows_or_denies, firewall, "allowed", "Exactly one of allowed and denied is needed.")
}

pub fn check_target_pool(path: &str, pool: &Value) -> Result<(), Error> {
    let checks = items(&pool["healthChecks"]);
    let legacy = checks.iter().all(|check| kind_of(text(check)) == "httpHealthChecks");
    require(legacy && checks.len() <= 1, pool, "healthChecks", "At most one legacy check.")?;
    let is_local = |vm| region_of(location_of(&path_of(text(vm), ""))) == location_of(path);
    let local = items(&pool["instances"]).iter().all(is_local);
    require(local, pool, "instances", "Instances must be in the pool's region.")
}

fn check_backend_service(store: &mut Store, path: &str, service: &mut Value) -> Result<(), Error> {
    let backends = service.get_mut("backends").and_then(Value::as_array_mut);
    for backend in backends.into_iter().flatten() {
        resolve(store, path, &mut backend["group"])?;
        backend["balancingMode"] = json!("CONNECTION");
    }
    service["fingerprint"] = json!(format!("{:012}", store.next_serial()));
    let checked = items(&service["healthChecks"]).len() == 1;
    require(checked, service, "healthChecks", "Exactly one health check is needed.")
}

fn check_forwarding_rule(store: &mut Store, path: &str, rule: &mut Value) -> Result<(), Error> {
    if rule["loadBalancingScheme"] == "INTERNAL" {
        let service = store.get(&path_of(text(&rule["backendService"]), ""))?;
        let same = service["protocol"] == rule["IPProtocol"];
        require(same, rule, "IPProtocol", "Must match the backend service's protocol.")?;
        let ports = items(&rule["ports"]).len();
        let fitting = if rule["allPorts"] == true { ports == 0 } else { (1..=5).contains(&ports) };
        require(fitting, rule, "ports", "One to five ports, or allPorts, are needed.")?;
        if let Ok(subnet) = store.get(&path_of(text(&rule["subnetwork"]), "")) {
            let agrees = rule["network"].is_null() || rule["network"] == subnet["network"];
            require(agrees, rule, "network", "The subnetwork is in another network.")?;
            rule["network"] = subnet["network"].clone();
        }
        let network = store.get(&path_of(text(&rule["network"]), ""));
        let is_legacy = network.is_ok_and(|network| network["IPv4Range"].is_string());
        let placed = rule["subnetwork"].is_string() != is_legacy;
        require(
            placed,
            rule,
            "subnetwork",
            "A subnetwork is needed, but not in a legacy network.",
        )?;
    } else {
        let leads = rule["target"].is_string() || rule["backendService"].is_string();
        require(leads, rule, "target", "A target is needed.")?;
        if let Some(port) = rule["portRange"].as_str().filter(|range| !range.contains('-')) {
            rule["portRange"] = json!(format!("{port}-{port}"));
        }
    }
    addresses::attach(store, path, rule)
}
