//! `[LoadBalancer]` and `[LoadBalancerClass "NAME"]`.

use std::collections::BTreeMap;

use wasm_ccm_sdk::parse;

use super::floating_subnets::FloatingSubnets;
use crate::config::File;

const SECTION: &str = "loadbalancer";
pub const METHODS: &[&str] = &["ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT"];

pub struct Settings {
    pub enabled: bool,
    pub provider: String,
    pub method: &'static str,
    pub place: Place,
    pub classes: BTreeMap<String, Place>,
    pub only_internal: bool,
    pub creates_monitors: Option<bool>,
    pub timing: Timing,
    pub manages_security_groups: bool,
    pub node_selector: Option<String>,
    pub cascades: bool,
    pub flavor: Option<String>,
    pub zone: Option<String>,
    pub proxy_hostname_suffix: Option<String>,
    pub most_sharers: usize,
    pub changes_members_singly: bool,
    pub certificate: Option<String>,
}

/// The networks of a balancer, which the config, a class and a Service name by the same keys.
#[derive(Clone, Default)]
pub struct Place {
    pub network: Option<String>,
    pub subnet: Option<String>,
    pub member_subnet: Option<String>,
    pub floating_network: Option<String>,
    pub floating_subnets: Option<FloatingSubnets>,
}

/// A health monitor's, in seconds and tries.
#[derive(Clone, Copy)]
pub struct Timing {
    pub delay: u64,
    pub timeout: u64,
    pub retries: u64,
    pub retries_down: u64,
}

impl Place {
    pub fn read(text: impl Fn(&'static str) -> Option<String>) -> Result<Self, String> {
        Ok(Self {
            network: text("network-id"),
            subnet: text("subnet-id"),
            member_subnet: text("member-subnet-id"),
            floating_network: text("floating-network-id"),
            floating_subnets: FloatingSubnets::new(
                text("floating-subnet-id"),
                text("floating-subnet"),
                text("floating-subnet-tags"),
            )?,
        })
    }
}

impl Settings {
    pub fn read(file: &File) -> Result<Self, String> {
        let text = |key| file.text(SECTION, key);
        let switch = |key, default| Ok::<_, String>(file.switch(SECTION, key)?.unwrap_or(default));
        let seconds = |key| file.parsed(SECTION, key, |text| Ok(parse::duration(text)?.as_secs()));
        let tries = |key| file.parsed(SECTION, key, parse::number(1..=10));
        file.parsed(SECTION, "lb-version", parse::choice(&["v2"]))?;
        // Octavia itself checks a certificate's reference, and is the only service left to use.
        let _ = (text("container-store"), text("use-octavia"));
        let mut classes = BTreeMap::new();
        for entry in &file.entries {
            if let Some(name) = entry.subsection("loadbalancerclass") {
                classes.insert(name.to_owned(), Place::read(|key| file.text(&entry.section, key))?);
            }
        }
        let suffix = text("ingress-hostname-suffix").unwrap_or_else(|| "nip.io".into());
        Ok(Self {
            enabled: switch("enabled", true)?,
            provider: text("lb-provider").unwrap_or_else(|| "amphora".into()),
            method: file
                .parsed(SECTION, "lb-method", parse::choice(METHODS))?
                .unwrap_or(METHODS[0]),
            place: Place::read(text)?,
            classes,
            only_internal: switch("internal-lb", false)?,
            creates_monitors: file.switch(SECTION, "create-monitor")?,
            timing: Timing {
                delay: seconds("monitor-delay")?.unwrap_or(5),
                timeout: seconds("monitor-timeout")?.unwrap_or(3),
                retries: tries("monitor-max-retries")?.unwrap_or(1),
                retries_down: tries("monitor-max-retries-down")?.unwrap_or(3),
            },
            manages_security_groups: switch("manage-security-groups", false)?,
            node_selector: text("node-selector"),
            cascades: switch("cascade-delete", true)?,
            flavor: text("flavor-id"),
            zone: text("availability-zone"),
            proxy_hostname_suffix: switch("enable-ingress-hostname", false)?.then_some(suffix),
            most_sharers: file
                .parsed(SECTION, "max-shared-lb", parse::number(0..=usize::MAX))?
                .unwrap_or(2),
            changes_members_singly: switch("provider-requires-serial-api-calls", false)?,
            certificate: text("default-tls-container-ref"),
        })
    }
}
