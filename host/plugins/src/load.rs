//! Turns a version and a grant into a plugin that can be called.

use std::collections::BTreeSet;
use std::sync::Arc;

use wasm_ccm_base::health::panics;
use wasm_ccm_base::settings::Settings;
use wasm_ccm_config::grant::{Denial, Grant, Role};
use wasm_ccm_contract::{Code, LoadError};
use wasm_ccm_contract::{Endpoint, Pairs};
use wasm_ccm_egress::Connector;
use wasm_ccm_egress::oci;
use wasm_ccm_sandbox::{Exports, Inputs, Plugin, Sandbox};

use crate::builtin;
use crate::manifest::{Manifest, Source};
use crate::set::{Entry, Running};
use crate::version::{CODE_KEY, Version};

#[derive(Clone)]
pub struct Loader {
    sandbox: Sandbox,
    connector: Connector,
    options: Arc<Pairs>,
}

/// A version that has compiled and accepted its config.
#[derive(Clone)]
pub struct Loaded {
    pub version: Version,
    /// Always has a running version.
    pub entry: Entry,
    /// Kept so that a change of grant or config pulls nothing again.
    code: Code,
    pub trust: Trust,
}

/// Why code may use its grant.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    /// The grant names it.
    Pinned,
    /// The grant named it when this version ran, and names other code now.
    Former,
    /// The grant takes any code.
    Any,
}

impl Loaded {
    pub fn is(&self, version: &Version, grant: &Grant) -> bool {
        self.version.digest == version.digest && *self.entry.grant == *grant
    }

    pub fn code_digest(&self) -> &str {
        self.code.digest()
    }

    pub fn warnings(&self) -> &[String] {
        self.entry.running.as_ref().map_or(&[], |running| &running.plugin.setup().warnings)
    }
}

impl Loader {
    pub fn new(settings: &Settings, client: &kube::Client) -> anyhow::Result<Self> {
        let mut options = vec![("cluster-name".to_owned(), settings.cluster_name.clone())];
        options.extend(settings.provider_options.iter().cloned());
        for (key, cidrs) in [
            ("cluster-cidr", &settings.cluster_cidrs),
            ("service-cluster-ip-range", &settings.service_cidrs),
        ] {
            if !cidrs.is_empty() {
                options.push((
                    key.to_owned(),
                    cidrs.iter().map(ToString::to_string).collect::<Vec<_>>().join(","),
                ));
            }
        }
        Ok(Self {
            sandbox: Sandbox::new(settings.plugin_cache_dir.clone())?,
            connector: Connector::new(Some(client.clone()), settings.namespace.clone()),
            options: Arc::new(options),
        })
    }

    /// For the plugins named by flag, whose one config file also goes to the `rules` plugin.
    pub fn for_flags(&self) -> Self {
        let mut options = Pairs::clone(&self.options);
        options.push(("transformations-handled".to_owned(), "true".to_owned()));
        Self { options: Arc::new(options), ..self.clone() }
    }

    /// `earlier` is another version of the same plugin, whose code may serve again.
    pub async fn load(
        &self,
        version: &Version,
        grant: &Arc<Grant>,
        earlier: Option<&Loaded>,
    ) -> Result<Loaded, LoadError> {
        self.load_as(version, grant, earlier, false).await
    }

    /// `was_trusted` is for a last good version that ran while the grant named its code.
    pub async fn load_as(
        &self,
        version: &Version,
        grant: &Arc<Grant>,
        earlier: Option<&Loaded>,
        was_trusted: bool,
    ) -> Result<Loaded, LoadError> {
        let name = &version.map.metadata.name;
        let manifest = version.manifest().map_err(LoadError::Invalid)?;
        let config = version.config().map_err(LoadError::Invalid)?;
        let code = match earlier.filter(|earlier| {
            earlier.entry.manifest.source == manifest.source
                && earlier.version.code() == version.code()
        }) {
            Some(earlier) => earlier.code.clone(),
            None => self.fetch(name, &manifest.source, version, grant).await?,
        };
        let trust = check_trust(name, &manifest.source, &code, grant, was_trusted)?;
        let compiled = self.sandbox.compile(&code).await?;
        let roles = roles(name, &manifest, compiled.exports(), grant)?;

        let mut options = Pairs::clone(&self.options);
        options.push((
            "roles".to_owned(),
            roles.iter().map(Role::to_string).collect::<Vec<_>>().join(","),
        ));
        let files = self.connector.config_files(name, grant);
        let inputs = Inputs { name: name.clone(), config, options, grant: grant.clone(), files };
        let open = |endpoints: &[Endpoint]| self.connector.open(name, endpoints, grant);
        let running = Running::new(Plugin::start(compiled, inputs, open).await?, grant.clone());
        let entry = Entry {
            name: running.name.clone(),
            manifest: Arc::new(manifest),
            roles,
            grant: grant.clone(),
            running: Some(Arc::new(running)),
            version: Some(version.digest.clone()),
            problem: None,
            loading_until: None,
            canary: None,
        };
        Ok(Loaded { version: version.clone(), entry, code, trust })
    }

    async fn fetch(
        &self,
        name: &str,
        source: &Source,
        version: &Version,
        grant: &Grant,
    ) -> Result<Code, LoadError> {
        let bytes = match source {
            Source::Builtin(builtin) => {
                return builtin::code(builtin)
                    .ok_or_else(|| LoadError::Invalid(format!("there is no {source}")));
            }
            Source::Inline => version.code().unwrap_or_default().to_vec(),
            Source::Oci(reference) => oci::pull(name, reference, grant, &self.connector).await?,
        };
        let code =
            tokio::task::spawn_blocking(|| panics::contained_blocking(|| Code::new(bytes))).await;
        code.map_err(|error| LoadError::Unavailable(format!("cannot read {CODE_KEY}: {error}")))?
    }
}

fn check_trust(
    name: &str,
    source: &Source,
    code: &Code,
    grant: &Grant,
    was_trusted: bool,
) -> Result<Trust, LoadError> {
    let identity = match source {
        Source::Builtin(_) => source.to_string(),
        Source::Inline | Source::Oci(_) => code.digest().to_owned(),
    };
    let names = |list: &[String]| {
        list.iter().any(|entry| *entry == identity || entry.eq_ignore_ascii_case(code.digest()))
    };
    let has_any = |list: &[String]| list.iter().any(|entry| entry == "any");
    if names(&grant.revoke) || has_any(&grant.revoke) {
        return Err(LoadError::Invalid(format!(
            "the code {identity} is revoked by grants.{name}.revoke in the host config"
        )));
    }
    if names(&grant.trust) {
        Ok(Trust::Pinned)
    } else if grant.trust.is_empty() || has_any(&grant.trust) {
        Ok(Trust::Any)
    } else if was_trusted {
        Ok(Trust::Former)
    } else {
        let (plugin, action) = (name.to_owned(), format!("running the code {identity}"));
        Err(Denial { plugin, action, field: "trust", entry: identity }.into())
    }
}

fn roles(
    name: &str,
    manifest: &Manifest,
    exports: Exports,
    grant: &Grant,
) -> Result<BTreeSet<Role>, LoadError> {
    let exported = |role: &Role| match role {
        Role::Instances | Role::Lifecycle => exports.instances,
        Role::Policy => exports.policy,
        Role::Routes => exports.routes,
        Role::LoadBalancers => exports.load_balancers,
    };
    let denied = |role: Role| Denial {
        plugin: name.to_owned(),
        action: format!("the role {role}"),
        field: "roles",
        entry: role.to_string(),
    };
    for role in manifest.roles.iter().flatten() {
        if !exported(role) {
            return Err(LoadError::Invalid(format!(
                "plugin.yaml lists the role {role}, which the code does not have: remove it"
            )));
        }
        if !grant.roles.contains(role) {
            return Err(denied(*role).into());
        }
    }
    let roles = manifest
        .roles
        .clone()
        .unwrap_or_else(|| grant.roles.iter().copied().filter(exported).collect());
    match Role::ALL.into_iter().find(exported) {
        _ if !roles.is_empty() => Ok(roles),
        Some(role) if manifest.roles.is_none() => Err(denied(role).into()),
        _ => Err(LoadError::Invalid(
            "it would have no role: the code must export one, and plugin.yaml must not list none"
                .to_owned(),
        )),
    }
}
