use k8s_openapi::api::core::v1::Service;
use wasm_ccm_sim::gce::Gce;
use wasm_ccm_sim::hcloud::{Balancer, Fault};

use super::*;
use crate::fixtures;
use crate::services::{
    CONFIG, balanced, delete, get, patch, wait_condition, wait_gone, wait_targets,
};

const SERVICES: [&str; 1] = ["--controllers=service"];
const POOL: &str = "nodeSelector: pool=web";
const SELECTOR: &str = "load-balancer.hetzner.cloud/node-selector";
const EXCLUDE: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

impl Site {
    async fn serve(&self, name: &str, annotations: Value) {
        let mut service = balanced(&[80]);
        service["metadata"] = json!({"annotations": annotations});
        self.plane.apply::<Service>(name, service).await;
        wait_condition(&self.plane, name, "Ready", "").await;
    }

    fn targets(&self) -> Vec<u64> {
        self.cloud.balancers()[0].servers()
    }

    async fn wait_target_count(&self, count: usize) {
        eventually(&format!("{count} targets"), async || {
            let targets = self.targets();
            if targets.len() == count { Ok(()) } else { Err(targets) }
        })
        .await;
    }
}

#[tokio::test]
async fn a_changed_label_takes_only_a_quarter_of_the_nodes_out_of_balancers_until_it_is_approved() {
    let site = Site::start(8).await;
    site.apply(POOL, CONFIG).await;
    let host = site.host(&SERVICES);
    site.serve("web", json!({})).await;

    for id in 1..=8 {
        site.label(id, json!({"pool": null})).await;
    }
    let id = site.wait_held(6, || site.targets().len() < 6).await;
    site.wait_target_count(6).await;
    let spared = site.targets();
    host.kill();

    // Joins, an admin's exclusion and a deletion all go on, and a Node that is being drained stays.
    let _host = site.host(&SERVICES);
    let taint = json!({"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"});
    let drained = format!("w{}", spared[2]);
    site.plane.patch_node(&drained, json!({"spec": {"taints": [taint]}})).await;
    site.join(9).await;
    wait_targets(&site.cloud, &[&spared[..], &[9]].concat()).await;
    site.label(spared[0], json!({EXCLUDE: "true"})).await;
    site.plane.delete_node(&format!("w{}", spared[1])).await;
    wait_targets(&site.cloud, &[&spared[2..], &[9]].concat()).await;

    site.set_approvals(&[&id]).await;
    wait_targets(&site.cloud, &[9]).await;
}

#[tokio::test]
async fn a_node_that_the_autoscaler_drains_stays_in_balancers_until_it_is_deleted() {
    let site = Site::start(2).await;
    site.apply("", CONFIG).await;
    let _host = site.host(&SERVICES);
    site.serve("web", json!({})).await;

    let taint = json!({"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"});
    site.plane.patch_node("w1", json!({"spec": {"taints": [taint]}})).await;
    site.join(3).await;
    eventually("w3 to be a target", async || site.targets().contains(&3)).await;
    assert_eq!(site.targets(), [1, 2, 3]);
    site.plane.delete_node("w1").await;
    wait_targets(&site.cloud, &[2, 3]).await;
}

#[tokio::test]
async fn a_plugin_that_would_drop_the_ready_nodes_it_does_not_find_is_not_called() {
    let site = Site::start(4).await;
    site.cloud.edit(|project| {
        project.action_time = std::time::Duration::ZERO;
        project.balancers.insert(1, Balancer::new(1, "shared"));
    });
    let code = fixtures::component("careless").await;
    site.plane.apply_plugin("cloud", "", &site.cloud.url(), Some(&code)).await;
    let host = site.host(&SERVICES);
    site.serve("web", json!({})).await;
    host.kill();

    site.cloud.fail(Fault::new("GET /v1/servers/", 404, "not_found"));
    let _host = site.host(&SERVICES);
    let id = site.wait_held(3, || site.targets().len() < 4).await;
    wait_condition(&site.plane, "web", "ChangeHeld", "3 Ready Nodes").await;
    assert_eq!(site.targets(), [1, 2, 3, 4]);

    site.set_approvals(&[&id]).await;
    wait_targets(&site.cloud, &[]).await;
}

#[tokio::test]
async fn a_version_that_would_harm_a_working_balancer_is_refused() {
    let site = Site::start(2).await;
    site.apply("", CONFIG).await;
    let _host = site.host(&SERVICES);
    site.serve("web", json!({"load-balancer.hetzner.cloud/use-private-ip": "true"})).await;

    let with = |setting: &str| format!("{CONFIG}\nHCLOUD_LOAD_BALANCERS_{setting}");
    let selector = "nodeSelector: kubernetes.io/hostname=w1";
    site.assert_refused(selector, CONFIG, "take the node w2 out of the balancer").await;
    site.assert_refused("", &with("ENABLED: false"), "disown the Service kube-system/web").await;
    site.assert_refused("", &with("DISABLE_IPV6: true"), "take the address 2001:").await;
    let no_network = "HCLOUD_LOAD_BALANCERS_LOCATION: fsn1";
    site.assert_refused("", no_network, "fails on the Service kube-system/web").await;
}

#[tokio::test]
async fn a_balancer_is_deleted_even_if_its_finalizer_is_stripped_and_the_host_restarts() {
    let site = Site::start(1).await;
    let plane = &site.plane;
    site.apply("", CONFIG).await;
    let host = site.host(&SERVICES);
    site.serve("tidy", json!({})).await;
    site.serve("web", json!({})).await;
    delete(plane, "tidy").await;
    wait_gone(plane, "tidy").await;

    site.cloud.fail(Fault::new("DELETE", 500, "server_error"));
    delete(plane, "web").await;
    wait_condition(plane, "web", "DeleteFailed", "HTTP 500").await;
    patch(plane, "web", json!({"metadata": {"finalizers": null}})).await;
    wait_gone(plane, "web").await;
    plane.wait_event("web", "LoadBalancerOrphaned", "HTTP 500").await;
    host.kill();

    site.cloud.heal();
    let _host = site.host(&SERVICES);
    plane.wait_event("web", "LoadBalancerOrphaned", "has been deleted").await;
    assert_eq!(site.cloud.snapshot(), [""; 0]);
    let events = plane.events("tidy").await;
    assert!(events.iter().all(|event| event.type_.as_deref() == Some("Normal")), "{events:?}");
}

#[tokio::test]
async fn a_new_leader_does_not_touch_routes_or_balancers_with_the_config_it_started_with() {
    let site = Site::start(1).await;
    let (plane, cloud) = (&site.plane, &site.cloud);
    let config =
        |algorithm: &str| format!("{CONFIG}\nHCLOUD_LOAD_BALANCERS_ALGORITHM_TYPE: {algorithm}");
    let file = plane.write_file("cloud.yaml", config("round_robin"));
    let start = || {
        let host = host_for(plane, cloud).cloud("hcloud", "");
        let config = format!("--cloud-config={}", file.display());
        host.args(["--controllers=route,service", CLUSTER_CIDR, &config]).start()
    };
    let leader = start();
    site.serve("web", json!({})).await;
    let standby = start();
    standby.wait_ready().await;

    plane.write_file("cloud.yaml", config("least_connections"));
    let changes = || cloud.writes().iter().filter(|it| it.ends_with("change_algorithm")).count();
    eventually("the new algorithm", async || changes() == 1).await;
    let loading = [("plugin", "hcloud"), ("state", "loading")];
    eventually("the standby to hold the new file", async || {
        standby.metrics().await.get("wasm_ccm_plugin_state", &loading) == Some(1.0)
    })
    .await;
    leader.terminate().await;

    site.join(2).await;
    wait_targets(cloud, &[1, 2]).await;
    eventually("the route of w2", async || cloud.routes(crate::hcloud::NETWORK).len() == 2).await;
    assert_eq!(changes(), 1, "{:?}", cloud.writes());
}

#[tokio::test]
async fn a_services_own_selector_is_guarded_against_labels_but_not_against_its_edits() {
    let site = Site::start(8).await;
    site.apply("", CONFIG).await;
    let _host = site.host(&SERVICES);
    site.serve("web", json!({SELECTOR: "pool=web"})).await;
    let select = async |selector: &str| {
        patch(&site.plane, "web", json!({"metadata": {"annotations": {SELECTOR: selector}}})).await;
    };
    select("kubernetes.io/hostname=w1").await;
    wait_targets(&site.cloud, &[1]).await;
    select("pool=web").await;
    site.wait_target_count(8).await;
    wait_condition(&site.plane, "web", "Ready", "").await;

    for id in 2..=8 {
        site.label(id, json!({"pool": "other"})).await;
    }
    let id = site.wait_held(5, || site.targets().len() < 6).await;
    site.wait_target_count(6).await;
    site.set_approvals(&[&id]).await;
    wait_targets(&site.cloud, &[1]).await;
}

#[tokio::test]
async fn a_label_has_only_the_balancers_that_depend_on_it_read_again() {
    let site = Site::start(2).await;
    site.apply("", CONFIG).await;
    let _host = site.host(&SERVICES);
    site.serve("picky", json!({SELECTOR: "!fought"})).await;
    site.serve("plain", json!({})).await;
    let plain = get(&site.plane, "plain").await["metadata"]["uid"].as_str().unwrap().to_owned();

    site.cloud.clear_log();
    site.label(2, json!({"fought": "over"})).await;
    wait_targets(&site.cloud, &[1]).await;
    site.label(2, json!({"fought": null})).await;
    wait_targets(&site.cloud, &[1, 2]).await;
    let mut requests = site.cloud.requests();
    requests.retain(|request| request.query.iter().any(|(_, value)| value.contains(&plain)));
    assert!(requests.is_empty(), "{requests:?}");
}

#[tokio::test]
async fn a_plan_shows_every_write_to_a_balancer() {
    let site = Site::start(2).await;
    site.plane.apply::<Service>("web", balanced(&[80, 443])).await;
    let host = host_for(&site.plane, &site.cloud).cloud("hcloud", CONFIG);
    let dry = host.args(SERVICES).arg("--dry-run").start();
    assert!(dry.wait_exit().await.success());
    let plan = dry.logs();
    let counts =
        ["attach_to_network", "add_target", "add_service"].map(|it| plan.matches(it).count());
    assert_eq!(counts, [1, 2, 2], "{plan}");
    assert!(!plan.contains("cannot show"), "{plan}");
    assert_eq!(site.cloud.writes(), [""; 0]);
}

#[tokio::test]
async fn an_inherited_balancer_follows_the_nodes_even_if_its_service_cannot_be_written() {
    let site = Site::start(1).await;
    let plane = &site.plane;
    site.apply("", CONFIG).await;
    let host = site.host(&SERVICES);
    site.serve("web", json!({})).await;
    host.kill();
    patch(plane, "web", json!({"metadata": {"annotations": {"wasm-ccm.io/load-balancer": null}}}))
        .await;

    for command in [
        "create clusterrole limited --verb=* --resource=nodes,services,events,leases,configmaps",
        "create clusterrolebinding limited --clusterrole=limited --user=limited",
    ] {
        plane.kubectl().args(command.split(' ')).ok().await;
    }
    let host =
        host_for(plane, &site.cloud).host_config_map().identity(plane.user("limited", "ccm"));
    let _host = host.args(SERVICES).arg("--leader-elect=false").start();
    plane.wait_event("web", "SyncLoadBalancerFailed", "cannot patch services/status").await;
    site.join(2).await;
    wait_targets(&site.cloud, &[1, 2]).await;
}

#[tokio::test]
async fn a_service_that_its_plugin_leaves_to_another_controller_is_told_so() {
    let (plane, gce) = tokio::join!(ControlPlane::start(), Gce::start());
    let mut web = balanced(&[80]);
    web["metadata"] = json!({"annotations": {"cloud.google.com/l4-rbs": "enabled"}});
    plane.apply::<Service>("web", web).await;
    let host =
        host(&plane).cloud("gce", &gce.config()).env("GCE_METADATA_HOST", gce.metadata_host());
    let _host = host.args(SERVICES).arg("--leader-elect=false").start();
    plane.wait_event("web", "LoadBalancerNotManaged", "l4-rbs").await;
    assert_eq!(get(&plane, "web").await["status"], json!({"loadBalancer": {}}));
}
