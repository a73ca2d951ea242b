//! The backend service and instance groups behind an internal balancer.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::address::Place;
use super::backends::Backends;
use super::cloud::{Step, holds, items, merged, path_in};
use super::{Goal, Pass};
use crate::compute::{self, Aggregate};
use crate::listing::Lister;
use crate::machine::Machine;
use crate::names::region_of;
use crate::operation::Write;

pub const MOST_LISTED_PORTS: usize = 5;
const MOST_PER_GROUP: usize = 1000;

/// The zone in the path of a zonal resource.
pub fn zone_of(path: &str) -> &str {
    path.split('/').nth(3).unwrap_or_default()
}

impl Pass<'_> {
    /// Returns the fields of a forwarding rule that leads to the backend service.
    pub(super) fn ensure_service(&self, goal: &Goal) -> Step<Value> {
        let Goal { wish, backends, .. } = goal;
        let (path, description) = match wish.share_backends {
            true => (self.parts.shared_service(wish), String::new()),
            false => (self.parts.backend_service(), self.parts.description()),
        };
        let present = self.claim(&path)?;
        let check = self.ensure_check(wish)?;
        let wanted = json!({
            "description": description,
            "loadBalancingScheme": "INTERNAL",
            "protocol": wish.protocol,
            "sessionAffinity": wish.affinity(),
            "healthChecks": [check],
            "backends": self.ensure_backends(&present, backends)?,
        });
        if present.is_null() {
            self.cloud.apply(Write::insert(&path, &wanted))?;
        } else if !holds(&present, &wanted) {
            if present["protocol"] != wanted["protocol"] {
                let mut possible_now = self.internal_rule(goal, &path);
                possible_now["IPProtocol"] = present["protocol"].clone();
                self.remove_all_rules(goal, &possible_now)?;
            }
            self.cloud.apply(Write::update("PUT", &path, &merged(present, &wanted)))?;
        }
        Ok(self.internal_rule(goal, &path))
    }

    fn internal_rule(&self, Goal { wish, address, .. }: &Goal, backend_service: &str) -> Value {
        let all_ports = wish.ports.len() > MOST_LISTED_PORTS;
        let ports = wish.ports.iter().filter(|_| !all_ports).map(u16::to_string);
        let mut rule = json!({
            "loadBalancingScheme": "INTERNAL",
            "backendService": backend_service,
            "IPProtocol": wish.protocol,
            "ports": ports.collect::<Value>(),
            "allPorts": all_ports,
            "allowGlobalAccess": wish.global_access,
        });
        // A subnet implies its network.
        if address.place == Place::LegacyNetwork {
            rule["network"] = json!(self.network.path);
        }
        merged(rule, &address.place.as_field())
    }

    /// Changes nothing of a backend service but its backends.
    pub(super) fn set_groups(&self, path: &str, present: &Value, backends: &Backends) -> Step<()> {
        let wanted = json!({"backends": self.ensure_backends(present, backends)?});
        if holds(present, &wanted) {
            return Ok(());
        }
        self.cloud.apply(Write::update("PUT", path, &merged(present.clone(), &wanted)))
    }

    /// Returns the `backends` of a backend service, with the settings that they have in it now.
    fn ensure_backends(&self, service: &Value, backends: &Backends) -> Step<Value> {
        let attached = items(&service["backends"]);
        let backend = |group: &String| {
            let known = attached.iter().find(|backend| path_in(&backend["group"]) == group);
            known.cloned().unwrap_or_else(|| json!({"group": group}))
        };
        Ok(self.ensure_groups(backends, attached)?.iter().map(backend).collect())
    }

    pub(super) fn manages_groups(&self) -> bool {
        !self.placement.config.alpha_features.iter().any(|feature| feature == "SkipIGsManagement")
    }

    /// The groups of the balancer's region whose names fit the pattern.
    pub(super) fn list_groups(&self, lister: &Lister, pattern: &str) -> Step<Aggregate<Value>> {
        let (project, fields) = (&self.placement.project, "selfLink,namedPorts");
        let mut groups = lister.aggregate::<Value>(compute::aggregated(
            project,
            "instanceGroups",
            pattern,
            fields,
        ))?;
        let is_local = |zone: &str| region_of(zone) == self.placement.region();
        groups.items.retain(|group| is_local(zone_of(path_in(&group["selfLink"]))));
        groups.unreachable.retain(|zone| is_local(zone));
        Ok(groups)
    }

    /// The paths of the groups to attach. That of an unreachable zone stays as it is.
    fn ensure_groups(&self, backends: &Backends, attached: &[Value]) -> Step<BTreeSet<String>> {
        let attached = attached.iter().map(|backend| path_in(&backend["group"]));
        let (frozen, attached): (Vec<&str>, Vec<&str>) =
            attached.partition(|group| backends.unreachable.contains(zone_of(group)));
        let mut groups: BTreeSet<String> = frozen.into_iter().map(str::to_owned).collect();
        if self.manages_groups() {
            let zones = backends.usable.iter().map(|machine| machine.location.zone.as_str());
            for zone in zones.chain(attached.into_iter().map(zone_of)).collect::<BTreeSet<_>>() {
                if self.ensure_group(zone, backends)? > 0 {
                    groups.insert(self.parts.group(zone));
                }
            }
        } else {
            let pattern = format!("{}.*", self.parts.group_name());
            let theirs = self.list_groups(&Lister::patient(), &pattern)?;
            let listed = theirs.items.iter().map(|group| path_in(&group["selfLink"]));
            let unseen = attached.into_iter().filter(|it| theirs.unreachable.contains(zone_of(it)));
            groups.extend(listed.chain(unseen).map(str::to_owned));
        }
        self.needed.borrow_mut().extend(groups.iter().cloned());
        Ok(groups)
    }

    /// Returns how many members the zone's group has.
    fn ensure_group(&self, zone: &str, backends: &Backends) -> Step<usize> {
        let path = self.parts.group(zone);
        let group = self.cloud.read(&path)?;
        let mut present = BTreeSet::new();
        if !group.is_null() {
            let request = compute::request("POST", &format!("{path}/listInstances")).read_only();
            let members: Vec<Value> =
                compute::list(request.json(&json!({"instanceState": "ALL"})), "instance")?;
            present.extend(members.iter().map(|member| path_in(&member["instance"]).to_owned()));
        }
        let wanted = self.admissible(&group, zone, &present, backends);
        if group.is_null() && !wanted.is_empty() {
            self.cloud.apply(Write::insert(&path, &json!({})))?;
        }
        self.set_members(&path, ["addInstances", "removeInstances"], &present, &wanted, backends)
    }

    /// A group holds a limited number of machines, all of one subnet.
    fn admissible(
        &self,
        group: &Value,
        zone: &str,
        present: &BTreeSet<String>,
        backends: &Backends,
    ) -> BTreeSet<String> {
        let local: Vec<&Machine> =
            backends.usable.iter().filter(|m| m.location.zone == zone).collect();
        let subnet = match path_in(&group["subnetwork"]) {
            "" => {
                let subnets: BTreeSet<&str> =
                    local.iter().map(|machine| machine.subnet()).collect();
                let machines_in =
                    |subnet: &&str| local.iter().filter(|m| m.subnet() == *subnet).count();
                subnets.into_iter().max_by_key(machines_in).unwrap_or_default()
            }
            subnet => subnet,
        };
        let (mut fitting, others): (Vec<&Machine>, Vec<&Machine>) =
            local.iter().partition(|machine| machine.subnet() == subnet);
        // No member gives way to a newcomer.
        fitting.sort_by_cached_key(|machine| !present.contains(&machine.location.path()));
        let (admitted, beyond) = fitting.split_at(fitting.len().min(MOST_PER_GROUP));
        for (why, machines) in [("takes one subnet", others.as_slice()), ("is full", beyond)] {
            let names: Vec<&str> = machines.iter().map(|m| m.location.name.as_str()).collect();
            let what = format!("not added as backends, the instance group of {zone} {why}");
            self.warn_about("NodesSkipped", &what, &names);
        }
        admitted.iter().map(|machine| machine.location.path()).collect()
    }
}
