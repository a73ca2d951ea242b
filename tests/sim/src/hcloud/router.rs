//! From an HTTP request to a resource, by way of the token, the rate limit and injected faults.

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::State as Extract;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::{Value, json};

use super::model::{self, BALANCER_TYPES, BalancerType, LOCATIONS, Project};
use super::wire::{self, Refusal, Reply, id, refusal};
use super::{Answer, Balancer, Request, Server, Shared, State};
use super::{actions, balancers, certificates, networks, robot};

pub async fn handle(
    Extract(shared): Extract<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let authorization = headers.get("authorization").and_then(|value| value.to_str().ok());
    let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let request = Request::new(method.as_str(), uri.path(), query.into_owned().collect(), &body);
    let Some(answer) = respond(&shared, request, authorization.unwrap_or_default()) else {
        shared.stopped.subscribe().wait_for(|stopped| !stopped).await.ok();
        return StatusCode::GATEWAY_TIMEOUT.into_response();
    };
    let status = StatusCode::from_u16(answer.status).expect("a valid status");
    match answer.body {
        Value::Null => (status, answer.headers).into_response(),
        body => (status, answer.headers, Json(body)).into_response(),
    }
}

/// `None` while the simulator is stopped.
pub fn respond(shared: &Shared, mut request: Request, authorization: &str) -> Option<Answer> {
    let state = &mut *shared.state.lock();
    if *shared.stopped.borrow() {
        return None;
    }
    let mut headers = HeaderMap::new();
    let reply = answer(state, &request, authorization, &mut headers);
    let has_written = reply.is_ok() && request.method != "GET";
    let (status, body) = reply.unwrap_or_else(|refusal| (refusal.status, refusal.body));
    (request.status, request.authorization) = (status, authorization.to_owned());
    state.log.push(request);
    if has_written && let Some(left) = &mut state.writes_until_stop {
        *left = left.saturating_sub(1);
        if *left == 0 {
            shared.stopped.send_replace(true);
            return None;
        }
    }
    Some(Answer { status, headers, body })
}

fn answer(
    state: &mut State,
    request: &Request,
    authorization: &str,
    headers: &mut HeaderMap,
) -> Reply {
    let query = request.query.iter().map(|(key, value)| format!("{key}={value}"));
    let line =
        format!("{} {}?{}", request.method, request.path, query.collect::<Vec<_>>().join("&"));
    let fault = state.faults.iter_mut().find(|it| it.times > 0 && line.contains(&it.matching));
    let fault = fault.map_or(Ok(()), |fault| {
        fault.times -= 1;
        Err(refusal(fault.status, &fault.code, "injected fault"))
    });
    let path: Vec<&str> = request.path.split('/').skip(1).collect();
    match path.as_slice() {
        ["robot", rest @ ..] => fault.and(robot::answer(&state.projects[0], authorization, rest)),
        ["v1", rest @ ..] => {
            let index = authorization.strip_prefix("Bearer ").and_then(|it| state.tokens.get(it));
            let index = index.ok_or(refusal(401, "unauthorized", "unable to authenticate"))?;
            let project = &mut state.projects[*index];
            let is_throttled = fault.as_ref().is_err_and(|refusal| refusal.status == 429);
            spend(project, is_throttled, headers)?;
            fault?;
            route(project, request, rest)
        }
        _ => Err(wire::not_found("path")),
    }
}

/// Takes one request from the hourly budget, which refills evenly.
fn spend(
    project: &mut Project,
    is_throttled: bool,
    headers: &mut HeaderMap,
) -> Result<(), Refusal> {
    let limit = f64::from(project.rate_limit);
    let refill = project.refilled.elapsed().as_secs_f64() * limit / 3600.0;
    project.refilled = Instant::now();
    project.remaining = (project.remaining + refill).min(limit);
    let is_allowed = project.remaining >= 1.0 && !is_throttled;
    project.remaining -= f64::from(is_allowed);
    let remaining = if is_allowed { project.remaining } else { 0.0 };
    let reset = jiff::Timestamp::now().as_second() + ((limit - remaining) * 3600.0 / limit) as i64;
    headers.insert("ratelimit-limit", project.rate_limit.into());
    headers.insert("ratelimit-remaining", (remaining as u32).into());
    headers.insert("ratelimit-reset", reset.into());
    is_allowed.then_some(()).ok_or(refusal(429, "rate_limit_exceeded", "limit of requests reached"))
}

fn route(project: &mut Project, request: &Request, path: &[&str]) -> Reply {
    let body = &request.body;
    match (request.method.as_str(), path) {
        ("GET", _) => {
            let (status, mut reply) = read(project, request, path)?;
            if let Some(total) = reply.pointer_mut("/meta/pagination/total_entries")
                && !project.knows_totals
            {
                *total = Value::Null;
            }
            Ok((status, reply))
        }
        ("POST", ["networks", network, "actions", command]) => {
            networks::act(project, id(network)?, command, body)
        }
        ("POST", ["load_balancers"]) => balancers::create(project, body),
        ("PUT", ["load_balancers", balancer]) => balancers::update(project, id(balancer)?, body),
        ("DELETE", ["load_balancers", balancer]) => balancers::delete(project, id(balancer)?),
        ("POST", ["load_balancers", balancer, "actions", command]) => {
            balancers::act(project, id(balancer)?, command, body)
        }
        ("POST", ["certificates"]) => certificates::create(project, body),
        ("DELETE", ["certificates", certificate]) => {
            certificates::delete(project, id(certificate)?)
        }
        _ => Err(wire::not_found("path")),
    }
}

fn read(project: &Project, request: &Request, path: &[&str]) -> Reply {
    match path {
        ["actions"] => actions::list_by_id(project, request),
        ["actions", action] => actions::get(project, id(action)?),
        [kind, "actions"] => actions::list_of_kind(project, kind.trim_end_matches('s'), request),
        [kind] => wire::page(request, kind, project.page_size, all(project, kind)?.into_iter()),
        [kind, wanted] => {
            let (wanted, key) = (id(wanted)?, kind.trim_end_matches('s'));
            let item = all(project, kind)?.into_iter().find(|item| item["id"] == wanted);
            Ok((200, json!({key: item.ok_or(wire::not_found(key))?})))
        }
        _ => Err(wire::not_found("path")),
    }
}

fn all(project: &Project, kind: &str) -> Result<Vec<Value>, Refusal> {
    Ok(match kind {
        "servers" => project.servers.values().map(Server::to_json).collect(),
        "networks" => project.networks.values().map(|it| networks::to_json(project, it)).collect(),
        "load_balancers" => project.balancers.values().map(Balancer::to_json).collect(),
        "load_balancer_types" => BALANCER_TYPES.iter().map(BalancerType::to_json).collect(),
        "locations" => LOCATIONS.iter().map(|(name, _)| model::location(name)).collect(),
        "certificates" => {
            project.certificates.values().map(|it| certificates::to_json(project, it)).collect()
        }
        _ => return Err(wire::not_found("path")),
    })
}
