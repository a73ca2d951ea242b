//! What a Service asks for, through its annotations and the config.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use wasm_ccm_sdk::annotations::Annotations;
use wasm_ccm_sdk::{Family, Service, Warning, parse};

use super::settings::{METHODS, Place, Settings, Timing};
use super::{Refusal, octavia};

const PREFIX: &str = "loadbalancer.openstack.org/";
const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";
const TIMEOUTS: [(&str, i64); 4] = [
    ("timeout-client-data", 50_000),
    ("timeout-member-connect", 5000),
    ("timeout-member-data", 50_000),
    ("timeout-tcp-inspect", 0),
];
const LARGEST: i64 = i32::MAX as i64;

/// A value that cannot be read has its default here, and is among the `mistakes`.
pub struct Wanted {
    pub is_internal: bool,
    pub place: Place,
    pub vip_port: Option<String>,
    pub flavor: Option<String>,
    pub zone: Option<String>,
    pub keeps_floating_ip: bool,
    pub hostname: Option<String>,
    /// Labels that a member's Node must have. An empty value stands for any.
    pub node_selector: Vec<(String, String)>,
    pub method: &'static str,
    pub proxy_protocol: Option<&'static str>,
    pub forwards_client_ip: bool,
    pub certificate: Option<String>,
    pub connection_limit: i64,
    /// By their names in Octavia.
    pub timeouts: [(String, i64); 4],
    pub has_monitor: Option<bool>,
    pub timing: Timing,
    mistakes: Vec<String>,
}

/// The OpenStack CCM ignores `True` and `1`, so acting on them would change what runs.
fn boolean(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| format!("{text:?} is neither true nor false"))
}

fn proxy_protocol(text: &str) -> Result<Option<&'static str>, String> {
    match text {
        "false" => Ok(None),
        "true" | "v1" => Ok(Some("PROXY")),
        "v2" => Ok(Some("PROXYV2")),
        _ => Err(format!("{text:?} is not one of true, false, v1, v2")),
    }
}

fn selector(text: &str) -> Vec<(String, String)> {
    let terms = text.split(',').map(str::trim).filter(|term| !term.is_empty());
    let terms = terms.map(|term| term.split_once('=').unwrap_or((term, "")));
    terms.map(|(key, value)| (key.into(), value.into())).collect()
}

struct Reader<'a> {
    annotations: Annotations<'a>,
    mistakes: RefCell<Vec<String>>,
}

impl Reader<'_> {
    fn note<T>(&self, result: Result<T, String>) -> Option<T> {
        result.map_err(|mistake| self.mistakes.borrow_mut().push(mistake)).ok()
    }

    fn get<T>(&self, name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        self.note(self.annotations.get(name, parse))?
    }

    fn number(&self, name: &str, range: RangeInclusive<u64>, default: u64) -> u64 {
        self.get(name, parse::number(range)).unwrap_or(default)
    }

    /// An empty annotation withdraws the config's value.
    fn text(&self, name: &str, default: &Option<String>) -> Option<String> {
        let text = self.annotations.text(name).or(default.as_deref());
        text.filter(|text| !text.is_empty()).map(str::to_owned)
    }

    fn place(&self, settings: &Settings) -> Place {
        let own = self.note(Place::read(|key| self.text(key, &None))).unwrap_or_default();
        let class = self.get("class", |name| {
            let missing = || format!("cloud.conf has no [LoadBalancerClass {name:?}]");
            settings.classes.get(name).cloned().ok_or_else(missing)
        });
        let (class, config) = (class.unwrap_or_default(), settings.place.clone());
        let subnet = class.subnet.or(own.subnet).or(config.subnet.clone());
        Place {
            network: class.network.or(own.network).or(config.network),
            member_subnet: (own.member_subnet.or(class.member_subnet))
                .or(config.member_subnet)
                .or(config.subnet)
                .or(subnet.clone()),
            subnet,
            floating_network: (class.floating_network)
                .or_else(|| self.text("floating-network-id", &config.floating_network)),
            floating_subnets: (class.floating_subnets.or(own.floating_subnets))
                .or(config.floating_subnets),
        }
    }
}

impl Wanted {
    pub fn read(settings: &Settings, service: &Service) -> (Self, Vec<Warning>) {
        let annotations = Annotations::new(service, PREFIX);
        let read = Reader { annotations, mistakes: RefCell::default() };
        let is_internal = read.note(Annotations::new(service, "").get(INTERNAL, boolean)).flatten();
        let (seconds, timing) = (0..=LARGEST.unsigned_abs(), settings.timing);
        let mut wanted = Self {
            is_internal: settings.only_internal || is_internal == Some(true),
            place: read.place(settings),
            vip_port: read.text("port-id", &None),
            flavor: read.text("flavor-id", &settings.flavor),
            zone: read.text("availability-zone", &settings.zone),
            // When in doubt the address stays: it cannot be had back.
            keeps_floating_ip: read.text("keep-floatingip", &None).is_some_and(|it| it != "false"),
            hostname: read.text("hostname", &None),
            node_selector: selector(
                &read.text("node-selector", &settings.node_selector).unwrap_or_default(),
            ),
            method: read.get("lb-method", parse::choice(METHODS)).unwrap_or(settings.method),
            proxy_protocol: read.get("proxy-protocol", proxy_protocol).flatten(),
            forwards_client_ip: read.get("x-forwarded-for", boolean) == Some(true),
            certificate: read.text("default-tls-container-ref", &settings.certificate),
            connection_limit: read
                .get("connection-limit", parse::number(-1..=LARGEST))
                .unwrap_or(-1),
            timeouts: TIMEOUTS.map(|(name, default)| {
                (
                    name.replace('-', "_"),
                    read.get(name, parse::number(0..=LARGEST)).unwrap_or(default),
                )
            }),
            has_monitor: read.get("enable-health-monitor", boolean).or(settings.creates_monitors),
            timing: Timing {
                delay: read.number("health-monitor-delay", seconds.clone(), timing.delay),
                timeout: read.number("health-monitor-timeout", seconds, timing.timeout),
                retries: read.number("health-monitor-max-retries", 1..=10, timing.retries),
                retries_down: read.number(
                    "health-monitor-max-retries-down",
                    1..=10,
                    timing.retries_down,
                ),
            },
            mistakes: read.mistakes.take(),
        };
        if wanted.proxy_protocol.is_some() && wanted.forwards_client_ip {
            let mistake =
                format!("annotations {PREFIX}proxy-protocol and x-forwarded-for: keep only one");
            wanted.mistakes.push(mistake);
        }
        (wanted, read.annotations.unknown(&["load-balancer-id", "load-balancer-address"]))
    }

    /// What keeps a balancer of this provider and family from being what the Service asks for.
    pub fn refusal(
        &self,
        settings: &Settings,
        service: &Service,
        provider: &str,
        family: Option<Family>,
    ) -> Option<Refusal> {
        if !self.mistakes.is_empty() {
            return Some(Refusal("InvalidAnnotation", self.mistakes.join("; ")));
        }
        let message = match admitted(service, family) {
            Some(ranges) if ranges.is_empty() => {
                "none of loadBalancerSourceRanges is of the balancer's IP family: add one that is"
            }
            Some(_) if octavia::is_ovn(provider) && !settings.manages_security_groups => {
                "an OVN balancer cannot filter clients: set manage-security-groups in \
                 [LoadBalancer], or remove loadBalancerSourceRanges"
            }
            _ => return None,
        };
        Some(Refusal("SourceRangesUnsupported", message.into()))
    }
}

/// The clients of this family that the Service admits. None stands for all.
pub fn admitted(service: &Service, family: Option<Family>) -> Option<BTreeSet<IpNet>> {
    restriction(&service.source_ranges, family)
}

pub fn restriction(ranges: &[String], family: Option<Family>) -> Option<BTreeSet<IpNet>> {
    let parsed = ranges.iter().filter_map(|range| range.trim().parse::<IpNet>().ok());
    let fitting = parsed.filter(|range| family.is_none_or(|it| it == Family::of(range.addr())));
    let fitting: BTreeSet<IpNet> = fitting.map(|range| range.trunc()).collect();
    let admits_all = ranges.is_empty() || fitting.iter().any(|range| range.prefix_len() == 0);
    if admits_all { None } else { Some(fitting) }
}
