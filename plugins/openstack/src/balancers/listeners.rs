//! For each port of a Service: a listener, its pool, and the pool's health monitor.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use wasm_ccm_sdk::step::Step;
use wasm_ccm_sdk::{Failure, Port, Warning};

use super::Pass;
use super::octavia::{LoadBalancer, is_ovn, path};
use super::ownership::{Claim, cut};
use super::wanted::{admitted, restriction};
use crate::cloud;

const CLIENT_IP_HEADER: &str = "X-Forwarded-For";

#[derive(Deserialize)]
pub struct Listener {
    id: String,
    protocol: String,
    pub protocol_port: u16,
    pub tags: Vec<String>,
    pub default_pool_id: Option<String>,
    allowed_cidrs: Option<Vec<String>>,
    insert_headers: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Deserialize)]
pub struct Pool {
    id: String,
    protocol: String,
    lb_algorithm: String,
    session_persistence: Value,
    pub healthmonitor_id: Option<String>,
}

impl Listener {
    pub fn occupies(&self, port: &Port) -> bool {
        let transport =
            if ["UDP", "SCTP"].contains(&&*self.protocol) { &self.protocol } else { "TCP" };
        self.protocol_port == port.port && transport == port.protocol
    }
}

/// The fields of `wanted` that `present` lacks or has otherwise.
fn differences(wanted: &Value, present: &Value) -> Map<String, Value> {
    let fields = wanted.as_object().into_iter().flatten();
    let changed = fields.filter(|(key, value)| present[key.as_str()] != **value);
    changed.map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl Pass<'_> {
    pub(super) fn listeners(&self, balancer: &LoadBalancer) -> Result<Vec<Listener>, Failure> {
        cloud::list(self.cloud.octavia("GET", "listeners")?.query("load_balancer_id", &balancer.id))
    }

    pub(super) fn pool(&self, id: &str) -> Result<Pool, Failure> {
        cloud::fetch(self.cloud.octavia("GET", &path("pools", id))?)
    }

    pub(super) fn monitor(&self, pool: &Pool) -> Result<Option<(String, Value)>, Failure> {
        let Some(id) = pool.healthmonitor_id.as_ref().filter(|id| !id.is_empty()) else {
            return Ok(None);
        };
        let path = path("healthmonitors", id);
        let monitor = cloud::fetch(self.cloud.octavia("GET", &path)?)?;
        Ok(Some((path, monitor)))
    }

    pub(super) fn remove_listener(&self, balancer: &LoadBalancer, listener: &Listener) -> Step<()> {
        // A pool would outlive its listener, and takes its members and its monitor with it.
        if let Some(pool) = &listener.default_pool_id {
            self.change(balancer, "DELETE", &path("pools", pool), Value::Null)?;
        }
        self.change(balancer, "DELETE", &path("listeners", &listener.id), Value::Null).map(drop)
    }

    pub(super) fn sync_listeners(&self, claim: &Claim) -> Step<()> {
        let mut listeners = self.listeners(&claim.balancer)?;
        listeners.retain(|listener| claim.has(listener));
        let serves = |it: &Listener, port| it.occupies(port) && it.protocol == self.protocol(port);
        // A listener's protocol is fixed, and its successor needs the port.
        for listener in &listeners {
            if !self.service.ports.iter().any(|port| serves(listener, port)) {
                self.remove_listener(&claim.balancer, listener)?;
            }
        }
        for (index, port) in self.service.ports.iter().enumerate() {
            let name = |kind: &str| cut(format!("{kind}_{index}_{}", claim.tag));
            let present = listeners.iter().find(|listener| serves(listener, port));
            let listener = self.sync_listener(claim, port, present, name("listener"))?;
            let pool = present.and_then(|listener| listener.default_pool_id.as_deref());
            let pool = self.sync_pool(&claim.balancer, port, &listener, pool, name("pool"))?;
            self.sync_monitor_and_members(claim, port, &pool, name("monitor"))?;
        }
        Ok(())
    }

    fn protocol<'a>(&self, port: &'a Port) -> &'a str {
        match &*port.protocol {
            "TCP" if self.wanted.certificate.is_some() => "TERMINATED_HTTPS",
            "TCP" if self.wanted.forwards_client_ip => "HTTP",
            plain => plain,
        }
    }

    /// Gives the listener's ID.
    fn sync_listener(
        &self,
        Claim { balancer, tag, .. }: &Claim,
        port: &Port,
        present: Option<&Listener>,
        name: String,
    ) -> Step<String> {
        let (wanted, is_tcp) = (&self.wanted, port.protocol == "TCP");
        let mut fields = json!({"connection_limit": wanted.connection_limit});
        if let (true, Some(certificate)) = (is_tcp, &wanted.certificate) {
            fields["default_tls_container_ref"] = json!(certificate);
        }
        let mut headers = present.and_then(|it| it.insert_headers.clone()).unwrap_or_default();
        let forwards = is_tcp && wanted.forwards_client_ip;
        if forwards != headers.remove(CLIENT_IP_HEADER).is_some_and(|value| value == "true") {
            if forwards {
                headers.insert(CLIENT_IP_HEADER.into(), "true".into());
            }
            fields["insert_headers"] = json!(headers);
        }
        if !is_ovn(&balancer.provider) {
            wanted.timeouts.iter().for_each(|(name, value)| fields[name] = json!(value));
            let ranges = admitted(self.service, balancer.family());
            let allowed = present.and_then(|it| it.allowed_cidrs.as_deref()).unwrap_or_default();
            if ranges != restriction(allowed, balancer.family()) {
                fields["allowed_cidrs"] =
                    ranges.iter().flatten().map(|it| it.to_string()).collect();
            }
        }
        let tags = present.map_or(&[][..], |listener| &listener.tags);
        if !tags.contains(tag) {
            fields["tags"] = json!([tag]);
        }
        let Some(listener) = present else {
            fields["name"] = json!(name);
            fields["loadbalancer_id"] = json!(balancer.id);
            fields["protocol"] = json!(self.protocol(port));
            fields["protocol_port"] = json!(port.port);
            let reply = self.change(balancer, "POST", "listeners", json!({"listener": fields}))?;
            return Ok(cloud::read::<Listener>(&reply)?.id);
        };
        let changes = differences(&fields, &listener.rest);
        if !changes.is_empty() {
            self.change(
                balancer,
                "PUT",
                &path("listeners", &listener.id),
                json!({"listener": changes}),
            )?;
        }
        Ok(listener.id.clone())
    }

    fn sync_pool(
        &self,
        balancer: &LoadBalancer,
        port: &Port,
        listener: &str,
        present: Option<&str>,
        name: String,
    ) -> Step<Pool> {
        let protocol = match (self.protocol(port), self.wanted.proxy_protocol) {
            (datagrams @ ("UDP" | "SCTP"), _) => datagrams,
            (_, Some(proxy)) => proxy,
            ("TERMINATED_HTTPS", None) => "HTTP",
            (same, None) => same,
        };
        let is_sticky = self.service.client_ip_affinity;
        let persistence = if is_sticky { json!({"type": "SOURCE_IP"}) } else { Value::Null };
        let mut fields = json!({"lb_algorithm": self.wanted.method});
        if let Some(pool) = present.map(|id| self.pool(id)).transpose()? {
            let path = path("pools", &pool.id);
            if pool.protocol == protocol {
                // Any other kind of persistence was set by hand, and stays.
                let must_toggle = is_sticky != (pool.session_persistence["type"] == "SOURCE_IP");
                if must_toggle {
                    fields["session_persistence"] = persistence;
                }
                if must_toggle || pool.lb_algorithm != self.wanted.method {
                    self.change(balancer, "PUT", &path, json!({"pool": fields}))?;
                }
                return Ok(pool);
            }
            self.change(balancer, "DELETE", &path, Value::Null)?;
        }
        if is_sticky {
            fields["session_persistence"] = persistence;
        }
        fields["name"] = json!(name);
        fields["listener_id"] = json!(listener);
        fields["protocol"] = json!(protocol);
        Ok(cloud::read(&self.change(balancer, "POST", "pools", json!({"pool": fields}))?)?)
    }

    /// Members change between the monitors, so that no HTTP check ever hits the Service's own port.
    fn sync_monitor_and_members(
        &self,
        claim: &Claim,
        port: &Port,
        pool: &Pool,
        name: String,
    ) -> Step<()> {
        let balancer = &claim.balancer;
        let mut present = self.monitor(pool)?;
        let local_port = self.service.health_check_node_port;
        // Without a monitor, a Local Service loses what is sent to Nodes that have none of its pods.
        let by_default = local_port.is_some() && (claim.is_maker || present.is_some());
        let has_monitor = self.wanted.has_monitor.unwrap_or(by_default);
        if local_port.is_some() && !has_monitor {
            let message = "with externalTrafficPolicy Local and no health monitor, traffic also goes to \
                Nodes without pods: set loadbalancer.openstack.org/enable-health-monitor to true";
            self.warn(Warning::new("NoHealthMonitor", message));
        }
        let http_port = if has_monitor && !is_ovn(&balancer.provider) { local_port } else { None };
        let kind = match &*port.protocol {
            _ if http_port.is_some() => "HTTP",
            "UDP" => "UDP-CONNECT",
            same => same,
        };
        if let Some((path, _)) = present.take_if(|it| !has_monitor || it.1["type"] != kind) {
            self.change(balancer, "DELETE", &path, Value::Null)?;
        }
        self.sync_members(balancer, &pool.id, Some(port.node_port), http_port)?;
        let timing = self.wanted.timing;
        let mut fields = json!({"delay": timing.delay, "timeout": timing.timeout,
            "max_retries": timing.retries, "max_retries_down": timing.retries_down});
        if let Some((path, monitor)) = present {
            if !differences(&fields, &monitor).is_empty() {
                self.change(balancer, "PUT", &path, json!({"healthmonitor": fields}))?;
            }
        } else if has_monitor {
            if http_port.is_some() {
                fields["url_path"] = json!("/healthz");
            }
            fields["name"] = json!(name);
            fields["pool_id"] = json!(pool.id);
            fields["type"] = json!(kind);
            self.change(balancer, "POST", "healthmonitors", json!({"healthmonitor": fields}))?;
        }
        Ok(())
    }
}
