//! Google's Compute API and metadata server, as far as a cloud controller uses them.
//!
//! Paths given to the handle are relative to [`PROJECT`] unless they begin with `projects/`.

mod addresses;
mod api;
mod error;
mod faults;
mod federation;
mod filter;
mod firewalls;
mod listing;
mod mask;
mod members;
mod operations;
mod server;
mod store;
mod tokens;
mod validation;
mod vm;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;

use api::Cloud;
pub use api::{Logged, Reply, Request};
pub use faults::Fault;
pub use federation::SUBJECT_TOKEN;
pub use firewalls::Connection;
pub use vm::Vm;

pub const PROJECT: &str = "demo-project";
pub const PROJECT_NUMBER: &str = "123456789012";
pub const REGION: &str = "us-central1";
/// The zone that the metadata server reports.
pub const HOST_ZONE: &str = "us-central1-b";
pub const ZONES: [&str; 5] =
    ["europe-west1-b", "us-central1-a", "us-central1-b", "us-central1-c", "us-central1-f"];

/// A handle to one simulated cloud. Its server stops with the runtime.
#[derive(Clone)]
pub struct Gce {
    cloud: Arc<Mutex<Cloud>>,
    address: Option<SocketAddr>,
}

impl Gce {
    /// Serves [`PROJECT`], with the auto-mode network `default` and no machines, on loopback.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free loopback port");
        let gce = Self { address: listener.local_addr().ok(), ..Self::in_process() };
        tokio::spawn(server::serve(listener, gce.clone()));
        gce
    }

    /// The same cloud without a server, for use through [`Gce::call`].
    pub fn in_process() -> Self {
        let gce = Self { cloud: Arc::default(), address: None };
        gce.add_project(PROJECT, PROJECT_NUMBER);
        gce
    }

    /// The value for `GCE_METADATA_HOST`.
    pub fn metadata_host(&self) -> String {
        self.address.expect("only a started simulator has an address").to_string()
    }

    /// The server's root: `http://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("http://{}", self.metadata_host())
    }

    /// A `gce.conf` that sets only `api-endpoint`. More `key = value` lines may be appended.
    pub fn config(&self) -> String {
        format!("[Global]\napi-endpoint = {}/compute/v1/\n", self.url())
    }

    /// Answers one request as if it had a valid token. Delays move the clock and do not block.
    pub fn call(&self, request: &Request) -> Reply {
        let mut cloud = self.cloud.lock();
        let delay = cloud.delay_for(request);
        cloud.store.skipped += delay;
        cloud.handle(request, true)
    }

    /// Moves the cloud's clock, which finishes operations and refills rate limits.
    pub fn advance(&self, time: Duration) {
        let mut cloud = self.cloud.lock();
        cloud.store.skipped += time;
        cloud.finish_due_operations();
    }

    pub fn add_project(&self, name: &str, number: &str) {
        self.cloud.lock().store.add_project(name, number);
    }

    /// Creates a running machine with a new ID, replacing one of that name in that zone.
    /// Returns it with its ID and addresses filled in.
    pub fn add(&self, vm: Vm) -> Vm {
        vm.create(&mut self.cloud.lock().store)
    }

    /// Makes a range part of a subnet, as alias ranges are. No route may lead to it then.
    pub fn add_subnet_range(&self, range: IpNet) {
        self.cloud.lock().store.subnet_ranges.insert(range);
    }

    pub fn destroy(&self, vm: &Vm) {
        members::destroy_instance(&mut self.cloud.lock().store, &vm.path());
    }

    /// Gives a machine another name. It keeps its ID.
    pub fn rename(&self, vm: &Vm, name: &str) -> Vm {
        let renamed = Vm { name: name.into(), ..vm.clone() };
        let resources = &mut self.cloud.lock().store.resources;
        let mut instance = resources.remove(&vm.path()).expect("the machine exists");
        instance["name"] = name.into();
        instance["selfLink"] = store::link(&renamed.path()).into();
        resources.insert(renamed.path(), instance);
        renamed
    }

    /// Stops a machine as its owner or a preemption would, which frees its external address.
    pub fn power_off(&self, vm: &Vm) {
        vm.power_off(&mut self.cloud.lock().store);
    }

    /// Starts a stopped machine, with a new external address if it had one.
    pub fn power_on(&self, vm: &Vm) {
        vm.power_on(&mut self.cloud.lock().store);
    }

    /// Creates a resource at once, with the API's checks but without a trace in the log.
    ///
    /// # Panics
    /// If the API would refuse it.
    pub fn insert(&self, collection: &str, resource: Value) -> Value {
        let store = &mut self.cloud.lock().store;
        let path = validation::insert(store, &store::path_of(collection, PROJECT), resource)
            .unwrap_or_else(|error| panic!("cannot insert into {collection}: {error:?}"));
        store.resources[&path].clone()
    }

    /// Changes a resource behind the controller's back, without any check.
    pub fn edit(&self, path: &str, change: impl FnOnce(&mut Value)) {
        let store = &mut self.cloud.lock().store;
        let resource = store.resources.get_mut(&store::path_of(path, PROJECT));
        change(resource.unwrap_or_else(|| panic!("there is no {path}")));
    }

    /// Removes a resource behind the controller's back, without any check.
    pub fn remove(&self, path: &str) {
        let removed = self.cloud.lock().store.resources.remove(&store::path_of(path, PROJECT));
        assert!(removed.is_some(), "there is no {path}");
    }

    /// A resource. An instance group also shows its members, under `instances`.
    pub fn get(&self, path: &str) -> Option<Value> {
        self.cloud.lock().store.resources.get(&store::path_of(path, PROJECT)).cloned()
    }

    /// The resources of a collection such as `global/routes`, by name.
    pub fn list(&self, collection: &str) -> Vec<Value> {
        let store = &self.cloud.lock().store;
        store.collection(&store::path_of(collection, PROJECT)).map(|(_, r)| r.clone()).collect()
    }

    /// The name of the machine to which each route leads, by destination.
    pub fn routes(&self) -> BTreeMap<String, String> {
        let hop = |route: &Value| store::last(store::text(&route["nextHopInstance"])).to_owned();
        let routes = self.list("global/routes");
        routes.iter().map(|route| (store::text(&route["destRange"]).into(), hop(route))).collect()
    }

    /// Everything that a controller could have created, by path. Each resource has an `id`, so
    /// one that was recreated compares unequal.
    pub fn snapshot(&self) -> BTreeMap<String, Value> {
        let mut resources = self.cloud.lock().store.resources.clone();
        resources.retain(|path, _| validation::WRITABLE.contains(&store::kind_of(path)));
        resources
    }

    /// Whether the firewall rules let the connection reach the machine.
    pub fn admits(&self, vm: &Vm, connection: &Connection) -> bool {
        firewalls::admits(&self.cloud.lock().store, vm, connection)
    }

    /// Sets an organization policy against new forwarding rules, or lifts it.
    pub fn forbid_balancers(&self, forbidden: bool) {
        self.cloud.lock().store.forbids_balancers = forbidden;
    }

    pub fn inject(&self, fault: Fault) {
        self.cloud.lock().faults.push(fault);
    }

    pub fn clear_faults(&self) {
        self.cloud.lock().faults.clear();
    }

    /// An unreachable zone answers 503, and fails aggregated lists that want no partial result.
    pub fn set_unreachable(&self, zone: &str, unreachable: bool) {
        let zones = &mut self.cloud.lock().store.unreachable;
        if unreachable {
            zones.insert(zone.to_owned());
        } else {
            zones.remove(zone);
        }
    }

    /// Makes lists of instances come back empty, while single reads still work.
    pub fn set_lists_empty(&self, empty: bool) {
        self.cloud.lock().store.hide_listed_instances = empty;
    }

    /// How long later operations run. At first they finish with the next request.
    pub fn set_operation_time(&self, time: Duration) {
        self.cloud.lock().operations.duration = time;
    }

    /// Drops the operations that ended longer ago than this, as the real API does in time.
    pub fn forget_operations(&self, age: Duration) {
        self.cloud.lock().forget_operations(age);
    }

    /// Makes pages shorter than the client asks for, as the real API may.
    pub fn set_page_size(&self, items: usize) {
        self.cloud.lock().store.page_size = Some(items);
    }

    /// Fails the operation of any insert beyond `limit` resources of a kind, such as `routes`.
    pub fn set_quota(&self, kind: &str, limit: usize) {
        self.cloud.lock().quotas.insert(kind.to_owned(), limit);
    }

    /// Carries out `count` more writes, loses the reply to the last, and then answers 503 to
    /// everything until [`Gce::resume`]: to the cloud, the controller died at that write.
    pub fn stop_after_writes(&self, count: usize) {
        self.cloud.lock().writes_left = Some(count);
    }

    pub fn is_stopped(&self) -> bool {
        self.cloud.lock().writes_left == Some(0)
    }

    pub fn resume(&self) {
        self.cloud.lock().writes_left = None;
    }

    /// Makes every token issued so far invalid.
    pub fn revoke_tokens(&self) {
        self.cloud.lock().tokens.issued.clear();
    }

    /// Trusts an RSA key (PKCS #8 PEM) and returns the service-account key file for it.
    pub fn service_account_key(&self, private_key: &str) -> String {
        self.cloud.lock().tokens.trust(private_key, &self.url())
    }

    /// A credential file for workload identity federation, whose `credential_source` must yield
    /// [`SUBJECT_TOKEN`].
    pub fn external_account(&self, source: Value) -> Value {
        federation::external_account(&self.url(), source)
    }

    /// A credential file's `service_account_impersonation_url`.
    pub fn impersonation_url(&self) -> String {
        format!("{}{}", self.url(), federation::IMPERSONATION_PATH)
    }

    /// Lines for `gce.conf` that get tokens from this server's `token-url`.
    pub fn token_url_config(&self) -> String {
        let (path, body) = (tokens::EXCHANGE_PATH, tokens::EXCHANGE_BODY);
        format!("token-url = {}{path}\ntoken-body = {body:?}\n", self.url())
    }

    /// Every request since the last [`Gce::clear_log`], to the metadata server too.
    pub fn requests(&self) -> Vec<Logged> {
        self.cloud.lock().log.clone()
    }

    /// The logged Compute requests that change nothing.
    pub fn reads(&self) -> Vec<Logged> {
        let is_read = |r: &Logged| r.request.is_compute() && !r.request.is_write();
        self.requests().into_iter().filter(is_read).collect()
    }

    /// The logged Compute requests that try to change something, as `METHOD path`.
    pub fn writes(&self) -> Vec<String> {
        let requests = self.requests().into_iter().map(|logged| logged.request);
        requests.filter(Request::is_write).map(|r| format!("{} {}", r.method, r.path)).collect()
    }

    /// [`Gce::requests`] and [`Gce::clear_log`] in one step.
    pub fn take_requests(&self) -> Vec<Logged> {
        std::mem::take(&mut self.cloud.lock().log)
    }

    pub fn clear_log(&self) {
        self.cloud.lock().log.clear();
    }
}
