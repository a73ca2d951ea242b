//! A balancer stays in the project and region in which it was made.

use wasm_ccm_sdk::{LoadBalancers, Service};
use wasm_ccm_sim::gce::Fault;

use super::balancers::{internal, note, service};
use super::*;

const FAR: &str = "europe-west1-b";

/// The Service as the host shows it after a pass.
fn recorded(world: &World, mut service: Service, nodes: &[Node]) -> Service {
    let record = note(&world.finish(&service, nodes).unwrap(), "record");
    service.options.extend(record.map(|record| ("record".into(), record)));
    service
}

#[test]
fn a_leader_in_another_region_serves_and_deletes_a_balancer_where_it_is() {
    for has_record in [false, true] {
        for web in [service(1), internal(service(1))] {
            let (mut world, mut nodes) = World::with_three_zones("");
            let mut web = world.serving(web, &nodes);
            if has_record {
                web = recorded(&world, web, &nodes);
            }
            world.plugin.config.local_zone = Some(FAR.into());
            world.host.restart();
            nodes[0] = world.node("w4", FAR).1;
            assert_eq!(world.ensure(&web, &nodes).unwrap().ingress, web.ingress);
            assert_eq!(world.members(&web), ["w2", "w3"]);
            world.host.restart();
            world.cloud.set_operation_time(Duration::from_secs(15));
            world.delete(&web);
            assert_eq!(world.cloud.snapshot(), [].into());
        }
    }
}

#[test]
fn a_half_built_balancer_is_finished_in_its_own_region() {
    let (mut world, nodes) = World::with_three_zones("");
    world.cloud.forbid_balancers(true);
    world.plugin.ensure(&service(1), &nodes).ok();
    world.cloud.forbid_balancers(false);
    world.plugin.config.local_zone = Some(FAR.into());
    world.host.restart();
    world.ip(&service(1), &nodes);
    assert_eq!(world.members(&service(1)), ["w1", "w2", "w3"]);
}

#[test]
fn a_service_with_an_address_gets_no_second_balancer_while_the_first_cannot_be_looked_for() {
    let (mut world, mut nodes) = World::with_three_zones("");
    let web = world.serving(service(1), &nodes);
    world.plugin.config.local_zone = Some(FAR.into());
    world.host.restart();
    nodes.push(world.node("w4", FAR).1);
    world.cloud.inject(Fault::status(503).on("aggregated"));
    assert!(world.ensure(&web, &nodes).is_err() && world.plugin.delete(&web).is_err());
    assert_eq!(world.cloud.writes(), [""; 0]);
}

#[test]
fn another_project_in_the_config_builds_no_second_balancer() {
    for (has_record, lists_the_first) in [(true, false), (false, true), (false, false)] {
        let (mut world, mut nodes) = World::with_three_zones("node-tags = w");
        world.cloud.add_project("second", "42");
        let options = vec![("provider-ids".into(), nodes[0].provider_id.clone().unwrap())];
        let mut web = world.serving(Service { options, ..service(1) }, &nodes);
        if has_record {
            web = recorded(&world, web, &nodes);
        }
        world.plugin.config.project = Some("second".into());
        world.plugin.config.projects.extend(lists_the_first.then(|| sim::PROJECT.into()));
        world.host.restart();
        nodes[0] = world.node("w4", B).1;
        for failure in [world.ensure(&web, &nodes).err(), world.plugin.delete(&web).err()] {
            assert!(failure.unwrap().message.contains("project demo-project, not in second"));
        }
        assert!(world.cloud.writes().iter().all(|write| write.contains("demo-project")));
        if has_record || lists_the_first {
            assert_eq!(world.members(&web), ["w2", "w3", "w4"]);
        }
    }
}
