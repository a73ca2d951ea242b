//! The firewalls for a balancer's clients and for Google's health checks, and against all others.

use std::collections::BTreeSet;

use ipnet::Ipv4Net;
use serde_json::{Value, json};
use wasm_ccm_sdk::{Failure, log};

use super::backends::Backends;
use super::cloud::{Step, Stop, holds, items, merged};
use super::wish::Wish;
use super::{Goal, Pass, health};
use crate::compute::{Cause, Error, text};
use crate::operation::Write;
use crate::{flags, names};

/// The API's default, and so that of the deny rule.
const DEFAULT_PRIORITY: u64 = 1000;
const ABOVE_DENY: u64 = DEFAULT_PRIORITY - 1;
const TAG_ADVICE: &str = "no network tag begins the machine's name; set node-tags in gce.conf";
pub const ALLOW_READING: &str = "grant compute.firewalls.get";
pub const MANUAL_CHANGE: &str = "LoadBalancerManualChange";

impl Pass<'_> {
    pub(super) fn tags_of(&self, backends: &Backends) -> BTreeSet<String> {
        let mut tags: BTreeSet<String> = self.placement.config.node_tags.iter().cloned().collect();
        if !tags.is_empty() {
            return tags;
        }
        let mut untagged = Vec::new();
        for machine in &backends.usable {
            let name = machine.location.name.as_str();
            let prefixes = machine.tags.items.iter().filter(|tag| name.starts_with(*tag));
            match prefixes.max_by_key(|tag| tag.len()) {
                Some(tag) => drop(tags.insert(tag.clone())),
                None => untagged.push(name),
            }
        }
        self.warn_about("NodesNotTagged", TAG_ADVICE, &untagged);
        tags
    }

    /// Never empty, which a firewall would read as every machine in the network.
    pub(super) fn target_tags(&self, backends: &Backends) -> Step<BTreeSet<String>> {
        let mut tags = self.tags_of(backends);
        let is_guessed = self.placement.config.node_tags.is_empty();
        if is_guessed && (tags.is_empty() || !backends.doubtful.is_empty()) {
            let present = self.read_firewall(&self.parts.firewall())?;
            tags.extend(items(&present["targetTags"]).iter().map(|tag| text(tag).to_owned()));
        }
        match (tags.is_empty(), backends.usable.is_empty()) {
            (false, _) => Ok(tags),
            (_, true) => Err(Failure::retryable("no node can be a backend yet").into()),
            _ => {
                Err(Failure::permanent(format!("the firewall has no target: {TAG_ADVICE}")).into())
            }
        }
    }

    fn read_firewall(&self, path: &str) -> Step<Value> {
        self.on_shared_vpc(self.cloud.read(path), ALLOW_READING)
    }

    /// A deny rule that exists is kept without the flag too, or its Service would be more open.
    fn has_deny_rule(&self, wish: &Wish) -> Step<bool> {
        if wish.internal || flags::removes_deny_rules() {
            return Ok(false);
        }
        Ok(flags::creates_deny_rules()
            || !self.read_firewall(&self.parts.deny_firewall())?.is_null())
    }

    pub(super) fn ensure_firewalls(&self, goal: &Goal, ip: &str) -> Step<()> {
        let Goal { wish, tags, backends, .. } = goal;
        let denies = self.has_deny_rule(wish)?;
        let rule = |description: &str, sources: Value| {
            json!({
                "description": description,
                "sourceRanges": sources,
                "destinationRanges": [ip],
                "targetTags": tags,
            })
        };
        let allow = |wanted: &mut Value, present: &Value, protocol: &str, ports| {
            wanted["allowed"] = allowed(present, protocol, ports);
            if denies && present["priority"].as_u64().is_none_or(|it| it >= DEFAULT_PRIORITY) {
                wanted["priority"] = json!(ABOVE_DENY);
            }
        };
        let description = self.parts.firewall_description(ip);
        let clients = rule(&description, json!(wish.sources));
        let clients =
            self.ensure_firewall(&self.parts.firewall(), clients, |wanted, present| {
                allow(wanted, present, &wish.protocol.to_lowercase(), wish.ports.clone());
            })?;
        if let Some(command) = &clients {
            self.check_sources(wish, ip, command)?;
        }

        let shared = wish.health_port.is_none();
        let probes = match (wish.internal, shared) {
            (true, _) => String::new(),
            (false, true) => self.parts.cluster_description(),
            (false, false) => description.clone(),
        };
        let probes = rule(&probes, json!(flags::probe_sources()));
        let path = self.probe(wish).firewall;
        let probes = self.ensure_firewall(&path, probes, |wanted, present| {
            allow(wanted, present, "tcp", [health::port(wish)].into());
            // Upstream ties the shared rule to its first Service's IP, which does for that one.
            let is_tied_here = holds(&present["destinationRanges"], &wanted["destinationRanges"]);
            if (shared || wish.internal) && !is_tied_here {
                wanted["destinationRanges"] = json!([]);
            }
            // Other Services may know the tags of the machines that this pass could not see.
            if !backends.doubtful.is_empty() {
                let known = items(&present["targetTags"]).iter().map(text);
                let all: BTreeSet<&str> = known.chain(tags.iter().map(String::as_str)).collect();
                wanted["targetTags"] = json!(all);
            }
        })?;

        if denies {
            let path = self.parts.deny_firewall();
            self.needed.borrow_mut().insert(path.clone());
            // Until both of the others outrank it, it would stop the Service's own traffic.
            if clients.is_none() && probes.is_none() {
                let mut deny = rule(&description, json!(["0.0.0.0/0"]));
                deny["denied"] = json!([{"IPProtocol": "all"}]);
                self.ensure_firewall(&path, deny, |_, _| {})?;
            }
        }
        Ok(())
    }

    /// Refuses a Service whose rule, which only an administrator can change, admits too many.
    fn check_sources(&self, wish: &Wish, ip: &str, command: &str) -> Step<()> {
        let present = self.read_firewall(&self.parts.firewall())?;
        let (destinations, wanted) =
            (items(&present["destinationRanges"]), ranges_of(&json!(wish.sources)));
        let applies = present["disabled"] != true
            && (destinations.is_empty() || destinations.iter().any(|it| it == ip));
        let is_unwanted = |range: &&Ipv4Net| !wanted.iter().any(|it| it.contains(*range));
        match ranges_of(&present["sourceRanges"]).iter().find(is_unwanted) {
            Some(range) if applies => Err(Stop::Refused(
                "SourceRangesNotEnforced",
                format!("the firewall admits {range} until an administrator runs: {command}"),
            )),
            _ => Ok(()),
        }
    }

    /// `adapt` may fit the wanted rule to the present one. Returns the command that is left to an
    /// administrator.
    fn ensure_firewall(
        &self,
        path: &str,
        mut wanted: Value,
        adapt: impl Fn(&mut Value, &Value),
    ) -> Step<Option<String>> {
        let present = self.on_shared_vpc(self.claim(path), ALLOW_READING)?;
        adapt(&mut wanted, &present);
        // They admit machines whatever the source ranges say.
        if !items(&present["sourceTags"]).is_empty() {
            wanted["sourceTags"] = json!([]);
        }
        // A rule targets either these or tags.
        if !items(&present["targetServiceAccounts"]).is_empty() {
            wanted["targetTags"] = json!([]);
        }
        if present["disabled"] == true {
            let message = format!(
                "firewall rule {} is disabled, and stays so until you run: {} --no-disabled",
                names::last(path),
                self.gcloud("update", path)
            );
            self.warn("FirewallDisabled", message);
        }
        if holds(&present, &wanted) {
            return Ok(None);
        }
        self.write_firewall(path, &present, &wanted)
    }

    /// Returns the command that is left to an administrator.
    pub(super) fn write_firewall(
        &self,
        path: &str,
        present: &Value,
        fields: &Value,
    ) -> Step<Option<String>> {
        let (write, command) = if present.is_null() {
            let rule = merged(json!({"network": self.network.path}), fields);
            (Write::insert(path, &rule), self.gcloud("create", path) + &arguments(&rule))
        } else {
            (Write::update("PATCH", path, fields), self.gcloud("update", path) + &arguments(fields))
        };
        let is_written = self.on_shared_vpc(self.cloud.apply(write).map(|()| true), &command)?;
        Ok(if is_written { None } else { Some(command) })
    }

    /// With Shared VPC the firewalls are often an administrator's, who is then told what to do.
    pub(super) fn on_shared_vpc<T: Default>(&self, step: Step<T>, remedy: &str) -> Step<T> {
        match step {
            Err(Stop::Failed(Error { cause: Cause::Forbidden, .. }))
                if self.network.project != self.placement.project =>
            {
                let project = &self.network.project;
                let message =
                    format!("a firewall in project {project} needs an administrator: {remedy}");
                log::warn(&message);
                self.warn(MANUAL_CHANGE, message);
                Ok(T::default())
            }
            other => other,
        }
    }

    pub(super) fn gcloud(&self, verb: &str, path: &str) -> String {
        let (name, project) = (names::last(path), &self.network.project);
        format!("gcloud compute firewall-rules {verb} {name} --project={project}")
    }
}

/// The flags of `gcloud` that set these fields of a rule. Only a new rule names its network.
fn arguments(rule: &Value) -> String {
    let joined = |list: &Value| items(list).iter().map(text).collect::<Vec<_>>().join(",");
    let mut flags = Vec::new();
    if let Some(network) = rule["network"].as_str() {
        flags.push(format!("network={}", names::last(network)));
        flags.extend(rule["denied"].is_array().then(|| "action=DENY".to_owned()));
    }
    flags.extend(rule["description"].as_str().map(|text| format!("description='{text}'")));
    if let Some(protocol) = rule["allowed"][0]["IPProtocol"].as_str() {
        let ports = joined(&rule["allowed"][0]["ports"]).replace(',', &format!(",{protocol}:"));
        flags.push(format!("allow={protocol}:{ports}"));
    }
    flags.extend(rule["denied"].is_array().then(|| "rules=all".to_owned()));
    flags.extend(rule["priority"].as_u64().map(|priority| format!("priority={priority}")));
    for (field, flag) in [
        ("sourceRanges", "source-ranges"),
        ("sourceTags", "source-tags"),
        ("destinationRanges", "destination-ranges"),
        ("targetTags", "target-tags"),
    ] {
        flags.extend(rule[field].is_array().then(|| format!("{flag}={}", joined(&rule[field]))));
    }
    flags.iter().map(|flag| format!(" --{flag}")).collect()
}

/// The IPv4 ranges of a list. The API takes a bare address too.
pub fn ranges_of(list: &Value) -> Vec<Ipv4Net> {
    let range = |it: &Value| text(it).parse().or_else(|_| format!("{}/32", text(it)).parse()).ok();
    items(list).iter().filter_map(range).collect()
}

/// A rule's `allowed`. Older releases of upstream listed every port, which does as well.
fn allowed(present: &Value, protocol: &str, ports: BTreeSet<u16>) -> Value {
    let listed: Vec<String> = ports.iter().map(u16::to_string).collect();
    let listed = json!([{"IPProtocol": protocol, "ports": listed}]);
    if holds(&present["allowed"], &listed) {
        return listed;
    }
    json!([{"IPProtocol": protocol, "ports": port_ranges(&ports)}])
}

/// Neighbouring ports as one range, since a firewall takes only a hundred entries.
fn port_ranges(ports: &BTreeSet<u16>) -> Vec<String> {
    let ports: Vec<u16> = ports.iter().copied().collect();
    let range = |run: &[u16]| match run {
        [low, .., high] => format!("{low}-{high}"),
        _ => run.iter().map(u16::to_string).collect(),
    };
    ports.chunk_by(|low, next| low + 1 == *next).map(range).collect()
}
