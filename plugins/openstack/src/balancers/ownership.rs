//! Which balancer is a Service's, which of its parts are, and when a missing one may be made.
//!
//! Every Service that uses a balancer has its tag on it and on its own listeners, as with the
//! OpenStack CCM. The Service that it is named after is its owner, and decides on its address.

use wasm_ccm_sdk::provider_id::ProviderId;
use wasm_ccm_sdk::{Failure, Family, Service, names, service_notes, settings};

use super::listeners::Listener;
use super::octavia::LoadBalancer;
use super::{Pass, Refusal};
use crate::cloud;
use crate::instances::ServerId;

pub const ID_ANNOTATION: &str = "loadbalancer.openstack.org/load-balancer-id";
const PREFIX: &str = "kube_service_";

/// Names, tags and descriptions end at 255 bytes.
pub fn cut(text: String) -> String {
    names::cut(&text, 255).to_owned()
}

pub fn usual_name(service: &Service) -> String {
    cut(format!("{PREFIX}{}_{}_{}", settings::cluster_name(), service.namespace, service.name))
}

/// Clusters often keep the default name, so the name alone does not tell whose a balancer is.
pub fn maker_tag(service: &Service) -> String {
    format!("service-uid={}", service.uid)
}

/// A Service's share in a balancer.
pub struct Claim {
    pub balancer: LoadBalancer,
    pub tag: String,
    pub is_owner: bool,
    /// Whether this provider made it for this very Service.
    pub is_maker: bool,
}

impl Claim {
    pub fn new(service: &Service, balancer: LoadBalancer) -> Self {
        let usual = usual_name(service);
        let is_maker = balancer.tags.contains(&maker_tag(service));
        let known = || balancer.tags.iter().chain([&balancer.name]);
        // After a change of --cluster-name, a Service keeps the tag under which it is served.
        let suffix = format!("_{}_{}", service.namespace, service.name);
        let former = known().find(|name| name.starts_with(PREFIX) && name.ends_with(&suffix));
        let is_served = is_maker || !service.ingress.is_empty();
        let tag = match former {
            Some(former) if is_served && !known().any(|name| *name == usual) => former.clone(),
            _ => usual,
        };
        let is_owner = is_maker || balancer.name == tag || balancer.name == service.balancer_name;
        Self { balancer, tag, is_owner, is_maker }
    }

    /// Old versions of the OpenStack CCM set no tags.
    pub fn has(&self, listener: &Listener) -> bool {
        listener.tags.contains(&self.tag) || (self.is_owner && listener.tags.is_empty())
    }

    fn others(&self) -> usize {
        self.balancer.tags.iter().filter(|it| it.starts_with(PREFIX) && **it != self.tag).count()
    }

    /// A balancer that somebody made by hand is never deleted.
    pub fn is_last_user(&self) -> bool {
        let is_sharer =
            self.balancer.name.starts_with(PREFIX) && self.balancer.tags.contains(&self.tag);
        (self.is_owner || is_sharer) && self.others() == 0
    }
}

/// What the host keeps on the Service: `BALANCER PROJECT REGION`.
struct Record<'a> {
    balancer: &'a str,
    place: &'a str,
}

impl Pass<'_> {
    fn record(&self) -> Option<Record<'_>> {
        let (balancer, place) = self.service.record()?.split_once(' ')?;
        Some(Record { balancer, place })
    }

    fn place(&self) -> String {
        format!("{} {}", self.cloud.project, self.cloud.region)
    }

    pub(super) fn keep_record(&self, balancer: &str) -> Result<(), Failure> {
        service_notes::keep_record(&format!("{balancer} {}", self.place()))
    }

    fn annotated_id(&self) -> Option<&str> {
        self.service.annotation(ID_ANNOTATION).map(str::trim).filter(|id| !id.is_empty())
    }

    pub(super) fn names_a_deleted_balancer(&self) -> Result<bool, Failure> {
        self.annotated_id().map_or(Ok(false), |id| Ok(self.read(id)?.is_none()))
    }

    /// The ID of the Service's balancer. None is only said where the balancer would be.
    pub(super) fn find(&self) -> Result<Option<String>, Failure> {
        let record = self.record();
        if let Some(Record { balancer, place }) = &record
            && *place != self.place()
        {
            let Service { namespace, name, .. } = self.service;
            return Err(Failure::unauthorized(format!(
                "balancer {balancer} was made in the project and region {place:?}, but cloud.conf is \
                 for {}: correct it, or give the balancer up with `kubectl annotate service -n \
                 {namespace} {name} wasm-ccm.io/load-balancer-record- {ID_ANNOTATION}-`",
                self.cloud.place()
            )));
        }
        for id in [record.as_ref().map(|it| it.balancer), self.annotated_id()].into_iter().flatten()
        {
            if let Some(balancer) = self.read(id)? {
                return Ok(Some(balancer.id));
            }
        }
        // The OpenStack CCM has served a Service that shows an address and names no balancer.
        let is_inherited =
            record.is_none() && self.annotated_id().is_none() && !self.service.ingress.is_empty();
        let mut named = self.named(&usual_name(self.service))?;
        if named.is_empty() && is_inherited {
            named = self.named(&self.service.balancer_name)?;
        }
        if let Some(made) = named.iter().find(|it| it.tags.contains(&maker_tag(self.service))) {
            return Ok(Some(made.id.clone()));
        }
        match named.as_slice() {
            [only] if is_inherited => return Ok(Some(only.id.clone())),
            [one, other, ..] if is_inherited => {
                return Err(Failure::permanent(format!(
                    "balancers {} and {} have the same name: put the right one's ID in {ID_ANNOTATION}",
                    one.id, other.id
                )));
            }
            _ => {}
        }
        if record.is_none() {
            self.require_clusters_project()?;
        }
        Ok(None)
    }

    fn named(&self, name: &str) -> Result<Vec<LoadBalancer>, Failure> {
        let request = self.cloud.octavia("GET", "loadbalancers")?.query("name", name);
        let mut found: Vec<LoadBalancer> =
            cloud::list(request.query("project_id", &self.cloud.project))?;
        found.retain(|balancer| balancer.name == name && balancer.provisioning_status != "DELETED");
        Ok(found)
    }

    /// Nova shows a server's actions, also after its deletion, to its own project alone.
    fn require_clusters_project(&self) -> Result<(), Failure> {
        let ids = self.service.option("provider-ids").unwrap_or_default().split(',');
        let servers: Vec<ServerId> = ids.filter_map(|id| ProviderId::parse(id).own()).collect();
        for ServerId { uuid, .. } in &servers {
            let request = self.cloud.nova("GET", &format!("servers/{uuid}/os-instance-actions"))?;
            if cloud::send_if_found(&request)?.is_some() {
                return Ok(());
            }
        }
        if servers.is_empty() {
            return Ok(());
        }
        Err(Failure::unauthorized(format!(
            "{} has none of this cluster's servers: check that cloud.conf is for the cluster's project",
            self.cloud.place()
        )))
    }

    /// Why no balancer is made for a Service that has none.
    pub(super) fn name_clash(&self) -> Result<Option<Refusal>, Failure> {
        if let Some(id) = self.annotated_id() {
            let message = format!(
                "balancer {id} does not exist: correct the annotation {ID_ANNOTATION}, or remove it to \
                 get a new balancer with a new address"
            );
            return Ok(Some(Refusal("BalancerNotFound", message)));
        }
        Ok(self.named(&usual_name(self.service))?.first().map(|LoadBalancer { id, name, .. }| {
            let message = format!(
                "balancer {id} is already named {name}, and may be another cluster's: give each \
                 cluster its own --cluster-name, or take it over by putting its ID in {ID_ANNOTATION}"
            );
            Refusal("BalancerNameTaken", message)
        }))
    }

    /// Why the Service may not change a balancer that others use, or that is not the one it names.
    pub(super) fn sharing_refusal(&self, claim: &Claim) -> Result<Option<Refusal>, Failure> {
        let Claim { balancer, tag, is_owner, .. } = claim;
        let (id, others) = (&balancer.id, claim.others());
        let listeners = self.listeners(balancer)?;
        let mut foreign = listeners.iter().filter(|listener| !claim.has(listener));
        let taken = foreign.find(|it| self.service.ports.iter().any(|port| it.occupies(port)));
        let is_public = || Ok::<_, Failure>(self.floating_ip(balancer)?.is_some());
        let message = if self.annotated_id().is_some_and(|named| !named.eq_ignore_ascii_case(id)) {
            format!(
                "the Service is on balancer {id} and cannot move: put that ID back in {ID_ANNOTATION}"
            )
        } else if let Some(Listener { protocol_port: port, .. }) = taken {
            format!("port {port} of balancer {id} belongs to another Service or was added by hand")
        } else if !is_owner && !balancer.tags.contains(tag) && others >= self.settings.most_sharers
        {
            format!("balancer {id} already has {others} Services, as many as max-shared-lb allows")
        } else if self.wanted.is_internal && (!is_owner || (others > 0 && is_public()?)) {
            format!("an internal Service cannot share balancer {id}, since one address serves all")
        } else if !is_owner && balancer.family() == Some(Family::Ipv4) && !is_public()? {
            format!("balancer {id} has no floating IP, and only its owner may make it public")
        } else {
            return Ok(None);
        };
        Ok(Some(Refusal("SharingRefused", message)))
    }
}
