//! What a Service asks for, checked before anything is written.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::IpNet;
use serde_json::Value;
use wasm_ccm_sdk::config::nearest;
use wasm_ccm_sdk::{Failure, Family, Service, Warning};

use crate::names::is_name;

pub const EXTERNAL_CLASS: &str = "networking.gke.io/l4-regional-external-legacy";
pub const INTERNAL_CLASS: &str = "networking.gke.io/l4-regional-internal-legacy";

const TYPE: [&str; 2] =
    ["networking.gke.io/load-balancer-type", "cloud.google.com/load-balancer-type"];
const SHARE: [&str; 2] = [
    "alpha.cloud.google.com/load-balancer-backend-share",
    "cloud.google.com/load-balancer-backend-share",
];
const GLOBAL_ACCESS: &str = "networking.gke.io/internal-load-balancer-allow-global-access";
const SUBNET: &str = "networking.gke.io/internal-load-balancer-subnet";
const TIER: &str = "cloud.google.com/network-tier";
pub const RBS: &str = "cloud.google.com/l4-rbs";
/// Written by upstream, or meant for GKE's Ingress controller.
const NOT_FOR_US: [&str; 6] = [
    "networking.gke.io/target-pool",
    "networking.gke.io/backend-service",
    "cloud.google.com/neg",
    "cloud.google.com/neg-status",
    "cloud.google.com/backend-config",
    "cloud.google.com/app-protocols",
];

pub struct Wish {
    pub internal: bool,
    /// `TCP` or `UDP`.
    pub protocol: String,
    pub ports: BTreeSet<u16>,
    /// Never empty, which a firewall would read as everyone.
    pub sources: BTreeSet<String>,
    pub ip: Option<String>,
    /// As the API spells it.
    pub tier: Option<&'static str>,
    pub subnet: Option<String>,
    pub global_access: bool,
    pub share_backends: bool,
    pub client_ip: bool,
    /// Set for `externalTrafficPolicy: Local`.
    pub health_port: Option<u16>,
}

impl Wish {
    /// `rule` is the Service's present forwarding rule.
    pub fn read(
        service: &Service,
        rule: &Value,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, Failure> {
        let internal = is_internal(service, rule, warnings)?;
        check_families(service, warnings)?;
        warn_of_unused_annotations(service, internal, warnings);
        let mut is_on = |key: &str| match service.annotation(key) {
            None | Some("false") => false,
            Some("true") => true,
            Some(_) => {
                warnings.push(ignored(key, "its value must be \"true\" or \"false\""));
                false
            }
        };
        let (global_access, share) = (is_on(GLOBAL_ACCESS), SHARE.into_iter().any(is_on));
        let health_port = service.health_check_node_port;
        if internal && share && health_port.is_some() {
            warnings.push(ignored(SHARE[0], "externalTrafficPolicy: Local needs its own backends"));
        }
        match service.annotation(RBS).filter(|_| !internal) {
            None | Some("" | "disabled") => {}
            Some("enabled") => {
                warnings.push(ignored(RBS, "it applies only to a new Service without a class"));
            }
            Some(_) => warnings.push(ignored(RBS, "its value must be \"enabled\"")),
        }
        let subnet = service.annotation(SUBNET).filter(|name| internal && !name.is_empty());
        if subnet.is_some_and(|name| !is_name(name)) {
            return Err(Failure::permanent(format!("annotation {SUBNET} must be a subnet's name")));
        }
        Ok(Self {
            internal,
            protocol: protocol(service)?,
            ports: service.ports.iter().map(|port| port.port).collect(),
            sources: sources(service, warnings)?,
            ip: requested_ip(service)?,
            tier: if internal { None } else { tier(service, rule, warnings)? },
            subnet: subnet.map(str::to_owned),
            global_access,
            share_backends: share && health_port.is_none(),
            client_ip: service.client_ip_affinity,
            health_port,
        })
    }

    pub fn fit_legacy_network(&mut self, warnings: &mut Vec<Warning>) {
        if self.subnet.take().is_some() {
            warnings.push(ignored(SUBNET, "a legacy network has no subnets"));
        }
        if std::mem::take(&mut self.global_access) {
            warnings.push(ignored(GLOBAL_ACCESS, "a legacy network has no global access"));
        }
    }

    pub fn affinity(&self) -> &'static str {
        if self.client_ip { "CLIENT_IP" } else { "NONE" }
    }
}

/// `None` if the annotation is invalid.
pub fn asks_for_internal(service: &Service) -> Option<bool> {
    is_internal(service, &Value::Null, &mut Vec::new()).ok()
}

fn ignored(key: &str, why: &str) -> Warning {
    Warning::new("AnnotationIgnored", format!("annotation {key} is ignored: {why}"))
}

fn is_internal(
    service: &Service,
    rule: &Value,
    warnings: &mut Vec<Warning>,
) -> Result<bool, Failure> {
    let annotated = TYPE.into_iter().find_map(|key| Some((key, service.annotation(key)?)));
    let by_class = match service.class.as_deref() {
        Some(INTERNAL_CLASS) => Some(true),
        Some(EXTERNAL_CLASS) => Some(false),
        _ => None,
    };
    let Some((key, value)) = annotated else { return Ok(by_class.unwrap_or(false)) };
    if service.annotation(TYPE[1]).is_some_and(|older| !older.eq_ignore_ascii_case(value)) {
        warnings.push(ignored(TYPE[1], &format!("{key} says otherwise")));
    }
    let by_value = match value {
        "Internal" | "internal" => Some(true),
        "External" | "external" | "" => Some(false),
        _ => None,
    };
    match (by_class, by_value) {
        (Some(internal), _) if by_class != by_value => {
            warnings.push(ignored(key, "loadBalancerClass decides"));
            Ok(internal)
        }
        (_, Some(internal)) => Ok(internal),
        _ if rule["loadBalancingScheme"] == "EXTERNAL" => {
            warnings
                .push(ignored(key, "its value is not Internal, so the balancer stays external"));
            Ok(false)
        }
        // A typing error must not open a Service to the internet.
        _ => Err(Failure::permanent(format!("annotation {key} must be Internal or External"))),
    }
}

fn check_families(service: &Service, warnings: &mut Vec<Warning>) -> Result<(), Failure> {
    const WHY: &str = "these balancers serve IPv4 only";
    match service.families.as_slice() {
        [Family::Ipv6] => Err(Failure::permanent(format!("{WHY}: add IPv4 to spec.ipFamilies"))),
        [_, _] => {
            warnings.push(Warning::new("IPv6NotSupported", format!("no IPv6 address: {WHY}")));
            Ok(())
        }
        _ => Ok(()),
    }
}

fn warn_of_unused_annotations(service: &Service, internal: bool, warnings: &mut Vec<Warning>) {
    let (for_internal, for_external) = ([GLOBAL_ACCESS, SUBNET, SHARE[0], SHARE[1]], [TIER, RBS]);
    for (key, _) in &service.annotations {
        let (key, domain) = (key.as_str(), key.split('/').next().unwrap_or_default());
        if for_internal.contains(&key) || for_external.contains(&key) {
            if for_internal.contains(&key) != internal {
                let kind = if internal { "external" } else { "internal" };
                warnings.push(ignored(key, &format!("it is for {kind} balancers")));
            }
        } else if matches!(
            domain,
            "networking.gke.io" | "cloud.google.com" | "alpha.cloud.google.com"
        ) && !TYPE.contains(&key)
            && !NOT_FOR_US.contains(&key)
        {
            let known = TYPE.into_iter().chain(for_internal).chain(for_external);
            let near = nearest(key, known).filter(|near| near.len().abs_diff(key.len()) <= 2);
            let hint = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
            warnings.push(ignored(key, &format!("it is not supported{hint}")));
        }
    }
}

fn protocol(service: &Service) -> Result<String, Failure> {
    let all: BTreeSet<&str> = service.ports.iter().map(|port| port.protocol.as_str()).collect();
    match *Vec::from_iter(all) {
        [protocol @ ("TCP" | "UDP")] => Ok(protocol.to_owned()),
        [] => Err(Failure::permanent("the Service has no ports")),
        [other] => Err(Failure::permanent(format!("a balancer serves TCP or UDP, not {other}"))),
        _ => Err(Failure::permanent("a balancer serves one protocol: use one Service for each")),
    }
}

pub fn sources(
    service: &Service,
    warnings: &mut Vec<Warning>,
) -> Result<BTreeSet<String>, Failure> {
    if service.source_ranges.is_empty() {
        return Ok(["0.0.0.0/0".to_owned()].into());
    }
    let mut sources = BTreeSet::new();
    for range in &service.source_ranges {
        match range.trim().parse() {
            Ok(IpNet::V4(range)) => drop(sources.insert(range.trunc().to_string())),
            Ok(IpNet::V6(range)) => warnings.push(Warning::new(
                "IPv6NotSupported",
                format!("source range {range} is left out: these balancers serve IPv4 only"),
            )),
            Err(_) => {
                let fix = "write it like 192.0.2.0/24";
                return Err(Failure::permanent(format!(
                    "source range {range:?} is invalid: {fix}"
                )));
            }
        }
    }
    if sources.is_empty() {
        return Err(Failure::permanent(
            "no source range is IPv4, so nobody could connect: add one",
        ));
    }
    Ok(sources)
}

fn requested_ip(service: &Service) -> Result<Option<String>, Failure> {
    let requested = service.requested_ip.as_deref().filter(|ip| !ip.is_empty());
    let checked = requested.map(|ip| ip.parse::<Ipv4Addr>().map(|ip| ip.to_string())).transpose();
    checked.map_err(|_| Failure::permanent("spec.loadBalancerIP must be an IPv4 address"))
}

fn tier(
    service: &Service,
    rule: &Value,
    warnings: &mut Vec<Warning>,
) -> Result<Option<&'static str>, Failure> {
    let Some(value) = service.annotation(TIER) else { return Ok(None) };
    let mut tiers = [("Premium", "PREMIUM"), ("Standard", "STANDARD")].into_iter();
    let Some((spelling, tier)) = tiers.find(|(name, _)| name.eq_ignore_ascii_case(value)) else {
        return Err(Failure::permanent(format!("annotation {TIER} must be Premium or Standard")));
    };
    if value == spelling || (rule.is_null() && service.ingress.is_empty()) {
        return Ok(Some(tier));
    }
    // Upstream rejects any other letter case, so such a value may have been without effect for years.
    if rule["networkTier"] != tier {
        warnings.push(ignored(TIER, &format!("write {spelling} to move to a new address")));
    }
    Ok(None)
}
