//! Octavia's balancers: made, changed, shared, taken over and deleted.

use k8s_openapi::api::core::v1::Service;
use kube::api::Patch;
use serde_json::json;

use super::project::SLOW;
use super::*;

const PREFIX: &str = "loadbalancer.openstack.org";
const BALANCERS: &str = "balancing/loadbalancers";

impl Cluster {
    /// Creates or replaces a Service of type `LoadBalancer`.
    async fn serve(&self, name: &str, annotations: &[(&str, &str)], mut spec: Value) -> Value {
        let key =
            |key: &str| if key.contains('/') { key.into() } else { format!("{PREFIX}/{key}") };
        let annotations = Value::from_iter(annotations.iter().map(|it| (key(it.0), it.1)));
        spec["type"] = json!("LoadBalancer");
        json!(
            self.apply::<Service>(
                name,
                json!({"metadata": {"annotations": annotations}, "spec": spec})
            )
            .await
        )
    }

    /// The Service, once its condition has this reason and says this.
    async fn wait_reason(&self, name: &str, reason: &str, text: &str) -> Value {
        eventually_within(SLOW, &format!("{name} to be {reason} with {text:?}"), async || {
            let service = json!(self.api::<Service>().get(name).await.unwrap());
            let condition = &service["status"]["conditions"][0];
            let is_so =
                condition["reason"] == reason && condition["message"].to_string().contains(text);
            if is_so { Ok(service) } else { Err(condition.clone()) }
        })
        .await
    }

    async fn remove(&self, name: &str) {
        let services = self.api::<Service>();
        services.delete(name, &Default::default()).await.unwrap();
        let is_gone =
            async || services.get_opt(name).await.unwrap().map_or(Ok(()), |it| Err(it.status));
        eventually_within(SLOW, &format!("{name} to go"), is_gone).await;
    }

    /// The path of the members behind a listener.
    async fn members(&self, port: u16) -> String {
        let listeners =
            self.project.get(&format!("balancing/listeners?protocol_port={port}")).await;
        format!("balancing/pools/{}/members", listeners[0]["default_pool_id"].as_str().unwrap())
    }
}

fn ports(numbers: &[u16]) -> Value {
    numbers.iter().map(|port| json!({"name": format!("p{port}"), "port": port})).collect()
}

fn address(service: &Value) -> &Value {
    &service["status"]["loadBalancer"]["ingress"][0]["ip"]
}

/// One field of each item, in order.
fn each(list: &Value, field: &str) -> Value {
    let mut values: Vec<_> = list.as_array().unwrap().iter().map(|it| it[field].clone()).collect();
    values.sort_by_key(Value::to_string);
    values.into()
}

#[tokio::test]
#[ignore = "needs ./dev openstack"]
async fn a_service_gets_changes_and_loses_its_balancer() {
    let cluster = Cluster::start().await;
    let Cluster { project, front, .. } = &cluster;
    let network = project.network().await;
    let (w1, w2) = tokio::join!(project.boot(&network, "w1"), project.boot(&network, "w2"));
    cluster.register(node_of(&w1)).await;
    let config = project.login().await + "[LoadBalancer]\nmanage-security-groups = true";
    // The first balancer is made, and the host never hears of it.
    front.edit(|request, reply| {
        if request.starts_with("POST /balancing/") && request.ends_with("/loadbalancers") {
            (*reply.status_mut(), *reply.body_mut()) =
                (http::StatusCode::GATEWAY_TIMEOUT, String::new());
        }
    });
    let host = cluster.host(&config).start();
    cluster.wait_open("w1").await;
    let spec = json!({"ports": ports(&[80]), "externalTrafficPolicy": "Local",
        "loadBalancerSourceRanges": ["198.51.100.0/24", "2001:db8::/32"]});
    cluster.serve("web", &[], spec).await;

    let service = cluster.wait_reason("web", "Ready", "").await;
    let [balancer] = project.list(BALANCERS).await.try_into().unwrap();
    let [floating] = project.list("network/floatingips").await.try_into().unwrap();
    assert_eq!(balancer["name"], "kube_service_kubernetes_kube-system_web");
    assert_eq!(
        service["metadata"]["annotations"][format!("{PREFIX}/load-balancer-id")],
        balancer["id"]
    );
    assert_eq!(
        (address(&service), &floating["port_id"]),
        (&floating["floating_ip_address"], &balancer["vip_port_id"])
    );
    assert_eq!(
        each(&project.get("balancing/listeners").await, "allowed_cidrs"),
        json!([["198.51.100.0/24"]])
    );
    assert_eq!(
        each(&project.get("balancing/healthmonitors").await, "url_path"),
        json!(["/healthz"])
    );
    let (node_port, check_port) =
        (&service["spec"]["ports"][0]["nodePort"], &service["spec"]["healthCheckNodePort"]);
    let members = cluster.members(80).await;
    let [member] = project.list(&members).await.try_into().unwrap();
    assert_eq!((&member["protocol_port"], &member["monitor_port"]), (node_port, check_port));
    assert_eq!(member["address"], address_of(&w1));
    let groups = project.list("network/security-groups").await;
    let group = groups.iter().find(|it| it["name"] != "default").unwrap();
    let opened = each(&json!([{"port": node_port}, {"port": check_port}]), "port");
    assert_eq!(each(&group["security_group_rules"], "port_range_min"), opened);
    let has_group = async |server| {
        project.port_of(server).await["security_groups"].to_string().contains(id(group))
    };
    assert!(has_group(&w1).await);

    let both = json!([{"name": "p80", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    let spec =
        json!({"ports": both, "externalTrafficPolicy": "Cluster", "sessionAffinity": "ClientIP"});
    let mut annotations = vec![
        ("enable-health-monitor", "true"),
        ("connection-limit", "50"),
        ("lb-method", "SOURCE_IP"),
    ];
    cluster.serve("web", &annotations, spec.clone()).await;
    let is_checked = |all: &Value| each(all, "type") == json!(["TCP", "UDP-CONNECT"]);
    project.wait("balancing/healthmonitors", "to check both ports", is_checked).await;
    let (listeners, pools) =
        (project.get("balancing/listeners").await, project.get("balancing/pools").await);
    assert_eq!(each(&listeners, "allowed_cidrs"), json!([null, null]));
    assert_eq!(each(&listeners, "connection_limit"), json!([50, 50]));
    assert_eq!(each(&pools, "lb_algorithm"), json!(["SOURCE_IP", "SOURCE_IP"]));
    assert_eq!(
        each(&each(&pools, "session_persistence"), "type"),
        json!(["SOURCE_IP", "SOURCE_IP"])
    );
    assert_eq!(each(&project.get(&members).await, "monitor_port"), json!([null]));

    annotations.push(("timeout-client-data", "1m"));
    cluster.serve("web", &annotations, spec).await;
    let refused = cluster.wait_reason("web", "InvalidAnnotation", "timeout-client-data").await;
    assert_eq!(address(&refused), address(&service));
    cluster.register(node_of(&w2)).await;
    cluster.delete_node("w1").await;
    project.wait(&members, "to follow the Nodes", |all| each(all, "name") == json!(["w2"])).await;
    eventually("w2 to get the group", async || has_group(&w2).await).await;

    let internal = [
        ("service.beta.kubernetes.io/openstack-internal-load-balancer", "true"),
        ("x-forwarded-for", "true"),
    ];
    cluster.serve("web", &internal, json!({"ports": ports(&[80])})).await;
    assert_eq!(address(&cluster.wait_reason("web", "Ready", "").await), &balancer["vip_address"]);
    assert_eq!(project.get("network/floatingips").await, json!([]));
    assert_eq!(each(&project.get("balancing/pools").await, "protocol"), json!(["HTTP"]));
    let headers = each(&project.get("balancing/listeners").await, "insert_headers");
    assert_eq!(headers, json!([{"X-Forwarded-For": "true"}]));
    host.terminate().await;

    let stranger = cluster.host(&Project::new().await.login().await).start();
    cluster.api::<Service>().delete("web", &Default::default()).await.unwrap();
    cluster.wait_reason("web", "DeleteFailed", &project.id).await;
    stranger.terminate().await;

    let _host = cluster.host(&config).start();
    cluster.remove("web").await;
    assert_eq!(project.get(BALANCERS).await, json!([]));
    assert_eq!(each(&project.get("network/security-groups").await, "name"), json!(["default"]));
}

#[tokio::test]
#[ignore = "needs ./dev openstack"]
async fn a_takeover_writes_nothing_and_a_shared_balancer_goes_with_its_last_service() {
    let cluster = Cluster::start().await;
    let Cluster { project, front, .. } = &cluster;
    let network = project.network().await;
    let service = cluster.serve("web", &[], json!({"ports": ports(&[80])})).await;

    // As the OpenStack CCM leaves things.
    let server = project.boot(&network, "w1").await;
    let name = "kube_service_kubernetes_kube-system_web";
    let member = json!({"name": "w1", "address": address_of(&server), "subnet_id": network.subnet,
        "protocol_port": service["spec"]["ports"][0]["nodePort"]});
    let pool = json!({"name": format!("pool_0_{name}"), "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN",
        "members": [member], "healthmonitor": {"type": "TCP", "delay": 5, "timeout": 3, "max_retries": 1}});
    let listener = json!({"name": format!("listener_0_{name}"), "protocol": "TCP", "protocol_port": 80,
        "tags": [name], "allowed_cidrs": ["0.0.0.0/0"], "default_pool": pool});
    let balancer = json!({"name": name, "tags": [name], "vip_subnet_id": network.subnet, "listeners": [listener]});
    let balancer = project.create(BALANCERS, balancer).await;
    let path = format!("{BALANCERS}/{}", id(&balancer));
    let floating = json!({"floating_network_id": network.public, "port_id": balancer["vip_port_id"],
        "description": "Floating IP for Kubernetes external service kube-system/web from cluster kubernetes"});
    let floating =
        project.create("network/floatingips", floating).await["floating_ip_address"].take();
    let on_it = [("load-balancer-id", id(&balancer))];
    cluster.serve("web", &on_it, json!({"ports": ports(&[80])})).await;
    let status = Patch::Merge(json!({"status": {"loadBalancer": {"ingress": [{"ip": floating}]}}}));
    cluster.api::<Service>().patch_status("web", &Default::default(), &status).await.unwrap();
    let node = node_of(&server).provider_id(&format!("openstack:///{}", id(&server)));
    cluster.register(node.ip(address_of(&server)).initialized()).await;
    project.wait(&path, "to be built", |it| it["provisioning_status"] == "ACTIVE").await;

    let section =
        "[LoadBalancer]\ncreate-monitor = true\nprovider-requires-serial-api-calls = true";
    let _host = cluster.host(&(project.login().await + section)).start();
    assert_eq!(address(&cluster.wait_reason("web", "Ready", "").await), &floating);
    assert_eq!(front.writes(), [""; 0]);

    cluster.serve("second", &on_it, json!({"ports": ports(&[80])})).await;
    cluster.wait_reason("second", "SharingRefused", "port 80").await;
    cluster.serve("second", &on_it, json!({"ports": ports(&[443])})).await;
    assert_eq!(address(&cluster.wait_reason("second", "Ready", "").await), &floating);
    assert_eq!(each(&project.get(&cluster.members(443).await).await, "name"), json!(["w1"]));
    cluster.serve("third", &on_it, json!({"ports": ports(&[8443])})).await;
    cluster.wait_reason("third", "SharingRefused", "max-shared-lb").await;
    cluster.remove("third").await;

    cluster.remove("web").await;
    assert_eq!(
        project.get(&path).await["tags"],
        json!(["kube_service_kubernetes_kube-system_second"])
    );
    assert_eq!(each(&project.get("balancing/listeners").await, "protocol_port"), json!([443]));
    assert_eq!(project.list("balancing/pools").await.len(), 1);
    assert_eq!(
        each(&project.get("network/floatingips").await, "floating_ip_address"),
        json!([floating])
    );

    // To a new Service of that name, the balancer might as well be another cluster's.
    front.forget();
    cluster.serve("web", &[], json!({"ports": ports(&[80])})).await;
    cluster.wait_reason("web", "BalancerNameTaken", id(&balancer)).await;
    cluster.remove("web").await;
    assert_eq!(front.writes(), [""; 0]);

    cluster.remove("second").await;
    assert_eq!(project.get(BALANCERS).await, json!([]));
    assert_eq!(project.get("network/floatingips").await, json!([]));
}
