//! Whose keys are whose: beside a kubelet, another install, another controller and a restart.

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Api, Patch};

use super::*;
use crate::talos_cluster::TalosCluster;

const MANAGED: &str = "wasm-ccm.io/managed";

#[tokio::test]
async fn a_kubelet_cannot_have_a_taint_removed_and_a_removed_rule_strands_none() {
    const RESTRICTED: &str = "node-restriction.kubernetes.io/secure";
    const ROLE: &str = "node-role.kubernetes.io/web";
    let cluster = TalosCluster::start().await;
    let start = |config: &str| {
        cluster.host().cloud("talos", config).host_config("nodes: {removalGrace: 100ms}").start()
    };
    let rules = format!(
        "{}- when: 'false'\n  taints: {{dedicated: NoSchedule}}\n  labels: {{{RESTRICTED}: x}}\n",
        rule(&format!("taints: {{web: NoSchedule}}\n  labels: {{{ROLE}: ''}}"))
    );
    let host = start(&rules);
    for name in ["w1", "w2", "w3"] {
        cluster.join_and_open(name).await;
    }
    cluster.kubectl().args(["taint", "node", "w1", "dedicated=db:NoSchedule"]).ok().await;
    cluster.kubectl().args(["label", "node", "w1", &format!("{RESTRICTED}=yes")]).ok().await;
    let forged =
        json!({"transformations": {"labels": [RESTRICTED], "taints": ["dedicated:NoSchedule"]}})
            .to_string();
    let own = Api::<Node>::all(cluster.kubelet("w1").client().await);
    let patch = Patch::Merge(json!({"metadata": {"annotations": {MANAGED: forged}}}));
    own.patch("w1", &Default::default(), &patch).await.unwrap();
    let is_mended = |node: &Node| node.annotation(MANAGED) != Some(&forged);
    let node = cluster.wait_node("w1", "the record to be mended", is_mended).await;
    assert!(node.taint("dedicated").is_some() && node.label(RESTRICTED).is_some(), "{node:?}");
    let seal = Patch::Merge(
        json!({"metadata": {"labels": {"wasm-ccm.node-restriction.kubernetes.io/managed": "0"}}}),
    );
    assert!(own.patch("w1", &Default::default(), &seal).await.is_err());

    host.terminate().await;

    // Nor where the rules' name has a ConfigMap, and a status from a host that wrote no seals.
    cluster.apply_plugin("transformations", RULES, &rules, None).await;
    for command in [
        "create configmap transformations.wasm-ccm-status",
        "label configmap transformations.wasm-ccm-status wasm-ccm.io/kind=status",
    ] {
        cluster.kubectl().args(command.split(' ')).args(["-n", NAMESPACE]).ok().await;
    }
    own.patch("w1", &Default::default(), &patch).await.unwrap();
    let host = cluster
        .host()
        .cloud("talos", &rules)
        .arg(format!("--plugin-namespace={NAMESPACE}"))
        .start();
    let node = cluster.wait_node("w1", "the record to be mended", is_mended).await;
    assert!(node.taint("dedicated").is_some() && node.label(RESTRICTED).is_some(), "{node:?}");

    host.terminate().await;

    // Nor if the file gains its rules after the start, while the host stands by.
    let set_holder = async |holder: &str| {
        let spec = json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": 3600}});
        let (leases, spec) = (cluster.api::<Lease>(), Patch::Merge(spec));
        leases.patch("cloud-controller-manager", &Default::default(), &spec).await.unwrap();
    };
    set_holder("another").await;
    own.patch("w1", &Default::default(), &patch).await.unwrap();
    let file = cluster.write_file("cloud-config", "");
    let flags =
        [format!("--cloud-config={}", file.display()), format!("--plugin-namespace={NAMESPACE}")];
    let host = cluster.host().cloud("talos", "").args(flags).start();
    host.wait_log("standing by").await;
    cluster.write_file("cloud-config", &rules);
    eventually("the file's rules to displace the ConfigMap's", async || {
        let edited = format!("{rules}# {}", fastrand::u64(..));
        cluster.apply_plugin("transformations", RULES, &edited, None).await;
        host.logs().contains("the ConfigMap transformations is ignored")
    })
    .await;
    set_holder("").await;
    let node = cluster.wait_node("w1", "the record to be mended", is_mended).await;
    assert!(node.taint("dedicated").is_some() && node.label(RESTRICTED).is_some(), "{node:?}");

    host.terminate().await;
    let _host = start("");
    for name in ["w1", "w2", "w3"] {
        let is_clean = |node: &Node| node.taint("web").is_none() && node.label(ROLE).is_none();
        cluster.wait_node(name, "the removed rule's keys to go", is_clean).await;
    }
    assert!(cluster.node("w1").await.taint("dedicated").is_some());
}

#[tokio::test]
async fn two_installs_leave_each_other_alone_and_say_so_once() {
    let cluster = TalosCluster::on(ControlPlane::builder().audit().start().await).await;
    cluster.apply_plugin("shared", RULES, &rule("labels: {shared: x}"), None).await;
    let start = |name: &str, plugins: &str| {
        let host =
            cluster.host().cloud("talos", plugins).host_config("nodes: {removalGrace: 100ms}");
        let flags = [
            format!("--leader-elect-resource-name={name}"),
            format!("--plugin-namespace={NAMESPACE}"),
        ];
        host.args(flags).arg("--node-status-update-frequency=1s").start()
    };
    let hosts =
        [start("one", &rule("labels: {one: x}")), start("two", "global: {clusterName: two}")];
    let has_said = |host: &Host| host.logs().contains("another install of wasm-ccm runs a plugin");
    eventually("one to notice the other", async || hosts.iter().any(has_said)).await;
    cluster.join("w1").await;
    cluster.wait_label("w1", "one", "x").await;
    cluster.wait_label("w1", "shared", "x").await;
    cluster.wait_event("w1", "OtherInstall", "leaves the other's keys alone").await;

    let writes = || {
        let is_fought_over = |it: &&AuditEntry| ["nodes", "configmaps"].contains(&&*it.resource);
        cluster.audit().iter().filter(|it| it.is_write()).filter(is_fought_over).count()
    };
    eventually("five refreshes of both without a write", async || {
        let (before, asked) = (writes(), cluster.talos.requests().len());
        eventually("refreshes", async || cluster.talos.requests().len() > asked + 40).await;
        writes() == before
    })
    .await;
    assert_eq!(cluster.node("w1").await.label("one"), Some("x"));
    for host in &hosts {
        assert!(host.logs().matches("manages this Node too").count() <= 1);
    }
}

#[tokio::test]
async fn a_contradiction_is_asked_about_afresh_and_a_fight_is_named() {
    let (cluster, refreshing) = Cluster::start("").await;
    refreshing.terminate().await;
    // It refreshes later than any wait here ends.
    let _host = host(&cluster).host_config_map().arg("--node-status-update-frequency=1h").start();
    cluster.apply_plugin("team", RULES, &rule("labels: {team: red}"), None).await;
    cluster.wait_label("w1", "team", "red").await;

    // The kubelet is back with its new address before the cloud's list has it.
    let provided = json!({"alpha.kubernetes.io/provided-node-ip": "10.7.0.7"});
    cluster.patch_node("w1", json!({"metadata": {"annotations": provided}})).await;
    cluster.wait_event("w1", "InvalidNodeIP", "10.7.0.7").await;
    cluster.serve(
        "cloud",
        machines(|index| if index == 1 { json!({"ip": "10.7.0.7"}) } else { json!({}) }),
    );
    cluster.wait_node("w1", "the new address", |it| internal_ip(it) == Some("10.7.0.7")).await;

    eventually("an Event to name the fight", async || {
        cluster.patch_node("w1", json!({"metadata": {"labels": {"team": "mine"}}})).await;
        let is_named = |message: &String| message.contains("keeps undoing [label team]");
        cluster.events("w1").await.iter().any(|event| event.message.as_ref().is_some_and(is_named))
    })
    .await;
}

#[tokio::test]
async fn an_answer_is_not_reused_for_another_provider_id() {
    let (cluster, refreshing) = Cluster::start("").await;
    refreshing.terminate().await;
    cluster.grant("  missing: {required: true}").await;
    let _host = host(&cluster).host_config_map().arg("--node-status-update-frequency=1h").start();
    cluster.register(TestNode::new("w8")).await;
    cluster.wait_event("w8", "WaitingForPolicy", "missing").await;

    // Someone else opens the Node, as that of another machine.
    cluster.serve("cloud", machines(|_| json!({"zone": "b"})));
    let spec = json!({"providerID": "racks://other", "taints": null});
    cluster.patch_node("w8", json!({"spec": spec})).await;
    let node = cluster.wait_node("w8", "a zone", |node| node.label(ZONE).is_some()).await;
    assert_eq!(node.label(ZONE), Some("b"));
}

#[tokio::test]
async fn what_was_saved_beside_the_plugins_moves_to_the_state_namespace() {
    let (cluster, host) = Cluster::start("").await;
    for config in ["labels: {team: red}", "labels: {team: blue}", "lables: {}"] {
        cluster.apply_plugin("team", RULES, &rule(config), None).await;
        cluster.run("plugin wait team").run().await;
    }
    host.terminate().await;
    for create in [
        "create namespace state",
        "create configmap -n kube-system wasm-ccm-state --from-literal=namespace=state",
    ] {
        cluster.kubectl().args(create.split(' ')).ok().await;
    }
    let _host =
        crate::support::host(&cluster).host_config_map().arg("--state-namespace=state").start();
    cluster.register(TestNode::new("w8")).await;
    assert_eq!(cluster.wait_open("w8").await.label("team"), Some("blue"));
    refusal(&cluster, "team").await;
    cluster
        .kubectl()
        .args("delete configmaps -n kube-system -l wasm-ccm.io/kind".split(' '))
        .ok()
        .await;
    for _version in ["the refused one", "blue"] {
        cluster.run("plugin rollback team").ok().await;
    }
    cluster.wait_label("w8", "team", "red").await;
    assert!(cluster.run("explain w8").ok().await.contains("set by team"));
}
