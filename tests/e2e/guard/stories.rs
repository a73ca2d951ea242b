//! Changes that went wrong in production, each with the leader killed in the middle.

use ring::digest::{SHA256, digest};

use super::*;

const RACKS_GRANT: &str = "  racks: {urls: ['http://127.0.0.1:*'], taints: [tenant]}\n";

#[tokio::test]
async fn an_inventory_that_turns_empty_hits_a_quarter_and_the_rest_is_held() {
    let grants = format!("{RACKS_GRANT}  stray: {{taints: [stray]}}\n");
    let (cluster, host) = Cluster::start("").await;
    cluster.serve("racks", right());
    cluster.grant(&grants).await;
    cluster.apply_racks("racks", "order: 10", "racks").await;
    cluster.wait_count("the tenants' taints", NODES, |it| it.taint("tenant").is_some()).await;
    let no_rack =
        "when: \"!('rack' in node.labels)\"\n  taints: {stray: NoExecute}\n  keepTaints: true";
    cluster.apply_plugin("stray", RULES, &rule(no_rack), None).await;
    cluster.run("plugin wait").ok().await;
    let (is_stray, lacks_rack) =
        (|it: &Node| it.taint("stray").is_some(), |it: &Node| it.label("rack").is_none());
    let history = cluster.record_nodes().await;

    cluster.serve("racks", json!({}));
    eventually("the first Node to be hit", async || cluster.count(lacks_rack).await > 0).await;
    let host = cluster.kill_and_replace(host);
    let id = cluster.wait_held("stray", NODES - QUARTER).await;
    cluster.wait_held("racks", NODES - QUARTER).await;
    let host = cluster.kill_and_replace(host);
    cluster.wait_refreshes(&host).await;
    assert_eq!(cluster.wait_held("stray", NODES - QUARTER).await, id);

    // An edit explains nothing that was held before it, and other plugins go on.
    cluster.apply_racks("racks", "order: 11", "racks").await;
    cluster.apply_plugin("team", RULES, &rule("labels: {team: red}"), None).await;
    cluster.wait_count("another plugin's label", NODES, |it| it.label("team").is_some()).await;
    cluster.run("plugin wait").ok().await;
    cluster.wait_refreshes(&host).await;
    assert_eq!(ever(&history, is_stray).await, QUARTER);
    assert_eq!(ever(&history, lacks_rack).await, QUARTER);
    assert_eq!(ever(&history, |it| it.taint("tenant").is_none()).await, QUARTER);

    let nodes = cluster.nodes().list(&Default::default()).await.unwrap();
    let name =
        |hit| nodes.iter().find(|it| is_stray(it) == hit).unwrap().metadata.name.clone().unwrap();
    let (hit, spared, command) =
        (name(true), name(false), format!("wasm-ccm plugin approve stray {id}"));
    cluster.wait_event(&spared, "ChangeHeld", &command).await;
    cluster.wait_event("stray", "ChangeHeld", "add the taint stray:NoExecute").await;
    let held = host.metrics().await.get("wasm_ccm_nodes_held", &[("plugin", "stray")]);
    assert_eq!(held, Some((NODES - QUARTER) as f64));
    assert!(cluster.run("doctor").fails().await.contains(&command));
    let role =
        "create clusterrole reader --verb=get,list,watch --resource=nodes,events,configmaps,leases";
    for create in [role, "create clusterrolebinding reader --clusterrole=reader --user=reader"] {
        cluster.kubectl().args(create.split(' ')).ok().await;
    }
    for identity in [cluster.admin(), cluster.user("reader", "people")] {
        let explain =
            wasm_ccm().args(["explain", &spared]).env("KUBECONFIG", identity.kubeconfig());
        let text = explain.ok().await;
        assert!(
            text.contains(&command)
                && text.contains("cloud claims it")
                && text.contains("set by team"),
            "{text}"
        );
    }

    // The wish goes away, and what was done is undone.
    cluster.serve("racks", right());
    cluster
        .wait_count("all to be whole", NODES, |it| !is_stray(it) && it.taint("tenant").is_some())
        .await;
    let version =
        status(&cluster, "racks", "running").await["current"].as_str().unwrap()[7..19].to_owned();
    let change = format!("racks (version {version}) changed label rack: none -> \"r1\"");
    cluster.wait_event(&hit, "NodeChanged", &change).await;
    assert!(host.wait_log("changed label rack: none -> \"r1\"").await.contains(&version));
    status(&cluster, "stray", "running").await;

    // The first approval fits no second time. One in the host config does as well as the command.
    cluster.grant(&format!("{grants}approve: [{id}]")).await;
    cluster.serve("racks", json!({}));
    let next = cluster.wait_held("stray", NODES - QUARTER).await;
    assert!(cluster.run(&format!("plugin approve stray {id}")).fails().await.contains(&next));
    cluster.grant(&format!("{grants}approve: [{next}]")).await;
    cluster.wait_count("the approved taint", NODES, is_stray).await;
    assert_eq!(cluster.count(lacks_rack).await, QUARTER);

    // While the inventory fails, a new node does not open without its tenant's taint.
    cluster.sources.lock().remove("racks");
    cluster.register(TestNode::new("w8")).await;
    cluster.wait_event("w8", "WaitingForPolicy", "racks").await;
    cluster.serve("racks", json!({"w8": right()["w8"]}));
    assert!(cluster.wait_open("w8").await.taint("tenant").is_some());
    cluster.wait_held("racks", NODES - QUARTER).await;
}

#[tokio::test]
async fn a_provider_that_disagrees_is_refused_and_when_forced_is_bounded_and_repaired() {
    let (cluster, host) = Cluster::start("").await;
    let history = cluster.record_nodes().await;
    let moved = |index: usize| format!("10.9.0.{}", index + 1);
    for (source, change, expected) in [
        ("zone", json!({"zone": "b"}), "the node w0 the zone \"b\""),
        ("id", json!({"id": "racks:///other"}), "a node that joins like w0 the provider ID"),
        ("ip", json!({"ip": moved(0)}), "the node w0 the InternalIPs [\"10.9.0.1\"]"),
    ] {
        cluster.serve(source, machines(|_| change.clone()));
        cluster.apply_racks("cloud", "", source).await;
        let problem = cluster.run("plugin wait cloud").fails().await;
        assert!(problem.contains(expected), "{problem}");
    }
    assert_eq!(history.all().await.len(), NODES);

    cluster.serve("wrong", machines(|index| json!({"ip": moved(index), "zone": "b"})));
    cluster.apply_racks("cloud", "", "wrong").await;
    cluster.force("cloud").await;
    let is_moved = |node: &Node| internal_ip(node).is_some_and(|ip| ip.starts_with("10.9."));
    eventually("the first address to move", async || cluster.count(is_moved).await > 0).await;
    let _host = cluster.kill_and_replace(host);
    cluster.wait_held("cloud", NODES - QUARTER).await;
    cluster.register(TestNode::new("w8")).await;
    assert_eq!(cluster.wait_open("w8").await.label(ZONE), Some("b"));
    assert_eq!(ever(&history, is_moved).await, QUARTER + 1);

    cluster.run("plugin rollback cloud").ok().await;
    cluster.wait_count("the first addresses to return", 1, is_moved).await;
    // To move the Node that joined meanwhile is one more change of a Ready Node's address.
    let id = cluster.wait_held("cloud", 1).await;
    cluster.run(&format!("plugin approve cloud {id}")).ok().await;
    cluster.wait_count("the last address to return", 0, is_moved).await;
    cluster.wait_event("w8", "TopologyKept", "wasm-ccm repair w8").await;
    assert!(cluster.run("repair w8").ok().await.contains(&format!("{ZONE} = b → a")));
    assert_eq!(cluster.count(|node| node.label(ZONE) == Some("a")).await, NODES + 1);
}

#[tokio::test]
async fn a_moved_digest_is_an_upgrade_and_only_a_revocation_stops_the_old_code() {
    let (cluster, host) = Cluster::start("").await;
    let broken = fixtures::component("unruly").await;
    // With a custom section, whose name is `x`.
    let next = [&cluster.code[..], &[0, 2, 1, b'x']].concat();
    let name = |code: &[u8]| format!("sha256:{}", hex::encode(digest(&SHA256, code)));
    let pin = async |code: &[u8], more: &str| {
        let grant = CLOUD_GRANT.replace("[any]", &format!("['{}']{more}", name(code)));
        cluster.set_host_config(&format!("grants: {{cloud: {grant}}}")).await;
    };
    let join = async |node: &str| {
        cluster.register(TestNode::new(node)).await;
        cluster.wait_open(node).await;
    };
    pin(&cluster.code, "").await;
    eventually("the leader to record the pin", async || {
        let get = "get -n kube-system lease wasm-ccm-cloud-controller-manager -o json";
        cluster.kubectl().args(get.split(' ')).ok().await.contains("trusted")
    })
    .await;

    let url = format!("{}/cloud", cluster.inventory.url);
    pin(&broken, "").await;
    cluster.apply_plugin("cloud", "", &url, Some(&broken)).await;
    assert!(cluster.run("plugin wait cloud").fails().await.contains("is refused"));
    join("w8").await;
    let _host = cluster.kill_and_replace(host);
    join("w9").await;
    cluster.run("plugin rollback cloud").ok().await;

    // Only the very version that ran keeps its trust, not its code with any config.
    cluster.apply_racks("cloud", "order: 1", "cloud").await;
    assert!(refusal(&cluster, "cloud").await.contains("plugins.cloud.grant.trust"));

    pin(&next, "").await;
    cluster.apply_plugin("cloud", "", &url, Some(&next)).await;
    cluster.run("plugin wait cloud").ok().await;
    let back: Value =
        serde_json::from_str(&cluster.run("plugin rollback cloud -o json").ok().await).unwrap();
    assert_eq!(back["code"], name(&cluster.code));
    join("w10").await;

    pin(&next, &format!(", revoke: ['{}']", name(&cluster.code))).await;
    assert!(refusal(&cluster, "cloud").await.contains("is revoked"));
    assert_eq!(status(&cluster, "cloud", "refused").await["running"], false);
}

#[tokio::test]
async fn an_eviction_of_every_joining_node_is_planned_and_refused() {
    let (cluster, host) = Cluster::start("").await;
    let config = rule("taints: {drain: NoExecute}");
    let input = |grant: &str| {
        let grants = format!("grants: {{cloud: {CLOUD_GRANT}, drain: {grant}}}");
        let items = json!([
            {"kind": "ConfigMap", "metadata": {"name": HOST_CONFIG_MAP}, "data": {"config.yaml": grants}},
            {"kind": "ConfigMap", "metadata": {"name": "drain", "labels": {"wasm-ccm.io/plugin": "true"}},
                "data": {"plugin.yaml": RULES, "config": config}},
        ]);
        json!({"kind": "List", "items": items}).to_string()
    };
    let plan = cluster.run("plan -f -").stdin(input("{taints: [drain]}")).fails().await;
    let expected = "nodes that join later\n  + taint drain:NoExecute = \"\"  (if like 8 of 8 nodes";
    assert!(plan.contains("would be refused") && plan.contains(expected), "{plan}");

    // To have a grant of endpoints tried takes the right to put it in force.
    let rights =
        "create role planner -n kube-system --verb=create,get,delete --resource=configmaps";
    for create in
        [rights, "create rolebinding planner -n kube-system --role=planner --user=planner"]
    {
        cluster.kubectl().args(create.split(' ')).ok().await;
    }
    let reaches = input("{taints: [drain], urls: ['http://127.0.0.1:*']}");
    let as_planner =
        cluster.run("plan -f -").env("KUBECONFIG", cluster.user("planner", "people").kubeconfig());
    assert!(as_planner.stdin(&reaches).ok().await.contains("it was not tried"));
    assert!(cluster.run("plan -f -").stdin(&reaches).fails().await.contains(expected));

    cluster.grant("  drain: {taints: [drain], required: false}").await;
    cluster.apply_plugin("drain", RULES, &config, None).await;
    assert!(cluster.run("plugin wait drain").fails().await.contains("keep pods off new nodes"));
    let host = cluster.kill_and_replace(host);
    host.wait_log("keep pods off new nodes").await;
    cluster.register(TestNode::new("w8")).await;
    assert_eq!(cluster.wait_open("w8").await.taint("drain"), None);
}

#[tokio::test]
async fn a_canary_outlives_its_leader_and_stops_by_itself_where_it_fails() {
    let (cluster, host) = Cluster::start("").await;
    let team = |name: &'static str| move |node: &Node| node.label("team") == Some(name);
    let label = async |node: &str, labels: Value| {
        cluster.patch_node(node, json!({"metadata": {"labels": labels}})).await;
    };
    cluster.apply_plugin("team", RULES, &rule("labels: {team: red, old: x}"), None).await;
    cluster.wait_count("the first version", NODES, team("red")).await;
    label("w0", json!({"pool": "test"})).await;
    let history = cluster.record_nodes().await;

    let canary = format!("{RULES}\ncanary: pool=test");
    let fails_on_w1 =
        rule(r#"labels: {team: '{{ if eq .Hostname "w1" }}not valid{{ else }}blue{{ end }}'}"#);
    cluster.apply_plugin("team", &canary, &fails_on_w1, None).await;
    cluster.wait_label("w0", "team", "blue").await;
    let versions = history.versions("w0").await.len();
    let host = cluster.kill_and_replace(host);
    cluster.wait_refreshes(&host).await;
    assert_eq!(history.versions("w0").await.len(), versions);
    assert!(cluster.run("plugin promote team").fails().await.contains("fails on the node w1"));

    label("w1", json!({"pool": "test"})).await;
    cluster.wait_event("team", "PluginRefused", "its canary has stopped").await;
    cluster.wait_count("the last good version", NODES, team("red")).await;
    assert_eq!(ever(&history, team("blue")).await, 1);

    // One that would take its Nodes out of its own selector never writes.
    cluster
        .apply_plugin(
            "team",
            &format!("{RULES}\ncanary: team=red"),
            &rule("labels: {team: green}"),
            None,
        )
        .await;
    cluster.wait_event("team", "PluginRefused", "that its canary selector reads").await;
    assert_eq!(ever(&history, team("green")).await, 0);

    cluster.apply_plugin("team", &canary, &rule("labels: {team: gold}"), None).await;
    cluster.wait_count("the next canary", 2, team("gold")).await;
    cluster.run("plugin rollback team").ok().await;
    cluster.wait_count("the rollback", NODES, team("red")).await;

    // What is edited during a pause takes effect at once afterwards, under any leader.
    cluster.run("plugin pause team").ok().await;
    cluster.apply_plugin("team", RULES, &rule("labels: {team: grey}"), None).await;
    cluster.run("plugin wait team").ok().await;
    let host = cluster.kill_and_replace(host);
    cluster.register(TestNode::new("w8")).await;
    assert_eq!(cluster.wait_open("w8").await.label("team"), Some("grey"));
    cluster.wait_refreshes(&host).await;
    status(&cluster, "team", "paused").await;
    assert_eq!(cluster.count(team("red")).await, NODES);
    cluster.run("plugin resume team").ok().await;
    cluster
        .wait_count("the edit", NODES + 1, |it| team("grey")(it) && it.label("old").is_none())
        .await;

    // To delete a plugin and apply another version is an edit too.
    cluster.delete_plugin("team").await;
    eventually("the deletion to settle", async || {
        let get = "get -n kube-system lease wasm-ccm-cloud-controller-manager -o json";
        cluster.kubectl().args(get.split(' ')).ok().await.contains("deleted")
    })
    .await;
    cluster.apply_plugin("team", RULES, &rule("labels: {squad: red}"), None).await;
    cluster.wait_count("the old label to go", 0, team("grey")).await;
}

#[tokio::test]
async fn an_edit_that_fails_for_one_node_does_not_unguard_the_others_under_the_next_leader() {
    let (cluster, host) = Cluster::start("").await;
    cluster.serve("racks", right());
    cluster.grant(RACKS_GRANT).await;
    cluster.apply_racks("racks", "order: 10", "racks").await;
    cluster.wait_count("the racks", NODES, |it| it.label("rack").is_some()).await;
    let one_invalid = |index| json!({"rack": if index == 0 { "no label" } else { "r1" }});
    cluster.serve("racks", machines(one_invalid));
    // The trial excuses a failure that the running version has too.
    host.wait_log("it returned \"no label\"").await;

    cluster.apply_racks("racks", "order: 11", "racks").await;
    let has_run_both = || host.logs().matches("is running plugin=\"racks\"").count() == 2;
    eventually("the edit to run", async || has_run_both()).await;
    cluster.wait_refreshes(&host).await;
    host.terminate().await;

    cluster.serve("racks", json!({}));
    let _host = cluster.start_host();
    cluster.wait_held("racks", NODES - QUARTER).await;
    assert!(cluster.count(|it| it.label("rack").is_none()).await <= QUARTER);
}
