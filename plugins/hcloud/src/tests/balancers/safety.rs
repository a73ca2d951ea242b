//! What a balancer keeps through takeovers, wrong tokens and wrong Services.

use wasm_ccm_sdk::Ingress;

use super::*;

fn with_option(mut service: Service, key: &str, value: &str) -> Service {
    service.options.push((key.into(), value.into()));
    service
}

fn showing(service: Service, ip: &str) -> Service {
    Service {
        ingress: vec![Ingress { ip: Some(ip.into()), hostname: None, proxy: false }],
        ..service
    }
}

fn restricted(service: Service, range: &str) -> Service {
    Service { source_ranges: vec![range.into()], ..service }
}

impl World {
    /// Gives the Service as the host then shows it.
    fn settle(&self, service: Service) -> Service {
        let balancer = self.ensure_with_notes(&service, &[node(1)]);
        let service = with_option(service, "record", notes(&balancer, "record")[0]);
        Service { ingress: balancer.ingress, ..service }
    }
}

#[test]
fn a_missing_balancer_is_made_again_or_called_deleted_only_in_its_own_project() {
    let world = World::new(CONFIG, 1);
    let spanning = with_option(service(&[80], ""), "provider-ids", "hcloud://1,hcloud://101");
    let recorded = world.settle(spanning.clone());
    let inherited = Service { ingress: recorded.ingress.clone(), ..spanning };
    world.swap_project();
    world.cloud.clear_log();
    for service in [&recorded, &inherited] {
        assert!(world.problem(service, &[node(101)]).contains("in another project"));
        assert!(world.call().delete(service).unwrap_err().message.contains("in another project"));
    }
    assert_eq!(world.cloud.writes(), [""; 0]);

    world.cloud.rotate_token(TOKEN);
    world.cloud.destroy_balancer(world.balancer().id);
    assert_eq!(world.call().delete(&recorded), Ok(Progress::Done));
    assert_ne!(world.converge(&recorded, &[node(1)]).ingress, recorded.ingress);
}

#[test]
fn a_balancer_with_a_past_services_label_is_adopted_only_if_it_serves_this_one() {
    let named = service(&[80], "name=web");
    let by_name = |ports: &[u16]| Service {
        ingress: vec![Ingress { ip: None, hostname: Some("a.example".into()), proxy: false }],
        ..service(ports, "name=web hostname=a.example")
    };
    for (service, living, is_adopted) in [
        (showing(named.clone(), "198.18.0.50"), Some("uid-1,uid-3"), true),
        (showing(named.clone(), "198.18.0.50"), Some("uid-1,uid-2"), false),
        (showing(named.clone(), "198.18.0.50"), None, false),
        (showing(named.clone(), "198.18.0.51"), Some("uid-1"), false),
        (named, Some("uid-1"), false),
        (by_name(&[80]), Some("uid-1"), true),
        (by_name(&[81]), Some("uid-1"), false),
    ] {
        let world = World::new(CONFIG, 1);
        let labels = [(OWNER.into(), "uid-2".into())].into();
        world.add_balancer(sim::Balancer {
            labels,
            ..sim::Balancer::new(50, "web").forwarding(80, 30080)
        });
        let service =
            living.into_iter().fold(service, |it, uids| with_option(it, "service-uids", uids));
        assert_eq!(world.problem(&service, &[node(1)]).is_empty(), is_adopted, "{service:?}");
        assert_eq!(world.cloud.writes().is_empty(), !is_adopted);
    }
}

#[test]
fn a_check_on_the_node_port_stays_there_and_so_does_a_new_ports() {
    let world = World::new(CONFIG, 1);
    world.converge(&service(&[80], ""), &[node(1)]);
    let local = Service { health_check_node_port: Some(31000), ..service(&[80, 443], "") };
    world.converge(&local, &[node(1)]);
    let services = world.balancer().services;
    assert_eq!([80, 443].map(|port| &services[&port]["health_check"]["port"]), [30080, 30443]);
}

#[test]
fn a_restricted_service_gets_a_balancer_only_if_that_admits_no_one_else() {
    let private = "disable-public-network=true use-private-ip=true";
    for (annotations, range, is_made) in [
        ("", "0.0.0.0/0", true),
        ("", "10.0.0.0/8", false),
        ("", "::/0", false),
        (private, "10.0.0.0/8", true),
        (private, "10.0.1.0/24", false),
        ("name=unlabelled", "192.0.2.0/24", false),
    ] {
        let world = World::new(CONFIG, 1);
        world.add_balancer(sim::Balancer::new(50, "unlabelled"));
        let problem = world.problem(&restricted(service(&[80], annotations), range), &[node(1)]);
        assert_eq!(problem.starts_with("SourceRangesUnsupported: "), !is_made, "{range} {problem}");
        assert_eq!(world.cloud.writes().is_empty(), !is_made);
    }
}

#[test]
fn a_restricted_balancer_keeps_serving_and_may_close_but_not_open() {
    let world = World::new(CONFIG, 2);
    world.converge(
        &service(&[80, 81], "disable-public-network=true use-private-ip=true"),
        &[node(1)],
    );
    let wider = service(&[80, 443], "disable-public-network=false use-private-ip=true");
    let problem = world.problem(&restricted(wider, "192.0.2.0/24"), &[node(2)]);
    assert!(problem.starts_with("SourceRangesUnsupported: "), "{problem}");
    let balancer = world.balancer();
    assert_eq!((balancer.public, balancer.servers()), (false, vec![2]));
    assert!(balancer.services.keys().eq(&[80]));
}

#[test]
fn the_targets_follow_the_nodes_whatever_else_is_wrong() {
    for (config, annotations, fault) in [
        (CONFIG, "use-private-ip=true protocol=quic", None),
        (CONFIG, "use-private-ip=yes", None),
        (CONFIG, "use-private-ip=true node-selector=a=b,", None),
        (CONFIG, "use-private-ip=true protocol=https http-certificates=missing", None),
        (CONFIG, "use-private-ip=true algorithm-type=least_connections", Some("change_algorithm")),
        ("HCLOUD_NETWORK: misspelt", "use-private-ip=true", None),
        ("", "use-private-ip=true", None),
    ] {
        let mut world = World::new(CONFIG, 2);
        world.converge(&service(&[80], "use-private-ip=true"), &[node(1)]);
        let before = world.balancer();
        world.host.restart();
        world.plugin = Hcloud::new(config).unwrap();
        fault.into_iter().for_each(|path| world.cloud.fail(Fault::new(path, 422, "invalid_input")));
        assert_ne!(world.problem(&service(&[80], annotations), &[node(2)]), "", "{annotations}");
        let targets = vec![Target::Server { id: 2, private: true }];
        assert_eq!(world.balancer(), sim::Balancer { targets, ..before }, "{annotations}");
    }
}

#[test]
fn an_unreadable_selector_lets_no_node_in_while_a_member_serves() {
    let world = World::new(CONFIG, 2);
    world.converge(&service(&[80], ""), &[node(1)]);
    world.problem(&service(&[80], "node-selector=a=b,"), &[node(1), node(2)]);
    assert_eq!(world.balancer().servers(), [1]);
}

#[test]
fn a_backend_loses_its_place_only_when_the_host_lets_it() {
    let world = World::new(CONFIG, 2);
    world.converge(&service(&[80], ""), &[node(1), node(2)]);
    world.cloud.edit_server(2, |server| server.private.clear());
    let narrowed = service(&[80], "node-selector=pool=edge use-private-ip=true");
    let mut backends = [node(1), Node { labels: vec![("pool".into(), "edge".into())], ..node(2) }];
    let held = world.ensure_with_notes(&narrowed, &backends);
    assert_eq!(
        (notes(&held, "unwanted"), notes(&held, "node-labels")),
        (vec!["w2", "w1"], vec!["pool"])
    );
    assert_eq!(world.balancer().servers(), [1, 2]);
    backends[0].facts.push(("may-leave".into(), "true".into()));
    assert_eq!(notes(&world.ensure_with_notes(&narrowed, &backends), "unwanted"), ["w2"]);
    assert_eq!(world.balancer().servers(), [2]);
}

#[test]
fn a_move_that_is_cut_off_and_then_refused_takes_the_old_address_back() {
    let world = World::new(CONFIG, 1);
    let settled = world.settle(service(&[80], "private-ipv4=10.0.0.9"));
    let moved =
        Service { annotations: service(&[80], "private-ipv4=10.0.0.8").annotations, ..settled };
    assert!(world.interrupt(1, |it| it.ensure(&moved, &[node(1)])));
    assert_eq!(world.balancer().private, None);
    world.cloud.add_server(Server::new(8, "late").attached(NETWORK, "10.0.0.8"));
    let shown = world.converge(&moved, &[node(1)]);
    assert_eq!((ips(&shown)[2], reasons(&shown)), ("10.0.0.9", vec!["PrivateAddressUnchanged"]));
}

#[test]
fn a_dry_run_shows_every_write_that_the_real_pass_then_makes() {
    let managed = "protocol=https certificate-type=managed http-managed-certificate-domains";
    let first = service(&[80, 443], &format!("{managed}=a.example"));
    let second = service(&[443], &format!("{managed}=b.example type=lb21 private-ipv4=10.0.0.9"));
    let world = World::new(CONFIG, 30);
    let backends: Vec<Node> = (1..=30).map(node).collect();
    // The last part of each path, since a new resource has no ID yet.
    let writes = |service: &Service, is_deleted: bool, is_dry: bool| {
        let (cloud, sent) = (world.cloud.clone(), world.host.http_requests().len());
        world.host.on_http(move |request| match is_dry && request.changes {
            true => Err(Failure::permanent("a dry run sends no change")),
            false => exchange(&cloud, request),
        });
        let service = with_option(service.clone(), "dry-run", &is_dry.to_string());
        let mut rebuilds = 0;
        match is_deleted {
            true => assert_eq!(world.call().delete(&service), Ok(Progress::Done)),
            false => {
                rebuilds = notes(&world.ensure_with_notes(&service, &backends), "rebuilds").len()
            }
        }
        let changes =
            world.host.http_requests().split_off(sent).into_iter().filter(|it| it.changes);
        let mut commands: Vec<_> =
            changes.map(|it| it.path.rsplit('/').next().unwrap().to_owned()).collect();
        commands.sort();
        (commands, rebuilds)
    };
    for (service, is_deleted, rebuilds) in
        [(&first, false, 0), (&second, false, 1), (&second, true, 0)]
    {
        let planned = writes(service, is_deleted, true);
        assert_eq!(planned, (writes(service, is_deleted, false).0, rebuilds));
        assert!(planned.0.len() >= 2);
    }
}
