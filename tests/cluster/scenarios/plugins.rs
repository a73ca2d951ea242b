//! The templates of `plugin new`, compiled and run by pods with a memory limit and a read-only root.

use serde_json::json;
use wasm_ccm_harness::{NodeView, Registry};

use super::{chart, pods};
use crate::cluster::Cluster;
use crate::machine::Hardware;
use crate::steps::step;

/// What `docs/limits.md` advises for a host that loads Python plugins.
const MEMORY_LIMIT: &str = "640Mi";

pub async fn are_applied_swapped_and_rolled_back(cluster: &Cluster<'_>) {
    let registry = Registry::start().await;
    let values = json!({
        "resources": {"limits": {"memory": MEMORY_LIMIT}},
        "plugins": {"python-labels": {"grant": {"registries": [registry.host()]}}},
    });
    let upgrade = cluster.release("upgrade", Some(&chart())).arg("--values=-");
    upgrade.stdin(values.to_string()).ok().await;
    let pods = cluster.host_pods().await;
    for pod in &pods {
        let container = &json!(pod.spec)["containers"][0];
        assert_eq!(container["resources"]["limits"]["memory"], MEMORY_LIMIT);
        assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    }

    exercise(cluster, "rust", "").await;
    let push = format!("wasm-ccm plugin push \"$CODE\" oci://{}/python-labels", registry.host());
    let code = cluster.artifacts.plugin("python").join("plugin.wasm");
    let source = cluster.shell(&push).env("CODE", code).ok().await;
    exercise(cluster, "python", &format!("--source {}", source.trim())).await;

    let after = cluster.host_pods().await;
    assert!(after.iter().map(|it| &it.metadata.uid).eq(pods.iter().map(|it| &it.metadata.uid)));
    pods::assert_never_restarted(&after);
}

async fn exercise(cluster: &Cluster<'_>, language: &str, pack_flags: &str) {
    let apply = async |version: &str| {
        let config = json!({"domain": format!("{version}.{language}.example")});
        let script = format!(
            r#"echo '{config}' >"$PROJECT/config.json"
            wasm-ccm plugin pack "$PROJECT" {pack_flags} | kubectl apply -f -"#
        );
        cluster.shell(&script).env("PROJECT", cluster.artifacts.plugin(language)).ok().await;
    };
    let wait_for = async |version: &str, instead_of: &str| {
        let [new, old] =
            [version, instead_of].map(|it| format!("{it}.{language}.example/capacity"));
        for node in [Hardware::control_plane(), Hardware::worker(1)] {
            let what = format!("{new} in place of {old}");
            cluster
                .wait_node(&node.name, &what, |node| {
                    (node.label(&new), node.label(&old)) == (Some("on-demand"), None)
                })
                .await;
        }
    };

    apply("first").await;
    wait_for("first", "second").await;
    apply("second").await;
    wait_for("second", "first").await;
    cluster.shell(&format!("wasm-ccm plugin rollback {language}-labels")).ok().await;
    wait_for("first", "second").await;
    step(&format!("The {language} template was applied, swapped and rolled back"));
}
