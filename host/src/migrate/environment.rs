//! Carries over a pod's credentials, variables and volumes. A value is printed only if its
//! variable is known to hold no secret.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use k8s_openapi::api::core::v1::{EnvVar, Volume};
use serde_json::{Value, json};
use wasm_ccm_base::text::glob_matches;

use super::old::{OldCcm, StoreName, key_of, references, store_of_volume};
use super::takeover::Takeover;
use crate::builtin::provider::Credential;

/// Those that the host reads as a Go program does, in either letter case.
const COMMON_VARIABLES: [&str; 5] =
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"];
const API_VARIABLES: [&str; 2] = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"];
const ACCOUNT_DIRECTORY: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

impl<'a> Takeover<'a> {
    /// Returns each credential source that a Secret holds.
    pub fn carry_credentials(
        &mut self,
        old: &'a OldCcm,
        replaced: &mut Vec<&'a Volume>,
    ) -> BTreeMap<String, String> {
        let plugin = old.upstream.name;
        let mut secrets = BTreeMap::new();
        for Credential { source, variable, file_variable, issuer } in &old.upstream.credentials {
            let variable = variable.as_deref();
            let path = old.public_value(file_variable);
            let path = path.as_deref().or(issuer.as_ref().map(|issuer| &*issuer.path));
            let (key, file) = match variable.and_then(|name| old.variable(name)) {
                Some(variable) => (key_of(&variable), None),
                None => match path.and_then(|path| old.file(path)) {
                    Some(file) => (file.key.clone(), Some(file)),
                    // An injected sidecar may write it.
                    None if old.variable(file_variable).is_some() => (None, None),
                    None => continue,
                },
            };
            let mounted = file.as_ref().and_then(|file| store_of_volume(file.volume));
            if let Some((StoreName::Secret(secret), key)) = &key {
                secrets.insert(source.clone(), format!("{secret}/{key}"));
            }
            if let Some(issuer) = issuer {
                replaced.extend(file.as_ref().map(|file| file.volume));
                if matches!(&mounted, Some(StoreName::Secret(it)) if it.ends_with(&issuer.secret_suffix))
                {
                    if old.name.namespace != self.report.namespace {
                        self.step(format!(
                            "Add {} to {}.",
                            self.report.namespace, issuer.namespace_list
                        ));
                    }
                    continue;
                }
                self.set(&issuer.chart_value.split('.').collect::<Vec<_>>(), false);
            }
            let is_variable = variable.is_some_and(|name| old.variable(name).is_some());
            match (key, secrets.get(source)) {
                (Some((store, _)), Some(binding)) => {
                    self.set(&["plugins", plugin, "secrets", source], binding.as_str());
                    self.in_use.push((old, store));
                    replaced.extend(file.filter(|file| file.is_alone).map(|file| file.volume));
                }
                _ if issuer.is_none() && !is_variable => {
                    let grant = ["plugins", plugin, "grant", "credentials"];
                    self.add(&grant, format!("env-file:{file_variable}"));
                    self.add(&["extraEnvs"], json!({"name": file_variable, "value": path}));
                }
                _ => {
                    let name = variable.unwrap_or(file_variable);
                    let secret = format!("wasm-ccm-{}", name.to_lowercase().replace('_', "-"));
                    self.set(&["plugins", plugin, "secrets", source], format!("{secret}/value"));
                    self.step(format!(
                        "Put what {old} has as {name} into a Secret: kubectl -n {} create secret generic {secret} --from-file=value=FILE",
                        self.report.namespace
                    ));
                }
            }
        }
        secrets
    }

    /// `is_first` is true for the CCM whose place the pods take.
    pub fn carry_variables(&mut self, old: &'a OldCcm, is_first: bool) {
        let upstream = old.upstream;
        let is_setting = |name: &str| {
            upstream.variables.iter().any(|pattern| glob_matches(pattern, name))
                || COMMON_VARIABLES.contains(&&*name.to_uppercase())
                || (is_first && API_VARIABLES.contains(&name))
        };
        let is_credential = |name: &str| {
            upstream
                .credentials
                .iter()
                .any(|it| it.variable.as_deref() == Some(name) || it.file_variable == name)
        };
        let variables = old.variables();
        let settings = variables.iter().filter(|variable| is_setting(&variable.name));
        let texts = settings.filter_map(|variable| variable.value.as_deref());
        let texts = texts.chain(self.flags.values().map(|(value, _)| value.as_str()));
        let referenced: BTreeSet<String> = texts.flat_map(references).map(str::to_owned).collect();

        let mut dropped = Vec::new();
        for variable @ EnvVar { name, value, .. } in &variables {
            if !is_setting(name) && !referenced.contains(name) {
                dropped.extend((!is_credential(name)).then_some(name.as_str()));
                continue;
            }
            if value.as_ref().is_some_and(|value| !is_setting(name) || has_password(value)) {
                self.step(format!(
                    "Add {name} to extraEnvs, from a Secret: it may hold a password."
                ));
                continue;
            }
            let carried = self.report.values["extraEnvs"].as_array().into_iter().flatten();
            if carried.clone().any(|it| it["name"] == *name && *it != json!(variable)) {
                self.differs(format!(
                    "{name} is no longer what {old} has, but what the other CCM has."
                ));
                continue;
            }
            self.add(&["extraEnvs"], json!(variable));
            self.in_use.extend(key_of(variable).map(|(store, _)| (old, store)));
            if upstream.url_variables.contains(name) {
                let plugin = upstream.name;
                match old.public_value(name).filter(|url| !has_password(url)) {
                    Some(url) => self.add(&["plugins", plugin, "grant", "urls"], url),
                    None => {
                        self.step(format!("Add the URL in {name} to plugins.{plugin}.grant.urls."))
                    }
                }
            }
        }
        if !dropped.is_empty() {
            self.differs(format!("These variables mean nothing here: {}.", dropped.join(" ")));
        }
    }

    /// A config, a flag or a credential may name any file, so all stay but those that are replaced.
    pub fn carry_volumes(&mut self, old: &'a OldCcm, replaced: &[&Volume]) -> anyhow::Result<()> {
        let mut of_the_node = Vec::new();
        for mount in old.mounts() {
            let Some(volume) = old.volume(mount) else { continue };
            if mount.mount_path == ACCOUNT_DIRECTORY || replaced.contains(&volume) {
                continue;
            }
            let (mut volume, mut mount) = (volume.clone(), mount.clone());
            let is_taken = |list: &str, field: &str, own: &Value| {
                let mut others = self.report.values[list].as_array().into_iter().flatten();
                others.any(|other| other[field] == own[field] && other != own)
            };
            let of_the_chart = ["kubeconfig", &format!("{}-secrets", old.upstream.name)];
            if of_the_chart.contains(&&*mount.name)
                || is_taken("extraVolumes", "name", &json!(volume))
            {
                mount.name = format!("old-{}-{}", old.upstream.name, mount.name);
                volume.name.clone_from(&mount.name);
            }
            // The host writes no file outside its cache.
            mount.read_only = Some(true);
            ensure!(
                !is_taken("extraVolumeMounts", "mountPath", &json!(mount)),
                "both CCMs mount something at {}: move it in {old}, or name one CCM",
                mount.mount_path
            );
            of_the_node.extend(volume.host_path.clone().map(|it| it.path));
            self.in_use.extend(store_of_volume(&volume).map(|store| (old, store)));
            self.add(&["extraVolumes"], json!(volume));
            self.add(&["extraVolumeMounts"], json!(mount));
        }
        if !of_the_node.is_empty() {
            let user = self.carry_user(old).unwrap_or(10258);
            self.step(format!(
                "Let user {user}, or that of podSecurityContext, read what is needed of these on the nodes, and remove the rest from extraVolumes: {}.",
                of_the_node.join(", ")
            ));
        }
        if old.name.namespace != self.report.namespace {
            let own = self.in_use.iter().filter(|(user, _)| user.name == old.name);
            for store in own.map(|(_, store)| store.clone()).collect::<BTreeSet<_>>() {
                self.step(format!("Copy the {store} to the namespace {}.", self.report.namespace));
            }
        }
        Ok(())
    }

    /// Takes the old pod's user unless that is root, since it can read its files on the nodes.
    fn carry_user(&mut self, old: &OldCcm) -> Option<i64> {
        let contexts =
            [json!(old.container.security_context), json!(old.workload.pod.security_context)];
        let value = |field: &str| contexts.iter().find_map(|context| context.get(field));
        let user = value("runAsUser")?.as_i64().filter(|user| *user != 0)?;
        for field in ["runAsUser", "runAsGroup", "supplementalGroups"] {
            if let Some(value) = value(field) {
                self.set(&["podSecurityContext", field], value.clone());
            }
        }
        Some(user)
    }
}

/// Whether it is a URL with a login that does not come from another variable.
fn has_password(value: &str) -> bool {
    value.rsplit_once('@').is_some_and(|(login, _)| !login.ends_with(')'))
}
