//! The chart's examples, on replies in the shapes that their APIs specify.

use super::*;

macro_rules! example {
    ($name:literal) => {{
        let values = include_str!(concat!("../../../../charts/wasm-ccm/examples/", $name, ".yaml"));
        plugin(&[values.split_once("config: |\n").unwrap().1])
    }};
}

/// Serves the second page to a request with this parameter, and the first to any other.
fn two_pages(first: Value, (key, value): (&'static str, &'static str), second: Value) -> FakeHost {
    let host = FakeHost::install();
    host.on_http(move |request| {
        let is_second = value_of(&request.query, key) == Some(value);
        Ok(Response::with_json(200, if is_second { &second } else { &first }))
    });
    host
}

/// Its provider ID, region, zone, type, power and addresses.
fn summary(plugin: &Inventory, name: &str) -> String {
    let machine = found(plugin, &Node::new(name));
    let topology = [&machine.region, &machine.zone, &machine.instance_type];
    let topology = topology.map(|value| value.as_deref().unwrap_or("-")).join(" ");
    let power = format!("{:?}", machine.power).replace("Power::", "");
    format!("{} {topology} {power} {}", machine.provider_id, addresses(&machine).join(","))
}

fn netbox() -> FakeHost {
    let device = |id: u32, name: Value, status: &str| {
        json!({"id": id, "name": name, "status": {"value": status, "label": "A label"},
            "site": {"id": 1, "name": "AMS 1", "slug": "ams-1"}, "rack": null, "tenant": null,
            "device_type": {"id": 1, "model": "R 650", "slug": "r650"},
            "primary_ip4": null, "primary_ip6": null})
    };
    let mut web = device(1, json!("Web-1"), "active");
    web["rack"] = json!({"id": 3, "name": "Row A/07"});
    web["tenant"] = json!({"id": 4, "name": "The Shop", "slug": "shop"});
    web["primary_ip4"] = json!({"id": 5, "address": "192.0.2.1/24"});
    web["primary_ip6"] = json!({"id": 6, "address": "2001:db8::1/64"});
    let next = "http://netbox:8080/api/dcim/devices/?limit=2&offset=2";
    let rest = [device(3, json!("db-1"), "offline"), device(4, json!("db-2"), "staged")];
    two_pages(
        json!({"count": 4, "next": next, "results": [web, device(2, Value::Null, "active")]}),
        ("offset", "2"),
        json!({"count": 4, "next": null, "results": rest}),
    )
}

#[test]
fn netbox_gives_racks_and_tenants() {
    let (_host, plugin) = (netbox(), example!("netbox"));
    let expected = ["example.com/rack=Row-A-07", "example.com/tenant=shop"];
    assert_eq!(labels(&plugin, "web-1").unwrap(), expected);
    assert_eq!(labels(&plugin, "db-1"), Ok(Vec::new()));
}

#[test]
fn netbox_describes_bare_metal() {
    let (_host, plugin) = (netbox(), example!("inventory"));
    assert_eq!(
        ["web-1", "db-1", "db-2"].map(|name| summary(&plugin, name)),
        [
            "netbox://1 - ams-1 r650 Running InternalIP=192.0.2.1,InternalIP=2001:db8::1",
            "netbox://3 - ams-1 r650 Stopped ",
            "netbox://4 - ams-1 r650 Unknown ",
        ]
    );
}

#[test]
fn digitalocean_describes_droplets() {
    let droplet = |id: u32, status: &str, networks: Value| {
        json!({"id": id, "name": format!("w{id}"), "status": status, "networks": networks,
            "size_slug": "s-2vcpu-4gb", "region": {"name": "Amsterdam 3", "slug": "ams3"}})
    };
    let ip = |kind: &str, address: &str| json!({"type": kind, "ip_address": address});
    let dual = json!({"v4": [ip("public", "192.0.2.1"), ip("private", "10.110.0.2")],
        "v6": [ip("public", "2001:0DB8:0000:0000:0000:0000:0000:0001")]});
    let off = droplet(2, "off", json!({"v4": [ip("private", "10.110.0.3")]}));
    let next = "https://api.digitalocean.com/v2/droplets?page=2&per_page=2";
    let _host = two_pages(
        json!({"droplets": [droplet(1, "active", dual), off], "meta": {"total": 3},
            "links": {"pages": {"next": next, "last": next}}}),
        ("page", "2"),
        json!({"droplets": [droplet(3, "new", json!({"v4": [], "v6": []}))], "meta": {"total": 3},
            "links": {}}),
    );
    assert_eq!(
        ["w1", "w2", "w3"].map(|name| summary(&example!("digitalocean"), name)),
        [
            "digitalocean://1 ams3 - s-2vcpu-4gb Running \
             InternalIP=10.110.0.2,ExternalIP=192.0.2.1,ExternalIP=2001:db8::1",
            "digitalocean://2 ams3 - s-2vcpu-4gb Stopped InternalIP=10.110.0.3",
            "digitalocean://3 ams3 - s-2vcpu-4gb Unknown ",
        ]
    );
}

#[test]
fn vultr_describes_instances() {
    let instance = |label: &str, power: &str, [main, internal, v6]: [&str; 3]| {
        json!({"id": format!("id-{label}"), "label": label, "region": "ams", "plan": "vc2-2c-4gb",
            "power_status": power, "main_ip": main, "internal_ip": internal, "v6_main_ip": v6})
    };
    let page = |instances: Value, next: &str| json!({"instances": instances, "meta": {"total": 3, "links": {"next": next, "prev": ""}}});
    let first = json!([
        instance("w1", "running", ["192.0.2.1", "10.1.96.3", "2001:db8::1"]),
        instance("w2", "stopped", ["192.0.2.2", "", ""]),
    ]);
    let pending = json!([instance("w3", "running", ["0.0.0.0", "", "::"])]);
    let _host = two_pages(page(first, "bmV4+A=="), ("cursor", "bmV4+A=="), page(pending, ""));
    assert_eq!(
        ["w1", "w2", "w3"].map(|name| summary(&example!("vultr"), name)),
        [
            "vultr://id-w1 ams - vc2-2c-4gb Running \
             InternalIP=10.1.96.3,ExternalIP=192.0.2.1,ExternalIP=2001:db8::1",
            "vultr://id-w2 ams - vc2-2c-4gb Stopped InternalIP=192.0.2.2,ExternalIP=192.0.2.2",
            "vultr://id-w3 ams - vc2-2c-4gb Running ",
        ]
    );
}
