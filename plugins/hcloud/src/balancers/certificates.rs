//! Certificates for HTTPS services. A managed one cannot be edited, so it is replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use wasm_ccm_sdk::{Failure, Pending, Service, Warning, log};

use super::ownership::{OWNER_LABEL, owned};
use super::spec::{Certificates, Spec};
use crate::api::{self, Api, Error, Resource};

const STAGING_LABEL: &str = "HC-Use-Staging-CA";

#[derive(Deserialize)]
struct Certificate {
    id: u64,
    name: String,
    #[serde(rename = "type")]
    kind: String,
    labels: BTreeMap<String, String>,
    domain_names: Option<Vec<String>>,
    #[serde(default)]
    status: Value,
    used_by: Option<Vec<Resource>>,
}

impl Certificate {
    fn fits(&self, domains: &[String], staging: bool) -> bool {
        let set =
            |names: &[String]| names.iter().map(|it| it.to_lowercase()).collect::<BTreeSet<_>>();
        set(self.domain_names.as_deref().unwrap_or_default()) == set(domains)
            && self.labels.get(STAGING_LABEL).is_some_and(|value| value == "true") == staging
    }

    fn is_issued(&self) -> bool {
        self.status["issuance"] == "completed"
    }
}

/// The certificates that the services should use now.
pub struct Provided {
    pub ids: Vec<u64>,
    /// The managed certificate that is wanted, while it is not issued.
    awaited: Option<Certificate>,
    outdated: Vec<u64>,
    warnings: Vec<Warning>,
}

fn managed(api: &Api, service: &Service) -> Result<Vec<Certificate>, Failure> {
    let mut certificates: Vec<Certificate> = owned(api, "certificates", service)?;
    certificates.retain(|certificate| certificate.kind == "managed");
    Ok(certificates)
}

pub fn provide(api: &Api, service: &Service, spec: &Spec) -> Result<Provided, Error> {
    let (name, domains, staging) = match &spec.certificates {
        Certificates::Managed { name, domains, staging } => (name, domains, *staging),
        Certificates::Uploaded(names) => {
            let ids = names.iter().map(|name| resolve(api, name)).collect::<Result<_, _>>()?;
            return Ok(Provided { ids, awaited: None, outdated: Vec::new(), warnings: Vec::new() });
        }
    };
    let (mut fitting, others): (Vec<_>, Vec<_>) =
        managed(api, service)?.into_iter().partition(|it| it.fits(domains, staging));
    let wanted = match fitting.pop() {
        Some(certificate) => certificate,
        None => create(api, service, name.as_deref(), domains, staging)?,
    };
    // One that replaced another has a suffix.
    let misnamed = name.iter().filter(|name| !wanted.name.starts_with(*name)).map(|name| {
        let message = format!(
            "the certificate is named {:?}: the name {name:?} counts only when its domains change",
            wanted.name
        );
        Warning::new("AnnotationIgnored", message)
    });
    let warnings = misnamed.collect();
    // The old certificate serves until the new one is issued.
    let stand_in = others.iter().find(|other| other.is_issued() && !wanted.is_issued());
    let used = stand_in.unwrap_or(&wanted).id;
    Ok(Provided {
        ids: vec![used],
        outdated: others.iter().map(|other| other.id).filter(|id| *id != used).collect(),
        awaited: Some(wanted).filter(|wanted| !wanted.is_issued()),
        warnings,
    })
}

impl Provided {
    /// Call it once the services use [`Provided::ids`].
    pub fn settle(self, api: &Api) -> Result<Vec<Warning>, Error> {
        for id in self.outdated {
            remove(api, id)?;
        }
        let Some(Certificate { name, status, .. }) = self.awaited else { return Ok(self.warnings) };
        if status["issuance"] != "failed" {
            let detail = format!("waiting for certificate {name:?} to be issued");
            return Err(Error::Unfinished(Pending::new(detail, Duration::from_secs(20))));
        }
        let why = status["error"]["message"].as_str().unwrap_or("no reason is given");
        let message = format!(
            "certificate {name:?} was not issued ({why}): fix that, and retry it in the Hetzner console"
        );
        Ok([self.warnings, vec![Warning::new("CertificateFailed", message)]].concat())
    }
}

fn resolve(api: &Api, name_or_id: &str) -> Result<u64, Failure> {
    if let Ok(id) = name_or_id.parse() {
        return Ok(id);
    }
    let found = api.named::<Certificate>("certificates", name_or_id)?;
    found.map(|certificate| certificate.id).ok_or_else(|| {
        Failure::retryable(format!(
            "the project has no certificate {name_or_id:?}: check http-certificates"
        ))
    })
}

fn create(
    api: &Api,
    service: &Service,
    name: Option<&str>,
    domains: &[String],
    staging: bool,
) -> Result<Certificate, Error> {
    let usual = format!("ccm-managed-certificate-{}", service.uid);
    let name = name.unwrap_or(&usual);
    let name = match api.named::<Certificate>("certificates", name)? {
        Some(_) => format!("{name}-{:08x}", wasm_ccm_sdk::clock::random() as u32),
        None => name.to_owned(),
    };
    let mut labels = json!({OWNER_LABEL: service.uid});
    if staging {
        labels[STAGING_LABEL] = json!("true");
    }
    let body = json!({"name": name, "type": "managed", "domain_names": domains, "labels": labels});
    // Issuing takes minutes, so the action is not waited for.
    let mut reply = api.start(&api::change("POST", "certificates", &body))?;
    if api.is_dry_run {
        reply = json!({"certificate": body});
        reply["certificate"]["id"] = json!(0);
        reply["certificate"]["status"] = json!({"issuance": "completed"});
    }
    Ok(api::part(&reply, "certificate")?)
}

pub fn remove_all(api: &Api, service: &Service) -> Result<(), Error> {
    managed(api, service)?.iter().try_for_each(|certificate| remove(api, certificate.id))
}

/// Deletes a certificate, unless some balancer still needs it.
fn remove(api: &Api, id: u64) -> Result<(), Error> {
    let path = format!("certificates/{id}");
    let Some(certificate) = api.find::<Certificate>(path.clone(), "certificate")? else {
        return Ok(());
    };
    // In a dry run the Service's own balancer has not let go of it.
    for user in certificate.used_by.iter().flatten().skip(api.is_dry_run.into()) {
        // A balancer that was just deleted may still be listed here.
        if api.find::<Value>(format!("load_balancers/{}", user.id), "load_balancer")?.is_some() {
            log::info(format!(
                "certificate {:?} is kept for balancer {}",
                certificate.name, user.id
            ));
            return Ok(());
        }
    }
    match api.apply(api::change("DELETE", path, &Value::Null)) {
        Err(error) if !error.is("not_found") => Err(error),
        _ => Ok(()),
    }
}
