//! One pass's view of the cloud. A resource that does not exist reads as `null`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use serde_json::{Value, json};
use wasm_ccm_sdk::{Failure, Pending};

use crate::compute::{self, Cause, Error, text};
use crate::names;
use crate::operation::{self, State, Write};

/// The IP of a forwarding rule that a dry run has not made.
pub const UNKNOWN_IP: &str = "0.0.0.0";

/// Why a pass ends early.
pub enum Stop {
    Pending(Pending),
    Failed(Error),
    /// Trying again is of no use until somebody acts. With the reason for the Service's condition.
    Refused(&'static str, String),
}

pub type Step<T> = Result<T, Stop>;

impl Stop {
    pub fn waiting_for(path: &str) -> Self {
        Self::Pending(operation::pending(format!("waiting for {path}")))
    }

    pub fn into_pending(self) -> Result<Pending, Failure> {
        match self {
            Self::Pending(pending) => Ok(pending),
            // Another Service, or an earlier leader, got there first.
            Self::Failed(Error { cause: Cause::Busy | Cause::AlreadyExists, failure }) => {
                operation::wait_out(failure)
            }
            Self::Failed(error) => Err(error.failure),
            Self::Refused(_, message) => Err(Failure::permanent(message)),
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure.into())
    }
}

#[derive(Default)]
pub struct Cloud {
    seen: RefCell<BTreeMap<String, Result<Value, Error>>>,
    has_written: Cell<bool>,
    /// The host then records each write and fails it unsent.
    pub is_dry_run: bool,
    /// What those writes would have made of their resources.
    imagined: RefCell<BTreeMap<String, Value>>,
}

impl Cloud {
    pub fn new(is_dry_run: bool) -> Self {
        Self { is_dry_run, ..Self::default() }
    }

    pub fn has_written(&self) -> bool {
        self.has_written.get()
    }

    /// A dry run leaves operations to the real passes, which must learn how they ended.
    fn is_changing(&self, path: &str) -> bool {
        !self.is_dry_run && operation::is_open(path)
    }

    /// Reads the resources side by side, for later calls of [`Cloud::read`].
    pub fn prefetch(&self, paths: &[String]) {
        let settled: Vec<&String> = paths.iter().filter(|path| !self.is_changing(path)).collect();
        let requests: Vec<_> = settled.iter().map(|path| compute::get(path)).collect();
        for (path, reply) in settled.into_iter().zip(compute::fetch_all(&requests)) {
            let resource = compute::optional(reply).map(Option::unwrap_or_default);
            self.seen.borrow_mut().insert(path.clone(), resource);
        }
    }

    /// The resource, once no operation that this plugin started is changing it.
    pub fn read(&self, path: &str) -> Step<Value> {
        if let Some(resource) = self.imagined.borrow().get(path) {
            return Ok(resource.clone());
        }
        if self.is_changing(path) {
            self.seen.borrow_mut().remove(path);
            match operation::follow(path) {
                Ok(State::Running) => return Err(Stop::waiting_for(path)),
                Ok(State::Done) | Err(Error { cause: Cause::InUse, .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        if !self.seen.borrow().contains_key(path) {
            self.prefetch(&[path.to_owned()]);
        }
        Ok(self.seen.borrow().get(path).cloned().ok_or_else(|| Stop::waiting_for(path))??)
    }

    /// A collection's resources, with their links and one more field.
    pub fn list(&self, collection: &str, field: &str) -> Step<Vec<Value>> {
        let listed: Vec<Value> =
            compute::list(compute::get(collection), &format!("selfLink,{field}"))?;
        let imagined = self.imagined.borrow();
        let latest = |it: Value| imagined.get(path_in(&it["selfLink"])).cloned().unwrap_or(it);
        Ok(listed.into_iter().map(latest).filter(|resource| !resource.is_null()).collect())
    }

    fn rehearse(&self, Write { resource: path, request }: Write) {
        let mut resource = self.read(&path).unwrap_or_default();
        let _refusal = request.send();
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        match (request.method.as_str(), request.path.strip_prefix(&path)) {
            ("DELETE", _) => resource = Value::Null,
            ("POST", Some("/addHealthCheck")) => {
                resource["healthChecks"] = json!([body["healthChecks"][0]["healthCheck"]]);
            }
            // No pass reads members again after it has changed them.
            ("POST", Some(_)) => {}
            ("POST", None) => {
                resource = merged(json!({"selfLink": path}), &body);
                if path.contains("/forwardingRules/") && body["IPAddress"].is_null() {
                    resource["IPAddress"] = json!(UNKNOWN_IP);
                }
            }
            _ => resource = merged(resource, &body),
        }
        self.imagined.borrow_mut().insert(path, resource);
    }

    pub fn apply(&self, write: Write) -> Step<()> {
        if self.is_dry_run {
            self.rehearse(write);
            return Ok(());
        }
        // One write is always made, so that even a very short deadline allows progress.
        if self.has_written.replace(true) && !operation::has_time() {
            return Err(Stop::waiting_for(&write.resource));
        }
        self.seen.borrow_mut().remove(&write.resource);
        match operation::run(std::slice::from_ref(&write)).pop().transpose()? {
            Some(State::Done) => Ok(()),
            _ => Err(Stop::waiting_for(&write.resource)),
        }
    }

    pub fn delete(&self, path: &str) -> Step<()> {
        match self.apply(Write::delete(path)) {
            Err(Stop::Failed(Error { cause: Cause::NotFound, .. })) => Ok(()),
            other => other,
        }
    }
}

/// Whether the resource has all that `wanted` names. Lists compare as sets and links by their
/// paths, and what the API leaves out equals `false` and the empty list.
pub fn holds(resource: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => {
            resource.is_object() && fields.iter().all(|(name, value)| holds(&resource[name], value))
        }
        Value::Array(all) => {
            let found = items(resource);
            found.len() == all.len() && all.iter().all(|one| found.iter().any(|f| holds(f, one)))
        }
        Value::String(path) if path.starts_with("projects/") => path_in(resource) == path,
        Value::String(wanted) => text(resource) == wanted,
        Value::Bool(wanted) => resource.as_bool().unwrap_or(false) == *wanted,
        _ => resource == wanted,
    }
}

/// The resource with the fields of `wanted`, for a `PUT` that keeps what others have set.
pub fn merged(mut resource: Value, wanted: &Value) -> Value {
    for (name, value) in wanted.as_object().into_iter().flatten() {
        resource[name] = value.clone();
    }
    resource
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn path_in(link: &Value) -> &str {
    names::path_of(text(link))
}
