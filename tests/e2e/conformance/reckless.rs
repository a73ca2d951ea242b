//! The commands on a plugin that breaks every rule, with the test files of `tests/frozen`.

use std::fs;

use http::Response;
use serde_json::{Value, json};
use wasm_ccm_contract::Code;

use super::command::{Project, rules_with};
use crate::fixtures;
use crate::sandbox::server::Server;
use crate::support::repository;

const MANUAL: &str = include_str!("../../../docs/conformance.md");
const GRANT: &str = "roles: [policy, instances, lifecycle, routes, load-balancers]\nurls: ['*']\n";

fn frozen(name: &str) -> String {
    fs::read_to_string(repository().join("tests/frozen/plugin-tests").join(name)).unwrap()
}

async fn project(cloud: &Server, files: &[&str]) -> Project {
    let component = fixtures::component("reckless").await;
    let project = Project::new(&Code::new(component.clone()).unwrap(), GRANT).await;
    project.write("plugin.wasm", component);
    project.write("config", &cloud.url);
    files.iter().for_each(|name| project.write(&format!("tests/{name}"), frozen(name)));
    project
}

/// Takes every change, and forgets it.
async fn cloud() -> Server {
    Server::start(|request| {
        let body = match request.uri().to_string().as_str() {
            _ if request.method() != "GET" => json!({}),
            "/rack" => json!({"name": "r1"}),
            "/servers?page=1" => json!({"servers": ["w1"], "next": 2}),
            "/servers?page=2" => json!({"servers": ["w2"]}),
            "/routes" => json!({"routes": [
                {"id": "r1", "to": "10.244.1.0/24", "via": "w1"},
                {"id": "r9", "to": "10.244.9.0/24", "via": "w9"},
                {"id": "r0", "to": "10.9.0.0/16", "via": "vpn"},
            ]}),
            _ => json!({"ip": "192.0.2.7"}),
        };
        Response::new(body.to_string())
    })
    .await
}

#[tokio::test]
async fn frozen_test_files_pass_and_a_change_that_is_not_expected_fails() {
    let cloud = cloud().await;
    let files = ["nodes.yaml", "nodes.traffic.json", "calls.yaml", "calls.traffic.json"];
    let project = project(&cloud, &files).await;
    assert!(project.command("test").ok().await.contains("9 passed, 0 failed"));

    let cases = frozen("calls.yaml").replace("via: w2", "via: w1");
    project.write("tests/calls.yaml", cases.replace("[{method: DELETE, path: routes/r9}]", "[]"));
    let printed = project.command("test").fails().await;
    assert!(printed.contains("7 passed, 2 failed"), "{printed}");
    assert!(
        printed.contains(r#"changes[0]: expected nothing, got {"method":"DELETE""#),
        "{printed}"
    );
    assert_eq!(cloud.seen(), Vec::<String>::new());
}

#[tokio::test]
async fn a_reckless_plugin_breaks_every_rule_and_changes_its_cloud_only_when_allowed() {
    let cloud = cloud().await;
    let project = project(&cloud, &["nodes.yaml", "calls.yaml"]).await;
    let boss = json!({"name": "boss", "node": {"metadata": {"name": "boss"}}, "expect": {}});
    project.write("tests/boss.yaml", json!({"cases": [boss]}).to_string());

    for command in ["test --record", "conformance --record"] {
        let refusal = project.command(command).fails().await;
        assert!(refusal.contains("a route is created: recording this case changes"), "{refusal}");
    }
    assert_eq!(cloud.seen(), Vec::<String>::new());

    let recorded = project.command("conformance --record --allow-changes -o json").run().await;
    let seen = cloud.seen();
    let changes = seen.iter().filter(|request| !request.starts_with("GET "));
    let changes: Vec<_> =
        changes.map(|it| it.split(['/', '?']).take(2).collect::<String>()).collect();
    // The last is the repeat. Neither a fault nor a call that may only read adds one.
    let balancer = "DELETE balancers";
    assert_eq!(changes, ["POST routes", "DELETE routes", "PUT balancers", balancer, balancer]);

    let replayed = project.command("conformance -o json").run().await;
    assert_eq!((recorded.status.code(), replayed.status.code()), (Some(1), Some(1)));
    assert_eq!(recorded.stdout, replayed.stdout);
    let documented = MANUAL.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    assert_eq!(rules_with("failed", &replayed.stdout), documented.collect::<Vec<_>>());
    assert_eq!(rules_with("passed", &replayed.stdout), Vec::<String>::new());

    let report: Value = serde_json::from_str(&replayed.stdout).unwrap();
    for (rule, case, words) in [
        ("no-false-gone", "w1 is found", "an empty list"),
        ("whole-answers", "a rack", "example.com/rack"),
        ("no-false-stray", "routes are listed", "status 503"),
        ("no-false-stray", "routes are listed", "an empty list"),
        ("no-blind-change", "a balancer is ensured", "half a reply"),
        ("no-false-done", "a route is created", "POST routes"),
        ("no-false-done", "a route is deleted", "DELETE routes/r9"),
        ("no-false-done", "a balancer is ensured", "PUT balancers"),
        ("no-false-done", "a balancer is deleted by its record", "no reply"),
        ("idempotent", "a route is created", "0 routes of 10.244.2.0/24"),
        ("idempotent", "a route is deleted", "still listed"),
        ("idempotent", "a balancer is ensured", "although all matches"),
    ] {
        let found =
            report["rules"].as_array().unwrap().iter().find(|it| it["rule"] == rule).unwrap();
        let fits = |it: &Value| it["case"] == case && it.to_string().contains(words);
        assert!(found["violations"].as_array().unwrap().iter().any(fits), "{words}: {found:#}");
    }
    let text = project.command("conformance").fails().await;
    assert!(text.contains("FAIL endless-list") && text.contains("Fix: Fail when a page"), "{text}");
    assert_eq!(cloud.seen(), seen);
}
