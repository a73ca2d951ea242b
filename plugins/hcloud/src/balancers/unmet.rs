//! What a Service asks for and its balancer cannot give. No I/O.

use wasm_ccm_sdk::{Family, Service, Warning};

use super::model::LoadBalancer;
use super::spec::{PREFIX, Spec};

/// What is wrong with a balancer and cannot be changed in place.
pub fn annotations(spec: &Spec, balancer: &LoadBalancer) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let (actual, kind) = (&balancer.location.name, &balancer.load_balancer_type);
    if let Some(wanted) = &spec.location
        && spec.is_location_annotated
        && wanted != actual
    {
        let message =
            format!("the balancer is in {actual}, and only a new Service can be in {wanted}");
        warnings.push(Warning::new("LocationUnchanged", message));
    }
    if let Some(wanted) = &spec.network_zone
        && spec.is_zone_annotated
        && *wanted != balancer.location.network_zone
    {
        let message = format!(
            "the balancer is in {actual}, not in {wanted}: network-zone counts only for a new \
             Service without a location"
        );
        warnings.push(Warning::new("LocationUnchanged", message));
    }
    if let Some(range) = &spec.private_range
        && spec.is_range_annotated
        && !balancer.private_net.iter().any(|it| range.contains(&it.ip))
    {
        let message = format!(
            "the balancer has no address in {range}: private-subnet-ip-range counts only when \
             it joins HCLOUD_NETWORK, and private-ipv4 moves it"
        );
        warnings.push(Warning::new("AnnotationIgnored", message));
    }
    if spec.private_ip.is_some() && balancer.private_net.is_empty() {
        let message = format!("{PREFIX}private-ipv4 needs a network: set HCLOUD_NETWORK");
        warnings.push(Warning::new("AnnotationIgnored", message));
    }
    let public = &balancer.public_net;
    for (wanted, address) in spec.primary_ips.into_iter().zip([&public.ipv4, &public.ipv6]) {
        if let Some(wanted) = wanted
            && address.id != Some(wanted)
        {
            let message = format!(
                "the balancer keeps its address, and only a new Service can have Primary IP {wanted}"
            );
            warnings.push(Warning::new("PrimaryIPChangeUnsupported", message));
        }
    }
    for (key, name, address) in
        [("ipv4-rdns", &spec.ipv4_rdns, &public.ipv4), ("ipv6-rdns", &spec.ipv6_rdns, &public.ipv6)]
    {
        if name.is_some() && (!public.enabled || address.ip.is_none()) {
            let message = format!("{PREFIX}{key} needs a public address, and there is none");
            warnings.push(Warning::new("AnnotationIgnored", message));
        }
    }
    if !kind.deprecation.is_null() {
        let message = format!("type {} is deprecated: choose another with {PREFIX}type", kind.name);
        warnings.push(Warning::new("LoadBalancerTypeDeprecated", message));
    }
    warnings
}

/// Fields of a Service for which a Hetzner balancer has no setting.
pub fn fields(service: &Service) -> Vec<Warning> {
    [
        (
            service.requested_ip.is_some(),
            "LoadBalancerIPIgnored",
            "Hetzner chooses a balancer's public address, so loadBalancerIP has no effect",
        ),
        (
            service.client_ip_affinity,
            "SessionAffinityIgnored",
            "a Hetzner balancer has no affinity by client address: use http-sticky-sessions",
        ),
        (
            service.families == [Family::Ipv6],
            "IPv6NotSupported",
            "a Hetzner balancer reaches node ports over IPv4: add IPv4 to spec.ipFamilies",
        ),
    ]
    .into_iter()
    .filter(|(applies, ..)| *applies)
    .map(|(_, reason, message)| Warning::new(reason, message))
    .collect()
}
