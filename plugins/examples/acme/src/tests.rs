//! The provider against a scripted Acme, and the guide against the provider.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::{Value, json};
use wasm_ccm_sdk::http::Response;
use wasm_ccm_sdk::testing::FakeHost;
use wasm_ccm_sdk::*;

use crate::Acme;

/// Server 1 runs, 2 is off, 3 and 4 share a name, and 5 was deleted. Lists have one item a page.
fn cloud(routes: Vec<Value>) -> (FakeHost, Acme, Rc<RefCell<Vec<Value>>>) {
    let servers = [(1, "w1", "on"), (2, "w2", "off"), (3, "twin", "on"), (4, "twin", "on")].map(
        |(id, name, status)| json!({"id": id, "name": name, "status": status, "zone": "a", "ip": "10.0.0.1"}),
    );
    let (host, routes) = (FakeHost::install(), Rc::new(RefCell::new(routes)));
    let shared = routes.clone();
    host.config("url: https://api.acme.example/v1").on_http(move |request| {
        let mut routes = shared.borrow_mut();
        let page = |all: &[Value]| {
            let at: usize = value_of(&request.query, "cursor").unwrap().parse().unwrap_or(0);
            let next = (at + 1 < all.len()).then(|| (at + 1).to_string());
            (200, json!({"items": Vec::from_iter(all.get(at)), "next": next}))
        };
        let (status, body) = match (request.method.as_str(), request.path.as_str()) {
            ("GET", "servers") => page(&servers),
            ("GET", "routes") => page(&routes),
            ("GET", "deletions/5") => (200, json!({"server": 5})),
            ("GET", "deletions/6") => (200, json!({"status": "a proxy's page"})),
            ("POST", "routes") => {
                let mut route: Value = serde_json::from_slice(&request.body).unwrap();
                (route["id"], route["active"]) = (json!("new"), json!(false));
                routes.push(route);
                (202, json!({}))
            }
            ("DELETE", "routes/new") if routes.pop().is_some() => (200, json!({})),
            _ => (404, json!({})),
        };
        Ok(Response::with_json(status, &body))
    });
    (host, Acme::new("").unwrap(), routes)
}

fn node(id: u64) -> Node {
    let (provider_id, pod_cidrs) =
        (Some(format!("acme://{id}")), vec![format!("10.244.{id}.0/24")]);
    Node { provider_id, pod_cidrs, ..Node::new(format!("w{id}")) }
}

fn verdicts(acme: &Acme, nodes: &[Node]) -> Vec<String> {
    let summary = |verdict| match verdict {
        Verdict::Found(instance) => format!("{} {:?}", instance.provider_id, instance.power),
        Verdict::Absent(absence) => format!("absent {}", absence.complete),
        Verdict::Gone(_) => "gone".to_owned(),
        Verdict::NotMine => "not mine".to_owned(),
        Verdict::Failed(_) => "failed".to_owned(),
    };
    acme.lookup(&Query::new(Purpose::Describe), nodes).unwrap().into_iter().map(summary).collect()
}

#[test]
fn only_a_record_of_its_deletion_makes_a_server_gone() {
    let (host, acme, _) = cloud(vec![]);
    let nodes = [Node::new("w1"), node(2), Node::new("twin"), node(5), node(6), node(7)];
    let (running, stopped) = ("acme://1 Power::Running", "acme://2 Power::Stopped");
    let expected = [running, stopped, "failed", "gone", "absent false", "absent false"];
    assert_eq!(verdicts(&acme, &nodes), expected);

    host.on_http(|_| Ok(Response::with_json(404, &json!({}))));
    let foreign = Node { provider_id: Some("other://1".into()), ..Node::new("x") };
    assert_eq!(verdicts(&acme, &[node(5), foreign]), ["failed", "not mine"]);
}

#[test]
fn a_route_is_created_once_counts_when_active_and_can_be_deleted_twice() {
    let (_host, acme, routes) = cloud(vec![]);
    let wanted = [WantedRoute { node: node(1), destination: "10.244.1.0/24".into() }];
    for _ in 0..2 {
        assert!(matches!(acme.create_routes(&wanted)[..], [Ok(Progress::Pending(_))]));
    }
    assert_eq!(routes.borrow().len(), 1);
    assert_eq!(acme.list_routes(&[node(1)]).unwrap().routes, []);
    routes.borrow_mut()[0]["active"] = json!(true);
    assert_eq!(acme.create_routes(&wanted), [Ok(Progress::Done)]);
    let listed = acme.list_routes(&[node(1)]).unwrap().routes;
    assert_eq!(listed[0].target, Target::Node("w1".into()));
    for _ in 0..2 {
        assert_eq!(acme.delete_routes(&listed), [Ok(Progress::Done)]);
    }
    assert!(routes.borrow().is_empty());
}

#[test]
fn the_routes_of_other_clusters_and_projects_are_left_alone() {
    let route = |id: u64| json!({"id": "r", "destination": format!("10.244.{id}.0/24"), "server": id, "active": true});
    let (_host, acme, _) = cloud(vec![route(2), route(5)]);
    let targets = |nodes: &[Node]| {
        acme.list_routes(nodes).map(|it| Vec::from_iter(it.routes.into_iter().map(|it| it.target)))
    };
    assert_eq!(targets(&[node(1)]), Ok(vec![Target::Unknown, Target::Stray]));
    assert_eq!(targets(&[node(9)]).unwrap_err().kind, FailureKind::Unauthorized);
}

#[test]
fn the_guide_shows_this_very_code() {
    let guide = include_str!("../../../../docs/guides/new-provider.md").replace('\r', "");
    let blocks = guide.split("```rust\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let files = [
        include_str!("lib.rs"),
        include_str!("api.rs"),
        include_str!("instances.rs"),
        include_str!("routes.rs"),
    ];
    let shown = |file: &str| file.replace('\r', "").replace("\n#[cfg(test)]\nmod tests;\n", "");
    assert_eq!(Vec::from_iter(blocks), files.map(shown));
}
