//! Octavia takes one change at a time for a balancer, and carries it out in the background.

use std::net::IpAddr;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use wasm_ccm_sdk::http::{self, Request, Response};
use wasm_ccm_sdk::poll::Poll;
use wasm_ccm_sdk::step::{Step, Stop};
use wasm_ccm_sdk::{Failure, Family, clock};

use super::Pass;
use crate::cloud;

/// What a call keeps for the requests that follow a wait.
const RESERVE: Duration = Duration::from_secs(8);

#[derive(Deserialize)]
pub struct LoadBalancer {
    pub id: String,
    pub name: String,
    pub provider: String,
    pub provisioning_status: String,
    pub tags: Vec<String>,
    pub vip_address: Option<IpAddr>,
    pub vip_port_id: Option<String>,
    pub vip_subnet_id: Option<String>,
    pub listeners: Vec<Value>,
}

impl LoadBalancer {
    pub fn path(&self) -> String {
        path("loadbalancers", &self.id)
    }

    pub fn family(&self) -> Option<Family> {
        self.vip_address.map(Family::of)
    }
}

pub fn path(kind: &str, id: &str) -> String {
    format!("{kind}/{}", http::segment(id))
}

/// OVN passes packets on as they are: it has no timeouts, filters, flavors or HTTP checks.
pub fn is_ovn(provider: &str) -> bool {
    provider == "ovn"
}

pub fn send(request: &Request) -> Step<Response> {
    let response = request.send()?;
    let is_conflict = response.status == 409;
    cloud::accepted(request, response).map_err(|failure| {
        if is_conflict {
            return Stop::conflict(failure, Duration::from_secs(2), Duration::from_secs(120));
        }
        failure.into()
    })
}

/// Leaves the rest of a long job to the next call.
pub fn check_time() -> Step<()> {
    if clock::remaining() < RESERVE {
        return Err(Stop::pending("more changes follow", Duration::from_secs(1)));
    }
    Ok(())
}

impl Pass<'_> {
    pub(super) fn read(&self, id: &str) -> Result<Option<LoadBalancer>, Failure> {
        let request = self.cloud.octavia("GET", &path("loadbalancers", id))?;
        let found: Option<LoadBalancer> = cloud::find(request)?;
        Ok(found.filter(|balancer| balancer.provisioning_status != "DELETED"))
    }

    /// The balancer once Octavia has finished with it; none if it is then gone.
    pub(super) fn settled(&self, id: &str) -> Step<Option<LoadBalancer>> {
        let poll = Poll::new(Duration::from_millis(500), Duration::from_secs(3)).reserve(RESERVE);
        let mut status = String::new();
        let settled = poll.until(|| -> Step<_> {
            let found = self.read(id)?;
            status = found.as_ref().map(|it| it.provisioning_status.clone()).unwrap_or_default();
            Ok(if status.starts_with("PENDING_") { None } else { Some(found) })
        })?;
        settled.ok_or_else(|| {
            Stop::pending(format!("balancer {id} is {status}"), Duration::from_secs(3))
        })
    }

    /// Makes a change to the balancer or to one of its parts, and waits until it is carried out.
    pub(super) fn change(
        &self,
        balancer: &LoadBalancer,
        method: &str,
        path: &str,
        body: Value,
    ) -> Step<Response> {
        check_time()?;
        let request = self.cloud.octavia(method, path)?;
        let response = send(&if body.is_null() { request } else { request.json(&body) })?;
        self.settled(&balancer.id)?;
        Ok(response)
    }

    pub(super) fn set_tags(&self, balancer: &LoadBalancer, tags: Vec<&String>) -> Step<()> {
        let body = json!({"loadbalancer": {"tags": tags}});
        self.change(balancer, "PUT", &balancer.path(), body).map(drop)
    }
}
