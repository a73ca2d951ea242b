//! Passthrough L4 load balancers, under upstream's names.
//!
//! A pass reads what exists and makes the writes that are still missing, so it can stop after any
//! of them. The IP is at all times held by the forwarding rule or by a reserved address.

mod address;
mod backends;
mod cloud;
mod controller;
mod external;
mod firewall;
mod health;
mod home;
mod internal;
mod parts;
mod replace;
mod sweep;
mod upkeep;
mod wish;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use wasm_ccm_sdk::{
    Balancer, ClusterIdSource, Ensured, Failure, Ingress, LoadBalancers, Needs, Node, Progress,
    Service, Warning, cache, log, names,
};

use crate::Gce;
use crate::compute::{Cause, Error, text};
use crate::operation::{self, Write};
use crate::placement::{Network, Placement};
use address::Choice;
use backends::Backends;
use cloud::{Cloud, Step, Stop, UNKNOWN_IP, holds};
use home::Home;
use parts::Parts;
use wish::Wish;

impl LoadBalancers for Gce {
    fn needs(&self) -> Needs {
        Needs {
            classes: [wish::EXTERNAL_CLASS, wish::INTERNAL_CLASS].map(Into::into).into(),
            finalizers: controller::OWN_FINALIZERS.map(Into::into).into(),
            cluster_id: Some(ClusterIdSource {
                namespace: "kube-system".into(),
                name: "ingress-uid".into(),
                keys: vec!["provider-uid".into(), "uid".into()],
            }),
            ..Needs::default()
        }
        .promise("dry-run")
        .promise("keeps-backends")
    }

    fn ensure(&self, service: &Service, backends: &[Node]) -> Result<Ensured, Failure> {
        match Pass::begin(self, service) {
            Ok(pass) => pass.ensure(backends),
            Err(stop) => stop.into_pending().map(Ensured::Pending),
        }
    }

    fn delete(&self, service: &Service) -> Result<Progress, Failure> {
        match Pass::begin(self, service).and_then(|pass| pass.delete()) {
            Ok(()) => Ok(Progress::Done),
            Err(stop) => stop.into_pending().map(Progress::Pending),
        }
    }
}

/// One call's work on one Service.
struct Pass<'a> {
    service: &'a Service,
    /// With the balancer's project and region.
    placement: Placement<'a>,
    configured_project: String,
    network: Network,
    parts: Parts,
    cloud: Cloud,
    backends: OnceCell<Result<Backends, Failure>>,
    /// The paths of the resources that the balancer turned out to need.
    needed: RefCell<BTreeSet<String>>,
    notes: RefCell<Vec<Warning>>,
    warnings: RefCell<Vec<Warning>>,
}

/// What a pass builds.
struct Goal<'a> {
    wish: Wish,
    backends: &'a Backends,
    address: Choice,
    tags: BTreeSet<String>,
}

impl<'a> Pass<'a> {
    fn begin(gce: &'a Gce, service: &'a Service) -> Step<Self> {
        if let Some(home) = Home::recorded(service).or_else(|| Home::remembered(service)) {
            return Self::at(gce, service, Some(home));
        }
        let pass = Self::at(gce, service, None)?;
        match pass.find_other_home()? {
            None => Ok(pass),
            other => Self::at(gce, service, other),
        }
    }

    /// Without a `home`, in the project and region of the config.
    fn at(gce: &'a Gce, service: &'a Service, home: Option<Home>) -> Step<Self> {
        let mut placement = Placement::find(&gce.config)?;
        let (configured_project, network) = (placement.project.clone(), placement.network()?);
        if let Some(Home { project, region }) = home {
            placement.move_to(project, region);
        }
        let parts = Parts::new(service, &placement, &network)?;
        let cloud = Cloud::new(service.is_dry_run());
        cloud.prefetch(&parts.own());
        let (backends, needed, notes, warnings) = Default::default();
        Ok(Self {
            service,
            placement,
            configured_project,
            network,
            parts,
            cloud,
            backends,
            needed,
            notes,
            warnings,
        })
    }

    /// Whatever stops the balancer from matching its Service, its members follow the Nodes.
    fn ensure(&self, nodes: &[Node]) -> Result<Ensured, Failure> {
        let stop = match self.converge(nodes) {
            Ok(ensured) => return Ok(ensured),
            Err(stop) => stop,
        };
        let refusal = match &stop {
            Stop::Refused(reason, _) => Some(*reason),
            _ => None,
        };
        let failure = match stop.into_pending() {
            Ok(pending) => return Ok(Ensured::Pending(pending)),
            Err(failure) => failure,
        };
        match (self.keep_serving(nodes).map_err(Stop::into_pending), refusal) {
            (Err(Ok(pending)), _) => {
                let detail = format!("{}; {}", failure.message, pending.detail);
                Ok(Ensured::Pending(operation::pending(detail)))
            }
            (Ok(()), Some(reason)) => {
                self.note("refused", format!("{reason}: {}", failure.message));
                Ok(self.result(None))
            }
            (Err(Err(other)), Some(_)) => {
                Err(other.context(format!("{}; its members cannot be updated", failure.message)))
            }
            (Err(Err(other)), None) if other != failure => {
                log::warn(format!("{}: members not updated: {}", self.parts.rule(), other.message));
                Err(failure)
            }
            (_, None) => Err(failure),
        }
    }

    fn converge(&self, nodes: &[Node]) -> Step<Ensured> {
        self.check_project()?;
        let rule = self.rule_or_stand_in()?;
        if let Some(reason) = controller::other(self.service, self.placement.config, &rule) {
            return Ok(Ensured::NotMine(reason));
        }
        if rule.is_null() {
            self.check_project_of_nodes()?;
        }
        let mut wish = Wish::read(self.service, &rule, &mut self.warnings.borrow_mut())
            .map_err(|failure| Stop::Refused("InvalidService", failure.message))?;
        if wish.internal && self.legacy_range()?.is_some() {
            wish.fit_legacy_network(&mut self.warnings.borrow_mut());
        }
        let backends = self.backends(nodes)?;
        let address = self.choose_address(&wish, backends)?;
        let goal = Goal { tags: self.target_tags(backends)?, wish, backends, address };
        let ip = self.while_building(|| self.build(&goal))?;
        self.sweep(false)?;
        self.wait_for_slow_zones(backends)?;
        self.note("record", self.parts.region.clone());
        Ok(self.result(if ip == UNKNOWN_IP { None } else { Some(ip) }))
    }

    fn result(&self, ip: Option<String>) -> Ensured {
        // No label of a Node decides whether it is a member.
        self.note("node-labels", String::new());
        let ingress = ip.map(|ip| Ingress { ip: Some(ip), hostname: None, proxy: false });
        let warnings = [self.notes.take(), self.warnings.take()].concat();
        Ensured::Ready(Balancer { ingress: ingress.into_iter().collect(), warnings })
    }

    /// False too for a resource that may not be read.
    fn exists(&self, path: &str) -> Step<bool> {
        match self.cloud.read(path) {
            Err(Stop::Failed(Error { cause: Cause::Forbidden, .. })) => Ok(false),
            read => read.map(|resource| !resource.is_null()),
        }
    }

    /// Whose a balancer is, and whether it is public, must not change while its rule is replaced.
    /// So the other parts speak for a missing rule. GKE's controllers use none of their names.
    fn rule_or_stand_in(&self) -> Step<Value> {
        let rule = self.claim(&self.parts.rule())?;
        if !rule.is_null() {
            return Ok(rule);
        }
        let has_pool = self.exists(&self.parts.pool())?;
        if !has_pool
            && !self.exists(&self.parts.backend_service())?
            && !self.exists(&self.parts.firewall())?
        {
            return Ok(Value::Null);
        }
        let was_public = !self.service.ingress.is_empty()
            && (has_pool || self.held()?["addressType"] == "EXTERNAL");
        Ok(json!({"loadBalancingScheme": was_public.then_some("EXTERNAL")}))
    }

    fn delete(&self) -> Step<()> {
        self.check_project()?;
        self.check_project_of_nodes()?;
        self.set_building(false);
        let rule = self.cloud.read(&self.parts.rule())?;
        // That controller uses some of the same names, and not every part names its Service.
        if controller::is_backend_service_netlb(&rule) || self.parts.other_owner(&rule).is_some() {
            return Ok(());
        }
        if rule.is_null()
            && controller::gke_finalizer(self.service, &rule).is_some()
            && self.rule_or_stand_in()?.is_null()
        {
            return Ok(());
        }
        self.sweep(true)?;
        self.report_leftovers()
    }

    /// A deletion has no warnings, so it fails once for the sake of the Event.
    fn report_leftovers(&self) -> Step<()> {
        let key = format!("leftovers/{}", self.service.uid);
        let warnings = self.warnings.take().into_iter();
        let manual = warnings.filter(|warning| warning.reason == firewall::MANUAL_CHANGE);
        let messages: Vec<String> = manual.map(|warning| warning.message).collect();
        if messages.is_empty() || self.cloud.is_dry_run || cache::get::<bool>(&key).is_some() {
            return Ok(());
        }
        cache::set(&key, &true, Duration::from_secs(3600));
        Err(Failure::permanent(messages.join("; ")).into())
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
        if let Some(ip) = &goal.address.ip {
            wanted["IPAddress"] = json!(ip);
        }
        if !holds(&self.cloud.read(&path)?, &wanted) {
            self.remove_rule(goal, &wanted)?;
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

    /// Tells the host, which shows nothing of it.
    fn note(&self, name: &str, message: String) {
        self.notes.borrow_mut().push(Warning::note(name, message));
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
        if !nodes.is_empty() {
            self.warn(reason, format!("{what}: {}", names::listed(nodes, SHOWN)));
        }
    }
}
