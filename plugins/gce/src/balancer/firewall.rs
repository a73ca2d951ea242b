//! The firewalls for a balancer's clients and for Google's health checks.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use wasm_ccm_sdk::{Failure, log};

use super::backends::Backends;
use super::cloud::{Step, Stop, holds, items, merged};
use super::{Goal, Pass, health};
use crate::compute::{Cause, Error, text};
use crate::names;
use crate::operation::Write;

const PROBE_SOURCES: [&str; 4] =
    ["130.211.0.0/22", "35.191.0.0/16", "209.85.152.0/22", "209.85.204.0/22"];
/// Outranks upstream's optional deny rule, which has the default priority of 1000.
const ABOVE_DENY: u32 = 999;
pub const ALLOW_READING: &str = "grant compute.firewalls.get";

impl Pass<'_> {
    /// Never empty, which a firewall would read as every machine in the network.
    pub(super) fn target_tags(&self, backends: &Backends) -> Step<BTreeSet<String>> {
        let mut tags: BTreeSet<String> = self.placement.config.node_tags.iter().cloned().collect();
        if !tags.is_empty() {
            return Ok(tags);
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
        const ADVICE: &str = "no network tag begins the machine's name; set node-tags in gce.conf";
        self.warn_about("NodesNotTagged", ADVICE, &untagged);
        if tags.is_empty() || !backends.doubtful.is_empty() {
            let present =
                self.on_shared_vpc(self.cloud.read(&self.parts.firewall()), ALLOW_READING)?;
            tags.extend(items(&present["targetTags"]).iter().map(|tag| text(tag).to_owned()));
        }
        match (tags.is_empty(), untagged.is_empty()) {
            (false, _) => Ok(tags),
            (_, true) => Err(Failure::retryable("no node can be a backend yet").into()),
            _ => Err(Failure::permanent(format!("the firewall has no target: {ADVICE}")).into()),
        }
    }

    pub(super) fn ensure_firewalls(&self, goal: &Goal, ip: &str) -> Step<()> {
        let Goal { wish, tags, backends, .. } = goal;
        let deny =
            self.on_shared_vpc(self.cloud.read(&self.parts.deny_firewall()), ALLOW_READING)?;
        let keeps_deny = holds(&deny["destinationRanges"], &json!([ip]));
        if keeps_deny {
            self.needed.borrow_mut().insert(self.parts.deny_firewall());
        }
        let rule = |description: String, protocol: &str, ports: Vec<String>, sources: Value| {
            let mut rule = json!({
                "description": description,
                "allowed": [{"IPProtocol": protocol, "ports": ports}],
                "sourceRanges": sources,
                "destinationRanges": [ip],
                "targetTags": tags,
                "disabled": false,
            });
            if keeps_deny {
                rule["priority"] = json!(ABOVE_DENY);
            }
            rule
        };
        let description = self.parts.firewall_description(ip);
        let (protocol, ports) = (wish.protocol.to_lowercase(), port_ranges(&wish.ports));
        let clients = rule(description.clone(), &protocol, ports, json!(wish.sources));
        self.ensure_firewall(&self.parts.firewall(), clients, |_, _| {})?;

        let shared = wish.health_port.is_none();
        let description = match (wish.internal, shared) {
            (true, _) => String::new(),
            (false, true) => self.parts.cluster_description(),
            (false, false) => description,
        };
        let probes =
            rule(description, "tcp", vec![health::port(wish).to_string()], json!(PROBE_SOURCES));
        self.ensure_firewall(&self.probe(wish).firewall, probes, |wanted, present| {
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
        })
    }

    /// `adapt` may fit the wanted rule to the present one.
    fn ensure_firewall(
        &self,
        path: &str,
        mut wanted: Value,
        adapt: impl Fn(&mut Value, &Value),
    ) -> Step<()> {
        let present = self.on_shared_vpc(self.claim(path), ALLOW_READING)?;
        adapt(&mut wanted, &present);
        // They admit machines whatever the source ranges say.
        if !items(&present["sourceTags"]).is_empty() {
            wanted["sourceTags"] = json!([]);
        }
        let (verb, write) = if present.is_null() {
            let network = json!({"network": self.network.path});
            ("create", Write::insert(path, &merged(network, &wanted)))
        } else if !holds(&present, &wanted) {
            ("update", Write::update("PATCH", path, &wanted))
        } else {
            return Ok(());
        };
        self.on_shared_vpc(self.cloud.apply(write), &self.command(verb, path, &wanted))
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
                self.warn("LoadBalancerManualChange", message);
                Ok(T::default())
            }
            other => other,
        }
    }

    fn command(&self, verb: &str, path: &str, rule: &Value) -> String {
        let joined = |list: &Value| items(list).iter().map(text).collect::<Vec<_>>().join(",");
        let protocol = text(&rule["allowed"][0]["IPProtocol"]);
        let ports = joined(&rule["allowed"][0]["ports"]).replace(',', &format!(",{protocol}:"));
        let network = match verb {
            "create" => format!(" --network={}", names::last(&self.network.path)),
            _ => String::new(),
        };
        format!(
            "gcloud compute firewall-rules {verb} {} --project={}{network} --description='{}' \
             --allow={protocol}:{ports} --source-ranges={} --destination-ranges={} --target-tags={}",
            names::last(path),
            self.network.project,
            text(&rule["description"]),
            joined(&rule["sourceRanges"]),
            joined(&rule["destinationRanges"]),
            joined(&rule["targetTags"]),
        )
    }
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
