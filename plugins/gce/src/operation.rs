//! Writing to the Compute API, and following each write's operation to its result.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use wasm_ccm_sdk::http::Request;
use wasm_ccm_sdk::poll::Poll;
use wasm_ccm_sdk::step::Stop;
use wasm_ccm_sdk::{Failure, FailureKind, Pending, cache, clock, log};

use crate::compute::{self, Cause, Error, text};
use crate::names;

/// The part of a call's deadline that is left for the work after waiting.
const RESERVE: Duration = Duration::from_secs(10);
const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
/// Looks at every operation of a batch, which must fit into a call's limit on requests.
const MOST_ROUNDS: usize = 3;
/// What another operation is in the way of for longer than this is stuck.
const LONGEST_CONFLICT: Duration = Duration::from_secs(120);
const REMEMBERED: Duration = Duration::from_secs(600);

/// How far a write has come.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    Running,
    Done,
}

pub type Outcome = Result<State, Error>;

/// A change to one resource.
pub struct Write {
    pub resource: String,
    pub request: Request,
}

impl Write {
    pub fn insert(resource: &str, body: &Value) -> Self {
        let (collection, name) = resource.rsplit_once('/').unwrap_or_default();
        let mut body = body.clone();
        body["name"] = name.into();
        Self::new(resource, compute::request("POST", collection).json(&body))
    }

    /// `method` is `PUT` or `PATCH`.
    pub fn update(method: &str, resource: &str, body: &Value) -> Self {
        Self::new(resource, compute::request(method, resource).json(body))
    }

    pub fn verb(resource: &str, verb: &str, body: &Value) -> Self {
        Self::new(resource, compute::request("POST", &format!("{resource}/{verb}")).json(body))
    }

    pub fn delete(resource: &str) -> Self {
        Self::new(resource, compute::request("DELETE", resource))
    }

    /// The ID is random: one derived from the write would make the API ignore a later repair.
    fn new(resource: &str, request: Request) -> Self {
        let random = u128::from(clock::random()) << 64 | u128::from(clock::random());
        let id = uuid::Builder::from_random_bytes(random.to_be_bytes()).into_uuid();
        Self { resource: resource.to_owned(), request: request.query("requestId", id) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Operation {
    self_link: String,
    status: String,
    http_error_status_code: u16,
    error: Value,
    warnings: Vec<Value>,
}

impl Operation {
    /// Also keeps the link of an unfinished operation, so that a later call learns how it ended.
    fn outcome(&self, resource: &str) -> Outcome {
        if self.status != "DONE" {
            cache::set(&key(resource), &names::path_of(&self.self_link), REMEMBERED);
            return Ok(State::Running);
        }
        cache::remove(&key(resource));
        for warning in &self.warnings {
            log::warn(format!("{resource}: {}", text(&warning["message"])));
        }
        if self.error.is_null() {
            return Ok(State::Done);
        }
        let error = &self.error["errors"][0];
        let message = format!("{resource}: {} {}", text(&error["code"]), text(&error["message"]));
        Err(Error::new(self.http_error_status_code, text(&error["code"]), message))
    }
}

fn key(resource: &str) -> String {
    format!("operation/{resource}")
}

/// Whether an earlier write to the resource has not been seen to end.
pub fn is_open(resource: &str) -> bool {
    look(resource).is_some()
}

pub fn has_time() -> bool {
    clock::remaining() > RESERVE
}

pub fn pending(detail: impl Into<String>) -> Pending {
    Pending::new(detail, SLOWEST_POLL)
}

/// Waits out a refusal that another operation has caused, unless it keeps coming back.
pub fn wait_out(refusal: Failure) -> Result<Pending, Failure> {
    Stop::conflict(refusal, SLOWEST_POLL, LONGEST_CONFLICT).into_pending()
}

/// Starts the writes side by side, and waits for them as long as the call's deadline allows.
///
/// A write to a resource whose last operation is still open is not sent: that operation is followed
/// instead, and its end counts as `Running` unless it failed, since it may have been another change.
pub fn run(writes: &[Write]) -> Vec<Outcome> {
    let open: Vec<bool> = writes.iter().map(|write| is_open(&write.resource)).collect();
    let fresh = writes.iter().zip(&open).filter(|(_, open)| !**open).map(|(write, _)| write);
    let requests: Vec<Request> = fresh.clone().map(|write| write.request.clone()).collect();
    let replies = fresh.zip(compute::fetch_all::<Operation>(&requests));
    let mut started = replies.map(|(write, reply)| match reply {
        // The write may have arrived; its request ID makes a second try safe.
        Err(error) if may_be_lost(&error) && has_time() => {
            compute::fetch::<Operation>(&write.request)?.outcome(&write.resource)
        }
        reply => reply?.outcome(&write.resource),
    });
    let begin = |(write, open): (&Write, &bool)| {
        let outcome = if *open { None } else { started.next() };
        (write.resource.clone(), outcome.unwrap_or(Ok(State::Running)))
    };
    let mut outcomes: Vec<(String, Outcome)> = writes.iter().zip(&open).map(begin).collect();
    follow_all(&mut outcomes);
    let report = |((_, outcome), open): ((String, Outcome), bool)| {
        outcome.map(|state| if open { State::Running } else { state })
    };
    outcomes.into_iter().zip(open).map(report).collect()
}

/// Polls only the newest operation. Once that has ended, most others need a single look.
fn follow_all(outcomes: &mut [(String, Outcome)]) {
    for _ in 0..MOST_ROUNDS {
        let mut running: Vec<_> = outcomes
            .iter_mut()
            .filter(|(_, outcome)| matches!(outcome, Ok(State::Running)))
            .collect();
        let Some((newest, outcome)) = running.pop() else { return };
        *outcome = follow(newest);
        let (linked, requests): (Vec<_>, Vec<_>) = running
            .into_iter()
            .filter_map(|entry| look(&entry.0).map(|look| (entry, look)))
            .unzip();
        for ((resource, outcome), reply) in linked.into_iter().zip(compute::fetch_all(&requests)) {
            *outcome = seen(resource, reply);
        }
        if !has_time() {
            return;
        }
    }
}

fn may_be_lost(error: &Error) -> bool {
    error.cause == Cause::Other && error.failure.kind == FailureKind::Retryable
}

/// Waits for the resource's open operation, if it has one.
pub fn follow(resource: &str) -> Outcome {
    // Only the last pause reaches into the reserve.
    let mut poll = Poll::new(FIRST_POLL, SLOWEST_POLL).reserve(RESERVE - SLOWEST_POLL);
    while let Some(request) = look(resource) {
        let state = seen(resource, compute::fetch(&request))?;
        if state == State::Done || !poll.pause() {
            return Ok(state);
        }
    }
    Ok(State::Done)
}

/// The request for the resource's open operation.
fn look(resource: &str) -> Option<Request> {
    cache::get::<String>(&key(resource)).map(|link| compute::get(&link))
}

fn seen(resource: &str, reply: Result<Operation, Error>) -> Outcome {
    let Some(operation) = compute::optional(reply)? else {
        cache::remove(&key(resource));
        return Err(Failure::retryable(format!("the operation on {resource} has vanished")).into());
    };
    operation.outcome(resource)
}
