//! `loadBalancerSourceRanges`. A Hetzner balancer admits every client that can reach it.

use ipnet::Ipv4Net;
use wasm_ccm_sdk::{Failure, Service, Warning};

use super::notes;
use super::spec::Spec;
use crate::api::Api;
use crate::network;

/// Whether a balancer would admit only clients that the Service admits.
pub fn can_be_kept(
    api: &Api,
    network: Option<&str>,
    service: &Service,
    spec: &Spec,
) -> Result<bool, Failure> {
    let covers = |clients: Ipv4Net| {
        let mut ranges =
            service.source_ranges.iter().filter_map(|it| it.trim().parse::<Ipv4Net>().ok());
        ranges.any(|range| range.contains(&clients))
    };
    if service.source_ranges.is_empty() || covers(Ipv4Net::default()) {
        return Ok(true);
    }
    match (spec.public, network) {
        (Some(false), Some(name)) => {
            Ok(network::fetch(api, name)?.ip_range.parse().is_ok_and(covers))
        }
        _ => Ok(false),
    }
}

/// `outcome` says what became of the balancer.
pub fn refusal(outcome: &str) -> Warning {
    let message = format!(
        "a Hetzner balancer cannot filter clients, so {outcome}: remove loadBalancerSourceRanges \
         and filter in the application, or use a private balancer whose whole network they admit"
    );
    notes::refused("SourceRangesUnsupported", &message)
}
