//! Load balancers.

mod safety;

use serde_json::json;
use wasm_ccm_sdk::{
    Balancer, Ensured, FailureKind, Family, LoadBalancers, Port, Progress, Service,
};
use wasm_ccm_sim::hcloud::{Certificate, Fault, RobotServer, Target};

use super::*;

const CONFIG: &str = "HCLOUD_NETWORK: pods\nHCLOUD_LOAD_BALANCERS_LOCATION: nbg1";
const OWNER: &str = "hcloud-ccm/service-uid";

/// `annotations` are `name=value`, separated by spaces.
fn service(ports: &[u16], annotations: &str) -> Service {
    let port = |port: &u16| Port {
        name: String::new(),
        protocol: "TCP".into(),
        port: *port,
        node_port: 30000 + port,
        app_protocol: None,
    };
    let annotations = annotations.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    Service {
        ports: ports.iter().map(port).collect(),
        annotations: annotations
            .map(|(k, v)| (format!("load-balancer.hetzner.cloud/{k}"), v.into()))
            .collect(),
        options: vec![("provider-ids".into(), "hcloud://1".into())],
        ..Service::new("default", "web", "uid-1")
    }
}

impl World {
    /// Without the notes for the host.
    fn ensure(&self, service: &Service, backends: &[Node]) -> Balancer {
        let mut balancer = self.ensure_with_notes(service, backends);
        assert_eq!(notes(&balancer, "refused"), [""; 0]);
        balancer.warnings.retain(|warning| !warning.reason.starts_with("wasm-ccm.io/"));
        balancer
    }

    /// Why the Service is refused or fails.
    fn problem(&self, service: &Service, backends: &[Node]) -> String {
        match self.call().ensure(service, backends) {
            Ok(Ensured::Ready(balancer)) => notes(&balancer, "refused").concat(),
            Err(failure) => failure.message,
            other => panic!("{other:?}"),
        }
    }

    fn ensure_with_notes(&self, service: &Service, backends: &[Node]) -> Balancer {
        match self.call().ensure(service, backends) {
            Ok(Ensured::Ready(balancer)) => balancer,
            other => panic!("{other:?}"),
        }
    }

    /// Ensures twice; the second pass must write nothing.
    fn converge(&self, service: &Service, backends: &[Node]) -> Balancer {
        let balancer = self.ensure(service, backends);
        self.cloud.clear_log();
        assert_eq!(self.ensure(service, backends), balancer);
        assert_eq!(self.cloud.writes(), [""; 0]);
        balancer
    }

    fn balancer(&self) -> sim::Balancer {
        let [balancer] = self.cloud.balancers().try_into().unwrap();
        balancer
    }

    fn add_balancer(&self, balancer: sim::Balancer) {
        self.cloud.edit(|project| project.balancers.insert(balancer.id, balancer));
    }

    /// Runs a call that is cut off after its `write`th write, and says whether it had so many.
    fn interrupt<T>(&self, write: usize, call: impl FnOnce(&Hcloud) -> T) -> bool {
        self.cloud.stop_at_write(write);
        call(self.call());
        let was_stopped = self.cloud.is_stopped();
        self.cloud.resume();
        self.host.restart();
        was_stopped
    }
}

fn reasons(balancer: &Balancer) -> Vec<&str> {
    balancer.warnings.iter().map(|warning| warning.reason.as_str()).collect()
}

fn notes<'a>(balancer: &'a Balancer, name: &str) -> Vec<&'a str> {
    let named = balancer.warnings.iter().filter(|it| it.reason == format!("wasm-ccm.io/{name}"));
    named.map(|note| note.message.as_str()).collect()
}

fn ips(balancer: &Balancer) -> Vec<&str> {
    balancer.ingress.iter().filter_map(|ingress| ingress.ip.as_deref()).collect()
}

#[test]
fn a_stop_after_any_write_leaks_nothing_and_keeps_the_address() {
    let managed = "protocol=https certificate-type=managed http-managed-certificate-domains";
    let first = service(&[80, 443], &format!("{managed}=a.example ipv4-rdns=a.example"));
    let second = service(
        &[443, 8443],
        &format!(
            "{managed}=b.example name=web type=lb21 algorithm-type=least_connections \
             use-private-ip=true private-ipv4=10.0.0.9 disable-public-network=true"
        ),
    );
    for write in 1.. {
        let world = World::new(CONFIG, 3);
        let mut was_stopped = world.interrupt(write, |it| it.ensure(&first, &[node(1), node(2)]));
        let address = world.balancer().ipv4;
        assert_eq!(ips(&world.converge(&first, &[node(1), node(2)]))[0], address.to_string());
        assert_eq!(
            world.cloud.snapshot(),
            ["balancer auid1", "certificate ccm-managed-certificate-uid-1"]
        );

        was_stopped |= world.interrupt(write, |it| it.ensure(&second, &[node(2), node(3)]));
        let shown = world.converge(&second, &[node(2), node(3)]);
        assert_eq!((ips(&shown), reasons(&shown)), (vec!["10.0.0.9"], vec![]));
        let mut balancer = world.balancer();
        balancer.targets.sort();
        assert_eq!(balancer.targets, [2, 3].map(|id| Target::Server { id, private: true }));
        assert!(balancer.services.keys().eq(&[443, 8443]));
        assert_eq!((balancer.ipv4, balancer.kind.name, &*balancer.name), (address, "lb21", "web"));
        let domains = world
            .cloud
            .edit(|it| it.certificates.values().map(|it| it.domains.concat()).collect::<Vec<_>>());
        assert_eq!(domains, ["b.example"]);

        let changed_type = service(&[], "");
        was_stopped |= world.interrupt(write, |it| it.delete(&changed_type));
        assert_eq!(world.call().delete(&changed_type), Ok(Progress::Done));
        assert_eq!(world.cloud.snapshot(), [""; 0]);
        if !was_stopped {
            assert!(write > 12, "only {write} writes were tried");
            break;
        }
    }
}

#[test]
fn annotations_reach_the_services_and_drift_is_repaired() {
    let world = World::new(CONFIG, 1);
    world.cloud.edit(|project| project.certificates.insert(3, Certificate::uploaded(3, "site")));
    let service = service(
        &[443],
        "protocol=HTTPS http-certificates=site http-cookie-lifetime=2m uses-proxyprotocol=1 \
         health-check-protocol=http health-check-interval=5s http-status-codes=200,3?? ipv6-disabled=true",
    );
    let shown = world.converge(&service, &[node(1)]);
    assert!(shown.ingress.len() == 2 && shown.ingress.iter().all(|ingress| ingress.proxy));
    let made = world.balancer();
    let port = &made.services[&443];
    assert_eq!(
        (&port["http"]["certificates"], &port["http"]["cookie_lifetime"]),
        (&json!([3]), &json!(120))
    );
    assert_eq!(port["health_check"]["http"]["status_codes"], json!(["200", "3??"]));

    let drifted = sim::Balancer { targets: vec![], private: None, ..made.clone() };
    world.add_balancer(drifted.forwarding(443, 1).forwarding(22, 22));
    world.converge(&service, &[node(1)]);
    assert_eq!(world.balancer(), made);
    world.call().delete(&service).unwrap();
    assert_eq!(world.cloud.snapshot(), ["certificate site"]);
}

#[test]
fn local_traffic_is_checked_on_the_health_check_node_port() {
    for (annotations, protocol, port) in [
        ("health-check-retries=1", "http", 31000),
        ("uses-proxyprotocol=true", "tcp", 30080),
        ("health-check-port=9", "tcp", 9),
    ] {
        let world = World::new(CONFIG, 1);
        let service =
            Service { health_check_node_port: Some(31000), ..service(&[80], annotations) };
        world.converge(&service, &[node(1)]);
        let check = &world.balancer().services[&80]["health_check"];
        assert_eq!((&check["protocol"], &check["port"]), (&json!(protocol), &json!(port)));
    }
}

#[test]
fn what_cannot_be_honoured_is_a_warning_and_the_rest_is_done() {
    let world = World::new(CONFIG, 30);
    world.cloud.destroy_server(2);
    world.cloud.edit_server(3, |server| server.ipv4 = None);
    let mut service = service(&[53, 1, 2, 3, 4, 5, 6], "locaton=hel1 http-redirect-http=true");
    service.ports[0].protocol = "UDP".into();
    let backends: Vec<Node> = (1..=30).map(node).chain([Node::new("new")]).collect();
    let shown = world.converge(&service, &[node(1), node(2), node(3), Node::new("new")]);
    let expected = "ProviderIDMissing PublicIPMissing ServerNotFound UnsupportedProtocolConfigured \
        MaxServicesReached AnnotationIgnored UnknownAnnotation";
    assert_eq!(reasons(&shown).join(" "), expected);
    assert!(shown.warnings[6].message.ends_with("did you mean location?"));
    assert!(reasons(&world.converge(&service, &backends)).contains(&"MaxTargetsReached"));
    assert_eq!((world.balancer().targets.len(), world.balancer().services.len()), (25, 5));

    // A newcomer displaces nobody, and a larger type takes all.
    let before = world.balancer().servers();
    world.converge(&service, &backends.iter().rev().cloned().collect::<Vec<_>>());
    assert_eq!(world.balancer().servers(), before);
    world.converge(&self::service(&[1], "type=lb21"), &backends);
    assert_eq!(world.balancer().targets.len(), 28);
}

#[test]
fn a_target_that_the_api_refuses_spares_the_others() {
    let world = World::new(CONFIG, 2);
    world.cloud.fail(Fault::new("add_target", 422, "invalid_input").times(1));
    assert_eq!(reasons(&world.ensure(&service(&[80], ""), &[node(1), node(2)])), ["TargetRefused"]);
    assert_eq!(world.balancer().servers(), [2]);
}

#[test]
fn a_bad_annotation_fails_before_any_write() {
    for (config, annotations, expected) in [
        (CONFIG, "health-check-interval=15", "health-check-interval: \"15\" is not a duration"),
        (CONFIG, "node-selector=a=b,", "node-selector"),
        (CONFIG, "private-subnet-ip-range=10.0.0.0/33", "not a prefix"),
        (CONFIG, "certificate-type=managed", "http-managed-certificate-domains"),
        (CONFIG, "disable-public-network=yes", "\"yes\" is neither true nor false"),
        (CONFIG, "public-net-ipv4=my-ip", "not a numeric ID"),
        (CONFIG, "public-net-ipv6=1 disable-public-network=true", "need the public network"),
        (CONFIG, "location=", "needs a place"),
        ("", "location=fsn1 use-private-ip=true", "set HCLOUD_NETWORK"),
    ] {
        let world = World::new(config, 1);
        let problem = world.problem(&service(&[80], annotations), &[]);
        assert!(problem.contains(expected), "{problem}");
        assert_eq!(world.cloud.writes(), [""; 0]);
    }
}

#[test]
fn the_balancer_of_another_service_is_neither_adopted_nor_deleted() {
    let world = World::new(CONFIG, 1);
    let labels = [(OWNER.into(), "uid-2".into())].into();
    world.add_balancer(sim::Balancer { labels, ..sim::Balancer::new(50, "shared") });
    let service = service(&[80], "name=shared");
    assert!(world.call().ensure(&service, &[node(1)]).unwrap_err().message.contains("uid-2"));
    assert_eq!(world.call().delete(&service), Ok(Progress::Done));
    assert_eq!(world.cloud.writes(), [""; 0]);
}

#[test]
fn a_protected_balancer_is_adopted_by_name_and_released_again() {
    let world = World::new(CONFIG, 1);
    let (labels, targets) =
        ([("team".into(), "a".into())].into(), vec![Target::Selector("x".into())]);
    let theirs =
        sim::Balancer { labels, targets, protected: true, ..sim::Balancer::new(50, "kept") };
    world.add_balancer(theirs.clone());
    let service = service(&[80], "name=kept");
    assert_eq!(ips(&world.converge(&service, &[node(1)]))[0], theirs.ipv4.to_string());
    assert_eq!((world.balancer().labels.len(), world.balancer().targets.len()), (2, 2));
    assert_eq!(world.call().delete(&service), Ok(Progress::Done));
    assert_eq!(world.balancer().labels, theirs.labels);
}

#[test]
fn with_a_token_for_another_project_nothing_is_created_or_called_deleted() {
    let world = World::new(CONFIG, 1);
    let service = service(&[80], "");
    world.converge(&service, &[node(1)]);
    world.swap_project();
    assert_eq!(
        world.call().ensure(&service, &[node(1)]).unwrap_err().kind,
        FailureKind::Unauthorized
    );
    assert_eq!(world.call().delete(&service).unwrap_err().kind, FailureKind::Unauthorized);
    assert_eq!(world.cloud.writes(), [""; 0]);
}

#[test]
fn a_token_that_changes_in_the_middle_of_a_deletion_leaks_no_balancer() {
    for wrong_request in 0..3 {
        let world = World::new(CONFIG, 1);
        let service = service(&[80], "");
        world.converge(&service, &[node(1)]);
        let (cloud, mut requests) = (world.cloud.clone(), 0..);
        world.host.on_http(move |request| {
            match requests.next() == Some(wrong_request) {
                true => cloud.add_project(TOKEN, Project::default()),
                false => cloud.rotate_token(TOKEN),
            }
            exchange(&cloud, request)
        });
        let is_done = || world.call().delete(&service) == Ok(Progress::Done);
        assert!(is_done() || is_done());
        assert_eq!(world.cloud.balancers(), [], "with request {wrong_request} astray");
    }
}

#[test]
fn robot_targets_stay_while_robot_cannot_be_asked() {
    let world = World::new(&format!("{CONFIG}\nROBOT_ENABLED: true"), 1);
    world.cloud.edit(|project| project.robot_servers.insert(5, RobotServer::new(5, "r1")));
    let backends = [Node { provider_id: Some("hrobot://5".into()), ..Node::new("r1") }];
    world.converge(&service(&[80], ""), &backends);
    world.cloud.fail(Fault::new("/robot", 503, "INTERNAL_ERROR"));
    world.host.restart();
    assert_eq!(reasons(&world.converge(&service(&[80], ""), &backends)), ["RobotUnavailable"]);
    assert_eq!(world.balancer().targets, [Target::Ip("198.19.0.5".into())]);
}

#[test]
fn robot_targets_stay_under_a_login_for_another_account() {
    let world = World::new(&format!("{CONFIG}\nROBOT_ENABLED: true"), 1);
    world.cloud.edit(|project| project.robot_servers.insert(5, RobotServer::new(5, "r1")));
    let backends = [Node { provider_id: Some("hrobot://5".into()), ..Node::new("r1") }];
    let private = service(&[80], "use-private-ip=true");
    assert_eq!(reasons(&world.converge(&private, &backends)), ["InternalIPMissing"]);
    world.cloud.edit(|project| project.robot_servers.clear());
    world.host.restart();
    assert_eq!(reasons(&world.converge(&private, &backends)), ["ServerNotFound"]);
    assert_eq!(world.balancer().targets, [Target::Ip("198.19.0.5".into())]);
    world.converge(&private, &[]);
    assert_eq!(world.balancer().targets, []);
}

#[test]
fn the_old_certificate_serves_until_the_new_one_is_issued() {
    let world = World::new(CONFIG, 1);
    let managed = "protocol=https certificate-type=managed http-managed-certificate-domains";
    world.converge(&service(&[443], &format!("{managed}=a.example")), &[node(1)]);
    let before = world.balancer();
    world.cloud.edit(|project| project.action_time = Duration::from_secs(3600));
    let result = world.call().ensure(&service(&[443], &format!("{managed}=b.example")), &[node(1)]);
    assert!(matches!(result, Ok(Ensured::Pending(it)) if it.detail.contains("to be issued")));
    assert_eq!((world.balancer(), world.cloud.snapshot().len()), (before, 3));
}

#[test]
fn a_check_that_leaves_kube_proxy_leaves_its_path_too() {
    let local = |annotations| Service {
        health_check_node_port: Some(31000),
        ..service(&[80], annotations)
    };
    let wanted = local("protocol=http health-check-interval=5s health-check-http-domain=a.example");
    let fresh = World::new(CONFIG, 1);
    fresh.converge(&wanted, &[node(1)]);
    let expected = fresh.balancer().services;

    let world = World::new(CONFIG, 1);
    world.converge(&local("protocol=http"), &[node(1)]);
    assert_eq!(reasons(&world.converge(&wanted, &[node(1)])), [""; 0]);
    assert_eq!(world.balancer().services, expected);
}

#[test]
fn an_annotation_without_effect_is_reported() {
    let world = World::new(CONFIG, 1);
    let fitting = service(&[80], "network-zone=eu-central private-subnet-ip-range=10.0.0.0/16");
    assert_eq!(reasons(&world.converge(&fitting, &[node(1)])), [""; 0]);
    let managed =
        "protocol=https certificate-type=managed http-managed-certificate-domains=a.example";
    for (annotations, expected) in [
        ("network-zone=us-east", "not in us-east"),
        ("private-subnet-ip-range=10.9.0.0/24", "no address in 10.9.0.0/24"),
        ("http-managed-certificate-domains=a.example", "certificate-type managed"),
        (&format!("{managed} http-certificates=site"), "certificate-type uploaded"),
        (&format!("{managed} http-managed-certificate-name=new"), "only when its domains change"),
        ("protocol=http http-redirect-http=true", "need the protocol https"),
        (&format!("{managed} http-managed-certificate-acme-staging=yes"), "neither true nor false"),
        ("public-net-ipv4=4711", "only a new Service can have Primary IP 4711"),
        ("health-check-timeout=0s", "at least 1s"),
        ("use-private-ip=true disable-public-network=true ipv6-rdns=a.example", "public address"),
    ] {
        let warnings = world.converge(&service(&[80], annotations), &[node(1)]).warnings;
        assert!(matches!(&*warnings, [only] if only.message.contains(expected)), "{warnings:?}");
    }
}

#[test]
fn a_part_of_a_second_is_rounded_and_reported() {
    let world =
        World::new(&format!("{CONFIG}\nHCLOUD_LOAD_BALANCERS_HEALTH_CHECK_TIMEOUT: 500ms"), 1);
    let shown = world.converge(&service(&[80], "health-check-interval=3.5s"), &[node(1)]);
    assert_eq!(reasons(&shown), ["DurationRounded"; 2]);
    let check = &world.balancer().services[&80]["health_check"];
    assert_eq!([&check["interval"], &check["timeout"]], [3, 1]);
}

#[test]
fn a_service_without_ipv4_is_told_that_it_cannot_be_reached() {
    let service = Service { families: vec![Family::Ipv6], ..service(&[80], "") };
    assert_eq!(reasons(&World::new(CONFIG, 1).ensure(&service, &[node(1)])), ["IPv6NotSupported"]);
}

#[test]
fn a_private_address_is_not_given_up_for_one_that_cannot_be_had() {
    let range = "HCLOUD_LOAD_BALANCERS_PRIVATE_SUBNET_IP_RANGE: 10.7.0.0/24";
    let world = World::new(&format!("{CONFIG}\n{range}"), 1);
    let at = |ip: &str| service(&[80], &format!("private-ipv4={ip}"));
    let private = Some((NETWORK, "10.0.0.7".parse().unwrap()));
    world.add_balancer(sim::Balancer { private, ..sim::Balancer::new(50, "other") });
    world.converge(&at("10.0.0.9"), &[node(1)]);
    for (ip, expected) in [
        ("10.9.0.9", "no subnet"),
        ("10.0.0.1", "no subnet"),
        ("10.0.1.1", "server \"w1\""),
        ("10.0.0.7", "balancer \"other\""),
    ] {
        let shown = world.ensure(&at(ip), &[node(1)]);
        assert!(shown.warnings[0].message.contains(expected), "{shown:?}");
        assert_eq!((ips(&shown)[2], world.cloud.writes()), ("10.0.0.9", vec![]));
    }
    assert_eq!(ips(&world.converge(&at("10.0.0.8"), &[node(1)]))[2], "10.0.0.8");
}

#[test]
fn a_move_that_is_refused_after_all_is_undone_and_not_repeated_at_once() {
    let world = World::new(CONFIG, 1);
    world.converge(&service(&[80], "private-ipv4=10.0.0.9"), &[node(1)]);
    world.cloud.fail(Fault::new("attach_to_network", 422, "ip_not_available").times(1));
    let moved = service(&[80], "private-ipv4=10.0.0.8");
    let shown = world.converge(&moved, &[node(1)]);
    assert_eq!((ips(&shown)[2], reasons(&shown)), ("10.0.0.9", vec!["PrivateAddressUnchanged"]));
    world.host.advance(Duration::from_secs(3600));
    assert_eq!(ips(&world.converge(&moved, &[node(1)]))[2], "10.0.0.8");
}
