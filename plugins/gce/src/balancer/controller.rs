//! Whether a Service is this plugin's or that of one of GKE's controllers.

use serde_json::Value;
use wasm_ccm_sdk::Service;

use super::wish::{self, RBS};
use crate::config::Config;
use crate::flags;

/// The GCP CCM's, which this plugin replaces.
pub const OWN_FINALIZERS: [&str; 2] =
    ["gke.networking.io/l4-netlb-v1", "gke.networking.io/l4-ilb-v1"];
const GKE_INTERNAL: &str = "gke.networking.io/l4-ilb-v2";
const GKE_FINALIZERS: [&str; 3] =
    ["gke.networking.io/l4-netlb-v2", "gke.networking.io/l4-netlb-v3", GKE_INTERNAL];

fn has_finalizer(service: &Service, name: &str) -> bool {
    service.option("finalizers").is_some_and(|all| all.split(',').any(|it| it == name))
}

fn is_claimed(service: &Service) -> bool {
    service.class.is_some() || OWN_FINALIZERS.iter().any(|name| has_finalizer(service, name))
}

/// The finalizer by which one of GKE's controllers has the Service.
pub fn gke_finalizer(service: &Service, rule: &Value) -> Option<&'static str> {
    if is_claimed(service) {
        return None;
    }
    // GKE's internal balancers have other names, so a rule of this name is not one of them.
    let counts = |name: &str| name != GKE_INTERNAL || rule.is_null();
    GKE_FINALIZERS.into_iter().find(|name| has_finalizer(service, name) && counts(name))
}

/// Why one of GKE's controllers serves this Service. An existing balancer stays with its maker.
pub fn other(service: &Service, config: &Config, rule: &Value) -> Option<String> {
    if let Some(name) = gke_finalizer(service, rule) {
        return Some(format!("it has the finalizer {name} of one of GKE's controllers"));
    }
    let reason = if is_backend_service_netlb(rule) {
        "its forwarding rule was made by GKE's backend-service controller"
    } else if is_claimed(service) || !rule.is_null() {
        return None;
    } else if wish::asks_for_internal(service)? {
        let deferred = config.alpha_features.iter().any(|feature| feature == "ILBSubsets");
        deferred.then_some("gce.conf leaves internal balancers to GKE with ILBSubsets")?
    } else if service.annotation(RBS) == Some("enabled") {
        "the annotation cloud.google.com/l4-rbs asks for GKE's controller"
    } else if flags::leaves_external_balancers_to_gke() {
        "--enable-rbs-default-l4-netlb leaves external balancers to GKE"
    } else {
        return None;
    };
    Some(reason.into())
}

pub fn is_backend_service_netlb(rule: &Value) -> bool {
    rule["loadBalancingScheme"] == "EXTERNAL" && rule["backendService"].is_string()
}
