use wasm_ccm_sdk::{
    Address, AddressKind, Balancer, Ensured, Ingress, LoadBalancers, Node, Port, Progress, Service,
};

use super::*;

const NAME: &str = "kube_service_kubernetes_shop_web";

/// A balancer that the OpenStack CCM has made for `service()`, with the members w1 and w2.
fn inherited() -> Value {
    let member = |n: u8| {
        json!({"id": format!("m{n}"), "name": format!("w{n}"), "address": format!("10.0.0.{n}"),
            "protocol_port": 30080, "admin_state_up": true, "backup": false, "weight": 5})
    };
    json!({
        "loadbalancers/lb": {"id": "lb", "name": NAME, "provider": "amphora", "tags": [NAME],
            "provisioning_status": "ACTIVE", "vip_address": "10.0.0.99", "vip_port_id": "vip",
            "listeners": [{"id": "l"}]},
        "listeners": [{"id": "l", "protocol": "TCP", "protocol_port": 80, "tags": [NAME],
            "default_pool_id": "p", "connection_limit": -1, "timeout_client_data": 50000,
            "timeout_member_connect": 5000, "timeout_member_data": 50000, "timeout_tcp_inspect": 0}],
        "pools/p": {"id": "p", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "session_persistence": null},
        "members": [member(1), member(2)],
        "floatingips": [{"id": "f", "floating_ip_address": "203.0.113.9", "port_id": "vip",
            "description": "Floating IP for Kubernetes external service shop/web from cluster kubernetes"}],
        "security-groups": [], "loadbalancers": [], "ports": [],
    })
}

fn service(annotations: &[(&str, &str)]) -> Service {
    let all = [("load-balancer-id", "lb")].into_iter().chain(annotations.iter().copied());
    let port = Port {
        name: String::new(),
        protocol: "TCP".into(),
        port: 80,
        node_port: 30080,
        app_protocol: None,
    };
    Service {
        annotations: all
            .map(|it| (format!("loadbalancer.openstack.org/{}", it.0), it.1.into()))
            .collect(),
        ports: vec![port],
        ingress: vec![Ingress { ip: Some("203.0.113.9".into()), hostname: None, proxy: false }],
        ..Service::new("shop", "web", "uid")
    }
}

fn nodes(numbers: &[u8]) -> Vec<Node> {
    let node = |n| Node {
        addresses: vec![Address::new(AddressKind::InternalIp, format!("10.0.0.{n}"))],
        ..Node::new(format!("w{n}"))
    };
    numbers.iter().map(node).collect()
}

fn ready(config: &str, service: &Service, nodes: &[Node]) -> Balancer {
    match plugin(config).ensure(service, nodes) {
        Ok(Ensured::Ready(balancer)) => balancer,
        other => panic!("{other:?}"),
    }
}

fn note<'a>(balancer: &'a Balancer, name: &str) -> &'a str {
    let found = balancer.warnings.iter().find(|it| it.reason == format!("wasm-ccm.io/{name}"));
    found.map_or("", |warning| &warning.message)
}

fn requests(host: &FakeHost) -> Vec<String> {
    writes(host).into_iter().map(|write| write.0).collect()
}

#[test]
fn a_member_leaves_by_a_label_only_if_the_host_lets_it_and_keeps_its_weight() {
    let host = cloud(inherited());
    let (service, mut nodes) = (service(&[("node-selector", "edge, zone=a")]), nodes(&[1, 2]));
    nodes[0].labels = vec![("edge".into(), "x".into()), ("zone".into(), "a".into())];
    let balancer = ready("", &service, &nodes);
    assert_eq!((note(&balancer, "unwanted"), note(&balancer, "node-labels")), ("w2", "edge,zone"));
    assert_eq!(writes(&host), []);

    nodes[1].facts.push(("may-leave".into(), "true".into()));
    ready("", &service, &nodes);
    let [(_, body)] = writes(&host).try_into().unwrap();
    let [member] = body["members"].as_array().unwrap().clone().try_into().unwrap();
    assert_eq!((&member["name"], &member["weight"]), (&json!("w1"), &json!(5)));
}

#[test]
fn source_ranges_that_cannot_be_kept_stop_all_but_the_members() {
    for (provider, range) in [("ovn", "192.0.2.0/24"), ("amphora", "2001:db8::/32")] {
        let mut replies = inherited();
        replies["loadbalancers/lb"]["provider"] = json!(provider);
        let (host, config) = (cloud(replies), format!("[LoadBalancer]\nlb-provider = {provider}"));
        let service =
            Service { source_ranges: vec![range.into()], ..service(&[("connection-limit", "9")]) };
        let balancer = ready(&config, &service, &nodes(&[1, 3]));
        assert!(note(&balancer, "refused").starts_with("SourceRangesUnsupported"));
        assert_eq!(requests(&host), ["PUT p/members"]);

        let new = Service { annotations: vec![], ingress: vec![], ..service };
        assert!(note(&ready(&config, &new, &nodes(&[1])), "refused").starts_with("SourceRanges"));
        assert_eq!(writes(&host).len(), 1);
    }
}

#[test]
fn members_follow_the_nodes_when_another_change_fails() {
    let host = cloud(inherited());
    // The reply to a new listener is of no use here.
    let mut service = service(&[]);
    service.ports.insert(0, Port { port: 443, ..service.ports[0].clone() });
    assert!(plugin("").ensure(&service, &nodes(&[3])).is_err());
    assert_eq!(requests(&host), ["POST lbaas/listeners", "PUT p/members"]);
}

#[test]
fn a_new_cluster_name_changes_nothing() {
    let host = cloud(inherited());
    host.option("cluster-name", "prod");
    assert_eq!(ready("", &service(&[]), &nodes(&[1, 2])).ingress, service(&[]).ingress);
    assert_eq!(writes(&host), []);
}

#[test]
fn a_proxied_service_is_not_bypassed_from_inside() {
    let mut replies = inherited();
    replies["pools/p"]["protocol"] = json!("PROXYV2");
    let _host = cloud(replies);
    let ingress = |config| {
        ready(config, &service(&[("proxy-protocol", "v2")]), &nodes(&[1, 2])).ingress.remove(0)
    };
    assert!(ingress("").proxy);
    let named = ingress("[LoadBalancer]\nenable-ingress-hostname = true");
    assert_eq!((named.ip, named.hostname.as_deref()), (None, Some("203.0.113.9.nip.io")));
}

#[test]
fn a_balancer_in_error_is_deleted_only_if_it_never_served() {
    let mut replies = inherited();
    replies["loadbalancers/lb"]["provisioning_status"] = json!("ERROR");
    replies["loadbalancers/lb"]["tags"] = json!([NAME, "service-uid=uid"]);
    replies["loadbalancers/lb"]["listeners"] = json!([]);
    replies["floatingips"] = json!([]);
    let host = cloud(replies);
    assert!(plugin("").ensure(&service(&[]), &[]).unwrap_err().message.contains("failover"));
    assert_eq!(writes(&host), []);
    plugin("").ensure(&Service { ingress: vec![], ..service(&[]) }, &[]).unwrap_err();
    assert_eq!(requests(&host), ["DELETE loadbalancers/lb"]);
}

#[test]
fn only_an_address_that_was_allocated_for_the_balancer_is_released() {
    let first_write = |description: Option<&str>, service: Service| {
        let mut replies = inherited();
        description.inspect(|text| replies["floatingips"][0]["description"] = json!(text));
        let host = cloud(replies);
        plugin("").delete(&service).unwrap();
        requests(&host).remove(0)
    };
    let brought = Service { requested_ip: Some("203.0.113.9".into()), ..service(&[]) };
    let anothers = "Floating IP for Kubernetes external service shop/old from cluster kubernetes";
    assert_eq!(first_write(None, service(&[])), "DELETE floatingips/f");
    assert_eq!(first_write(None, service(&[("keep-floatingip", "True")])), "PUT floatingips/f");
    assert_eq!(first_write(Some("ours for good"), service(&[])), "PUT floatingips/f");
    assert_eq!(first_write(Some(anothers), brought), "PUT floatingips/f");
    assert_eq!(first_write(Some(anothers), service(&[])), "PUT floatingips/f");
}

#[test]
fn an_address_that_one_service_keeps_outlives_the_last_user_of_a_shared_balancer() {
    let mut replies = inherited();
    replies["loadbalancers/lb"]["tags"] = json!([NAME, "kube_service_kubernetes_shop_second"]);
    let host = cloud(replies);
    plugin("").delete(&service(&[("keep-floatingip", "true")])).unwrap();
    let (request, body) = writes(&host).remove(0);
    assert_eq!((&*request, &body["floatingip"]["port_id"]), ("PUT floatingips/f", &json!("vip")));

    let mut replies = inherited();
    replies["floatingips"][0]["description"] = body["floatingip"]["description"].clone();
    let host = cloud(replies);
    plugin("").delete(&service(&[])).unwrap();
    assert_eq!(requests(&host).remove(0), "PUT floatingips/f");
}

#[test]
fn a_balancer_that_was_made_by_hand_or_is_only_named_outlives_the_service() {
    let mut replies = inherited();
    replies["loadbalancers/lb"]["name"] = json!("by-hand");
    let host = cloud(replies);
    assert_eq!(plugin("").delete(&service(&[])), Ok(Progress::Done));
    assert_eq!(requests(&host), ["DELETE pools/p", "DELETE listeners/l", "PUT loadbalancers/lb"]);

    let host = cloud(inherited());
    assert_eq!(
        plugin("").delete(&Service { name: "other".into(), ..service(&[]) }),
        Ok(Progress::Done)
    );
    assert_eq!(writes(&host), []);
}

#[test]
fn a_project_without_the_clusters_servers_neither_makes_nor_misses_a_balancer() {
    let host = cloud(json!({"loadbalancers": []}));
    let options = vec![("provider-ids".into(), format!("openstack:///{W1}"))];
    let service = Service { annotations: vec![], options, ..service(&[]) };
    let failures =
        [plugin("").ensure(&service, &[]).unwrap_err(), plugin("").delete(&service).unwrap_err()];
    assert!(failures.iter().all(|it| it.message.contains("none of this cluster's servers")));
    assert_eq!(writes(&host), []);
}

#[test]
fn without_octavia_only_a_service_that_was_never_served_can_go() {
    let host = FakeHost::install();
    let token = json!({"token": {"project": {"id": "p1"}, "catalog": []}});
    host.on_http(move |_| Ok(Response::with_json(200, &token)));
    assert_eq!(plugin("").delete(&Service::new("shop", "web", "uid")), Ok(Progress::Done));
    assert!(plugin("").delete(&service(&[])).unwrap_err().message.contains("no load-balancer"));
}
