//! Octavia's balancers. Each call reads what exists, and makes one change after another.

mod floating_ip;
mod floating_subnets;
mod listeners;
mod members;
mod octavia;
mod ownership;
mod security_group;
mod settings;
mod wanted;

use std::cell::RefCell;
use std::net::IpAddr;
use std::time::Duration;

use serde_json::json;
use wasm_ccm_sdk::step::{self, Step, Stop};
use wasm_ccm_sdk::{
    Balancer, Ensured, Failure, Ingress, LoadBalancers, Needs, Node, Progress, Service, Warning,
    cache, service_notes,
};

use crate::OpenStack;
use crate::cloud::{self, Cloud};
use octavia::LoadBalancer;
use ownership::{Claim, ID_ANNOTATION};
pub use settings::Settings;
use wanted::Wanted;

const ADDRESS_ANNOTATION: &str = "loadbalancer.openstack.org/load-balancer-address";

/// One call's work on one Service.
struct Pass<'a> {
    cloud: Cloud,
    settings: &'a Settings,
    service: &'a Service,
    backends: &'a [Node],
    wanted: Wanted,
    warnings: RefCell<Vec<Warning>>,
}

/// Why a Service does not get what it asks for: a reason for its condition, and the message.
struct Refusal(&'static str, String);

impl LoadBalancers for OpenStack {
    fn needs(&self) -> Needs {
        let needs = Needs { enabled: self.balancers.enabled, ..Needs::default() };
        needs.promise("keeps-backends").shared_by(ID_ANNOTATION)
    }

    fn ensure(&self, service: &Service, backends: &[Node]) -> Result<Ensured, Failure> {
        let pass = self.pass(service, backends)?;
        let ingress = pass.ensure();
        step::ensured(ingress.map(|ingress| Balancer { ingress, warnings: pass.warnings.take() }))
    }

    fn delete(&self, service: &Service) -> Result<Progress, Failure> {
        step::progress(self.pass(service, &[])?.delete())
    }
}

impl OpenStack {
    fn pass<'a>(&'a self, service: &'a Service, backends: &'a [Node]) -> Result<Pass<'a>, Failure> {
        let (wanted, mut warnings) = Wanted::read(&self.balancers, service);
        let labels: Vec<_> = wanted.node_selector.iter().map(|(key, _)| key.as_str()).collect();
        warnings.push(Warning::note("node-labels", labels.join(",")));
        let (cloud, settings) = (Cloud::open(&self.login)?, &self.balancers);
        Ok(Pass { cloud, settings, service, backends, wanted, warnings: warnings.into() })
    }
}

impl Pass<'_> {
    fn warn(&self, warning: Warning) {
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    fn refuse(&self, Refusal(reason, message): Refusal) -> Vec<Ingress> {
        self.warn(Warning::note("refused", format!("{reason}: {message}")));
        self.service.ingress.clone()
    }

    fn ensure(&self) -> Step<Vec<Ingress>> {
        let id = match self.find()? {
            Some(id) => id,
            None => match self.refusal_to_create()? {
                Some(refusal) => return Ok(self.refuse(refusal)),
                None => self.create()?,
            },
        };
        let _only_writer = cache::lock(&id);
        let balancer =
            self.settled(&id)?.ok_or(Failure::retryable("the balancer has just gone"))?;
        let claim = Claim::new(self.service, balancer);
        if claim.balancer.provisioning_status != "ACTIVE" {
            return self.give_up_on(&claim);
        }
        let outcome = match self.refusal(&claim) {
            Ok(Some(refusal)) => Ok(self.refuse(refusal)),
            Ok(None) => match self.converge(&claim) {
                Err(failed @ Stop::Failed(_)) => Err(failed),
                done_or_pending => return done_or_pending,
            },
            Err(failure) => Err(failure.into()),
        };
        // Whatever else is wrong, what exists must not go dark as Nodes turn over.
        let kept = self.keep_members(&claim);
        outcome.and_then(|ingress| kept.map(|()| ingress))
    }

    fn refusal_to_create(&self) -> Result<Option<Refusal>, Failure> {
        let family = self.service.families.first().copied();
        match self.wanted.refusal(self.settings, self.service, &self.settings.provider, family) {
            Some(refusal) => Ok(Some(refusal)),
            None => self.name_clash(),
        }
    }

    fn refusal(&self, claim: &Claim) -> Result<Option<Refusal>, Failure> {
        let LoadBalancer { provider, .. } = &claim.balancer;
        match self.wanted.refusal(self.settings, self.service, provider, claim.balancer.family()) {
            Some(refusal) => Ok(Some(refusal)),
            None => self.sharing_refusal(claim),
        }
    }

    /// Makes a balancer without listeners. It gets them as one that exists would.
    fn create(&self) -> Step<String> {
        let Self { service, wanted, .. } = self;
        let (namespace, name) = (&service.namespace, &service.name);
        let cluster = wasm_ccm_sdk::settings::cluster_name();
        let mut body = json!({
            "name": ownership::usual_name(service),
            "description": ownership::cut(format!(
                "Kubernetes external service {namespace}/{name} from cluster {cluster}"
            )),
            "tags": [ownership::usual_name(service), ownership::maker_tag(service)],
            "provider": self.settings.provider,
        });
        let mut set = |key: &str, value: &Option<String>| {
            if let Some(value) = value {
                body[key] = json!(value);
            }
        };
        if !octavia::is_ovn(&self.settings.provider) {
            set("flavor_id", &wanted.flavor);
            set("availability_zone", &wanted.zone);
        }
        if wanted.vip_port.is_some() {
            set("vip_port_id", &wanted.vip_port);
        } else if wanted.place.subnet.is_some() || wanted.place.network.is_some() {
            set("vip_subnet_id", &wanted.place.subnet);
            set("vip_network_id", &wanted.place.network);
        } else {
            let unknown =
                "no Node has a port to take the subnet from: set subnet-id in [LoadBalancer]";
            set("vip_subnet_id", &Some(self.nodes_subnet()?.ok_or(Failure::retryable(unknown))?));
        }
        if wanted.is_internal || service.requested_ip.as_ref().is_some_and(|ip| ip.contains(':')) {
            set("vip_address", &service.requested_ip);
        }
        let request = self.cloud.octavia("POST", "loadbalancers")?;
        let balancer: LoadBalancer = cloud::fetch(request.json(&json!({"loadbalancer": body})))?;
        self.keep_record(&balancer.id)?;
        Ok(balancer.id)
    }

    /// A balancer in ERROR takes no change. Only one that has never served is made anew.
    fn give_up_on(&self, claim: &Claim) -> Step<Vec<Ingress>> {
        let LoadBalancer { id, listeners, provisioning_status: status, .. } = &claim.balancer;
        let mut message =
            format!("balancer {id} is in the state {status}, which Octavia's log explains");
        if claim.is_maker && listeners.is_empty() && self.service.ingress.is_empty() {
            self.remove(claim)?;
            service_notes::annotate(ID_ANNOTATION, None)?;
            message += "; it never served, so it was deleted and will be made anew";
        } else {
            message += "; `openstack loadbalancer failover` may repair it";
        }
        Err(Failure::retryable(message).into())
    }

    fn converge(&self, claim: &Claim) -> Step<Vec<Ingress>> {
        let balancer = &claim.balancer;
        self.keep_record(&balancer.id)?;
        service_notes::annotate(ID_ANNOTATION, Some(&balancer.id))?;
        // The tag comes first, since it keeps the other Services from deleting the balancer.
        if !balancer.tags.contains(&claim.tag) {
            self.set_tags(balancer, balancer.tags.iter().chain([&claim.tag]).collect())?;
        }
        // What is to be private stops being public before it is changed, and the reverse after.
        if self.wanted.is_internal {
            self.release_floating_ip(balancer)?;
        }
        self.sync_security_group(balancer)?;
        self.sync_listeners(claim)?;
        let address = self.address(claim)?;
        service_notes::annotate(ADDRESS_ANNOTATION, Some(&address.to_string()))?;
        Ok(vec![self.ingress(address)])
    }

    fn ingress(&self, address: IpAddr) -> Ingress {
        let proxy = self.wanted.proxy_protocol.is_some();
        let hostname = match (&self.wanted.hostname, &self.settings.proxy_hostname_suffix) {
            (Some(hostname), _) => hostname.clone(),
            (None, Some(suffix)) if proxy => format!("{address}.{suffix}"),
            _ => return Ingress { ip: Some(address.to_string()), hostname: None, proxy },
        };
        Ingress { ip: None, hostname: Some(hostname), proxy: false }
    }

    fn delete(&self) -> Step<()> {
        // Many clouds have no Octavia, and a Service that never got anything must be able to go.
        let has_served = self.service.record().is_some() || !self.service.ingress.is_empty();
        if !has_served && self.cloud.url(cloud::OCTAVIA).is_err() {
            return Ok(());
        }
        if let Some(id) = self.find()? {
            let _only_writer = cache::lock(&id);
            if let Some(balancer) = self.settled(&id)? {
                self.leave(&Claim::new(self.service, balancer))?;
            }
        }
        self.remove_security_group()?;
        // A Service that becomes a balancer again must not ask for the deleted one.
        service_notes::annotate(ADDRESS_ANNOTATION, None)?;
        if self.names_a_deleted_balancer()? {
            service_notes::annotate(ID_ANNOTATION, None)?;
        }
        Ok(())
    }

    fn leave(&self, claim: &Claim) -> Step<()> {
        let balancer = &claim.balancer;
        if claim.is_last_user() {
            self.keep_record(&balancer.id)?;
            return self.remove(claim);
        }
        self.hand_over_floating_ip(balancer)?;
        for listener in self.listeners(balancer)?.iter().filter(|it| claim.has(it)) {
            self.remove_listener(balancer, listener)?;
        }
        if balancer.tags.contains(&claim.tag) {
            self.set_tags(balancer, balancer.tags.iter().filter(|it| **it != claim.tag).collect())?;
        }
        Ok(())
    }

    /// The floating IP goes first: it would outlive the balancer, with nothing to find it by.
    fn remove(&self, claim: &Claim) -> Step<()> {
        let balancer = &claim.balancer;
        self.release_floating_ip(balancer)?;
        if !self.settings.cascades {
            for listener in self.listeners(balancer)? {
                self.remove_listener(balancer, &listener)?;
            }
        }
        let request = self.cloud.octavia("DELETE", &balancer.path())?;
        octavia::send(&request.query("cascade", self.settings.cascades))?;
        match self.settled(&balancer.id)? {
            None => Ok(()),
            Some(left) if left.provisioning_status == "ERROR" => {
                Err(Failure::retryable(format!("Octavia failed to delete balancer {}", left.id))
                    .into())
            }
            Some(_) => Err(Stop::pending("the balancer is being deleted", Duration::from_secs(2))),
        }
    }
}
