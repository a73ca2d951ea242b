//! The verbs that change what a target pool or an instance group holds.

use serde_json::{Value, json};

use super::error::Error;
use super::store::{Store, items, kind_of, link, location_of, path_of, project_of, text};
use super::validation::{check_target_pool, resolve};

pub fn change(store: &mut Store, path: &str, verb: &str, body: &Value) -> Result<(), Error> {
    let is_group = kind_of(path) == "instanceGroups";
    let (field, key) = match (kind_of(path), verb) {
        ("targetPools", "addInstance" | "removeInstance")
        | ("instanceGroups", "addInstances" | "removeInstances") => ("instances", "instance"),
        ("targetPools", "addHealthCheck" | "removeHealthCheck") => ("healthChecks", "healthCheck"),
        _ => return Err(Error::not_found(&format!("{path}/{verb}"))),
    };
    let mut holder = store.ready(path)?.clone();
    let mut members = items(&holder[field]).to_vec();
    for entry in items(&body[field]) {
        let member_path = path_of(text(&entry[key]), project_of(path));
        let mut member = json!(link(&member_path));
        match (verb.starts_with("add"), members.contains(&member)) {
            (true, false) => {
                resolve(store, path, &mut member)?;
                if is_group {
                    join_group(store, path, &mut holder, &member_path)?;
                }
                members.push(member);
            }
            (true, true) if is_group => {
                let message = format!("'{member_path}' is already a member of '{path}'.");
                return Err(Error::new(400, "memberAlreadyExists", message));
            }
            (true, true) => {}
            (false, true) => members.retain(|other| *other != member),
            (false, false) => {
                let message = format!("'{member_path}' is not a member of '{path}'.");
                return Err(Error::new(400, "memberNotFound", message));
            }
        }
    }
    holder[field] = json!(members);
    if !is_group {
        check_target_pool(path, &holder)?;
    }
    store.resources.insert(path.to_owned(), holder);
    Ok(())
}

/// A group takes the subnet of its first member, and admits no other.
fn join_group(store: &Store, path: &str, group: &mut Value, vm: &str) -> Result<(), Error> {
    let subnet = &store.get(vm)?["networkInterfaces"][0]["subnetwork"];
    if location_of(vm) != location_of(path) {
        return Err(Error::invalid(format!("'{vm}' is not in the zone of '{path}'.")));
    }
    if group["subnetwork"].is_string() && group["subnetwork"] != *subnet {
        return Err(Error::new(400, "wrongSubnetwork", format!("'{vm}' is in another subnet.")));
    }
    group["subnetwork"] = subnet.clone();
    Ok(())
}

/// A destroyed machine leaves its groups. Target pools and routes go on naming it.
pub fn destroy_instance(store: &mut Store, path: &str) {
    assert!(store.resources.remove(path).is_some(), "there is no {path}");
    let groups = store.resources.iter_mut().filter(|(path, _)| kind_of(path) == "instanceGroups");
    for members in groups.filter_map(|(_, group)| group.get_mut("instances")?.as_array_mut()) {
        members.retain(|member| *member != link(path));
    }
}
