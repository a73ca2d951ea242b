//! Certificates. A managed one is issued when its action ends.

use serde_json::{Value, json};

use super::actions;
use super::model::{CREATED, Certificate, Project};
use super::wire::{self, Reply, field};

pub fn to_json(project: &Project, certificate: &Certificate) -> Value {
    let id = certificate.id;
    let issuance =
        if actions::is_busy(project, "certificate", id) { "pending" } else { "completed" };
    let status = json!({"issuance": issuance, "renewal": "unavailable", "error": null});
    let users = project.balancers.values().filter(|balancer| balancer.uses_certificate(id));
    let users = users.map(|balancer| json!({"id": balancer.id, "type": "load_balancer"}));
    json!({"id": id, "name": certificate.name, "labels": certificate.labels, "created": CREATED,
        "type": if certificate.managed { "managed" } else { "uploaded" },
        "status": certificate.managed.then_some(status), "domain_names": certificate.domains,
        "certificate": null, "fingerprint": null, "not_valid_before": null, "not_valid_after": null,
        "used_by": users.collect::<Value>()})
}

pub fn create(project: &mut Project, body: &Value) -> Reply {
    let managed = body["type"] == "managed";
    let certificate = Certificate {
        id: project.next_id(),
        name: field(body, "name")?,
        labels: field::<Option<_>>(body, "labels")?.unwrap_or_default(),
        domains: field::<Option<_>>(body, "domain_names")?.unwrap_or_default(),
        managed,
    };
    if managed && certificate.domains.is_empty() {
        return Err(wire::invalid("domain_names", "must not be empty"));
    }
    if project.certificates.values().any(|other| other.name == certificate.name) {
        return Err(wire::name_taken());
    }
    let action = managed
        .then(|| actions::start(project, "create_certificate", "certificate", certificate.id));
    let reply = json!({"certificate": to_json(project, &certificate), "action": action});
    project.certificates.insert(certificate.id, certificate);
    Ok((201, reply))
}

pub fn delete(project: &mut Project, id: u64) -> Reply {
    if project.balancers.values().any(|balancer| balancer.uses_certificate(id)) {
        return Err(wire::refusal(422, "resource_in_use", "certificate is still in use"));
    }
    project.certificates.remove(&id).ok_or(wire::not_found("certificate"))?;
    Ok((204, Value::Null))
}
