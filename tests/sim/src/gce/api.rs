//! From a request to its reply: faults, credentials, rate limits and dispatch.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::error::Error;
use super::faults::{Effect, Fault};
use super::operations::Operations;
use super::store::{Store, kind_of, last, parent};
use super::tokens::Tokens;
use super::{listing, mask};

const COMPUTE: &str = "/compute/v1/";

#[derive(Debug, Clone, Default)]
pub struct Request {
    pub method: String,
    /// From the server's root, such as `/compute/v1/projects/P/zones`.
    pub path: String,
    pub query: Vec<(String, String)>,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

#[derive(Debug, Clone)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

/// A request with the status that it got.
#[derive(Debug, Clone)]
pub struct Logged {
    pub request: Request,
    pub status: u16,
    pub at: Instant,
}

impl Request {
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }

    pub fn is_compute(&self) -> bool {
        self.path.starts_with(COMPUTE)
    }

    pub fn is_write(&self) -> bool {
        let reads = self.method == "GET" || matches!(last(&self.path), "wait" | "listInstances");
        self.is_compute() && !reads
    }
}

/// What a request's path names.
pub struct Target {
    pub collection: String,
    pub resource: Option<String>,
    pub verb: Option<String>,
}

#[derive(Default)]
pub struct Cloud {
    pub store: Store,
    pub operations: Operations,
    pub tokens: Tokens,
    pub faults: Vec<Fault>,
    pub quotas: BTreeMap<String, usize>,
    pub writes_left: Option<usize>,
    pub log: Vec<Logged>,
}

impl Cloud {
    /// How long the request takes before it is handled.
    pub fn delay_for(&mut self, request: &Request) -> Duration {
        let mut delay = match last(&request.path) {
            "wait" => self.time_left(last(parent(&request.path))),
            _ => Duration::ZERO,
        };
        for fault in &mut self.faults {
            if let Effect::Delay(time) = fault.effect
                && fault.hits(request)
            {
                delay += time;
            }
        }
        delay
    }

    pub fn handle(&mut self, request: &Request, trusted: bool) -> Reply {
        self.finish_due_operations();
        let answer = if request.is_compute() {
            self.guarded(request, trusted).map(|reply| reply.to_string())
        } else {
            self.tokens.handle(request, self.store.now())
        };
        let reply = match answer {
            Ok(body) => Reply { status: 200, body },
            Err(error) => Reply { status: error.status, body: error.body().to_string() },
        };
        self.log.push(Logged {
            request: request.clone(),
            status: reply.status,
            at: Instant::now(),
        });
        reply
    }

    fn guarded(&mut self, request: &Request, trusted: bool) -> Result<Value, Error> {
        if self.writes_left == Some(0) {
            return Err(Error::unavailable());
        }
        if !trusted {
            self.tokens.check_scope(request, "compute", self.store.now())?;
        }
        let mut faults = self.faults.iter_mut().filter(|f| !matches!(f.effect, Effect::Delay(_)));
        let reply = match faults.find_map(|f| f.hits(request).then(|| f.effect.clone())) {
            Some(Effect::Refuse(error)) => Err(error),
            Some(Effect::FailOperation(error)) => self.dispatch(request, Some(error)),
            Some(Effect::LoseReply) => self.dispatch(request, None).and(Err(Error::unavailable())),
            Some(Effect::Delay(_)) | None => self.dispatch(request, None),
        }?;
        if request.is_write() {
            self.writes_left = self.writes_left.map(|left| left - 1);
        }
        match request.parameter("fields").or_else(|| request.header("x-goog-fieldmask")) {
            _ if self.writes_left == Some(0) => Err(Error::unavailable()),
            Some(fields) => mask::apply(fields, &reply),
            None => Ok(reply),
        }
    }

    fn dispatch(&mut self, request: &Request, injected: Option<Error>) -> Result<Value, Error> {
        let path = &request.path[COMPUTE.len()..];
        let segments: Vec<&str> = path.split('/').collect();
        let ["projects", project, below @ ..] = segments.as_slice() else {
            return Err(Error::not_found(path));
        };
        let project = self.project(project)?;
        let (scope, rest) = match below {
            [] => return self.store.get(&project).cloned(),
            ["aggregated", kind] => {
                return listing::aggregated(&self.store, &project, kind, request);
            }
            ["global", rest @ ..] => (format!("{project}/global"), rest),
            ["zones" | "regions"] | ["zones" | "regions", _] => (project, below),
            [kind @ ("zones" | "regions"), name, rest @ ..] => {
                (self.location(format!("{project}/{kind}/{name}"))?, rest)
            }
            _ => return Err(Error::not_found(path)),
        };
        let collection = format!("{scope}/{}", rest.first().ok_or(Error::not_found(path))?);
        let resource = rest.get(1).map(|name| format!("{collection}/{name}"));
        let target = Target { collection, resource, verb: rest.get(2).map(|v| v.to_string()) };
        match (&target.resource, target.verb.as_deref()) {
            _ if request.is_write() => self.write(&target, request, injected),
            (None, _) => listing::list(&self.store, &target.collection, request),
            (Some(group), Some("listInstances")) => {
                listing::group_members(&self.store, group, request)
            }
            (Some(path), _) if last(path).bytes().all(|byte| byte.is_ascii_digit()) => {
                let mut all = self.store.collection(&target.collection);
                let found = all.find(|(_, resource)| resource["id"] == last(path));
                let (path, resource) = found.ok_or_else(|| Error::not_found(path))?;
                Ok(self.store.shown(path, resource))
            }
            (Some(path), _) => Ok(self.store.shown(path, self.store.get(path)?)),
        }
    }

    /// The path of the project with this name or number.
    fn project(&self, name: &str) -> Result<String, Error> {
        let path = format!("projects/{name}");
        if self.store.resources.contains_key(&path) {
            return Ok(path);
        }
        let numbered = self.store.collection("projects").find(|(_, project)| project["id"] == name);
        numbered.map(|(path, _)| path.clone()).ok_or_else(|| Error::not_found(&path))
    }

    fn location(&self, path: String) -> Result<String, Error> {
        self.store.get(&path)?;
        let down = kind_of(&path) == "zones" && self.store.unreachable.contains(last(&path));
        if down { Err(Error::unavailable()) } else { Ok(path) }
    }
}
