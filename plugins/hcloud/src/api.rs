//! Requests to the Cloud API: its errors, pages and actions.

use std::cell::Cell;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use wasm_ccm_sdk::budget::Budget;
use wasm_ccm_sdk::http::{Request, Response};
use wasm_ccm_sdk::paging::{self, Page};
use wasm_ccm_sdk::poll::Poll;
use wasm_ccm_sdk::step::Stop;
use wasm_ccm_sdk::{Failure, FailureKind, Pending, Service, clock};

pub const ENDPOINT: &str = "hcloud";
/// The project's, which other tools share.
pub const BUDGET: Budget = Budget::new(ENDPOINT, 3600, Duration::from_secs(3600));
pub const PAGE_SIZE: usize = 50;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const LOCKED_TRIES: u32 = 3;

#[derive(Debug, Clone)]
pub enum Error {
    /// The API said no, with one of its error codes.
    Refused {
        code: String,
        failure: Failure,
    },
    Failed(Failure),
    /// This change did not fit into the call, or something else holds its resource.
    Unfinished(Pending),
}

impl Error {
    fn unfinished(detail: String) -> Self {
        Error::Unfinished(Pending::new(detail, Duration::from_secs(3)))
    }

    pub fn is(&self, wanted: &str) -> bool {
        matches!(self, Error::Refused { code, .. } if code == wanted)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Unfinished(pending) => Stop::Pending(pending),
            Error::Refused { failure, .. } | Error::Failed(failure) => Stop::Failed(failure),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Error::Failed(failure)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let pending = Stop::from(error).into_pending();
        pending.map_or_else(|failure| failure, |it| Failure::retryable(it.detail))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Problem {
    code: String,
    message: String,
    details: Value,
}

impl Problem {
    fn text(&self) -> String {
        let fields = self.details["fields"].as_array().into_iter().flatten();
        let fields = fields.map(|field| format!("; {}: {}", field["name"], field["messages"]));
        format!("{} ({}){}", self.message, self.code, fields.collect::<String>())
    }
}

#[derive(Deserialize)]
pub struct Action {
    id: u64,
    pub command: String,
    pub status: String,
    #[serde(default)]
    pub resources: Vec<Resource>,
    error: Option<Problem>,
}

#[derive(Deserialize)]
pub struct Resource {
    pub id: u64,
    #[serde(rename = "type")]
    pub kind: String,
}

pub fn get(path: impl Into<String>) -> Request {
    Request::get(ENDPOINT, path)
}

pub fn change(method: &str, path: impl Into<String>, body: &Value) -> Request {
    let request = Request::new(method, ENDPOINT, path);
    if body.is_null() { request } else { request.json(body) }
}

/// A part of a reply. It is never taken to be empty because it is missing.
pub fn part<T: DeserializeOwned>(reply: &Value, key: &str) -> Result<T, Failure> {
    T::deserialize(&reply[key]).map_err(|error| {
        Failure::retryable(format!("`{key}` in the reply is not as expected: {error}"))
    })
}

/// The API, for the length of one call.
pub struct Api {
    is_routine: bool,
    /// The host records changes and fails them unsent, so each is taken to have succeeded.
    pub is_dry_run: bool,
    /// Once a call has begun to spend, it may finish: half a list is of no use.
    has_sent: Cell<bool>,
    has_changed: Cell<bool>,
    /// With less time left than this, no further change or wait begins.
    margin: Duration,
}

impl Api {
    /// For work that somebody waits for.
    pub fn urgent() -> Self {
        let (has_sent, has_changed) = (Cell::new(false), Cell::new(false));
        Self {
            is_routine: false,
            is_dry_run: false,
            has_sent,
            has_changed,
            margin: clock::remaining() / 3,
        }
    }

    /// For checks that repeat, and so can yield when the budget is low.
    pub fn routine() -> Self {
        Self { is_routine: true, ..Self::urgent() }
    }

    /// For work on a Service's balancer.
    pub fn for_service(service: &Service) -> Self {
        Self { is_dry_run: service.is_dry_run(), ..Self::urgent() }
    }

    pub fn is_short_of_time(&self) -> bool {
        clock::remaining() < self.margin
    }

    pub fn send(&self, request: Request) -> Result<Value, Error> {
        if self.is_routine && !self.has_sent.get() {
            BUDGET.admit_routine()?;
        }
        self.has_sent.set(true);
        let doing = format!("{} /{}", request.method, request.path);
        let request = request.timeout(REQUEST_TIMEOUT.min(clock::remaining() * 9 / 10));
        let response = request.send().map_err(|failure| failure.context(&doing))?;
        BUDGET.observe(&response, self.is_routine);
        if !response.is_success() {
            return Err(refusal(&response, &doing));
        }
        if response.body.is_empty() {
            return Ok(Value::Null);
        }
        Ok(response.json().map_err(|failure| failure.context(&doing))?)
    }

    /// One resource; `None` only if the API itself says `not_found`.
    pub fn find<T: DeserializeOwned>(&self, path: String, key: &str) -> Result<Option<T>, Failure> {
        match self.send(get(path)) {
            Ok(reply) => part(&reply, key).map(Some),
            Err(error) if error.is("not_found") => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Every item of a list whose path is also its key, or a failure: never a part of it.
    pub fn list<T: DeserializeOwned>(&self, request: Request) -> Result<Vec<T>, Failure> {
        let mut number = 0_u64;
        paging::all(&request.path, |_| {
            number += 1;
            let reply =
                self.send(request.clone().query("page", number).query("per_page", PAGE_SIZE))?;
            let items: Vec<T> = part(&reply, &request.path)?;
            let pagination = &reply["meta"]["pagination"];
            let is_last = pagination["next_page"].is_null() || items.is_empty();
            let page =
                Page::new(items, if is_last { None } else { Some((number + 1).to_string()) });
            let first_id = &reply[&request.path][0]["id"];
            Ok(page.total(pagination["total_entries"].as_u64()).first_id(first_id))
        })
    }

    /// The resource of this name, of which a project has at most one.
    pub fn named<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Result<Option<T>, Failure> {
        let found: Vec<Value> = self.list(get(kind).query("name", name))?;
        let found = found.into_iter().find(|item| item["name"] == name);
        found.map(|item| part(&serde_json::json!({kind: item}), kind)).transpose()
    }

    /// Sends a change, and waits for its action if it has one.
    pub fn apply(&self, request: Request) -> Result<Value, Error> {
        let reply = self.start(&request)?;
        let mut action: Option<Action> = part(&reply, "action")?;
        let mut poll =
            Poll::new(Duration::from_millis(250), Duration::from_secs(4)).reserve(self.margin);
        while let Some(running) = action.as_ref().filter(|action| action.status == "running") {
            if !poll.pause() {
                return Err(Error::unfinished(format!("waiting for {}", running.command)));
            }
            action = Some(part(&self.send(get(format!("actions/{}", running.id)))?, "action")?);
        }
        let Some(failed) = action.filter(|action| action.status != "success") else {
            return Ok(reply);
        };
        let problem = failed.error.unwrap_or_default();
        let failure = Failure::retryable(format!("{} failed: {}", failed.command, problem.text()));
        Err(Error::Refused { code: problem.code, failure })
    }

    /// Sends a change, waiting briefly if another action holds its resource.
    pub fn start(&self, request: &Request) -> Result<Value, Error> {
        if self.is_dry_run {
            drop(request.send());
            return Ok(Value::Null);
        }
        let doing = format!("{} /{}", request.method, request.path);
        // The first change is always tried, so every call makes progress.
        if self.has_changed.replace(true) {
            self.wait(Duration::ZERO, &doing)?;
        }
        for tries in 1..=LOCKED_TRIES {
            match self.send(request.clone()) {
                Err(error) if error.is("locked") || error.is("conflict") => {
                    self.wait(Duration::from_secs(tries.into()), &doing)?;
                }
                result => return result,
            }
        }
        Err(Error::unfinished(format!("another action blocks {doing}")))
    }

    fn wait(&self, pause: Duration, doing: &str) -> Result<(), Error> {
        if clock::remaining() < self.margin + pause {
            return Err(Error::unfinished(format!("waiting for {doing}")));
        }
        clock::sleep(pause);
        Ok(())
    }
}

fn refusal(response: &Response, doing: &str) -> Error {
    let problem = response.json().and_then(|reply| part::<Problem>(&reply, "error"));
    let Ok(problem) = problem else {
        return Error::Failed(response.failure(&response.reason).context(doing));
    };
    let mut failure = response.failure(&problem.text()).context(doing);
    if problem.code == "resource_limit_exceeded" {
        failure.kind = FailureKind::Permanent;
    } else if failure.kind == FailureKind::Unauthorized {
        failure.message.push_str(": check that HCLOUD_TOKEN is valid and may read and write");
    }
    Error::Refused { code: problem.code, failure }
}
