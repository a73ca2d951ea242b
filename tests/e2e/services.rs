//! The Service controller, with Hetzner balancers.

use k8s_openapi::api::core::v1::Service;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::{Value, json};
use wasm_ccm_sim::hcloud::{Balancer, Fault, Hcloud, Target};

use crate::hcloud::{NETWORK, host_for, member, project, server};
use crate::support::*;

const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
pub const CONFIG: &str = "HCLOUD_NETWORK: pods\nHCLOUD_LOAD_BALANCERS_LOCATION: fsn1";

fn start_host(plane: &ControlPlane, cloud: &Hcloud, args: &[&str]) -> Host {
    let host = host_for(plane, cloud).cloud("hcloud", CONFIG);
    host.args(["--controllers=service", "--leader-elect=false"]).args(args).start()
}

pub fn balanced(ports: &[u16]) -> Value {
    let ports = ports.iter().map(|port| json!({"name": format!("p{port}"), "port": port}));
    json!({"spec": {"type": "LoadBalancer", "ports": ports.collect::<Value>()}})
}

pub async fn get(plane: &ControlPlane, name: &str) -> Value {
    json!(plane.api::<Service>().get_opt(name).await.unwrap())
}

pub async fn patch(plane: &ControlPlane, name: &str, patch: Value) {
    let services = plane.api::<Service>();
    services.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
}

pub async fn delete(plane: &ControlPlane, name: &str) {
    plane.api::<Service>().delete(name, &DeleteParams::default()).await.unwrap();
}

/// Waits for the condition to have this reason and to mention `text`, and returns the Service.
pub async fn wait_condition(plane: &ControlPlane, name: &str, reason: &str, text: &str) -> Value {
    eventually(&format!("{name} to be {reason} with {text:?}"), async || {
        let service = get(plane, name).await;
        let condition = &service["status"]["conditions"][0];
        let mentions = condition["message"].as_str().unwrap_or_default().contains(text);
        if condition["reason"] == reason && mentions { Ok(service) } else { Err(service) }
    })
    .await
}

pub async fn wait_gone(plane: &ControlPlane, name: &str) {
    eventually(&format!("{name} to go"), async || get(plane, name).await.is_null()).await;
}

pub async fn wait_targets(cloud: &Hcloud, servers: &[u64]) {
    eventually(&format!("the targets {servers:?}"), async || {
        let found = cloud.balancers().first().map(Balancer::servers);
        if found.as_deref() == Some(servers) { Ok(()) } else { Err(found) }
    })
    .await;
}

/// Waits until the host has looked at a settled Service twice more, and has not written.
async fn assert_settled(plane: &ControlPlane, cloud: &Hcloud, name: &str) {
    let before = get(plane, name).await;
    cloud.clear_log();
    let is_lookup = |path: &str| path == "/v1/load_balancers";
    eventually("two more passes", async || {
        cloud.requests().iter().filter(|it| is_lookup(&it.path)).count() > 2
    })
    .await;
    assert_eq!(cloud.writes(), [""; 0]);
    assert_eq!(get(plane, name).await, before);
}

pub fn address(service: &Value) -> &str {
    service["status"]["loadBalancer"]["ingress"][0]["ip"].as_str().unwrap_or_default()
}

#[tokio::test]
async fn a_balancer_follows_its_nodes_and_skips_those_it_cannot_use() {
    let (plane, cloud) = tokio::join!(ControlPlane::start(), project(3));
    cloud.destroy_server(2);
    for node in [member(1), member(2), TestNode::new("w3")] {
        plane.register(node).await;
    }
    let mut foreign = balanced(&[80]);
    foreign["spec"]["loadBalancerClass"] = json!("example.com/other");
    let foreign = json!(plane.apply::<Service>("foreign", foreign).await);
    plane.apply::<Service>("web", balanced(&[80, 443])).await;
    let host = start_host(&plane, &cloud, &[]);

    let web = wait_condition(&plane, "web", "ReadyWithWarnings", "(w3)").await;
    plane.wait_event("web", "ServerNotFound", "(w2)").await;
    plane.wait_event("web", "EnsuredLoadBalancer", "").await;
    let [balancer] = cloud.balancers().try_into().unwrap();
    assert_eq!((balancer.servers(), address(&web)), (vec![1], &*balancer.ipv4.to_string()));
    assert_eq!(balancer.services[&443]["destination_port"], web["spec"]["ports"][1]["nodePort"]);
    assert_eq!(web["metadata"]["finalizers"], json!([FINALIZER]));

    plane.patch_node("w3", json!({"spec": {"providerID": "hcloud://3"}})).await;
    wait_targets(&cloud, &[1, 3]).await;
    let excluded = json!({"node.kubernetes.io/exclude-from-external-load-balancers": ""});
    plane.patch_node("w1", json!({"metadata": {"labels": excluded}})).await;
    wait_targets(&cloud, &[3]).await;
    plane.wait_event("web", "UpdatedLoadBalancer", "").await;
    assert!(host.metrics().await.sum("service_controller_loadbalancer_sync_total", &[]) >= 1.0);

    for id in 4..=30 {
        cloud.add_server(server(id));
        plane.register(member(id)).await;
    }
    wait_condition(&plane, "web", "ReadyWithWarnings", "the balancer is full").await;
    assert_eq!(cloud.balancers()[0].targets.len(), 25);

    // One Service that fails and one that is stuck hold up no other.
    let wrong = json!({"load-balancer.hetzner.cloud/protocol": "quic"});
    patch(&plane, "web", json!({"metadata": {"annotations": wrong}})).await;
    let failed = wait_condition(&plane, "web", "SyncFailed", "\"quic\" is not one of").await;
    assert_eq!(address(&failed), address(&web));
    cloud.fail(Fault::new(&format!("DELETE /v1/load_balancers/{}", balancer.id), 423, "locked"));
    delete(&plane, "web").await;
    wait_condition(&plane, "web", "InProgress", "another action").await;
    plane.apply::<Service>("second", balanced(&[80])).await;
    wait_condition(&plane, "second", "ReadyWithWarnings", "").await;
    cloud.heal();
    wait_gone(&plane, "web").await;
    assert_eq!(cloud.balancers().len(), 1);
    assert_eq!(get(&plane, "foreign").await, foreign);
}

#[tokio::test]
async fn a_host_killed_after_any_cloud_write_converges_with_the_same_address() {
    let (plane, cloud) = tokio::join!(ControlPlane::start(), project(1));
    plane.register(member(1)).await;
    // Each host gets to make one write, so every write of the job is followed by a kill.
    let in_single_writes = async |is_done: &dyn Fn(&Value) -> bool| {
        for writes in 0.. {
            cloud.stop_at_write(1);
            let host = start_host(&plane, &cloud, &[]);
            eventually("a write or the end", async || {
                cloud.is_stopped() || is_done(&get(&plane, "web").await)
            })
            .await;
            host.kill();
            let has_written = cloud.is_stopped();
            cloud.resume();
            if !has_written {
                return writes;
            }
        }
        unreachable!()
    };

    let mut web = balanced(&[443]);
    web["metadata"] = json!({"annotations": {
        "load-balancer.hetzner.cloud/protocol": "https",
        "load-balancer.hetzner.cloud/certificate-type": "managed",
        "load-balancer.hetzner.cloud/http-managed-certificate-domains": "a.example",
    }});
    plane.apply::<Service>("web", web).await;
    assert_eq!(in_single_writes(&|service| !address(service).is_empty()).await, 5);
    let [created] = cloud.balancers().try_into().unwrap();

    let mut change = balanced(&[8443]);
    change["metadata"] = json!({"annotations": {
        "load-balancer.hetzner.cloud/use-private-ip": "true",
        "load-balancer.hetzner.cloud/ipv6-disabled": "true",
    }});
    patch(&plane, "web", change).await;
    assert_eq!(
        in_single_writes(&|service| service["status"]["loadBalancer"]["ingress"][2].is_null())
            .await,
        4
    );
    let [updated] = cloud.balancers().try_into().unwrap();
    assert_eq!(updated.targets, [Target::Server { id: 1, private: true }]);
    assert!(updated.services.keys().eq(&[8443]));
    assert_eq!(
        (updated.id, address(&get(&plane, "web").await)),
        (created.id, &*created.ipv4.to_string())
    );

    let host = start_host(&plane, &cloud, &["--service-resync-period=1s"]);
    assert_settled(&plane, &cloud, "web").await;
    host.kill();

    delete(&plane, "web").await;
    assert_eq!(in_single_writes(&Value::is_null).await, 2);
    assert_eq!(cloud.snapshot(), [""; 0]);
}

/// Creates a Service and its balancer as the Hetzner CCM leaves them.
async fn inherit(plane: &ControlPlane, cloud: &Hcloud, name: &str, id: u64) -> Balancer {
    let mut service = balanced(&[80]);
    service["metadata"] = json!({"finalizers": [FINALIZER]});
    let service = json!(plane.apply::<Service>(name, service).await);
    let uid = service["metadata"]["uid"].as_str().unwrap();
    let node_port = service["spec"]["ports"][0]["nodePort"].as_u64().unwrap().try_into().unwrap();
    let balancer = Balancer {
        labels: [("hcloud-ccm/service-uid".into(), uid.into())].into(),
        private: Some((NETWORK, [10, 0, 0, id as u8].into())),
        targets: vec![Target::Server { id: 1, private: false }],
        ..Balancer::new(id, &format!("a{}", &uid.replace('-', "")[..31])).forwarding(80, node_port)
    };
    cloud.edit(|project| project.balancers.insert(id, balancer.clone()));
    let ingress =
        json!([{"ip": balancer.ipv4}, {"ip": balancer.ipv6}, {"ip": format!("10.0.0.{id}")}]);
    let status = Patch::Merge(json!({"status": {"loadBalancer": {"ingress": ingress}}}));
    plane.api::<Service>().patch_status(name, &PatchParams::default(), &status).await.unwrap();
    balancer
}

#[tokio::test]
async fn inherited_balancers_are_kept_as_they_are_or_removed_before_their_finalizers() {
    let (plane, cloud) = tokio::join!(ControlPlane::start(), project(1));
    plane.register(member(1)).await;
    let kept = inherit(&plane, &cloud, "kept", 51).await;
    inherit(&plane, &cloud, "changed", 52).await;
    inherit(&plane, &cloud, "deleted", 53).await;
    patch(&plane, "changed", json!({"spec": {"type": "ClusterIP"}})).await;
    delete(&plane, "deleted").await;

    let before = json!(plane.api::<Service>().list(&Default::default()).await.unwrap().items);
    let dry = start_host(&plane, &cloud, &["--dry-run"]);
    assert!(dry.wait_exit().await.success());
    for text in ["kept: up to date", "load_balancers/52", "load_balancers/53"] {
        assert!(dry.logs().contains(text), "{text}");
    }
    assert_eq!(
        json!(plane.api::<Service>().list(&Default::default()).await.unwrap().items),
        before
    );
    assert_eq!(cloud.writes(), [""; 0]);

    cloud.fail(Fault::new("DELETE", 500, "server_error"));
    let _host = start_host(&plane, &cloud, &["--service-resync-period=1s"]);
    for name in ["changed", "deleted"] {
        let service = wait_condition(&plane, name, "DeleteFailed", "HTTP 500").await;
        assert_eq!(service["metadata"]["finalizers"], json!([FINALIZER]));
    }
    cloud.heal();
    wait_gone(&plane, "deleted").await;
    eventually("the finalizer to go", async || {
        get(&plane, "changed").await["metadata"]["finalizers"].is_null()
    })
    .await;
    assert_eq!(get(&plane, "changed").await["status"], json!({"loadBalancer": {}}));

    assert_eq!(address(&wait_condition(&plane, "kept", "Ready", "").await), kept.ipv4.to_string());
    assert!(cloud.writes().iter().all(|write| write.starts_with("DELETE")), "{:?}", cloud.writes());
    assert_eq!(cloud.balancers(), std::slice::from_ref(&kept));
    assert_settled(&plane, &cloud, "kept").await;

    cloud.edit(|project| project.balancers.get_mut(&kept.id).unwrap().targets.clear());
    wait_targets(&cloud, &[1]).await;
}

#[tokio::test]
async fn a_service_waits_for_the_plugin_that_made_its_balancer() {
    let (plane, cloud) = tokio::join!(ControlPlane::start(), project(1));
    plane.register(member(1)).await;
    let grant = json!({"trust": ["builtin:hcloud"], "roles": ["load-balancers"], "urls": [cloud.url()],
        "credentials": ["env:HCLOUD_TOKEN"], "env": ["HCLOUD_*", "ROBOT_*"]});
    plane.set_host_config(&json!({"grants": {"maker": grant, "other": grant}}).to_string()).await;
    let maker = "source: builtin:hcloud\norder: 2\nloadBalancerClasses: [example.com/edge]";
    plane.apply_plugin("maker", maker, CONFIG, None).await;
    plane.apply_plugin("other", "source: builtin:hcloud\norder: 1", CONFIG, None).await;
    let _host = host_for(&plane, &cloud).host_config_map().arg("--controllers=service").start();

    let mut web = balanced(&[80]);
    web["spec"]["loadBalancerClass"] = json!("example.com/edge");
    plane.apply::<Service>("web", web).await;
    wait_condition(&plane, "web", "Ready", "").await;

    plane.delete_plugin("maker").await;
    wait_condition(&plane, "web", "PluginMissing", "made by plugin maker").await;
    // Without its class, the Service would be the other plugin's but for the record.
    patch(&plane, "web", json!({"spec": {"type": "ClusterIP", "loadBalancerClass": null}})).await;
    delete(&plane, "web").await;
    plane.apply::<Service>("later", balanced(&[80])).await;
    wait_condition(&plane, "later", "Ready", "").await;
    assert_eq!(get(&plane, "web").await["metadata"]["finalizers"], json!([FINALIZER]));
    assert_eq!(cloud.balancers().len(), 2);

    plane.apply_plugin("maker", maker, CONFIG, None).await;
    wait_gone(&plane, "web").await;
    assert_eq!(cloud.balancers().len(), 1);
}
