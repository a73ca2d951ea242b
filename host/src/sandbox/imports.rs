//! The host's side of `wit/imports.wit`.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use futures::{StreamExt, stream};
use tokio::time::Instant;
use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Engine, Result, ensure, format_err};

use super::call::{Call, Exceeded, Reach};
use super::contract::bindings::FullPlugin;
use super::contract::bindings::wasm_ccm::plugin::{
    cache, clock, config_json, grpc, http, log, settings, types,
};
use super::contract::{Failure, Pairs};
use super::size_text;
use super::tidy::DELAY_LIMIT_MS;
use crate::config::yaml;

const PARALLEL_REQUEST_LIMIT: usize = 16;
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

/// A request to an endpoint, of either protocol.
trait Request: Send {
    type Reply: Send;

    fn send(self, reach: &Reach) -> impl Future<Output = Result<Self::Reply, Failure>> + Send;

    fn size(reply: &Self::Reply) -> usize;

    /// The memory that a reply takes beside its `size`.
    fn overhead(reply: &Self::Reply) -> usize;
}

impl Request for http::Request {
    type Reply = http::Response;

    async fn send(self, reach: &Reach) -> Result<Self::Reply, Failure> {
        reach.transport.http(self, &reach.access).await
    }

    fn size(reply: &Self::Reply) -> usize {
        reply.body.len()
    }

    fn overhead(reply: &Self::Reply) -> usize {
        let texts: usize = reply.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        reply.reason.len() + texts + size_of_val(reply.headers.as_slice())
    }
}

impl Request for grpc::Request {
    type Reply = grpc::Response;

    async fn send(self, reach: &Reach) -> Result<Self::Reply, Failure> {
        reach.transport.grpc(self).await
    }

    fn size(reply: &Self::Reply) -> usize {
        reply.messages.iter().map(Vec::len).sum()
    }

    fn overhead(reply: &Self::Reply) -> usize {
        reply.detail.len() + size_of_val(reply.messages.as_slice())
    }
}

impl Call {
    async fn exchange_one<R: Request>(&mut self, request: R) -> Result<Result<R::Reply, Failure>> {
        self.exchange(vec![request]).await?.pop().ok_or_else(|| format_err!("a reply was lost"))
    }

    async fn exchange<R: Request>(
        &mut self,
        requests: Vec<R>,
    ) -> Result<Vec<Result<R::Reply, Failure>>> {
        let (version, limits) = (&self.version, &self.version.limits);
        self.requests += requests.len();
        if self.requests > limits.requests as usize {
            return Err(Exceeded::Requests.into());
        }
        let (reach, received) = (self.reach.as_ref(), &AtomicUsize::new(0));
        let send = async move |request: R| {
            let reach = reach
                .ok_or_else(|| Failure::permanent("this function cannot reach an endpoint"))?;
            let reply = request.send(reach).await?;
            if R::size(&reply) > limits.reply_size {
                let (limit, advice) = (size_text(limits.reply_size), version.advice("replySize"));
                return Err(Failure::permanent(format!("a reply is over {limit}: {advice}")));
            }
            received.fetch_add(R::size(&reply) + R::overhead(&reply), Ordering::Relaxed);
            Ok(reply)
        };
        let mut pending = Vec::new();
        for (position, request) in requests.into_iter().enumerate() {
            let reply = send(request);
            pending.push(async move { (position, reply.await) });
        }
        let mut arriving = stream::iter(pending).buffer_unordered(PARALLEL_REQUEST_LIMIT);
        let mut replies = Vec::new();
        while let Some(reply) = arriving.next().await {
            // They could never be handed over, so stop collecting them.
            if received.load(Ordering::Relaxed) > limits.memory {
                return Err(Exceeded::Memory.into());
            }
            replies.push(reply);
        }
        replies.sort_unstable_by_key(|(position, _)| *position);
        Ok(replies.into_iter().map(|(_, reply)| reply).collect())
    }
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
        match &self.reach {
            Some(reach) => Ok(reach.transport.facts(&endpoint).await),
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

impl http::Host for Call {
    async fn send(&mut self, request: http::Request) -> Result<Result<http::Response, Failure>> {
        self.exchange_one(request).await
    }

    async fn send_all(
        &mut self,
        requests: Vec<http::Request>,
    ) -> Result<Vec<Result<http::Response, Failure>>> {
        self.exchange(requests).await
    }

    async fn back_off(&mut self, endpoint: String, delay_ms: u32) -> Result<()> {
        if let Some(reach) = &self.reach {
            reach.transport.back_off(&endpoint, milliseconds(delay_ms.min(DELAY_LIMIT_MS)));
        }
        Ok(())
    }
}

impl grpc::Host for Call {
    async fn call(&mut self, request: grpc::Request) -> Result<Result<grpc::Response, Failure>> {
        self.exchange_one(request).await
    }

    async fn call_all(
        &mut self,
        requests: Vec<grpc::Request>,
    ) -> Result<Vec<Result<grpc::Response, Failure>>> {
        self.exchange(requests).await
    }
}

impl cache::Host for Call {
    async fn get(&mut self, key: String) -> Result<Option<Vec<u8>>> {
        Ok(self.version.cache.lock().get(&key))
    }

    async fn set(&mut self, key: String, value: Vec<u8>, ttl_ms: u32) -> Result<()> {
        if !self.version.cache.lock().set(&key, value, milliseconds(ttl_ms)) {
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
        Ok(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis().try_into()?)
    }

    async fn remaining_ms(&mut self) -> Result<u32> {
        let remaining = self.deadline.saturating_duration_since(Instant::now());
        Ok(remaining.as_millis().try_into().unwrap_or(u32::MAX))
    }

    async fn sleep(&mut self, delay_ms: u32) -> Result<()> {
        tokio::time::sleep(milliseconds(delay_ms)).await;
        Ok(())
    }

    async fn random(&mut self) -> Result<u64> {
        // Not `fastrand`: its state would let a plugin predict the numbers of others.
        let bytes = ring::rand::generate(&ring::rand::SystemRandom::new())
            .map_err(|_| format_err!("the system has no random numbers"))?;
        Ok(u64::from_le_bytes(bytes.expose()))
    }
}

impl log::Host for Call {
    async fn write(&mut self, level: log::Level, message: String) -> Result<()> {
        self.log.line(level, &message);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_without_content_still_count_as_memory() {
        let messages = vec![Vec::new(); 1000];
        let reply = grpc::Response { code: 0, detail: String::new(), messages };
        assert_eq!(grpc::Request::overhead(&reply), 1000 * size_of::<Vec<u8>>());

        let headers = vec![("a".to_owned(), "b".repeat(1000))];
        let reply = http::Response { status: 204, reason: String::new(), headers, body: vec![] };
        assert!(http::Request::overhead(&reply) > 1000);
    }
}
