//! The `inventory` plugin in the real host, as the chart's examples set it up.

use k8s_openapi::api::core::v1::ConfigMap;
use wasm_ccm_contract::{Purpose, Query, Verdict};
use wasm_ccm_sim::netbox::{EXAMPLE_URL, Netbox, TOKEN};

use crate::support::*;

const EXAMPLE: &str = include_str!("../../charts/wasm-ccm/examples/inventory.yaml");
const RACK: &str = "example.com/rack";
const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

fn config(netbox: &Netbox) -> String {
    EXAMPLE.split_once("config: |\n").unwrap().1.replace(EXAMPLE_URL, &netbox.url())
}

/// Applies the plugins and the host config that the chart makes of these values.
async fn install(plane: &ControlPlane, netbox: &Netbox, values: &str) {
    let chart = repository().join("charts/wasm-ccm");
    let template =
        tool("helm").args(["template", "wasm-ccm", "-n", NAMESPACE, "-f", "-"]).arg(chart);
    let template = template.args(["-s", "templates/config.yaml", "-s", "templates/plugins.yaml"]);
    let rendered = template.stdin(values.replace(EXAMPLE_URL, &netbox.url())).ok().await;
    plane.apply_secret("netbox", &[("token", TOKEN)]).await;
    for document in rendered.split("---\n").skip(1) {
        let map: ConfigMap = serde_saphyr::from_str(document).unwrap();
        let (name, data) = (map.metadata.name.unwrap(), map.data.unwrap());
        if let Some(host_config) = data.get("config.yaml") {
            plane.set_host_config(host_config).await;
        } else {
            plane.apply_plugin(&name, &data["plugin.yaml"], &data["config"], None).await;
        }
    }
}

#[tokio::test]
async fn bare_metal_runs_on_an_inventory_and_keeps_all_when_it_goes_wrong() {
    const MORE: &str = "      maxAge: 100ms
      facts: {rack: 'record.rack.name'}
      taints:
        example.com/staged: \"record.status.value == 'staged' ? 'NoSchedule' : null\"
transformations: [{annotations: {example.com/rack: {cel: instance.facts.rack}}}]
hostConfig: {lifecycle: {gracePeriod: 100ms, confirmAfter: 100ms, deleteAbsent: true}}
";
    let (plane, netbox) = tokio::join!(ControlPlane::start(), Netbox::start());
    let names = ["w1", "w2", "w3"];
    for (number, name) in (1..).zip(names) {
        netbox.add(name, &format!("Rack {number}"), Some(&format!("192.0.2.{number}")));
        plane.register(TestNode::new(name)).await;
    }
    netbox.edit(|data| (data.max_page_size, data.devices[1].status) = (2, "staged"));
    install(&plane, &netbox, &format!("{EXAMPLE}{MORE}")).await;
    let host = host(&plane).host_config_map();
    let _host =
        host.args(["--node-status-update-frequency=1s", "--node-monitor-period=200ms"]).start();

    let w3 = plane.wait_open("w3").await;
    assert_eq!((w3.provider_id(), w3.label(RACK)), (Some("netbox://3"), Some("Rack-3")));
    assert_eq!(w3.label("topology.kubernetes.io/zone"), Some("ams-1"));
    assert_eq!(w3.label("node.kubernetes.io/instance-type"), Some("server-1u"));
    assert_eq!(w3.annotation(RACK), Some("Rack 3"));
    assert!(w3.addresses().contains(&"InternalIP=192.0.2.3".to_owned()), "{w3:?}");
    assert!(plane.wait_open("w2").await.taint("example.com/staged").is_some());
    assert!(plane.wait_open("w1").await.taint("example.com/staged").is_none());

    netbox.edit(|data| data.devices[2].status = "offline");
    plane.set_ready("w3", false).await;
    plane.wait_node("w3", "shut down", |node| node.taint(SHUTDOWN).is_some()).await;

    let history = plane.record_nodes().await;
    netbox.edit(|data| data.fails_from = Some(2));
    plane.wait_event("w1", "ProviderFailed", "HTTP 502").await;
    let devices = netbox.edit(|data| {
        data.fails_from = None;
        std::mem::take(&mut data.devices)
    });
    plane.wait_event("w1", "ProviderFailed", "the list is empty").await;
    netbox.edit(|data| data.devices = devices[..1].to_vec());
    plane.wait_event("w3", "NodeKept", "no record matches the id 3").await;

    // A new Node with two records waits, which also shows that the short list has been used.
    netbox.edit(|data| data.devices.push(devices[2].clone()));
    netbox.add("twin", "Rack 4", None);
    netbox.add("Twin", "Rack 5", None);
    plane.register(TestNode::new("twin")).await;
    plane.wait_event("twin", "WaitingForProvider", r#""4" (name twin) and "5" (name twin)"#).await;
    netbox.edit(|data| data.devices[0].rack = Some("Rack 9".into()));
    plane.wait_label("w1", RACK, "Rack-9").await;
    for name in ["w2", "w3"] {
        plane.node(name).await;
        for node in history.versions(name).await {
            assert!(node.label(RACK).is_some() && node.annotation(RACK).is_some(), "{node:?}");
            assert_eq!(node.taint("example.com/staged").is_some(), name == "w2");
        }
    }
}

#[tokio::test]
async fn a_thousand_nodes_cost_one_pass_over_the_pages() {
    let netbox = Netbox::start().await;
    let subjects: Vec<_> = (0..1000)
        .map(|number| {
            let mut subject = crate::sandbox::subject("");
            subject.node.name = format!("w{number}");
            netbox.add(&subject.node.name, &format!("r{number}"), None);
            subject
        })
        .collect();
    netbox.edit(|data| data.max_page_size = 250);
    let scratch = Scratch::create();
    let token = format!("file:{}", scratch.write("token", TOKEN).display());
    let config = config(&netbox).replace("env:NETBOX_TOKEN", &token) + "      maxAge: 1h\n";
    let grant = format!("{{urls: ['{}'], credentials: ['{token}']}}", netbox.url());
    let builtin = wasm_ccm::builtin::BUILTINS.iter().find(|it| it.name == "inventory").unwrap();
    let plugin = crate::sandbox::start("inventory", builtin.component.into(), &config, &grant);
    let plugin = plugin.await.unwrap();

    // Both roles and all batches at once, as when a host starts.
    let query =
        Query { purpose: Purpose::Describe, alone: true, max_age_ms: u32::MAX, options: vec![] };
    let (plugin, query) = (&plugin, &query);
    let batches = subjects.chunks(plugin.setup().batch_size as usize).map(|batch| async move {
        let nodes: Vec<_> = batch.iter().map(|subject| subject.node.clone()).collect();
        let (verdicts, outcomes) =
            tokio::join!(plugin.lookup(query, &nodes), plugin.evaluate(batch));
        verdicts.unwrap().into_iter().zip(outcomes.unwrap()).collect::<Vec<_>>()
    });
    let answers: Vec<_> = futures::future::join_all(batches).await.into_iter().flatten().collect();
    assert_eq!(answers.len(), 1000);
    for (number, (verdict, outcome)) in answers.into_iter().enumerate() {
        let id = format!("netbox://{}", number + 1);
        assert!(matches!(&verdict, Verdict::Found(it) if it.provider_id == id), "{verdict:?}");
        assert_eq!(outcome.unwrap().labels, [(RACK.to_owned(), format!("r{number}"))]);
    }
    assert_eq!(netbox.edit(|data| data.offsets.clone()), [0, 250, 500, 750]);
}

#[tokio::test]
async fn it_passes_the_conformance_command_in_every_role() {
    let (netbox, project) = (Netbox::start().await, Scratch::create());
    (1..=5).for_each(|number| netbox.add(&format!("w{number}"), &format!("r{number}"), None));
    netbox.edit(|data| (data.max_page_size, data.devices[3].status) = (2, "offline"));
    let grant = "roles: [instances, lifecycle, policy]\ncredentials: [env:NETBOX_TOKEN]";
    project.write("grant.yaml", format!("{grant}\nurls: ['{}']", netbox.url()));
    project.write("plugin.yaml", "source: builtin:inventory");
    project.write("config", config(&netbox));
    std::fs::create_dir(project.path().join("tests")).unwrap();
    project.write("tests/cases.yaml", include_str!("inventory/cases.yaml"));
    let conformance = || {
        let command = wasm_ccm().args(["plugin", "conformance"]).arg(project.path());
        command.env("WASM_CCM_PRECOMPILED_DIR", plugin_cache(BINARY))
    };
    conformance().arg("--record").env("NETBOX_TOKEN", TOKEN).ok().await;
    drop(netbox);
    let report = conformance().args(["-o", "json"]).ok().await;
    assert!(report.contains("endless-list") && !report.contains("\"incomplete\""), "{report}");
}
