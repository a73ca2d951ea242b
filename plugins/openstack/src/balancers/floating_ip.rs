//! The public address of a balancer.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::{Value, json};
use wasm_ccm_sdk::{Failure, Service, Warning, settings};

use super::Pass;
use super::octavia::{LoadBalancer, path};
use super::ownership::{Claim, cut};
use crate::cloud;

/// How the description of an address starts if this provider or the OpenStack CCM allocated it.
const ALLOCATED: &str = "Floating IP for Kubernetes external service";

#[derive(Deserialize)]
pub struct FloatingIp {
    id: String,
    floating_ip_address: IpAddr,
    port_id: Option<String>,
    description: Option<String>,
}

impl Pass<'_> {
    fn description(&self) -> String {
        let Service { namespace, name, .. } = self.service;
        cut(format!("{ALLOCATED} {namespace}/{name} from cluster {}", settings::cluster_name()))
    }

    fn requested(&self) -> Option<IpAddr> {
        self.service.requested_ip.as_ref()?.parse().ok()
    }

    fn floating_ips(&self, field: &str, value: &str) -> Result<Vec<FloatingIp>, Failure> {
        cloud::list(self.cloud.neutron("GET", "floatingips")?.query(field, value))
    }

    pub(super) fn floating_ip(
        &self,
        balancer: &LoadBalancer,
    ) -> Result<Option<FloatingIp>, Failure> {
        let Some(port) = &balancer.vip_port_id else { return Ok(None) };
        // What may be deleted must not rest on the server's filter alone.
        Ok(self
            .floating_ips("port_id", port)?
            .into_iter()
            .find(|it| it.port_id.as_ref() == Some(port)))
    }

    fn attach(&self, ip: &FloatingIp, port: &Option<String>) -> Result<(), Failure> {
        let request = self.cloud.neutron("PUT", &path("floatingips", &ip.id))?;
        cloud::fetch::<Value>(request.json(&json!({"floatingip": {"port_id": port}}))).map(drop)
    }

    /// One that was allocated for another Service has been brought here, and is the user's.
    fn is_allocated_for(&self, ip: &FloatingIp, balancer: &LoadBalancer) -> bool {
        let description = ip.description.as_deref().unwrap_or_default();
        let service = description.strip_prefix(ALLOCATED).and_then(|it| it.split(' ').nth(1));
        // A shared balancer keeps the name of its first Service.
        let is_named_after =
            |key: &str| balancer.name.ends_with(&format!("_{}", key.replace('/', "_")));
        description == self.description() || service.is_some_and(is_named_after)
    }

    /// For a Service that leaves a shared balancer, whose last user will not see its annotations.
    pub(super) fn hand_over_floating_ip(&self, balancer: &LoadBalancer) -> Result<(), Failure> {
        if self.wanted.keeps_floating_ip
            && let Some(ip) = self.floating_ip(balancer)?
            && self.is_allocated_for(&ip, balancer)
        {
            let description = cut(format!("Kept {}", ip.description.unwrap_or_default()));
            let fields = json!({"floatingip": {"port_id": ip.port_id, "description": description}});
            let request = self.cloud.neutron("PUT", &path("floatingips", &ip.id))?;
            cloud::fetch::<Value>(request.json(&fields))?;
        }
        Ok(())
    }

    /// Gives the address back to the cloud if it was allocated for this balancer, else detaches it.
    pub(super) fn release_floating_ip(&self, balancer: &LoadBalancer) -> Result<(), Failure> {
        let Some(ip) = self.floating_ip(balancer)? else { return Ok(()) };
        if self.wanted.keeps_floating_ip || !self.is_allocated_for(&ip, balancer) {
            return self.attach(&ip, &None);
        }
        cloud::send_if_found(&self.cloud.neutron("DELETE", &path("floatingips", &ip.id))?).map(drop)
    }

    /// The address that the Service shows. A floating IP that is attached is never exchanged.
    pub(super) fn address(
        &self,
        Claim { balancer, is_owner, .. }: &Claim,
    ) -> Result<IpAddr, Failure> {
        let mut address =
            balancer.vip_address.ok_or(Failure::retryable("the balancer has no address"))?;
        if !self.wanted.is_internal && address.is_ipv4() {
            let mut floating = self.floating_ip(balancer)?;
            if floating.is_none() && *is_owner {
                floating = self.obtain(balancer)?;
            }
            address = floating.map_or(address, |ip| ip.floating_ip_address);
        }
        if let Some(text) = &self.service.requested_ip
            && self.requested() != Some(address)
        {
            let message =
                format!("the balancer keeps its address {address}, and does not get {text:?}");
            self.warn(Warning::new("LoadBalancerIPIgnored", message));
        }
        Ok(address)
    }

    fn obtain(&self, balancer: &LoadBalancer) -> Result<Option<FloatingIp>, Failure> {
        let mut fields =
            json!({"port_id": balancer.vip_port_id, "description": self.description()});
        if let Some(address) = &self.service.requested_ip {
            let known = self.floating_ips("floating_ip_address", address)?;
            match known.into_iter().find(|ip| Some(ip.floating_ip_address) == self.requested()) {
                Some(ip) if ip.port_id.is_none() => {
                    return self.attach(&ip, &balancer.vip_port_id).map(|()| Some(ip));
                }
                Some(_) => {
                    return Err(Failure::retryable(format!("the floating IP {address} is in use")));
                }
                None => fields["floating_ip_address"] = json!(address),
            }
        }
        // A network may have no route to the balancer, and a subnet may be full.
        let mut refusal = None;
        for (network, subnet) in self.floating_sources()? {
            let mut fields = fields.clone();
            fields["floating_network_id"] = json!(network);
            if let Some(subnet) = subnet {
                fields["subnet_id"] = json!(subnet);
            }
            let request =
                self.cloud.neutron("POST", "floatingips")?.json(&json!({"floatingip": fields}));
            let response = request.send()?;
            let is_refused = matches!(response.status, 400 | 404 | 409);
            match cloud::accepted(&request, response) {
                Err(failure) if is_refused => refusal = Some(Failure::retryable(failure.message)),
                reply => return cloud::read(&reply?).map(Some),
            }
        }
        let message =
            "the project sees no external network, so the balancer has only a private address";
        self.warn(Warning::new("NoFloatingNetwork", message));
        refusal.map_or(Ok(None), Err)
    }

    /// The networks to try, each with a subnet if the Service cares.
    fn floating_sources(&self) -> Result<Vec<(String, Option<String>)>, Failure> {
        let place = &self.wanted.place;
        let mut networks = Vec::from_iter(place.floating_network.clone());
        if networks.is_empty() {
            let request = self.cloud.neutron("GET", "networks")?.query("router:external", true);
            let external: Vec<Value> = cloud::list(request)?;
            networks.extend(external.iter().filter_map(|it| Some(it["id"].as_str()?.to_owned())));
        }
        let Some(choice) = &place.floating_subnets else {
            return Ok(networks.into_iter().map(|network| (network, None)).collect());
        };
        let mut sources = Vec::new();
        for network in networks {
            let subnets = choice.among(&self.cloud, &network)?;
            sources.extend(subnets.into_iter().map(|subnet| (network.clone(), Some(subnet))));
        }
        if sources.is_empty() {
            return Err(Failure::permanent("no external subnet fits floating-subnet and its tags"));
        }
        Ok(sources)
    }
}
