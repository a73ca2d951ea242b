//! From a Service's ports to the balancer's services. No I/O.

use serde_json::{Value, json};
use wasm_ccm_sdk::{Port, Service, Warning};

use super::model::LoadBalancer;
use super::spec::{Spec, without_nulls};

/// The body of each service that the balancer should have.
pub fn wanted(
    service: &Service,
    spec: &Spec,
    balancer: &LoadBalancer,
    certificates: &[u64],
    warnings: &mut Vec<Warning>,
) -> Vec<Value> {
    let kind = &balancer.load_balancer_type;
    let mut ports: Vec<&Port> = service.ports.iter().collect();
    // If there is not room for all, those that work now stay.
    ports.sort_by_key(|port| balancer.service(port.port).is_none());
    let mut bodies = Vec::new();
    for port in ports {
        let mut skip = |reason, why: String| {
            warnings.push(Warning::new(reason, format!("port {} is left out: {why}", port.port)));
        };
        if port.protocol != "TCP" {
            skip(
                "UnsupportedProtocolConfigured",
                format!("Hetzner cannot balance {}", port.protocol),
            );
        } else if port.node_port == 0 {
            skip(
                "NodePortMissing",
                "it has no node port; set allocateLoadBalancerNodePorts".to_owned(),
            );
        } else if bodies.len() >= kind.max_services {
            skip(
                "MaxServicesReached",
                format!("type {} takes {} ports", kind.name, kind.max_services),
            );
        } else {
            bodies.push(body(service, spec, balancer, port, certificates));
        }
    }
    let mut ignored = |message: &str| warnings.push(Warning::new("AnnotationIgnored", message));
    if spec.protocol == "tcp" && (spec.http != json!({}) || !certificates.is_empty()) {
        ignored("the HTTP and certificate annotations need the protocol http or https");
    }
    if spec.protocol == "http" && (spec.http["redirect_http"] == true || !certificates.is_empty()) {
        ignored("http-redirect-http and the certificate annotations need the protocol https");
    }
    if spec.check_http != json!({})
        && bodies.iter().any(|it| !is_met(&spec.check_http, &it["health_check"]["http"]))
    {
        ignored(
            "the annotations for HTTP health checks need the health-check-protocol http or https",
        );
    }
    bodies
}

fn body(
    service: &Service,
    spec: &Spec,
    balancer: &LoadBalancer,
    port: &Port,
    certificates: &[u64],
) -> Value {
    let mut http = spec.http.clone();
    if !certificates.is_empty() {
        http["certificates"] = json!(certificates);
    }
    let present = balancer.service(port.port).unwrap_or(&Value::Null);
    let is_proxied_now = present["proxyprotocol"] == true;
    // Not every data plane answers on that port, so a balancer that checks elsewhere stays there.
    let may_ask_kube_proxy = match balancer.service(port.port) {
        Some(present) => asks_kube_proxy(present),
        None => balancer.services.iter().all(asks_kube_proxy),
    };
    // A health check speaks the proxy protocol if its service does, and kube-proxy cannot.
    let is_proxied = spec.proxy_protocol.unwrap_or(is_proxied_now);
    let local_port =
        if may_ask_kube_proxy && !is_proxied { service.health_check_node_port } else { None };
    without_nulls(json!({
        "listen_port": port.port,
        "destination_port": port.node_port,
        "protocol": spec.protocol,
        "proxyprotocol": spec.proxy_protocol,
        "http": (spec.protocol != "tcp" && http != json!({})).then_some(http),
        "health_check": health_check(spec, port.node_port, local_port, &present["health_check"]),
    }))
}

fn asks_kube_proxy(service: &Value) -> bool {
    let check = &service["health_check"];
    check["http"]["path"] == "/healthz" && check["port"] != service["destination_port"]
}

fn health_check(spec: &Spec, node_port: u16, local_port: Option<u16>, present: &Value) -> Value {
    let kube_proxy = json!({"path": "/healthz", "status_codes": ["2??"], "tls": false});
    let mut check = spec.check.clone();
    let is_custom = check != json!({});
    let is_aimed = !check["protocol"].is_null()
        || !check["port"].is_null()
        || (is_custom && spec.protocol != "tcp");
    if let Some(port) = local_port.filter(|_| !is_aimed) {
        check["protocol"] = json!("http");
        check["port"] = json!(port);
        check["http"] = kube_proxy;
        return check;
    }
    if check["protocol"].is_null() {
        check["protocol"] = json!(if is_custom { spec.protocol } else { "tcp" });
    }
    if check["port"].is_null() {
        check["port"] = json!(node_port);
    }
    if check["protocol"] != "tcp" {
        check["http"] = spec.check_http.clone();
        // An update keeps what it does not name, and the application may not know kube-proxy's path.
        if check["port"] == node_port
            && present["port"] != node_port
            && is_met(&kube_proxy, &present["http"])
        {
            for (key, default) in [("path", json!("/")), ("status_codes", json!(["2??", "3??"]))] {
                if check["http"][key].is_null() {
                    check["http"][key] = default;
                }
            }
        }
    }
    check
}

/// Whether `actual` has all that `wanted` sets. Lists are compared as sets.
pub fn is_met(wanted: &Value, actual: &Value) -> bool {
    match (wanted, actual) {
        (Value::Object(fields), _) => fields.iter().all(|(key, value)| {
            // The API may show an HTTPS health check as HTTP with TLS.
            let is_tls_check =
                key == "protocol" && value == "https" && actual["http"]["tls"] == true;
            is_tls_check || is_met(value, &actual[key])
        }),
        (Value::Array(wanted), Value::Array(actual)) => {
            wanted.iter().all(|it| actual.contains(it))
                && actual.iter().all(|it| wanted.contains(it))
        }
        _ => wanted == actual,
    }
}
