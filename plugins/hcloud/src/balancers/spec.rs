//! What a Service's annotations and the cluster's defaults ask for. `None` leaves a setting as it is.

use std::cell::RefCell;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};
use wasm_ccm_sdk::annotations::Annotations;
use wasm_ccm_sdk::labels::Selector;
use wasm_ccm_sdk::parse::{self, Parsed};
use wasm_ccm_sdk::{Service, Warning};

use super::unmet;
use crate::settings::Variables;

pub const PREFIX: &str = "load-balancer.hetzner.cloud/";

/// The annotations that have a cluster default, with its variable.
pub const DEFAULTS: [(&str, &str); 13] = [
    ("type", "HCLOUD_LOAD_BALANCERS_TYPE"),
    ("location", "HCLOUD_LOAD_BALANCERS_LOCATION"),
    ("network-zone", "HCLOUD_LOAD_BALANCERS_NETWORK_ZONE"),
    ("algorithm-type", "HCLOUD_LOAD_BALANCERS_ALGORITHM_TYPE"),
    ("uses-proxyprotocol", "HCLOUD_LOAD_BALANCERS_USES_PROXYPROTOCOL"),
    ("disable-public-network", "HCLOUD_LOAD_BALANCERS_DISABLE_PUBLIC_NETWORK"),
    ("use-private-ip", "HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP"),
    ("disable-private-ingress", "HCLOUD_LOAD_BALANCERS_DISABLE_PRIVATE_INGRESS"),
    ("ipv6-disabled", "HCLOUD_LOAD_BALANCERS_DISABLE_IPV6"),
    ("private-subnet-ip-range", "HCLOUD_LOAD_BALANCERS_PRIVATE_SUBNET_IP_RANGE"),
    ("health-check-interval", "HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_INTERVAL"),
    ("health-check-timeout", "HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_TIMEOUT"),
    ("health-check-retries", "HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_RETRIES"),
];

/// Early versions of the Hetzner CCM wrote these.
const OUTPUTS: [&str; 3] = ["id", "ipv4", "ipv6"];

pub struct Spec {
    pub name: Option<String>,
    pub hostname: Option<String>,
    pub kind: Option<String>,
    pub location: Option<String>,
    pub network_zone: Option<String>,
    pub algorithm: Option<&'static str>,
    pub public: Option<bool>,
    /// The IDs of the IPv4 and the IPv6 address for a new balancer.
    pub primary_ips: [Option<u64>; 2],
    pub private_targets: bool,
    pub private_ip: Option<Ipv4Addr>,
    pub private_range: Option<Ipv4Net>,
    pub show_ipv6: bool,
    pub show_private: bool,
    pub ipv4_rdns: Option<String>,
    pub ipv6_rdns: Option<String>,
    pub nodes: Selector,
    pub protocol: &'static str,
    pub proxy_protocol: Option<bool>,
    /// The `http` part of every service, without certificates.
    pub http: Value,
    /// The parts of every `health_check` that are set.
    pub check: Value,
    /// Its `http` part.
    pub check_http: Value,
    pub certificates: Certificates,
    pub warnings: Vec<Warning>,
    pub is_location_annotated: bool,
    pub is_zone_annotated: bool,
    pub is_range_annotated: bool,
}

pub enum Certificates {
    /// By name or ID.
    Uploaded(Vec<String>),
    Managed {
        name: Option<String>,
        domains: Vec<String>,
        staging: bool,
    },
}

/// The settings that concern targets, each as far as it can be read.
pub struct Membership {
    pub name: Option<String>,
    pub nodes: Option<Selector>,
    pub private: bool,
}

impl Membership {
    pub fn read(service: &Service, defaults: &Variables) -> Self {
        let read = Reader::new(service, defaults);
        Self {
            name: read.text("name").ok().flatten(),
            nodes: read.get("node-selector", str::parse).ok().map(Option::unwrap_or_default),
            private: read.flag("use-private-ip") == Ok(Some(true)),
        }
    }
}

struct Reader<'a> {
    service: &'a Service,
    defaults: &'a Variables,
    annotations: Annotations<'a>,
    warnings: RefCell<Vec<Warning>>,
}

impl<'a> Reader<'a> {
    fn new(service: &'a Service, defaults: &'a Variables) -> Self {
        let annotations = Annotations::new(service, PREFIX);
        Self { service, defaults, annotations, warnings: RefCell::default() }
    }

    fn is_annotated(&self, name: &str) -> bool {
        self.annotations.text(name).is_some()
    }

    /// An empty annotation withdraws the cluster's default.
    fn get<T>(&self, name: &'static str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
        match DEFAULTS.iter().find(|(known, _)| *known == name) {
            Some((_, variable)) if !self.is_annotated(name) => self.defaults.get(variable, parse),
            _ => self.annotations.get(name, parse),
        }
    }

    fn flag(&self, name: &'static str) -> Parsed<Option<bool>> {
        self.get(name, if self.is_annotated(name) { parse::boolean } else { parse::yaml_boolean })
    }

    /// For the flags whose bad values did not stop the Hetzner CCM.
    fn lenient_flag(&self, name: &'static str) -> Option<bool> {
        self.flag(name).unwrap_or_else(|problem| {
            self.warnings.borrow_mut().push(Warning::new("AnnotationIgnored", problem));
            None
        })
    }

    fn text(&self, name: &'static str) -> Parsed<Option<String>> {
        self.get(name, parse::text)
    }

    /// The API takes whole seconds above zero. As a cluster default, zero means that none is set.
    fn seconds(&self, name: &'static str) -> Parsed<Option<u64>> {
        let Some(time) = self.get(name, parse::duration)? else { return Ok(None) };
        let warn = |reason, message| self.warnings.borrow_mut().push(Warning::new(reason, message));
        if time.is_zero() {
            if self.is_annotated(name) {
                warn("AnnotationIgnored", format!("{PREFIX}{name} must be at least 1s"));
            }
            return Ok(None);
        }
        let seconds = time.as_secs().max(1);
        if time.subsec_nanos() > 0 {
            let why = "Hetzner takes whole seconds";
            warn("DurationRounded", format!("{name} is {seconds}s instead of {time:?}: {why}"));
        }
        Ok(Some(seconds))
    }

    /// As a cluster default, zero means that none is set.
    fn retries(&self) -> Parsed<Option<u16>> {
        const NAME: &str = "health-check-retries";
        Ok(self
            .get(NAME, parse::number(0..=u16::MAX))?
            .filter(|it| *it > 0 || self.is_annotated(NAME)))
    }

    fn certificates(&self) -> Parsed<Certificates> {
        let uploaded = self.get("http-certificates", parse::list)?.unwrap_or_default();
        let name = self.text("http-managed-certificate-name")?;
        let domains =
            self.get("http-managed-certificate-domains", parse::list)?.unwrap_or_default();
        let staging = self.lenient_flag("http-managed-certificate-acme-staging") == Some(true);
        if self.get("certificate-type", parse::choice(&["uploaded", "managed"]))? != Some("managed")
        {
            return Ok(Certificates::Uploaded(uploaded));
        }
        if domains.is_empty() {
            return Err(format!(
                "a managed certificate needs the annotation {PREFIX}http-managed-certificate-domains"
            ));
        }
        Ok(Certificates::Managed { name, domains, staging })
    }

    /// Annotations that are for the other type of certificate.
    fn unused(&self, certificates: &Certificates) -> Vec<Warning> {
        let (start, needed) = match certificates {
            Certificates::Uploaded(_) => ("http-managed-certificate-", "managed"),
            Certificates::Managed { .. } => ("http-certificates", "uploaded"),
        };
        let start = format!("{PREFIX}{start}");
        let annotations = self.service.annotations.iter();
        let unused =
            annotations.filter(|(key, value)| key.starts_with(&start) && !value.is_empty());
        let warn = |(key, _): &(String, String)| {
            Warning::new("AnnotationIgnored", format!("{key} needs the certificate-type {needed}"))
        };
        unused.map(warn).collect()
    }
}

fn id(text: &str) -> Parsed<u64> {
    text.parse().ok().filter(|id| *id > 0).ok_or_else(|| format!("{text:?} is not a numeric ID"))
}

fn ipv4(text: &str) -> Parsed<Ipv4Addr> {
    text.parse().map_err(|_| format!("{text:?} is not an IPv4 address"))
}

fn subnet(text: &str) -> Parsed<Ipv4Net> {
    let range = text.parse::<Ipv4Net>().ok().filter(|range| range.prefix_len() > 0);
    range
        .map(|it| it.trunc())
        .ok_or_else(|| format!("{text:?} is not a prefix such as 10.0.1.0/24"))
}

/// An object without its null fields.
pub fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// Refuses cluster defaults that every Service would stumble over.
pub fn check_defaults(defaults: &Variables) -> Parsed<()> {
    let spec = Spec::read(&Service::new("", "", ""), defaults)?;
    if spec.location.is_some() && spec.network_zone.is_some() {
        return Err(
            "set HCLOUD_LOAD_BALANCERS_LOCATION or HCLOUD_LOAD_BALANCERS_NETWORK_ZONE, not both"
                .to_owned(),
        );
    }
    Ok(())
}

impl Spec {
    pub fn read(service: &Service, defaults: &Variables) -> Parsed<Self> {
        let read = Reader::new(service, defaults);
        let protocol = parse::choice(&["tcp", "http", "https"]);
        let mut spec = Self {
            name: read.text("name")?,
            hostname: read.text("hostname")?,
            kind: read.text("type")?,
            location: read.text("location")?,
            is_location_annotated: read.is_annotated("location"),
            is_zone_annotated: read.is_annotated("network-zone"),
            is_range_annotated: read.is_annotated("private-subnet-ip-range"),
            network_zone: read.text("network-zone")?,
            algorithm: read
                .get("algorithm-type", parse::choice(&["round_robin", "least_connections"]))?,
            public: read.flag("disable-public-network")?.map(|disabled| !disabled),
            primary_ips: [read.get("public-net-ipv4", id)?, read.get("public-net-ipv6", id)?],
            private_targets: read.flag("use-private-ip")? == Some(true),
            private_ip: read.get("private-ipv4", ipv4)?,
            private_range: read.get("private-subnet-ip-range", subnet)?,
            show_ipv6: read.flag("ipv6-disabled")? != Some(true),
            show_private: read.flag("disable-private-ingress")? != Some(true),
            ipv4_rdns: read.text("ipv4-rdns")?,
            ipv6_rdns: read.text("ipv6-rdns")?,
            nodes: read.get("node-selector", str::parse)?.unwrap_or_default(),
            protocol: read.get("protocol", &protocol)?.unwrap_or("tcp"),
            proxy_protocol: read.flag("uses-proxyprotocol")?,
            http: without_nulls(json!({
                "cookie_name": read.text("http-cookie-name")?,
                "cookie_lifetime": read.seconds("http-cookie-lifetime")?,
                "timeout_idle": read.seconds("http-timeout-idle")?,
                "redirect_http": read.flag("http-redirect-http")?,
                "sticky_sessions": read.flag("http-sticky-sessions")?,
            })),
            check: without_nulls(json!({
                "protocol": read.get("health-check-protocol", &protocol)?,
                "port": read.get("health-check-port", parse::number(0..=u16::MAX))?,
                "interval": read.seconds("health-check-interval")?,
                "timeout": read.seconds("health-check-timeout")?,
                "retries": read.retries()?,
            })),
            check_http: without_nulls(json!({
                "domain": read.text("health-check-http-domain")?,
                "path": read.text("health-check-http-path")?,
                "tls": read.lenient_flag("health-check-http-validate-certificate"),
                "status_codes": read.get("http-status-codes", parse::list)?,
            })),
            certificates: read.certificates()?,
            warnings: Vec::new(),
        };
        let unused = read.unused(&spec.certificates);
        spec.warnings = [
            read.annotations.unknown(&OUTPUTS),
            unused,
            read.warnings.take(),
            unmet::fields(service),
        ]
        .concat();
        Ok(spec)
    }

    pub fn needs_network(&self) -> bool {
        self.private_targets || self.public == Some(false)
    }
}
