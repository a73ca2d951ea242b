//! One pass's view of the cloud. A resource that does not exist reads as `null`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use serde_json::Value;
use wasm_ccm_sdk::{Failure, Pending};

use crate::compute::{self, Cause, Error, text};
use crate::names;
use crate::operation::{self, State, Write};

/// Why a pass ends early.
pub enum Stop {
    Pending(Pending),
    Failed(Error),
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
                Ok(operation::pending(failure.message))
            }
            Self::Failed(error) => Err(error.failure),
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
}

impl Cloud {
    /// Reads the resources side by side, for later calls of [`Cloud::read`].
    pub fn prefetch(&self, paths: &[String]) {
        let settled: Vec<&String> = paths.iter().filter(|path| !operation::is_open(path)).collect();
        let requests: Vec<_> = settled.iter().map(|path| compute::get(path)).collect();
        for (path, reply) in settled.into_iter().zip(compute::fetch_all(&requests)) {
            let resource = compute::optional(reply).map(Option::unwrap_or_default);
            self.seen.borrow_mut().insert(path.clone(), resource);
        }
    }

    /// The resource, once no operation that this plugin started is changing it.
    pub fn read(&self, path: &str) -> Step<Value> {
        if operation::is_open(path) {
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

    pub fn apply(&self, write: Write) -> Step<()> {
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
