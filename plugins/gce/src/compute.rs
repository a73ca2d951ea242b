//! Reading from the Compute API: errors, throttling and pages.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use wasm_ccm_sdk::http::{self, Request, Response};
use wasm_ccm_sdk::{Failure, budget, clock, paging};

use crate::endpoints::COMPUTE;
use crate::names;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
/// Rate limits refill every minute.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The errors that a caller may want to handle.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    NotFound,
    AlreadyExists,
    InUse,
    /// Another operation on the resource is under way, or has just changed it.
    Busy,
    Forbidden,
    /// A quota or a subnet is used up.
    NoRoom,
    Other,
}

#[derive(Debug, Clone)]
pub struct Error {
    pub cause: Cause,
    pub failure: Failure,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self { cause: Cause::Other, failure }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        error.failure
    }
}

impl Error {
    /// `reason` is spelt as in a reply (`notFound`) or as in an operation (`RESOURCE_NOT_FOUND`).
    pub fn new(status: u16, reason: &str, message: String) -> Self {
        let reason = reason.replace('_', "").to_ascii_lowercase();
        let (cause, failure) = match (status, reason.trim_start_matches("resource")) {
            (429, _) => (Cause::Other, throttled(message)),
            // This limit is on one resource, so the other requests may go on.
            (_, "operationrateexceeded") => (Cause::Busy, Failure::retryable(message)),
            (_, reason) if reason.ends_with("ratelimitexceeded") => {
                (Cause::Other, throttled(message))
            }
            (_, "quotaexceeded" | "ipspaceexhausted" | "ipspaceexhaustedwithdetails") => {
                (Cause::NoRoom, Failure::retryable(message))
            }
            (404, "notfound") => (Cause::NotFound, Failure::retryable(message)),
            (409, _) => (Cause::AlreadyExists, Failure::retryable(message)),
            (_, "inusebyanotherresource") => (Cause::InUse, Failure::retryable(message)),
            (_, "notready" | "memberalreadyexists" | "membernotfound") => {
                (Cause::Busy, Failure::retryable(message))
            }
            // Only the text tells a lost race from a policy: the reason is the same.
            (412, _) if message.contains("constraints/") => {
                let fix = "an organization policy forbids this: ask its owner for an exception";
                (Cause::Other, Failure::permanent(format!("{message} ({fix})")))
            }
            (412, _) if message.to_lowercase().contains("fingerprint") => {
                (Cause::Busy, Failure::retryable(message))
            }
            (401 | 403, _) => {
                let fix = "check the service account's roles and the machine's access scopes";
                let cause = if status == 403 { Cause::Forbidden } else { Cause::Other };
                (cause, Failure::unauthorized(format!("{message} ({fix})")))
            }
            (400 | 412, _) => (Cause::Other, Failure::permanent(message)),
            _ => (Cause::Other, Failure::retryable(message)),
        };
        Self { cause, failure }
    }
}

fn throttled(message: String) -> Failure {
    Failure::throttled(message, budget::slow_down(COMPUTE, FIRST_PAUSE, LONGEST_PAUSE))
}

pub fn request(method: &str, path: &str) -> Request {
    Request::new(method, COMPUTE, path).query("prettyPrint", false)
}

pub fn get(path: &str) -> Request {
    request("GET", path)
}

/// The timeout of a read that a zone can hold up. It leaves the call time for the other zones.
pub fn patience() -> Duration {
    clock::remaining() / 3
}

pub fn read<T: DeserializeOwned>(
    request: &Request,
    reply: Result<Response, Failure>,
) -> Result<T, Error> {
    let doing = || format!("{} {}", request.method, request.path);
    let response = reply.map_err(|failure| failure.context(doing()))?;
    if response.is_success() {
        return Ok(response.json().map_err(|failure| failure.context(doing()))?);
    }
    let body: Value = response.json().unwrap_or_default();
    let (error, status) = (&body["error"], response.status);
    let message = format!("{}: HTTP {status} {}", doing(), text(&error["message"]));
    Err(Error::new(status, text(&error["errors"][0]["reason"]), message))
}

pub fn fetch<T: DeserializeOwned>(request: &Request) -> Result<T, Error> {
    read(request, request.send())
}

/// Sends the requests side by side.
pub fn fetch_all<T: DeserializeOwned>(requests: &[Request]) -> Vec<Result<T, Error>> {
    requests.iter().zip(http::send_all(requests)).map(|(sent, reply)| read(sent, reply)).collect()
}

/// Turns the API's own "not found" into `None`.
pub fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.cause == Cause::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "Items: DeserializeOwned + Default")]
struct Page<Items> {
    #[serde(default)]
    items: Items,
    #[serde(default)]
    next_page_token: String,
    #[serde(default)]
    unreachables: Vec<String>,
}

/// What `take` makes of the first page and of all that follow it.
fn all_pages<Items: DeserializeOwned + Default, T>(
    first: &Request,
    page: Page<Items>,
    mut take: impl FnMut(Page<Items>) -> Vec<T>,
) -> Result<Vec<T>, Error> {
    let mut open = |page: Page<Items>| {
        let token = page.next_page_token.clone();
        paging::Page::new(take(page), Some(token))
    };
    paging::all_from(&first.path, open(page), |token| {
        fetch(&first.clone().query("pageToken", token)).map(&mut open)
    })
}

fn trimmed(list: Request, fields: &str) -> Request {
    list.query("fields", format!("items({fields}),nextPageToken"))
}

fn whole<T: DeserializeOwned>(first: &Request, page: Page<Vec<T>>) -> Result<Vec<T>, Error> {
    all_pages(first, page, |page| page.items)
}

/// Every item of a list, with only the given fields.
pub fn list<T: DeserializeOwned>(request: Request, fields: &str) -> Result<Vec<T>, Error> {
    let request = trimmed(request, fields);
    whole(&request, fetch(&request)?)
}

/// Several lists, whose first pages are read side by side.
pub fn list_all<T: DeserializeOwned>(
    requests: Vec<Request>,
    fields: &str,
) -> Vec<Result<Vec<T>, Error>> {
    let requests: Vec<Request> = requests.into_iter().map(|list| trimmed(list, fields)).collect();
    requests.iter().zip(fetch_all(&requests)).map(|(first, page)| whole(first, page?)).collect()
}

/// What a project holds in all zones or regions but the unreachable ones.
pub struct Aggregate<T> {
    pub items: Vec<T>,
    pub unreachable: BTreeSet<String>,
}

/// Asks for a project's resources of one kind whose whole name fits the regular expression.
pub fn aggregated(project: &str, kind: &str, name_pattern: &str, fields: &str) -> Request {
    get(&format!("projects/{project}/aggregated/{kind}"))
        .query("filter", name_filter(name_pattern))
        .query("returnPartialSuccess", true)
        .query(
            "fields",
            format!("items/*/{kind}({fields}),items/*/warning/code,nextPageToken,unreachables"),
        )
}

/// Several such lists, whose first pages are read side by side.
pub fn aggregates<T: DeserializeOwned>(lists: Vec<Request>) -> Vec<Result<Aggregate<T>, Error>> {
    lists.iter().zip(fetch_all(&lists)).map(|(first, page)| aggregate(first, page?)).collect()
}

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
struct Scope<T> {
    #[serde(default, alias = "instances", alias = "instanceGroups", alias = "addresses")]
    #[serde(alias = "backendServices", alias = "forwardingRules", alias = "targetPools")]
    items: Vec<T>,
    #[serde(default)]
    warning: Value,
}

fn aggregate<T: DeserializeOwned>(
    first: &Request,
    page: Page<BTreeMap<String, Scope<T>>>,
) -> Result<Aggregate<T>, Error> {
    let mut unreachable = BTreeSet::new();
    let items = all_pages(first, page, |page| {
        let warned = page.items.iter().filter(|(_, scope)| scope.warning["code"] == "UNREACHABLE");
        let zones = page.unreachables.iter().chain(warned.map(|(zone, _)| zone));
        unreachable.extend(zones.map(|zone| names::last(zone).to_owned()));
        page.items.into_values().flat_map(|scope| scope.items).collect()
    })?;
    Ok(Aggregate { items, unreachable })
}

pub fn name_filter(pattern: &str) -> String {
    format!("name eq \"{pattern}\"")
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
