//! Passthrough L4 load balancers, under upstream's names.
//!
//! A pass reads what exists and makes the writes that are still missing, so it can stop after any
//! of them. The IP is at all times held by the forwarding rule or by a reserved address.

mod address;
mod backends;
mod cloud;
mod external;
mod firewall;
mod health;
mod internal;
mod parts;
mod sweep;
mod wish;

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::{Value, json};
use wasm_ccm_sdk::{
    Balancer, ClusterIdSource, Ensured, Failure, Ingress, LoadBalancers, Needs, Node, Progress,
    Service, Warning, value_of,
};

use crate::Gce;
use crate::compute::{Cause, Error, text};
use crate::names::{Location, is_number, is_region, region_of};
use crate::operation::Write;
use crate::placement::{Network, Placement};
use address::Choice;
use backends::Backends;
use cloud::{Cloud, Step, Stop, holds};
use parts::Parts;
use wish::Wish;

impl LoadBalancers for Gce {
    fn needs(&self) -> Needs {
        Needs {
            classes: [wish::EXTERNAL_CLASS, wish::INTERNAL_CLASS].map(Into::into).into(),
            finalizers: ["gke.networking.io/l4-netlb-v1", "gke.networking.io/l4-ilb-v1"]
                .map(Into::into)
                .into(),
            cluster_id: Some(ClusterIdSource {
                namespace: "kube-system".into(),
                name: "ingress-uid".into(),
                keys: vec!["provider-uid".into(), "uid".into()],
            }),
            ..Needs::default()
        }
    }

    fn ensure(&self, service: &Service, backends: &[Node]) -> Result<Ensured, Failure> {
        let ensured = Pass::begin(self, service)?.ensure(backends);
        ensured.or_else(|stop| stop.into_pending().map(Ensured::Pending))
    }

    fn delete(&self, service: &Service) -> Result<Progress, Failure> {
        match Pass::begin(self, service)?.delete() {
            Ok(()) => Ok(Progress::Done),
            Err(stop) => stop.into_pending().map(Progress::Pending),
        }
    }
}

/// One call's work on one Service.
struct Pass<'a> {
    service: &'a Service,
    placement: Placement<'a>,
    network: Network,
    parts: Parts,
    cloud: Cloud,
    /// The paths of the resources that the balancer turned out to need.
    needed: RefCell<BTreeSet<String>>,
    warnings: RefCell<Vec<Warning>>,
}

/// What a pass builds.
struct Goal {
    wish: Wish,
    backends: Backends,
    address: Choice,
    tags: BTreeSet<String>,
}

impl<'a> Pass<'a> {
    fn begin(gce: &'a Gce, service: &'a Service) -> Result<Self, Failure> {
        let placement = Placement::find(&gce.config)?;
        let network = placement.network()?;
        let parts = Parts::new(service, &placement, &network)?;
        let cloud = Cloud::default();
        cloud.prefetch(&parts.own());
        let (needed, warnings) = Default::default();
        Ok(Self { service, placement, network, parts, cloud, needed, warnings })
    }

    fn ensure(self, nodes: &[Node]) -> Step<Ensured> {
        let rule = self.rule_or_stand_in()?;
        if let Some(reason) = wish::other_controller(self.service, self.placement.config, &rule) {
            return Ok(Ensured::NotMine(reason.into()));
        }
        let mut wish = Wish::read(self.service, &rule, &mut self.warnings.borrow_mut())?;
        self.check_region(nodes)?;
        if wish.internal && self.legacy_range()?.is_some() {
            wish.fit_legacy_network(&mut self.warnings.borrow_mut());
        }
        let backends = self.find_backends(nodes)?;
        let address = self.choose_address(&wish, &backends)?;
        let goal = Goal { tags: self.target_tags(&backends)?, wish, backends, address };
        let ip = self.while_building(|| self.build(&goal))?;
        self.sweep(false)?;
        let ingress = vec![Ingress { ip: Some(ip), hostname: None, proxy: false }];
        Ok(Ensured::Ready(Balancer { ingress, warnings: self.warnings.take() }))
    }

    /// Whose a balancer is, and whether it is public, must not change while its rule is replaced.
    /// So the other parts speak for a missing rule. GKE's controllers use none of their names.
    fn rule_or_stand_in(&self) -> Step<Value> {
        let rule = self.claim(&self.parts.rule())?;
        if !rule.is_null() {
            return Ok(rule);
        }
        let exists = |path: String| match self.cloud.read(&path) {
            Err(Stop::Failed(Error { cause: Cause::Forbidden, .. })) => Ok(false),
            read => read.map(|resource| !resource.is_null()),
        };
        let has_pool = exists(self.parts.pool())?;
        if !has_pool && !exists(self.parts.backend_service())? && !exists(self.parts.firewall())? {
            return Ok(Value::Null);
        }
        let was_public = !self.service.ingress.is_empty()
            && (has_pool || self.held()?["addressType"] == "EXTERNAL");
        Ok(json!({"loadBalancingScheme": was_public.then_some("EXTERNAL")}))
    }

    fn delete(&self) -> Step<()> {
        self.check_project()?;
        self.check_region(&[])?;
        self.set_building(false);
        let rule = self.cloud.read(&self.parts.rule())?;
        // That controller uses some of the same names, and not every part names its Service.
        if wish::is_backend_service_netlb(&rule) || self.parts.other_owner(&rule).is_some() {
            return Ok(());
        }
        self.sweep(true)
    }

    /// The machines of a few of the cluster's Nodes.
    fn sample(&self) -> impl Iterator<Item = Location> {
        let ids = value_of(&self.service.options, "provider-ids").unwrap_or_default().split(',');
        ids.filter_map(Location::from_provider_id)
    }

    /// The home region moves with the leader unless `local-zone` is set. Firewalls and health
    /// checks are global, so a pass from another region would take them from the balancer.
    fn check_region(&self, nodes: &[Node]) -> Step<()> {
        if !self.cloud.read(&self.parts.rule())?.is_null() {
            return Ok(());
        }
        let backends = nodes.iter().filter_map(|node| node.provider_id.as_deref());
        let machines = backends.filter_map(Location::from_provider_id).chain(self.sample());
        let regions: BTreeSet<String> = machines.map(|at| region_of(&at.zone).to_owned()).collect();
        let home = self.placement.region();
        for region in regions.iter().filter(|region| *region != home && is_region(region)) {
            if !self.cloud.read(&self.parts.rule_in(region))?.is_null() {
                return Err(Failure::permanent(format!(
                    "the balancer is in {region}, not in {home}: set local-zone in gce.conf to a \
                     zone of {region}"
                ))
                .into());
            }
        }
        Ok(())
    }

    /// In a project that holds none of the cluster's machines, finding no balancer proves nothing.
    fn check_project(&self) -> Result<(), Failure> {
        let projects: Vec<String> = self.sample().map(|at| at.project).collect();
        let may_be_known =
            |project: &String| is_number(project) || self.placement.projects.contains(project);
        match projects.first() {
            Some(other) if !projects.iter().any(may_be_known) => Err(Failure::permanent(format!(
                "the nodes are in project {other}, not in {}: check project-id in gce.conf",
                self.placement.project
            ))),
            _ => Ok(()),
        }
    }

    /// Returns the balancer's IP.
    fn build(&self, goal: &Goal) -> Step<String> {
        let path = self.parts.rule();
        // Open the way for new health checks before anything depends on them.
        if let Some(ip) = &goal.address.ip
            && self.cloud.read(&path)?["IPAddress"] == *ip
        {
            self.ensure_firewalls(goal, ip)?;
        }
        let mut wanted =
            if goal.wish.internal { self.ensure_service(goal)? } else { self.ensure_pool(goal)? };
        wanted["IPProtocol"] = json!(goal.wish.protocol);
        if let Some(ip) = &goal.address.ip {
            wanted["IPAddress"] = json!(ip);
        }
        if !holds(&self.cloud.read(&path)?, &wanted) {
            self.remove_rule(goal)?;
            wanted["description"] = json!(self.parts.description());
            self.cloud.apply(Write::insert(&path, &wanted))?;
        }
        let ip = text(&self.cloud.read(&path)?["IPAddress"]).to_owned();
        if ip.is_empty() {
            return Err(Stop::waiting_for(&path));
        }
        self.ensure_firewalls(goal, &ip)?;
        Ok(ip)
    }

    /// A rule cannot be edited, only replaced, and its ephemeral IP would go with it.
    fn remove_rule(&self, goal: &Goal) -> Step<()> {
        let path = self.parts.rule();
        if !self.cloud.read(&path)?.is_null() {
            self.hold_address(&goal.address, &goal.wish)?;
            self.cloud.delete(&path)?;
        }
        Ok(())
    }

    /// Reads a resource that the balancer needs, and refuses one that is somebody else's.
    fn claim(&self, path: &str) -> Step<Value> {
        self.needed.borrow_mut().insert(path.to_owned());
        let resource = self.cloud.read(path)?;
        match self.parts.other_owner(&resource) {
            Some(owner) => Err(Failure::permanent(format!(
                "{path} belongs to {owner} and is left alone: remove it if that is gone"
            ))
            .into()),
            None => Ok(resource),
        }
    }

    fn warn(&self, reason: &str, message: String) {
        let (warning, mut warnings) = (Warning::new(reason, message), self.warnings.borrow_mut());
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// One warning for any number of nodes.
    fn warn_about(&self, reason: &str, what: &str, nodes: &[&str]) {
        const SHOWN: usize = 5;
        match nodes.split_at(nodes.len().min(SHOWN)) {
            ([], _) => {}
            (all, []) => self.warn(reason, format!("{what}: {}", all.join(", "))),
            (first, more) => {
                self.warn(reason, format!("{what}: {} and {} more", first.join(", "), more.len()));
            }
        }
    }
}
