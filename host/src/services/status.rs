//! From a plugin's answer to a patch of the Service. No I/O.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::object::{FINALIZER, Ingress, OWNER, Owner, Service};
use crate::names::is_dns_subdomain;
use crate::sandbox::contract::{self, Failure, Warning};
use crate::text::printable;

const CONDITION: &str = "LoadBalancerReady";
const MOST_ADDRESSES: usize = 32;
const MOST_WARNINGS: usize = 20;

/// A balancer as a plugin reported it, once checked.
#[derive(Debug, Clone, PartialEq)]
pub struct Balancer {
    pub ingress: Vec<Ingress>,
    pub warnings: Vec<Warning>,
}

impl Balancer {
    pub fn check(reported: contract::Balancer) -> Result<Self, Failure> {
        let invalid =
            |problem: String| Failure::permanent(printable(&format!("it reported {problem}")));
        if reported.ingress.len() > MOST_ADDRESSES {
            return Err(invalid(format!("more than {MOST_ADDRESSES} addresses")));
        }
        let mut ingress = Vec::new();
        for entry in reported.ingress {
            let entry = check_ingress(entry).map_err(invalid)?;
            if !ingress.contains(&entry) {
                ingress.push(entry);
            }
        }
        let warnings =
            reported.warnings.into_iter().take(MOST_WARNINGS).map(|Warning { reason, message }| {
                let is_word = reason.len() <= 64
                    && reason.starts_with(|c: char| c.is_ascii_uppercase())
                    && reason.chars().all(|c| c.is_ascii_alphanumeric());
                Warning {
                    reason: if is_word { reason } else { "PluginWarning".to_owned() },
                    message,
                }
            });
        Ok(Self { ingress, warnings: warnings.collect() })
    }

    pub fn condition(&self) -> Condition {
        let messages: Vec<&str> = self.warnings.iter().map(|warning| &*warning.message).collect();
        let reason = if messages.is_empty() { "Ready" } else { "ReadyWithWarnings" };
        Condition { is_ready: true, reason, message: messages.join("; ") }
    }
}

fn check_ingress(entry: contract::Ingress) -> Result<Ingress, String> {
    let ip = entry.ip.map(|text| {
        let ip = text.parse().ok().map(|ip: IpAddr| ip.to_canonical());
        // kube-proxy captures traffic to this address on every node.
        let ip = ip.filter(|ip| !ip.is_unspecified() && !ip.is_loopback() && !ip.is_multicast());
        ip.map(|ip| ip.to_string()).ok_or(format!("{text:?}, which is no usable IP address"))
    });
    let hostname = entry.hostname.map(|text| {
        let name = text.trim_end_matches('.').to_ascii_lowercase();
        let is_name = is_dns_subdomain(&name) && name.parse::<IpAddr>().is_err();
        is_name.then_some(name).ok_or(format!("{text:?}, which is no DNS name"))
    });
    let (ip, hostname) = (ip.transpose()?, hostname.transpose()?);
    if ip.is_none() && hostname.is_none() {
        return Err("an address with neither an IP nor a name".to_owned());
    }
    let ip_mode = ip.as_ref().map(|_| if entry.proxy { "Proxy" } else { "VIP" }.to_owned());
    Ok(Ingress { ip, hostname, ip_mode })
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition {
    is_ready: bool,
    reason: &'static str,
    message: String,
}

impl Condition {
    pub fn not_ready(reason: &'static str, message: &str) -> Self {
        Self { is_ready: false, reason, message: message.to_owned() }
    }
}

/// A JSON merge patch that applies only to the version that it was made from, since it replaces lists.
fn patch(service: &Service, mut metadata: Value, status: Value) -> Value {
    metadata["uid"] = json!(service.wish.uid);
    metadata["resourceVersion"] = json!(service.resource_version);
    json!({"metadata": metadata, "status": status})
}

/// Adds the finalizer and records the owner, unless both are there.
pub fn claim(service: &Service, owner: &Owner) -> Option<Value> {
    let mut finalizers = service.finalizers.clone();
    if !service.has_finalizer(FINALIZER) {
        finalizers.push(FINALIZER.to_owned());
    } else if service.owner.as_ref() == Some(owner) {
        return None;
    }
    let annotations = json!({OWNER: json!(owner).to_string()});
    Some(patch(service, json!({"finalizers": finalizers, "annotations": annotations}), json!({})))
}

/// Removes every trace of the balancer, and the `inherited` finalizers with the host's own.
pub fn release(service: &Service, inherited: &[&String]) -> Value {
    let kept = service.finalizers.iter().filter(|it| *it != FINALIZER && !inherited.contains(it));
    let metadata = json!({"finalizers": kept.collect::<Vec<_>>(), "annotations": {OWNER: null}});
    let mut status = json!({"conditions": conditions(service, None, "")});
    // A Service that has moved to another class may show its new controller's address already.
    if !service.wants_balancer() {
        status["loadBalancer"] = json!({"ingress": null});
    }
    patch(service, metadata, status)
}

/// Sets or removes the condition and, if given, sets the addresses; `None` if nothing would change.
pub fn report(
    service: &Service,
    condition: Option<&Condition>,
    ingress: Option<&[Ingress]>,
    now: &str,
) -> Option<Value> {
    let mut status = json!({});
    let conditions = conditions(service, condition, now);
    if conditions != service.conditions {
        status["conditions"] = json!(conditions);
    }
    if let Some(ingress) = ingress.filter(|ingress| *ingress != service.ingress) {
        status["loadBalancer"] = json!({"ingress": ingress});
    }
    (status != json!({})).then(|| patch(service, json!({}), status))
}

fn conditions(service: &Service, ours: Option<&Condition>, now: &str) -> Vec<Value> {
    let mut conditions = service.conditions.clone();
    let place = conditions.iter().position(|condition| condition["type"] == CONDITION);
    let old = place.map(|place| conditions.remove(place));
    if let Some(Condition { is_ready, reason, message }) = ours {
        let status = if *is_ready { "True" } else { "False" };
        let since =
            old.filter(|old| old["status"] == status).map(|old| old["lastTransitionTime"].clone());
        let condition = json!({"type": CONDITION, "status": status, "reason": reason,
            "message": message, "lastTransitionTime": since.unwrap_or(json!(now))});
        conditions.insert(place.unwrap_or(conditions.len()), condition);
    }
    conditions
}

#[cfg(test)]
mod tests {
    use super::super::object::tests::service;
    use super::*;

    fn reported(ip: Option<&str>, hostname: Option<&str>) -> Result<Balancer, Failure> {
        let entry = contract::Ingress {
            ip: ip.map(Into::into),
            hostname: hostname.map(Into::into),
            proxy: true,
        };
        let warning = Warning { reason: "not a word".into(), message: "odd".into() };
        Balancer::check(contract::Balancer { ingress: vec![entry; 2], warnings: vec![warning] })
    }

    #[test]
    fn a_plugins_addresses_are_checked_and_tidied() {
        let balancer = reported(Some("2001:DB8:0::1"), Some("LB.example.")).unwrap();
        let expected = json!([{"ip": "2001:db8::1", "hostname": "lb.example", "ipMode": "Proxy"}]);
        assert_eq!(
            (json!(balancer.ingress), &*balancer.warnings[0].reason),
            (expected, "PluginWarning")
        );
        assert_eq!(reported(None, Some("a.example")).unwrap().ingress[0].ip_mode, None);
        for ip in ["", "0.0.0.0", "::ffff:127.0.0.1", "192.0.2.1/32", "192.0.2.01"] {
            assert!(reported(Some(ip), None).is_err(), "{ip}");
        }
        for hostname in [None, Some("192.0.2.1"), Some("a b")] {
            assert!(reported(None, hostname).is_err(), "{hostname:?}");
        }
    }

    #[test]
    fn a_status_that_is_already_right_is_not_written() {
        let balancer = reported(Some("192.0.2.1"), None).unwrap();
        let write = |service: &Service, now| {
            report(service, Some(&balancer.condition()), Some(&balancer.ingress), now)
        };
        let first = write(&service(json!({"status": {"conditions": [{"type": "Other"}]}})), "then")
            .unwrap();
        assert_eq!(first["metadata"]["resourceVersion"], "7");
        assert_eq!(first["status"]["conditions"][0]["type"], "Other");
        assert_eq!(write(&service(json!({"status": first["status"]})), "now"), None);
    }

    #[test]
    fn a_failure_keeps_the_addresses() {
        let service =
            service(json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}));
        let patch =
            report(&service, Some(&Condition::not_ready("SyncFailed", "down")), None, "now")
                .unwrap();
        assert_eq!(patch["status"].get("loadBalancer"), None);
    }

    #[test]
    fn other_finalizers_survive_a_claim_and_a_release() {
        let owner = Owner { plugin: "a".into(), product: "a".into(), class: None };
        let fresh = service(json!({"metadata": {"finalizers": ["old/lb", "other/x"]}}));
        let claimed = service(claim(&fresh, &owner).unwrap());
        assert_eq!(claimed.finalizers, ["old/lb", "other/x", FINALIZER]);
        assert_eq!(claim(&claimed, &owner), None);
        assert_eq!(
            release(&claimed, &[&"old/lb".to_owned()])["metadata"]["finalizers"],
            json!(["other/x"])
        );
    }
}
