//! One pass over a Service's balancer. Whatever else is wrong, its targets follow the nodes.

use serde_json::json;
use wasm_ccm_sdk::{Balancer, Failure, FailureKind, Ingress, Node, Service, Warning, cache};

use super::model::{LoadBalancer, Target};
use super::ownership::{self, OWNER_LABEL, owned};
use super::plan::{self, Step, Wanted};
use super::spec::{Membership, Spec};
use super::targets::Chooser;
use super::{attachment, certificates, dry_run, notes, ports, source_ranges, unmet};
use crate::api::{self, Api, Error};
use crate::network;
use crate::settings::Settings;

pub struct Pass<'a> {
    pub api: &'a Api,
    pub settings: &'a Settings,
    pub service: &'a Service,
    pub backends: &'a [Node],
}

/// What a pass has settled on before it plans its steps.
struct Terms<'a> {
    spec: &'a Spec,
    network: Option<u64>,
    /// False if the balancer cannot have the wanted private address.
    may_attach: bool,
    /// False if the balancer would admit clients that the Service does not.
    may_open: bool,
    certificates: &'a [u64],
}

impl Pass<'_> {
    pub fn run(&self) -> Result<Balancer, Error> {
        let spec = match self.spec() {
            Ok(spec) => spec,
            Err(problem) => {
                let mut warnings = self.sync_targets_only()?;
                warnings.insert(0, notes::refused("SyncFailed", &problem));
                return Ok(Balancer { ingress: Vec::new(), warnings });
            }
        };
        let result = self.converge(&spec);
        if let Err(Error::Refused { failure, .. } | Error::Failed(failure)) = &result
            && matches!(failure.kind, FailureKind::Permanent | FailureKind::Retryable)
            // The first failure is the one to report, once the targets are done.
            && let Err(unfinished @ Error::Unfinished(_)) = self.sync_targets_only()
        {
            return Err(unfinished);
        }
        result
    }

    fn spec(&self) -> Result<Spec, String> {
        let spec = Spec::read(self.service, &self.settings.variables)?;
        if spec.needs_network() && self.settings.network.is_none() {
            let message =
                "use-private-ip and disable-public-network need a network: set HCLOUD_NETWORK";
            return Err(message.to_owned());
        }
        Ok(spec)
    }

    fn converge(&self, spec: &Spec) -> Result<Balancer, Error> {
        let Self { api, service, .. } = *self;
        let network_name = self.settings.network.as_deref();
        let may_open = source_ranges::can_be_kept(api, network_name, service, spec)?;
        let Some(mut balancer) = self.find_or_create(spec, may_open)? else {
            let warnings = vec![source_ranges::refusal("none is made"), notes::node_labels(None)];
            return Ok(Balancer { ingress: Vec::new(), warnings });
        };
        let is_attached = |id| balancer.private_net.iter().any(|it| it.network == id);
        let network = network_name.map(|name| network::id(api, name, is_attached)).transpose()?;
        let certificates = certificates::provide(api, service, spec)?;

        let mut unmoved = None;
        let earlier = attachment::earlier(service, &balancer);
        if let Some(network) = network
            && attachment::must_move(spec, network, &earlier)
        {
            unmoved = attachment::relocate(api, spec, network, &balancer, &earlier)?;
            balancer = reread(api, &balancer)?;
        }
        // Joining a network lets its clients in, so a restricted balancer joins only on request.
        let may_attach = unmoved.is_none() && (may_open || spec.needs_network());
        let terms = Terms { spec, network, may_attach, may_open, certificates: &certificates.ids };
        let (balancer, from_steps) = self.take_steps(&terms, balancer)?;

        let mut warnings = vec![notes::node_labels(Some(&spec.nodes))];
        if !balancer.is_imagined() {
            warnings.push(notes::record(&balancer));
        }
        if !may_open {
            warnings.push(source_ranges::refusal(
                "this one admits everyone on the ports that it has, and gets no others",
            ));
        }
        warnings.extend(from_steps);
        warnings.extend(spec.warnings.iter().cloned().chain(unmoved));
        if !balancer.is_imagined() {
            warnings.extend(unmet::annotations(spec, &balancer));
        }
        warnings.extend(certificates.settle(api)?);
        Ok(Balancer { ingress: ingress(spec, &balancer), warnings })
    }

    /// Plans and writes until nothing new is left, and gives the balancer as it then is.
    fn take_steps(
        &self,
        terms: &Terms,
        mut balancer: LoadBalancer,
    ) -> Result<(LoadBalancer, Vec<Warning>), Error> {
        let (api, spec) = (self.api, terms.spec);
        if api.is_dry_run {
            return self.preview_steps(terms, balancer);
        }
        let mut outcomes: Vec<(Step, Option<Warning>)> = Vec::new();
        loop {
            let mut warnings = Vec::new();
            let wanted = self.wanted(terms, &balancer, &mut warnings)?;
            let tried = outcomes.len();
            for step in plan::steps(spec, &wanted, &balancer) {
                // No step is sent twice, so one that the API refuses or alters cannot loop.
                match outcomes.iter().find(|(known, _)| *known == step) {
                    Some((_, refusal)) => {
                        warnings.push(refusal.clone().unwrap_or_else(|| step.without_effect()))
                    }
                    None => outcomes.push((step.clone(), take(api, &balancer, &step)?)),
                }
            }
            if outcomes.len() == tried {
                return Ok((balancer, warnings));
            }
            balancer = reread(api, &balancer)?;
        }
    }

    fn preview_steps(
        &self,
        terms: &Terms,
        balancer: LoadBalancer,
    ) -> Result<(LoadBalancer, Vec<Warning>), Error> {
        let (api, spec) = (self.api, terms.spec);
        let mut warnings = Vec::new();
        let wanted = self.wanted(terms, &dry_run::resized(api, spec, &balancer)?, &mut warnings)?;
        for step in plan::steps(spec, &wanted, &balancer) {
            take(api, &balancer, &step)?;
        }
        let before = balancer.addresses();
        let after = dry_run::readdressed(spec, wanted.network, balancer);
        if let Some(lost) = before.iter().find(|ip| !after.addresses().contains(ip)) {
            warnings.insert(0, notes::loses_address(lost));
        }
        Ok((after, warnings))
    }

    fn wanted(
        &self,
        terms: &Terms,
        balancer: &LoadBalancer,
        warnings: &mut Vec<Warning>,
    ) -> Result<Wanted, Failure> {
        let Terms { spec, network, may_attach, may_open, certificates } = *terms;
        let chooser = Chooser {
            api: self.api,
            selector: Some(&spec.nodes),
            private: spec.private_targets,
            network,
            robot: self.settings.robot.as_ref(),
        };
        Ok(Wanted {
            network: if may_attach { network } else { None },
            may_open,
            targets: chooser.choose(balancer, self.backends, warnings)?,
            ports: ports::wanted(self.service, spec, balancer, certificates, warnings),
        })
    }

    /// `None` if the Service has no balancer yet and may not get one.
    fn find_or_create(&self, spec: &Spec, may_open: bool) -> Result<Option<LoadBalancer>, Error> {
        let Self { api, service, .. } = *self;
        match owned::<LoadBalancer>(api, "load_balancers", service)?.as_slice() {
            [] => {}
            [balancer] => return Ok(Some(balancer.clone())),
            [first, second, ..] => {
                return Err(Error::Failed(Failure::permanent(format!(
                    "balancers {:?} and {:?} both have this Service's label {OWNER_LABEL}: remove it from one",
                    first.name, second.name
                ))));
            }
        }
        let name = spec.name.as_ref().unwrap_or(&service.balancer_name);
        let _only_claimant = cache::lock(&format!("balancer/{name}"));
        let named = api.named::<LoadBalancer>("load_balancers", name)?;
        if let Some(balancer) = &named
            && ownership::is_inherited(service, balancer)
        {
            return self.adopt(balancer.clone()).map(Some);
        }
        if !may_open {
            return Ok(None);
        }
        ownership::check_project(api, service)?;
        if let Some(balancer) = named {
            ownership::require_unlabelled(service, &balancer)?;
            return self.adopt(balancer).map(Some);
        }
        let body = plan::creation(spec, name, &service.uid)?;
        let reply = api.apply(api::change("POST", "load_balancers", &body))?;
        if api.is_dry_run {
            return Ok(Some(dry_run::created(api, &body)?));
        }
        // The addresses may be assigned only by the action.
        reread(api, &api::part(&reply, "load_balancer")?).map(Some)
    }

    fn adopt(&self, mut balancer: LoadBalancer) -> Result<LoadBalancer, Error> {
        balancer.labels.insert(OWNER_LABEL.to_owned(), self.service.uid.clone());
        self.api.apply(api::change("PUT", balancer.path(), &json!({"labels": balancer.labels})))?;
        Ok(balancer)
    }

    /// For when the rest cannot be done. It reads only the annotations that concern targets, and
    /// gives the notes for the host.
    fn sync_targets_only(&self) -> Result<Vec<Warning>, Error> {
        let Self { api, service, .. } = *self;
        let membership = Membership::read(service, &self.settings.variables);
        let mut balancers: Vec<LoadBalancer> = owned(api, "load_balancers", service)?;
        if balancers.is_empty() && !service.ingress.is_empty() {
            let name = membership.name.as_ref().unwrap_or(&service.balancer_name);
            balancers.extend(api.named("load_balancers", name)?);
            balancers.retain(|balancer| ownership::is_inherited(service, balancer));
        }
        let mut warnings = vec![notes::node_labels(membership.nodes.as_ref())];
        if let [only] = balancers.as_slice() {
            warnings.push(notes::record(only));
        }
        for balancer in &balancers {
            let network = balancer.private_net.first().map(|attachment| attachment.network);
            // New nodes are reached the way that the present ones are.
            let private = balancer.managed_targets().first().map_or(
                network.is_some() && (membership.private || !balancer.public_net.enabled),
                Target::is_private,
            );
            let (selector, robot) = (membership.nodes.as_ref(), self.settings.robot.as_ref());
            let chooser = Chooser { api, selector, private, network, robot };
            let targets = chooser.choose(balancer, self.backends, &mut warnings)?;
            for step in
                [plan::removals(&targets, balancer), plan::additions(&targets, balancer)].concat()
            {
                warnings.extend(take(api, balancer, &step)?);
            }
        }
        Ok(warnings)
    }
}

fn reread(api: &Api, balancer: &LoadBalancer) -> Result<LoadBalancer, Error> {
    Ok(api::part(&api.send(api::get(balancer.path()))?, "load_balancer")?)
}

/// Makes one change. If the balancer can do without it, a refusal is only a warning.
fn take(api: &Api, balancer: &LoadBalancer, step: &Step) -> Result<Option<Warning>, Error> {
    match (api.apply(step.request(balancer)), step.reason_if_refused) {
        (Ok(_), _) => Ok(None),
        (Err(Error::Refused { failure, .. }), Some(reason))
            if failure.kind == FailureKind::Permanent =>
        {
            Ok(Some(Warning::new(reason, format!("{}: {}", step.body, failure.message))))
        }
        (Err(error), _) => Err(error),
    }
}

fn ingress(spec: &Spec, balancer: &LoadBalancer) -> Vec<Ingress> {
    if let Some(hostname) = &spec.hostname {
        return vec![Ingress { ip: None, hostname: Some(hostname.clone()), proxy: false }];
    }
    let public = &balancer.public_net;
    let ipv4 = public.ipv4.ip.clone().filter(|_| public.enabled);
    let ipv6 = public.ipv6.ip.clone().filter(|_| public.enabled && spec.show_ipv6);
    let private =
        balancer.private_net.iter().filter(|_| spec.show_private).map(|it| it.ip.to_string());
    let proxy = balancer.services.iter().any(|service| service["proxyprotocol"] == true);
    let ips = ipv4.into_iter().chain(ipv6).chain(private);
    ips.map(|ip| Ingress { ip: Some(ip), hostname: None, proxy }).collect()
}
