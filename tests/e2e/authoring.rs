//! From `plugin new` to a label on a node, outside the checkout.

use std::fs;
use std::path::Path;
use std::time::Duration;

use http::Response;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixtures;
use crate::sandbox::server::Server;
use crate::support::*;
use crate::talos_cluster::{TALOS_GRANT, TalosCluster};

const TUTORIAL: &str = include_str!("../../docs/writing-plugins.md");
/// A first build downloads and compiles its toolchain's packages.
const BUILD_TIME: Duration = Duration::from_secs(20 * 60);
/// The provider template's config, as the chart renders it from values.
const HELM_CONFIG: &str = "tokenFrom: env:INVENTORY_TOKEN\nurl: https://inventory.example.com/v1\n";

/// The code blocks of one language under a heading of the tutorial.
fn blocks(heading: &str, language: &str) -> String {
    let section = TUTORIAL.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let blocks = section.split("```").skip(1).step_by(2);
    let text: String = blocks.filter_map(|block| block.strip_prefix(language)).collect();
    assert!(!text.is_empty(), "no {language} under {heading}");
    text
}

/// An author's shell in `directory`, with `wasm-ccm` on its PATH.
fn shell(directory: &TempDir, script: &str) -> Cmd {
    let binaries = Path::new(BINARY).parent().unwrap();
    // Keeps the SDK's dependencies between runs.
    let target = Path::new(fixtures::TARGET_DIR).join("authoring");
    Cmd::new("bash")
        .args(["-euo", "pipefail", "-c", &format!("PATH=$BINARIES:$PATH\n{script}")])
        .inherit_env()
        .env("BINARIES", binaries)
        .env("CARGO_TARGET_DIR", &target)
        .env("CARGO_BUILD_BUILD_DIR", &target)
        .env("DOCKER_CONFIG", directory.path())
        .env("KUBECACHEDIR", directory.path().join("kubectl-cache"))
        .current_dir(directory.path())
        .time_limit(BUILD_TIME)
}

#[tokio::test]
async fn the_tutorial_labels_an_existing_node_from_rust_python_and_javascript() {
    let (cluster, registry) = tokio::join!(TalosCluster::start(), Registry::start());
    let grants = blocks("Python and JavaScript", "yaml").replace("$REGISTRY", &registry.host());
    cluster.set_host_config(&format!("{TALOS_GRANT}{}", grants.replace("\ngrants:\n", ""))).await;
    cluster.apply_plugin("talos", "source: builtin:talos", "", None).await;
    let _host = cluster.host().host_config_map().start();
    cluster.register(cluster.boot("w1", |machine| machine.spot())).await;
    cluster.wait_open("w1").await;

    let home = TempDir::new().unwrap();
    let follow = |heading| {
        cluster.command(shell(&home, &blocks(heading, "sh"))).env("REGISTRY", registry.host()).ok()
    };
    let printed = follow("A policy in Rust").await;
    assert!(printed.contains("2 passed, 0 failed"), "{printed}");
    let node = cluster.wait_label("w1", "shop.example/capacity", "spot").await;
    assert_eq!(node.label("example.com/capacity"), None);

    let printed = follow("Python and JavaScript").await;
    assert_eq!(printed.matches("2 passed, 0 failed").count(), 2, "{printed}");
    cluster.wait_label("w1", "python.example/capacity", "spot").await;
    cluster.wait_label("w1", "js.example/capacity", "spot").await;

    let refusal = shell(&home, "wasm-ccm plugin pack py-labels").fails().await;
    assert!(refusal.contains("a ConfigMap holds 1 MiB"), "{refusal}");
    let inline =
        "wasm-ccm plugin pack js-labels | kubectl apply --server-side --dry-run=server -f -";
    let inline =
        cluster.command(shell(&home, &inline.replace("pack", "pack --name inline"))).run().await;
    assert!(inline.status.success() && inline.stderr.contains("add --server-side"), "{inline:?}");
}

#[tokio::test]
async fn a_providers_traffic_is_recorded_without_its_token_and_replayed() {
    let home = TempDir::new().unwrap();
    let printed = shell(&home, &blocks("A provider", "sh")).ok().await;
    assert!(printed.contains("3 passed, 0 failed"), "{printed}");
    assert!(printed.contains("env:INVENTORY_TOKEN"), "{printed}");

    let with_config = |command: &str, config: &str| {
        let script = format!("echo \"$CONFIG\" >config; wasm-ccm plugin {command} --config config");
        shell(&home, &script).env("CONFIG", config)
    };
    assert!(with_config("test my-cloud", HELM_CONFIG).ok().await.contains("3 passed, 0 failed"));
    let inspected = with_config("inspect my-cloud", "url: [a]").run().await;
    assert_eq!(inspected.status.code(), Some(1));
    assert!(inspected.stdout.contains("url: invalid type: sequence"), "{inspected:?}");

    let server = Server::start(|request| {
        let is_known =
            request.headers().get("authorization").is_some_and(|it| it == "Bearer hunter2");
        let status = if is_known { 200 } else { 401 };
        Response::builder().status(status).body(json!({"id": "m-1"}).to_string()).unwrap()
    })
    .await;
    let project = home.path().join("my-cloud");
    for file in ["config.json", "grant.yaml"] {
        let text = fs::read_to_string(project.join(file)).unwrap();
        fs::write(project.join(file), text.replace("https://inventory.example.com", &server.url))
            .unwrap();
    }
    let case = |node: &str, id: &str| {
        let expect = json!({"found": {"providerID": "inventory://m-1", "instanceID": id}});
        let case = json!({"name": "live", "node": {"metadata": {"name": node}}, "expect": expect});
        fs::write(project.join("live.yaml"), json!({"cases": [case]}).to_string()).unwrap();
    };
    let test =
        |flags| shell(&home, &format!("cd my-cloud; wasm-ccm plugin test -f live.yaml {flags}"));

    case("w1", "m-1");
    test("--record").env("INVENTORY_TOKEN", "hunter2").ok().await;
    assert!(!fs::read_to_string(project.join("live.traffic.json")).unwrap().contains("hunter2"));
    let results: Value = serde_json::from_str(&test("-o json").ok().await).unwrap();
    assert_eq!(results[0]["actual"]["found"]["providerID"], "inventory://m-1");
    assert_eq!(server.seen(), ["GET /v1/machines/w1"]);

    case("w1", "m-2");
    assert!(test("").fails().await.contains(r#"found.instanceID: expected "m-2", got "m-1""#));
    case("w2", "m-1");
    assert!(test("").fails().await.contains("no recorded reply to GET machines/w2"));
    fs::write(project.join("grant.yaml"), "roles: [instances]").unwrap();
    assert!(test("").fails().await.contains("in grant.yaml"));
}

#[tokio::test]
async fn rules_are_tested_and_packed_without_a_build() {
    let home = TempDir::new().unwrap();
    assert!(shell(&home, &blocks("Test files", "sh")).ok().await.contains("1 passed, 0 failed"));

    let packed = shell(&home, "wasm-ccm plugin pack web-role -o json").ok().await;
    let packed: Value = serde_json::from_str(&packed).unwrap();
    assert_eq!(packed["data"]["plugin.yaml"], "source: builtin:rules\n");
    assert_eq!(packed["binaryData"], Value::Null);

    let inspect = "wasm-ccm plugin inspect web-role";
    shell(&home, inspect).ok().await;
    let broken = format!("echo 'transformations: 1' >broken; {inspect} --config broken -o json");
    let inspected = shell(&home, &broken).run().await;
    assert_eq!(inspected.status.code(), Some(1));
    assert!(serde_json::from_str::<Value>(&inspected.stdout).unwrap()["configError"].is_string());

    let ungranted =
        shell(&home, "rm web-role/grant.yaml; wasm-ccm plugin test web-role").fails().await;
    assert!(ungranted.contains("is not granted"), "{ungranted}");
    let taken = shell(&home, "wasm-ccm plugin new web-role").fails().await;
    assert!(taken.contains("is not empty"), "{taken}");
}

/// Appended to the Python template: each lookup first looks for what WASI could give it.
const WASI_PROBE: &str = r#"
import os, socket, sys

def refused(attempt):
    try:
        attempt()
    except OSError:
        return True
    return False

plain_find = find

def find(node):
    print("no files:", refused(lambda: os.listdir("/")), flush=True)
    print("no sockets:", refused(socket.socket), file=sys.stderr, flush=True)
    print("no variables:", "BINARIES" not in os.environ, flush=True)
    return plain_find(node)
"#;

#[tokio::test]
async fn the_other_provider_templates_pass_their_tests_and_get_nothing_from_wasi() {
    let home = TempDir::new().unwrap();
    let script = r#"
        for language in python js; do wasm-ccm plugin new "$language" --role provider --lang "$language"; done
        echo "$PROBE" >> python/app.py
        for project in python js; do rm "$project/config.json"; echo "$CONFIG" > "$project/config.yaml"; done
        for project in python js; do wasm-ccm plugin build "$project"; wasm-ccm plugin test "$project" 2>&1; done
    "#;
    let printed =
        shell(&home, script).env("PROBE", WASI_PROBE).env("CONFIG", HELM_CONFIG).ok().await;
    assert_eq!(printed.matches("3 passed, 0 failed").count(), 2, "{printed}");
    for line in ["no files: True", "no sockets: True", "no variables: True"] {
        assert!(printed.contains(line), "{printed}");
    }
    for project in ["python", "js"] {
        fs::write(home.path().join(project).join("config.yaml"), "url: a\nurl: b\n").unwrap();
        let inspected = shell(&home, &format!("wasm-ccm plugin inspect {project}")).run().await;
        assert_eq!(inspected.status.code(), Some(1));
        assert!(inspected.stdout.contains("line 2: `url` is set twice"), "{inspected:?}");
    }
}
