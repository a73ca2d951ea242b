//! How the host is set up: by the leader's word, or else by the flags in its Deployment.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use wasm_ccm_base::settings::{Controller, Settings};
use wasm_ccm_config::HostConfig;
use wasm_ccm_config::grant::Role;
use wasm_ccm_kube::ledger;

use crate::builtin::provider::{Issuer, Provider};
use crate::objects::Name;

/// It travels between versions of the binary, so every field has a default.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Setup {
    controllers: BTreeSet<String>,
    /// `None` without leader election.
    pub lease: Option<Name>,
    /// The Lease that holds the ledger, also without leader election.
    pub ledger: Option<Name>,
    pub namespace: String,
    pub plugin_namespace: Option<String>,
    pub state_namespace: Option<String>,
    pub host_config_map: Option<String>,
    pub serves_metrics: bool,
    pub reads_client_ca: bool,
    pub pod_ranges: Vec<IpNet>,
    pub service_ranges: Vec<IpNet>,
    /// The built-in plugins that a flag or a grant names.
    pub builtins: BTreeSet<String>,
    /// Whether any plugin may make routes or load balancers. If none may, those controllers idle.
    pub has_cloud_network: bool,
    /// Those that grants name, in [`Self::namespace`].
    pub secrets: BTreeSet<String>,
    /// Those that grants name, as `NAMESPACE/NAME`.
    pub config_maps: BTreeSet<String>,
}

impl Setup {
    pub fn new(settings: &Settings, config: &HostConfig) -> Self {
        let grants = || config.grants.values();
        let provider = settings.cloud_provider.as_deref();
        let bound = grants().flat_map(|grant| grant.secrets.values().chain(&grant.pull_secret));
        let network_roles = BTreeSet::from([Role::Routes, Role::LoadBalancers]);
        let trusted = grants().flat_map(|grant| &grant.trust);
        let trusted = trusted.filter_map(|code| code.strip_prefix("builtin:"));
        let serving = &settings.serving;
        let has_network = |it: &Provider| it.has(Controller::Route) || it.has(Controller::Service);
        Self {
            controllers: settings.controllers.iter().map(|it| it.name().to_owned()).collect(),
            lease: settings.election.as_ref().map(|it| Name::new(&it.namespace, &it.name)),
            ledger: Some(Name::new(&settings.lease.namespace, &ledger::name(&settings.lease.name))),
            state_namespace: settings.state_namespace.clone(),
            namespace: settings.namespace.clone(),
            plugin_namespace: settings.plugin_namespace.clone(),
            host_config_map: settings.host_config_map.clone(),
            serves_metrics: serving.address.is_some(),
            reads_client_ca: serving.address.is_some()
                && serving.client_ca_file.is_none()
                && !serving.skip_client_ca_lookup,
            pod_ranges: settings.cluster_cidrs.clone(),
            service_ranges: settings.service_cidrs.clone(),
            builtins: trusted.chain(provider).map(str::to_owned).collect(),
            has_cloud_network: provider.and_then(Provider::named).is_some_and(has_network)
                || grants().any(|grant| !grant.roles.is_disjoint(&network_roles)),
            secrets: bound.filter_map(|it| it.split('/').next()).map(str::to_owned).collect(),
            config_maps: grants().flat_map(|grant| grant.config_maps.clone()).collect(),
        }
    }

    /// The least that any host does, for an account whose flags are unknown.
    pub fn minimal(lease: Option<Name>) -> Self {
        Self { controllers: [Controller::Node.name().to_owned()].into(), lease, ..Self::default() }
    }

    /// The provider whose platform issues the host's credentials.
    pub fn issuer(&self) -> Option<(&'static Provider, &'static Issuer)> {
        let mut providers = self.builtins.iter().filter_map(|name| Provider::named(name));
        providers.find_map(|provider| Some((provider, provider.issuer()?)))
    }

    pub fn runs(&self, controller: Controller) -> bool {
        self.controllers.contains(controller.name())
    }
}

/// The settings of a host that starts with these flags in a pod in `namespace`.
pub fn settings_in_pod(flags: &[&str], namespace: &str) -> Result<Settings, String> {
    // The kubelet fills in `$(NAME)`, from variables that may come from Secrets.
    let known = flags.iter().copied().filter(|flag| !flag.contains("$("));
    let mut settings =
        crate::flags::host_settings(known.map(Into::into).collect()).map_err(|error| {
            let text = error.to_string();
            text.lines().next().unwrap_or_default().to_owned()
        })?;
    settings.namespace = namespace.to_owned();
    let has = |name: &str| flags.iter().any(|flag| flag.replace('_', "-").contains(name));
    if !has("-plugin-namespace") {
        settings.plugin_namespace = settings.plugin_namespace.map(|_| namespace.to_owned());
    }
    if !has("-state-namespace") {
        settings.state_namespace.clone_from(&settings.plugin_namespace);
    }
    Ok(settings)
}
