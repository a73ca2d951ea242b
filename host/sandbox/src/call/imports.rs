//! The host's side of the interfaces that a plugin imports.

use std::time::Duration;

use wasm_ccm_config::yaml;
use wasm_ccm_contract::Pairs;
use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Engine, Result, ensure};

use super::Call;
use crate::bindings::wasm_ccm::plugin::types::Failure;
use crate::bindings::wasm_ccm::plugin::{
    cache, clock, config_files, config_json, grpc, http, log, service_notes, settings, types,
};
use crate::bindings::{Convert, FullPlugin};
use crate::exceeded::Exceeded;
use crate::sanitize::DELAY_LIMIT_MS;

const NO_SERVICE: &str = "only `ensure` and `delete` have a Service";
const LOCK_LIMIT: usize = 64;
const LOCK_NAME_LIMIT: usize = 1024;

pub fn linker(engine: &Engine) -> Result<Linker<Call>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    FullPlugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |call| call)?;
    Ok(linker)
}

fn milliseconds(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

impl types::Host for Call {}

impl settings::Host for Call {
    async fn config(&mut self) -> Result<String> {
        Ok(self.version.config.clone())
    }

    async fn env(&mut self, name: String) -> Result<Option<String>> {
        Ok(self.version.variables.get(&name).cloned())
    }

    async fn options(&mut self) -> Result<Pairs> {
        Ok(self.version.options.clone())
    }

    async fn endpoint_facts(&mut self, endpoint: String) -> Result<Pairs> {
        match &self.egress {
            Some(egress) => Ok(egress.transport.facts(&endpoint).await),
            None => Ok(Pairs::new()),
        }
    }
}

impl config_json::Host for Call {
    async fn get(&mut self) -> Result<Result<String, String>> {
        let version = &self.version;
        Ok(version.config_json.get_or_init(|| yaml::to_json(&version.config)).clone())
    }
}

impl config_files::Host for Call {
    async fn read(
        &mut self,
        source: String,
        hidden: Vec<String>,
    ) -> Result<Result<Option<String>, String>> {
        Ok(self.version.files.read(source, hidden).await)
    }
}

impl service_notes::Host for Call {
    async fn keep_record(&mut self, text: String) -> Result<Result<(), String>> {
        Ok(match self.egress.as_ref().and_then(|egress| egress.notes.as_ref()) {
            Some(notes) => notes.lock().keep_record(text),
            None => Err(NO_SERVICE.into()),
        })
    }

    async fn annotate(&mut self, key: String, value: Option<String>) -> Result<Result<(), String>> {
        Ok(match self.egress.as_ref().and_then(|egress| egress.notes.as_ref()) {
            Some(notes) => {
                notes.lock().annotate(key, value, &self.version.name, &self.version.grant)
            }
            None => Err(NO_SERVICE.into()),
        })
    }
}

impl http::Host for Call {
    async fn send(&mut self, request: http::Request) -> Result<Result<http::Response, Failure>> {
        Ok(self.exchange_one(request.convert()).await?.convert())
    }

    async fn send_all(
        &mut self,
        requests: Vec<http::Request>,
    ) -> Result<Vec<Result<http::Response, Failure>>> {
        Ok(self.exchange(requests.convert()).await?.convert())
    }

    async fn back_off(&mut self, endpoint: String, delay_ms: u32) -> Result<()> {
        if let Some(egress) = &self.egress {
            egress.transport.back_off(&endpoint, milliseconds(delay_ms.min(DELAY_LIMIT_MS)));
        }
        Ok(())
    }
}

impl grpc::Host for Call {
    async fn call(&mut self, request: grpc::Request) -> Result<Result<grpc::Response, Failure>> {
        Ok(self.exchange_one(request.convert()).await?.convert())
    }

    async fn call_all(
        &mut self,
        requests: Vec<grpc::Request>,
    ) -> Result<Vec<Result<grpc::Response, Failure>>> {
        Ok(self.exchange(requests.convert()).await?.convert())
    }
}

impl cache::Host for Call {
    async fn get(&mut self, key: String) -> Result<Option<Vec<u8>>> {
        Ok(self.version.cache.lock().get(&self.caller, &key))
    }

    async fn set(&mut self, key: String, value: Vec<u8>, ttl_ms: u32) -> Result<()> {
        if !self.version.cache.lock().set(&self.caller, &key, value, milliseconds(ttl_ms)) {
            let advice = self.version.advice("cacheSize");
            self.log.line(log::Level::Warn, &format!("a value is too large to cache: {advice}"));
        }
        Ok(())
    }

    async fn remove(&mut self, key: String) -> Result<()> {
        self.version.cache.lock().remove(&key);
        Ok(())
    }

    async fn lock(&mut self, name: String) -> Result<()> {
        if !self.locks.contains_key(&name) {
            ensure!(
                self.locks.len() < LOCK_LIMIT && name.len() <= LOCK_NAME_LIMIT,
                "a call may hold {LOCK_LIMIT} locks, with names of up to {LOCK_NAME_LIMIT} bytes"
            );
            let guard = self.version.locks.lock(&name).await;
            self.locks.insert(name, guard);
        }
        Ok(())
    }

    async fn unlock(&mut self, name: String) -> Result<()> {
        self.locks.remove(&name);
        Ok(())
    }
}

impl clock::Host for Call {
    async fn now_ms(&mut self) -> Result<u64> {
        Ok(self.version.clock.lock().now().as_millis().try_into()?)
    }

    async fn remaining_ms(&mut self) -> Result<u32> {
        Ok(self.stopwatch.remaining().as_millis().try_into().unwrap_or(u32::MAX))
    }

    async fn sleep(&mut self, delay_ms: u32) -> Result<()> {
        self.stopwatch.charge(self.version.sleep(milliseconds(delay_ms)).await);
        if self.stopwatch.remaining().is_zero() {
            return Err(Exceeded::Deadline.into());
        }
        Ok(())
    }

    async fn random(&mut self) -> Result<u64> {
        self.version.clock.lock().random()
    }
}

impl log::Host for Call {
    async fn write(&mut self, level: log::Level, message: String) -> Result<()> {
        self.log.line(level, &message);
        Ok(())
    }
}
