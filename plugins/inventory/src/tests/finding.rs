//! Which record is a Node's, and what the Node gets from it.

use super::*;

const UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";
const ALL_KEYS: &str = "match: {name: 'record.?name', systemUUID: 'record.?uuid', \
    serial: 'record.?serial', address: 'record.?ips'}\n";

fn with_id(name: &str, id: &str) -> Node {
    Node { provider_id: Some(id.into()), ..Node::new(name) }
}

#[test]
fn each_key_matches_in_any_of_its_spellings() {
    let _host = serve(json!([
        {"id": 1, "rack": "name", "name": " Web-1 "},
        {"id": 2, "rack": "uuid", "uuid": UUID.to_uppercase()},
        {"id": 3, "rack": "serial", "serial": "ab12"},
        {"id": 4, "rack": "ip", "ips": ["10.0.0.4/24", "2001:DB8:0::4/64", null]},
        {"id": 5, "rack": "blank", "name": null, "serial": "", "ips": ["0.0.0.0"],
            "uuid": "00000000-0000-0000-0000-000000000000"},
    ]));
    let plugin = plugin(&[SOURCE, ALL_KEYS, RACKS]);
    let rack = |node: Node, serial: &str| {
        let facts = vec![("serialNumber".to_owned(), serial.to_owned())];
        let outcome = plugin.evaluate(&node, &Instance { facts, ..Instance::new("a://1") });
        outcome.ok().map(|mut outcome| outcome.labels.remove(0).1)
    };
    let uuid = |text: &str| Node { system_uuid: text.into(), ..Node::new("x") };
    let ip = |text: &str| Node { provided_ips: vec![text.into()], ..Node::new("x") };
    let addresses = vec![Address::new(AddressKind::InternalIp, "10.0.0.4")];
    for (node, serial, expected) in [
        (Node::new("web-1"), "", Some("name")),
        (uuid(UUID), "", Some("uuid")),
        (uuid("33221100-5544-7766-8899-aabbccddeeff"), "", Some("uuid")),
        (Node::new("x"), "AB12", Some("serial")),
        (ip("2001:db8::4"), "", Some("ip")),
        (Node { addresses, ..ip("2001:db8::4") }, "", Some("ip")),
        (Node::new("web-10"), "", None),
        (Node::new("ab12"), "", None),
        (ip("0.0.0.0"), "", None),
        (ip("10.0.0.5"), "", None),
        (uuid("00000000-0000-0000-0000-000000000000"), "", None),
    ] {
        assert_eq!(rack(node.clone(), serial).as_deref(), expected, "{node:?}");
    }
}

#[test]
fn two_records_for_one_node_are_an_error_that_names_both() {
    let _host = serve(json!([
        {"id": 1, "name": "a"}, {"id": 2, "name": "A", "retired": true},
        {"id": 3, "name": "b"}, {"id": 4, "uuid": UUID},
        {"id": 5, "name": "c"}, {"id": 5, "name": "d"},
        {"id": 6, "name": "e"},
    ]));
    let both = plugin(&[SOURCE, ALL_KEYS, PROVIDER]);
    let b = Node { system_uuid: UUID.into(), ..Node::new("b") };
    for (node, expected) in [
        (Node::new("a"), r#""1" (name a) and "2" (name a)"#),
        (b, r#""3" (name b) and "4" (systemUUID 00112233-"#),
        (Node::new("c"), r#""5" (name c) and "5" (name d)"#),
    ] {
        assert_fails(evaluate(&both, &node), expected);
        assert!(
            matches!(lookup(&both, &node), Verdict::Failed(it) if it.message.contains(expected))
        );
    }
    assert_eq!(found(&both, &Node::new("e")).provider_id, "cmdb://6");
    let filtered = plugin(&[SOURCE, ALL_KEYS, PROVIDER, "filter: '!has(record.retired)'"]);
    assert_eq!(found(&filtered, &Node::new("a")).provider_id, "cmdb://1");
}

#[test]
fn a_provider_id_decides_alone_and_a_missing_record_proves_nothing() {
    let (host, _) = serve(records(2).into());
    let plugin = plugin(&[SOURCE, BY_NAME, RACKS, PROVIDER]);
    assert_eq!(lookup(&plugin, &with_id("w0", "other://0")), Verdict::NotMine);
    assert!(host.http_requests().is_empty());

    assert_eq!(shown(&found(&plugin, &with_id("w0", "cmdb://1")).labels), ["rack=r1"]);
    assert_eq!(shown(&evaluate(&plugin, &with_id("w0", "cmdb://1")).unwrap().labels), ["rack=r1"]);
    for (node, wanted) in [(with_id("w0", "cmdb://7"), "id 7"), (Node::new("w7"), "name w7")] {
        let detail = format!("no record matches the {wanted}, among 2 records");
        assert_eq!(lookup(&plugin, &node), Verdict::not_seen(&detail));
        assert_eq!(evaluate(&plugin, &node), Err(detail));
    }
}

#[test]
fn an_odd_record_fails_only_its_own_node() {
    let _host = serve(json!([
        {"id": 0, "name": "good", "rack": {"name": "r1"}},
        {"id": 1, "name": "spaces", "rack": {"name": "Rack 1"}},
        {"id": 2, "name": "null", "rack": null},
        {"id": 3, "name": "lacking"},
        {"id": 4},
        {"name": "no-id"},
        7,
    ]));
    let racks = plugin(&[SOURCE, BY_NAME, "labels: {rack: record.rack.name}"]);
    assert_eq!(labels(&racks, "good").unwrap(), ["rack=r1"]);
    for (name, expected) in [
        ("spaces", "the record \"1\": line 5: `labels.rack`: `Rack 1` is not a valid value"),
        ("null", "write `.?FIELD`"),
        ("lacking", "there is no key `rack`"),
        ("no-id", "4 records and 3 unreadable (the record \"4\": line 4: `match.name`"),
    ] {
        assert_fails(labels(&racks, name), expected);
    }
    let misspelt = plugin(&[SOURCE, "match: {name: record.nmae}\n", "maxAge: 0s"]);
    assert_fails(labels(&misspelt, "good"), "no record can be read");
}

#[test]
fn a_config_of_the_first_release_keeps_its_meaning() {
    let (host, _) = serve(json!({"data": {"hosts": [
        {"key": 9007199254740993_u64, "name": "w1", "aliases": [], "uuid": null, "serial": "s1",
            "ip": "10.0.0.1/24", "public": ["2001:db8::1", ""], "live": true, "on": false,
            "rack": "Rack 7", "tenant": "shop", "site": "ams-1", "cores": 64, "note": null},
    ]}, "total": 1}));
    let plugin = plugin(&[include_str!("../../../../tests/frozen/inventory.yaml")]);
    host.option("roles", "instances,lifecycle,policy");
    let endpoint = plugin.setup().unwrap().endpoints.remove(0);
    let credential = Credential::header("x-api-key", "Key ", ["env:CMDB_TOKEN"]);
    let expected = Endpoint::new("inventory", ["https://cmdb.example/hosts/"]);
    assert_eq!(endpoint, expected.credential(credential).option("ca", "file:/etc/cmdb/ca.pem"));

    let machine = found(&plugin, &Node::new("w1"));
    assert_eq!(queries(&host), ["size=100&p=0"]);
    assert_eq!((&*machine.provider_id, machine.power), ("cmdb://9007199254740993", Power::Stopped));
    let topology = [&machine.zone, &machine.region, &machine.instance_type].map(Option::as_deref);
    assert_eq!(topology, [Some("ams-1"), Some("ams"), Some("c64")]);
    assert_eq!(
        addresses(&machine).join(" "),
        "InternalIP=10.0.0.1 ExternalIP=2001:db8::1 Hostname=w1 InternalDNS=w1.lan \
         ExternalDNS=w1.example"
    );
    assert_eq!(shown(&machine.facts), ["instanceID=9007199254740993", "cores=64"]);

    let outcome = evaluate(&plugin, &Node::new("w1")).unwrap();
    let expected = Outcome { facts: vec![("cores".into(), "64".into())], ..Outcome::default() }
        .label("example.com/rack", "Rack-7")
        .annotation("example.com/rack", "Rack 7")
        .taint_always(Taint::new("example.com/tenant", "shop", Effect::NoSchedule));
    assert_eq!(outcome, expected);
    assert_eq!((machine.labels, machine.annotations), (expected.labels, expected.annotations));
}
