//! Runs the commands of `docs/changes.md`, and compares what they print.

use std::path::Path;

use regex::Regex;
use wasm_ccm_sim::talos::Kind;

use super::*;
use crate::talos_cluster::TalosCluster;

const FIRST_VERSION: &str = "
plugins:
  racks:
    source: builtin:rules
    config: {transformations: [{when: has(instance.tags.rack), labels: {example.com/rack: {cel: instance.tags.rack}}}]}
";

#[tokio::test]
async fn the_manual_s_change_in_production_works_as_printed() {
    let page = std::fs::read_to_string(repository().join("docs/changes.md")).unwrap();
    let cluster = TalosCluster::start().await;
    std::os::unix::fs::symlink(repository().join("charts"), cluster.dir().join("charts")).unwrap();
    // The provider comes by flag, since no kubelet runs the chart's pod here.
    cluster.write_file("values.yaml", "provider: none");
    cluster.write_file("racks.yaml", FIRST_VERSION);
    let folder = Path::new(BINARY).parent().unwrap();
    let shell = |line: &str| {
        let script = format!("PATH=$0:$PATH; {line}");
        let shell = tool("bash").args(["-o", "pipefail", "-c", &script]).arg(folder);
        cluster.command(shell.current_dir(cluster.dir()))
    };
    shell("helm install wasm-ccm charts/wasm-ccm -n kube-system -f values.yaml -f racks.yaml")
        .ok()
        .await;
    let flags = ["--state-namespace=wasm-ccm-state", "--node-status-update-frequency=1s"];
    let _host = cluster.host().cloud("talos", "").host_config_map().args(flags).start();
    let names: Vec<_> = (0..NODES).map(|index| format!("w{index}")).collect();
    for name in &names {
        cluster.register(cluster.boot(name, |machine| machine.tag("rack", "r1"))).await;
        cluster.wait_label(name, "example.com/rack", "r1").await;
    }
    let removal =
        "helm template wasm-ccm charts/wasm-ccm -n kube-system -f values.yaml | wasm-ccm plan -f -";
    let plan = shell(removal).ok().await;
    assert!(
        plan.contains("racks would be removed") && plan.contains("- label example.com/rack = r1"),
        "{plan}"
    );
    cluster
        .write_file("racks.yaml", page.split("```").nth(1).unwrap().strip_prefix("yaml").unwrap());

    let (version, id) = (Regex::new("[0-9a-f]{12}").unwrap(), Regex::new("[0-9a-f]{8}-6").unwrap());
    let general =
        |text: &str| id.replace_all(&version.replace_all(text, "VERSION"), "ID").into_owned();
    let wait_tainted = async |count| {
        eventually(&format!("{count} tainted Nodes"), async || {
            let nodes = cluster.nodes().list(&Default::default()).await.unwrap();
            nodes.iter().filter(|node| node.taint("example.com/no-rack").is_some()).count() == count
        })
        .await
    };
    let blocks = page.split("```").filter_map(|block| block.strip_prefix("console"));
    let (mut held, mut commands) = (String::new(), 0);
    for step in blocks.flat_map(|block| block.split("\n$ ").skip(1)) {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        let run = async || {
            let printed = shell(&id.replace(command, &held)).ok().await;
            let is_as_printed =
                general(expected).lines().all(|line| general(&printed).contains(line));
            if is_as_printed { Ok(printed) } else { Err(printed) }
        };
        if command.ends_with("plugin list") {
            wait_until_promotion_is_over(&cluster, &names).await;
            names
                .iter()
                .for_each(|name| cluster.talos.update(name, |it| it.metadata_mut().tags.clear()));
            held = id.find(&eventually(command, &run).await).unwrap().as_str().to_owned();
            wait_tainted(QUARTER).await;
        } else if let Err(printed) = run().await {
            panic!("{command} printed:\n{printed}");
        } else if command.contains("approve") {
            wait_tainted(NODES).await;
        }
        commands += 1;
    }
    assert_eq!(commands, 10);
    wait_tainted(0).await;
}

/// A fact that changes while an edit is on its way to a Node counts as part of the edit.
async fn wait_until_promotion_is_over(cluster: &TalosCluster, nodes: &[String]) {
    for node in nodes {
        cluster.wait_label(node, "example.com/placed", "true").await;
    }
    cluster.talos.clear_requests();
    let refreshes = |node: &String| {
        let requests = cluster.talos.requests().into_iter();
        let of_node = requests.filter(|it| it.machine.as_ref() == Some(node));
        of_node.filter(|it| it.kind == Some(Kind::PlatformMetadata)).count()
    };
    eventually("three refreshes", async || nodes.iter().all(|node| refreshes(node) >= 3)).await;
}
