//! A fake host, so that plugin logic runs under plain `cargo test`.
//!
//! ```
//! use wasm_ccm_sdk::http::{Request, Response};
//! use wasm_ccm_sdk::testing::FakeHost;
//!
//! let host = FakeHost::install();
//! host.on_http(|_request| Ok(Response::with_json(200, &serde_json::json!(["w1"]))));
//! let names: Vec<String> = Request::get("inventory", "machines").fetch().unwrap();
//! assert_eq!(names, ["w1"]);
//! assert_eq!(host.http_requests()[0].path, "machines");
//! ```

pub(crate) mod imports;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::rc::Rc;
use std::time::Duration;

use crate::log::Level;
use crate::{Failure, Pairs, grpc, http};

type Handler<Request, Response> = Rc<RefCell<dyn FnMut(&Request) -> Result<Response, Failure>>>;

#[derive(Default)]
struct State {
    config: String,
    files: BTreeMap<String, String>,
    record: Option<String>,
    annotations: BTreeMap<String, Option<String>>,
    env: Pairs,
    options: Pairs,
    endpoint_facts: BTreeMap<String, Pairs>,
    http: Option<Handler<http::Request, http::Response>>,
    grpc: Option<Handler<grpc::Request, grpc::Response>>,
    http_requests: Vec<http::Request>,
    grpc_requests: Vec<grpc::Request>,
    backed_off_until_ms: BTreeMap<String, u64>,
    cache: BTreeMap<String, (Vec<u8>, u64)>,
    elapsed_ms: u64,
    call_began_ms: u64,
    draws: u64,
    log: Vec<(Level, String)>,
}

thread_local! {
    static STATE: RefCell<State> = RefCell::default();
}

/// Plays the host for the current thread. Its clock moves only when told to, or by `clock::sleep`.
pub struct FakeHost(PhantomData<Rc<()>>);

impl FakeHost {
    /// Starts afresh: no config, no endpoints, an empty cache.
    pub fn install() -> Self {
        STATE.take();
        Self(PhantomData)
    }

    fn edit(&self, change: impl FnOnce(&mut State)) -> &Self {
        STATE.with_borrow_mut(change);
        self
    }

    /// Sets what `settings::config` returns.
    pub fn config(&self, text: &str) -> &Self {
        self.edit(|state| state.config = text.to_owned())
    }

    /// Sets what `files::read` finds at a source, as YAML or JSON. Nothing in it is hidden.
    pub fn file(&self, source: &str, text: &str) -> &Self {
        self.edit(|state| drop(state.files.insert(source.into(), text.into())))
    }

    /// Sets an environment variable.
    pub fn env(&self, name: &str, value: &str) -> &Self {
        self.edit(|state| state.env.push((name.into(), value.into())))
    }

    /// Sets a setting of the host, such as `cluster-name`.
    pub fn option(&self, key: &str, value: &str) -> &Self {
        self.edit(|state| state.options.push((key.into(), value.into())))
    }

    /// Sets a fact of an endpoint's credentials.
    pub fn endpoint_fact(&self, endpoint: &str, key: &str, value: &str) -> &Self {
        self.edit(|state| {
            state
                .endpoint_facts
                .entry(endpoint.into())
                .or_default()
                .push((key.into(), value.into()));
        })
    }

    /// Answers HTTP requests.
    pub fn on_http(
        &self,
        handler: impl FnMut(&http::Request) -> Result<http::Response, Failure> + 'static,
    ) -> &Self {
        self.edit(|state| state.http = Some(Rc::new(RefCell::new(handler))))
    }

    /// Answers gRPC calls.
    pub fn on_grpc(
        &self,
        handler: impl FnMut(&grpc::Request) -> Result<grpc::Response, Failure> + 'static,
    ) -> &Self {
        self.edit(|state| state.grpc = Some(Rc::new(RefCell::new(handler))))
    }

    /// Moves the clock, and starts a new call with a whole deadline.
    pub fn advance(&self, time: Duration) -> &Self {
        self.edit(|state| {
            state.elapsed_ms += u64::from(crate::clock::millis(time));
            state.call_began_ms = state.elapsed_ms;
        })
    }

    /// Leaves of the cache what a lookup with a `max_age` of zero finds in it: the notes.
    pub fn expire_cache(&self) -> &Self {
        self.edit(|state| state.cache.retain(|key, _| key.starts_with(crate::cache::notes::PREFIX)))
    }

    /// Forgets what a restart of the host would: the cache and every back-off.
    pub fn restart(&self) -> &Self {
        self.advance(Duration::ZERO).edit(|state| {
            state.cache.clear();
            state.backed_off_until_ms.clear();
        })
    }

    /// The HTTP requests sent so far.
    pub fn http_requests(&self) -> Vec<http::Request> {
        STATE.with_borrow(|state| state.http_requests.clone())
    }

    /// The gRPC calls made so far.
    pub fn grpc_requests(&self) -> Vec<grpc::Request> {
        STATE.with_borrow(|state| state.grpc_requests.clone())
    }

    /// What `service_notes::keep_record` was last given.
    pub fn record(&self) -> Option<String> {
        STATE.with_borrow(|state| state.record.clone())
    }

    /// What `service_notes::annotate` was last given for each key.
    pub fn annotations(&self) -> BTreeMap<String, Option<String>> {
        STATE.with_borrow(|state| state.annotations.clone())
    }

    /// The lines logged so far.
    pub fn log(&self) -> Vec<(Level, String)> {
        STATE.with_borrow(|state| state.log.clone())
    }
}
