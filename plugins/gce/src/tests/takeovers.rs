//! A balancer that exists keeps its address and its controller.

use serde_json::{Value, json};
use wasm_ccm_sdk::{Ensured, Ingress, LoadBalancers, Service};

use super::balancers::{REGION, annotate, internal, port, service};
use super::*;

impl World {
    /// Builds the balancer, and returns the Service with its status.
    pub fn serving(&self, service: Service, nodes: &[Node]) -> Service {
        let ip = Some(self.ip(&service, nodes));
        self.cloud.clear_log();
        Service { ingress: vec![Ingress { ip, hostname: None, proxy: false }], ..service }
    }
}

fn with_finalizers(mut service: Service, names: &[&str]) -> Service {
    let names: Vec<String> = names.iter().map(|name| format!("gke.networking.io/{name}")).collect();
    service.options.push(("finalizers".into(), names.join(",")));
    service
}

#[test]
fn a_tier_in_other_letter_case_moves_no_balancer() {
    let (world, nodes) = World::with_three_zones("");
    let (mut old, mut new) = (world.serving(service(1), &nodes), service(2));
    for web in [&mut old, &mut new] {
        annotate(web, "cloud.google.com/network-tier", "standard");
    }
    assert!(world.warnings(&old, &nodes).contains("write Standard"));
    assert_eq!(world.cloud.writes(), [""; 0]);
    let new = world.serving(new, &nodes);
    assert_eq!(world.rule(&new)["networkTier"], "STANDARD");
    assert_eq!(world.warnings(&new, &nodes), "");
}

#[test]
fn another_subnet_or_network_in_the_config_moves_no_balancer() {
    let (mut world, nodes) = World::with_three_zones("subnetwork-name = front");
    let subnet = json!({"name": "front", "network": "global/networks/default", "ipCidrRange": "10.9.0.0/24"});
    world.cloud.insert(&format!("{REGION}/subnetworks"), subnet);
    let db = world.serving(internal(service(1)), &nodes);
    world.plugin.config.subnetwork = None;
    for network in ["default", "other"] {
        world.plugin.config.network = Some(network.into());
        assert_eq!(world.ensure(&db, &nodes).unwrap().ingress, db.ingress);
        assert_eq!(world.cloud.writes(), [""; 0]);
    }
}

#[test]
fn a_pool_that_shows_no_affinity_is_not_rebuilt() {
    let (world, nodes) = World::with_three_zones("");
    let web = world.serving(Service { client_ip_affinity: true, ..service(1) }, &nodes);
    let pool = format!("{REGION}/targetPools/{}", web.balancer_name);
    world.cloud.edit(&pool, |pool| pool["sessionAffinity"] = Value::Null);
    world.ip(&web, &nodes);
    assert_eq!(world.cloud.writes(), [""; 0]);
}

#[test]
fn the_address_that_a_service_shows_is_its_own_whatever_its_description_says() {
    let (world, nodes) = World::with_three_zones("");
    let mut web = world.serving(service(1), &nodes);
    let address = json!({
        "name": "left-over", "address": web.ingress[0].ip,
        "description": r#"{"kubernetes.io/service-name":"shop/earlier"}"#,
    });
    world.cloud.insert(&format!("{REGION}/addresses"), address);
    web.ports.push(port(443));
    assert_eq!(world.ensure(&web, &nodes).unwrap().ingress, web.ingress);
}

#[test]
fn finalizers_say_which_controller_has_a_service() {
    let (world, nodes) = World::with_three_zones("alpha-features = ILBSubsets");
    let is_left = |service: &Service| {
        world.host.advance(Duration::ZERO);
        matches!(world.plugin.ensure(service, &nodes), Ok(Ensured::NotMine(_)))
    };
    let group = json!({"name": "k8s-ig--0123456789abcdef"});
    world.cloud.insert(&format!("zones/{A}/instanceGroups"), group);
    for name in ["l4-ilb-v2", "l4-netlb-v2", "l4-netlb-v3"] {
        let theirs = with_finalizers(service(1), &[name]);
        assert!(is_left(&theirs), "{name}");
        world.delete(&theirs);
    }
    assert_eq!(world.cloud.writes(), [""; 0]);

    // GKE is moving this one to a backend service.
    let moving = with_finalizers(world.serving(service(2), &nodes), &["l4-netlb-v2"]);
    assert!(is_left(&moving));
    assert!(!is_left(&with_finalizers(service(3), &["l4-netlb-v1", "l4-netlb-v2"])));
    assert!(!is_left(&with_finalizers(internal(service(4)), &["l4-ilb-v1"])));
    world.host.option("enable-rbs-default-l4-netlb", "true");
    assert!(is_left(&service(5)) && !is_left(&service(3)));
}
