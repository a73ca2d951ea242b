//! Keeping a balancer in step with the Nodes while it cannot be brought in line with its Service.

use std::collections::BTreeSet;

use ipnet::Ipv4Net;
use serde_json::{Value, json};
use wasm_ccm_sdk::Node;

use super::cloud::{Step, holds, items, path_in};
use super::firewall::{ALLOW_READING, ranges_of};
use super::{Pass, controller, wish};
use crate::compute::text;

impl Pass<'_> {
    /// Goes by what the forwarding rule leads to, since what the Service asks for may be invalid.
    pub(super) fn keep_serving(&self, nodes: &[Node]) -> Step<()> {
        let rule = self.claim(&self.parts.rule())?;
        let internal = rule["loadBalancingScheme"] == "INTERNAL";
        let path = path_in(&rule[if internal { "backendService" } else { "target" }]);
        let is_own = [self.parts.pool(), self.parts.backend_service()].iter().any(|it| it == path)
            || path.starts_with(&self.parts.shared_service_prefix());
        if !is_own || controller::gke_finalizer(self.service, &rule).is_some() {
            return Ok(());
        }
        let (holder, backends) = (self.claim(path)?, self.backends(nodes)?);
        if holder.is_null() {
            return Ok(());
        }
        if internal {
            self.while_building(|| self.set_groups(path, &holder, backends))?;
        } else {
            self.set_pool_members(&holder, backends)?;
        }

        let tags = self.tags_of(backends);
        self.patch_firewall(&self.parts.firewall(), &tags, self.allowed_sources().as_deref())?;
        for probe in [true, false].map(|shared| self.parts.probe(internal, shared)) {
            if holds(&holder["healthChecks"], &json!([probe.check])) {
                self.patch_firewall(&probe.firewall, &tags, None)?;
            }
        }
        self.patch_firewall(&self.parts.deny_firewall(), &tags, None)
    }

    /// `None` if the Service restricts nothing, or not in a usable way.
    fn allowed_sources(&self) -> Option<Vec<Ipv4Net>> {
        if self.service.source_ranges.is_empty() {
            return None;
        }
        let sources = wish::sources(self.service, &mut Vec::new()).ok()?;
        Some(ranges_of(&json!(sources)))
    }

    /// Adds targets and takes sources away. Ranges are not widened, since the edit that asked for
    /// that may also have asked for an internal balancer.
    fn patch_firewall(
        &self,
        path: &str,
        tags: &BTreeSet<String>,
        allowed: Option<&[Ipv4Net]>,
    ) -> Step<()> {
        let present = self.on_shared_vpc(self.claim(path), ALLOW_READING)?;
        let mut change = json!({});
        let known = items(&present["targetTags"]);
        // Without tags the rule targets every machine, or service accounts.
        if !known.is_empty() {
            let all = known.iter().map(text).chain(tags.iter().map(String::as_str));
            change["targetTags"] = json!(all.collect::<BTreeSet<_>>());
        }
        let admitted = ranges_of(&present["sourceRanges"]);
        if let Some(allowed) = allowed
            && !admitted.is_empty()
        {
            change["sourceRanges"] = narrowed(&admitted, allowed);
        }
        if present.is_null() || holds(&present, &change) {
            return Ok(());
        }
        self.write_firewall(path, &present, &change).map(drop)
    }
}

/// What both lists cover. If that is nothing, which a rule cannot say, the allowed ranges.
fn narrowed(admitted: &[Ipv4Net], allowed: &[Ipv4Net]) -> Value {
    let inside = |ranges: &[Ipv4Net], others: &[Ipv4Net]| -> Vec<Ipv4Net> {
        ranges.iter().copied().filter(|it| others.iter().any(|other| other.contains(it))).collect()
    };
    let both = [inside(admitted, allowed), inside(allowed, admitted)].concat();
    let ranges = if both.is_empty() { allowed } else { &both };
    json!(ranges.iter().map(Ipv4Net::to_string).collect::<BTreeSet<_>>())
}
