//! The host's imports, answered from the fake host's state.

use super::STATE;
use crate::{Failure, Pairs, value_of};

fn unanswered(endpoint: &str) -> Failure {
    Failure::permanent(format!("the fake host has no handler for endpoint {endpoint:?}"))
}

pub mod settings {
    use super::*;

    pub fn config() -> String {
        STATE.with_borrow(|state| state.config.clone())
    }

    pub fn env(name: &str) -> Option<String> {
        STATE.with_borrow(|state| value_of(&state.env, name).map(str::to_owned))
    }

    pub fn options() -> Pairs {
        STATE.with_borrow(|state| state.options.clone())
    }

    pub fn endpoint_facts(endpoint: &str) -> Pairs {
        STATE.with_borrow(|state| state.endpoint_facts.get(endpoint).cloned().unwrap_or_default())
    }
}

pub mod config_json {
    pub fn get() -> Result<String, String> {
        crate::config::to_json(&super::settings::config())
    }
}

pub mod config_files {
    use super::*;

    pub fn read(source: &str, _hidden: &[String]) -> Result<Option<String>, String> {
        let text = STATE.with_borrow(|state| state.files.get(source).cloned());
        text.map(|text| crate::config::to_json(&text)).transpose()
    }
}

pub mod service_notes {
    use super::*;

    pub fn keep_record(text: &str) -> Result<(), String> {
        if text.len() > 256 {
            return Err("a record may have 256 bytes".into());
        }
        STATE.with_borrow_mut(|state| state.record = Some(text.to_owned()));
        Ok(())
    }

    pub fn annotate(key: &str, value: Option<&str>) -> Result<(), String> {
        STATE.with_borrow_mut(|state| state.annotations.insert(key.into(), value.map(Into::into)));
        Ok(())
    }
}

pub mod http {
    use std::time::Duration;

    use super::*;
    use crate::http::{Request, Response};

    pub fn send(request: &Request) -> Result<Response, Failure> {
        let handler = STATE.with_borrow_mut(|state| {
            let until = state.backed_off_until_ms.get(&request.endpoint).copied().unwrap_or(0);
            if until > state.elapsed_ms {
                let delay = Duration::from_millis(until - state.elapsed_ms);
                return Err(Failure::throttled("the endpoint is backed off", delay));
            }
            state.http_requests.push(request.clone());
            state.http.clone().ok_or_else(|| unanswered(&request.endpoint))
        })?;
        handler.borrow_mut()(request)
    }

    pub fn send_all(requests: &[Request]) -> Vec<Result<Response, Failure>> {
        requests.iter().map(send).collect()
    }

    pub fn back_off(endpoint: &str, milliseconds: u32) {
        STATE.with_borrow_mut(|state| {
            let until = state.elapsed_ms + u64::from(milliseconds);
            state.backed_off_until_ms.insert(endpoint.to_owned(), until);
        });
    }
}

pub mod grpc {
    use super::*;
    use crate::grpc::{Request, Response};

    pub fn call(request: &Request) -> Result<Response, Failure> {
        let handler = STATE.with_borrow_mut(|state| {
            state.grpc_requests.push(request.clone());
            state.grpc.clone().ok_or_else(|| unanswered(&request.endpoint))
        })?;
        handler.borrow_mut()(request)
    }

    pub fn call_all(requests: &[Request]) -> Vec<Result<Response, Failure>> {
        requests.iter().map(call).collect()
    }
}

pub mod cache {
    use super::*;

    pub fn get(key: &str) -> Option<Vec<u8>> {
        STATE.with_borrow(|state| {
            let (value, expires_ms) = state.cache.get(key)?;
            (state.elapsed_ms < *expires_ms).then(|| value.clone())
        })
    }

    pub fn set(key: &str, value: &[u8], ttl_ms: u32) {
        STATE.with_borrow_mut(|state| {
            let expires_ms = state.elapsed_ms + u64::from(ttl_ms);
            state.cache.insert(key.to_owned(), (value.to_vec(), expires_ms));
        });
    }

    pub fn remove(key: &str) {
        STATE.with_borrow_mut(|state| state.cache.remove(key));
    }

    // One thread makes one call at a time, so no name is ever held by another.
    pub fn lock(_name: &str) {}

    pub fn unlock(_name: &str) {}
}

pub mod clock {
    use std::hash::{DefaultHasher, Hash, Hasher};

    use super::*;

    const START_OF_2026_MS: u64 = 1_767_225_600_000;
    const DEADLINE_MS: u32 = 30_000;

    pub fn now_ms() -> u64 {
        START_OF_2026_MS + STATE.with_borrow(|state| state.elapsed_ms)
    }

    pub fn remaining_ms() -> u32 {
        let spent = STATE.with_borrow(|state| state.elapsed_ms - state.call_began_ms);
        DEADLINE_MS.saturating_sub(spent.try_into().unwrap_or(u32::MAX))
    }

    pub fn sleep(milliseconds: u32) {
        STATE.with_borrow_mut(|state| state.elapsed_ms += u64::from(milliseconds));
    }

    /// The same sequence in every test.
    pub fn random() -> u64 {
        let mut hasher = DefaultHasher::new();
        STATE.with_borrow_mut(|state| {
            state.draws += 1;
            state.draws.hash(&mut hasher);
        });
        hasher.finish()
    }
}

pub mod log {
    use super::*;
    use crate::log::Level;

    pub fn write(level: Level, message: &str) {
        STATE.with_borrow_mut(|state| state.log.push((level, message.to_owned())));
    }
}
