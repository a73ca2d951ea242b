//! The GCP CCM's own flags, which the host passes on as settings.

use ipnet::Ipv4Net;
use wasm_ccm_sdk::settings;

const PROBE_SOURCES: [&str; 4] =
    ["130.211.0.0/22", "35.191.0.0/16", "209.85.152.0/22", "209.85.204.0/22"];

fn is_on(flag: &str) -> bool {
    settings::option(flag).as_deref() == Some("true")
}

pub fn creates_deny_rules() -> bool {
    is_on("enable-l4-deny-firewall")
}

pub fn removes_deny_rules() -> bool {
    is_on("enable-l4-deny-firewall-rollback-cleanup") && !creates_deny_rules()
}

pub fn leaves_external_balancers_to_gke() -> bool {
    is_on("enable-rbs-default-l4-netlb")
}

/// Where health checks come from. Never empty, which a firewall would read as everyone.
pub fn probe_sources() -> Vec<String> {
    let given = settings::option("cloud-provider-gce-lb-src-cidrs").unwrap_or_default();
    let ranges = given.split(',').filter_map(|range| range.trim().parse::<Ipv4Net>().ok());
    let ranges: Vec<String> = ranges.map(|range| range.trunc().to_string()).collect();
    if ranges.is_empty() { PROBE_SOURCES.map(Into::into).into() } else { ranges }
}
