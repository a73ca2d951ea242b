use wasm_ccm_sdk::{Instance, Instances, Node, Purpose, Query, Verdict, clock};

use super::*;

const W2: &str = "22222222-2222-4222-8222-222222222222";

fn server(id: &str, name: &str) -> Value {
    json!({"id": id, "name": name, "status": "ACTIVE", "flavor": {"original_name": "small"},
        "metadata": {}, "addresses": {}, "accessIPv4": "", "accessIPv6": ""})
}

fn node(provider_id: &str) -> Node {
    Node { provider_id: Some(provider_id.into()), ..Node::new("w1") }
}

fn verdict(config: &str, node: Node) -> Verdict {
    plugin(config).lookup(&Query::new(Purpose::Describe), &[node]).unwrap().remove(0)
}

fn found(config: &str) -> Instance {
    match verdict(config, node(&format!("openstack:///{W1}"))) {
        Verdict::Found(instance) => instance,
        other => panic!("{other:?}"),
    }
}

fn failure(verdict: Verdict) -> String {
    let Verdict::Failed(failure) = verdict else { panic!("{verdict:?}") };
    failure.message
}

#[test]
fn addresses_follow_the_networking_section() {
    let fixed = |ip: &str| json!({"addr": ip, "OS-EXT-IPS:type": "fixed"});
    let mut server = server(W1, "w1");
    server["metadata"]["hostname"] = json!("w1.test");
    server["addresses"] = json!({"a": [fixed("10.0.0.1"), {"addr": "203.0.113.1", "OS-EXT-IPS:type": "floating"}],
        "b": [fixed("10.1.0.1"), fixed("fd00::1")]});
    let port =
        |ip, status| json!({"status": status, "fixed_ips": [{"ip_address": ip, "subnet_id": "s"}]});
    let ports = [port("10.0.0.1", "DOWN"), port("10.1.0.1", "ACTIVE")];
    let _host = cloud(json!({format!("servers/{W1}"): server, "ports": ports}));
    for (keys, wanted) in [
        ("", "I 10.1.0.1, H w1.test, I 10.0.0.1, E 203.0.113.1, I fd00::1"),
        ("ipv6-support-disabled", "I 10.1.0.1, H w1.test, I 10.0.0.1, E 203.0.113.1"),
        ("internal-network-name = a", "H w1.test, I 10.0.0.1, E 203.0.113.1"),
        ("public-network-name = b", "H w1.test, I 10.0.0.1, E 203.0.113.1, E 10.1.0.1, E fd00::1"),
        (
            "address-sort-order = fd00::/8, 10.0.0.0/8",
            "I fd00::1, I 10.0.0.1, I 10.1.0.1, H w1.test, E 203.0.113.1",
        ),
    ] {
        let addresses = found(&format!("[Networking]\n{keys}")).addresses;
        let short = addresses.iter().map(|it| {
            let kind = format!("{:?}", it.kind);
            format!("{} {}", &kind.trim_start_matches("AddressKind::")[..1], it.value)
        });
        assert_eq!(short.collect::<Vec<_>>().join(", "), wanted, "{keys}");
    }
}

#[test]
fn a_trunks_subports_give_addresses() {
    let host = FakeHost::install();
    host.on_http(|request| {
        let reply = match request.path.rsplit('/').next().unwrap() {
            "tokens" => token(),
            W1 => json!({"server": server(W1, "w1")}),
            "vlan" => json!({"network": {"name": "storage"}}),
            _ if request.query.contains(&("id".into(), "sub".into())) => {
                let fixed = json!([{"ip_address": "10.9.0.1", "subnet_id": "s"}]);
                json!({"ports": [{"network_id": "vlan", "fixed_ips": fixed}]})
            }
            _ => json!({"ports": [{"trunk_details": {"sub_ports": [{"port_id": "sub"}]}}]}),
        };
        Ok(Response::with_json(200, &reply))
    });
    assert_eq!(found("").addresses[0].value, "10.9.0.1");
    assert_eq!(found("[Networking]\ninternal-network-name = nodes").addresses, []);
}

#[test]
fn names_that_no_label_can_hold_are_replaced() {
    let mut server = server(W1, "w1");
    server["flavor"]["original_name"] = json!("2 cores");
    server["OS-EXT-AZ:availability_zone"] = json!(" Hall 1 / Row 2.");
    let flavors = json!([{"id": "1", "name": "small"}, {"id": "42", "name": "2 cores"}]);
    let _host = cloud(json!({format!("servers/{W1}"): server, "ports": [], "flavors": flavors}));
    let Instance { zone, instance_type, .. } = found("");
    assert_eq!((zone.as_deref(), instance_type.as_deref()), (Some("Hall-1-Row-2"), Some("42")));
}

#[test]
fn only_a_recorded_deletion_is_proof() {
    let with_actions = |actions: Value| {
        let _host =
            cloud(json!({"os-instance-actions": actions, "servers/detail": [server(W2, "w1")]}));
        verdict("", node(&format!("openstack:///{W1}")))
    };
    assert!(matches!(with_actions(json!([{"action": "delete"}])), Verdict::Gone(_)));
    assert!(
        matches!(with_actions(json!([{"action": "create"}])), Verdict::Absent(it) if !it.complete)
    );
}

#[test]
fn a_server_that_the_list_leaves_out_is_asked_for() {
    let _host = cloud(json!({"servers/detail": [], format!("servers/{W1}"): server(W1, "w1"),
        "os-instance-actions": [{"action": "delete"}]}));
    let nodes = vec![node(&format!("openstack:///{W1}")); 5];
    let verdicts = plugin("").lookup(&Query::new(Purpose::Lifecycle), &nodes).unwrap();
    assert!(verdicts.iter().all(|it| matches!(it, Verdict::Found(_))), "{verdicts:?}");
}

#[test]
fn an_id_that_is_malformed_or_of_another_region_is_never_sent() {
    let host = cloud(json!({}));
    assert!(failure(verdict("", node(&format!("openstack://south/{W1}")))).contains("south"));
    assert!(failure(verdict("", node("openstack:///detail"))).contains("openstack:///UUID"));
    assert_eq!(verdict("", node("hcloud://1")), Verdict::NotMine);
    assert_eq!(host.http_requests().len(), 1);
}

#[test]
fn a_name_must_be_exact_and_one_servers_alone() {
    let _host =
        cloud(json!({"servers/detail": [server(W1, "w1"), server(W2, "W1"), server(W2, "a-b")]}));
    assert!(failure(verdict("", Node::new("w1"))).contains("both named"));
    assert!(matches!(verdict("", Node::new("a.b")), Verdict::Absent(_)));
}

#[test]
fn a_list_from_before_the_node_does_not_name_its_server() {
    let host = cloud(json!({"servers/detail": [server(W1, "w1")]}));
    let query = Query { max_age_ms: 60_000, ..Query::new(Purpose::Lifecycle) };
    plugin("").lookup(&query, &vec![Node::new("w1"); 5]).unwrap();
    host.advance(std::time::Duration::from_secs(10));
    host.on_http(|_| Ok(Response::with_json(200, &json!({"servers": [server(W2, "w1")]}))));
    let reborn = Node { created_ms: clock::now_ms(), ..Node::new("w1") };
    let verdicts = plugin("").lookup(&query, &[reborn]).unwrap();
    assert!(matches!(&verdicts[0], Verdict::Found(it) if it.provider_id.ends_with(W2)));
}
