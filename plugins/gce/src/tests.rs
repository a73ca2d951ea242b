//! The plugin on the SDK's fake host, against the simulated Compute API.

mod balancers;
mod failures;
mod firewalls;
mod homes;
mod instances;
mod interruptions;
mod plans;
mod routes;
mod takeovers;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use wasm_ccm_sdk::http::{Request, Response};
use wasm_ccm_sdk::testing::FakeHost;
use wasm_ccm_sdk::{Failure, Node, Plugin, clock};
use wasm_ccm_sim::gce::{self as sim, Vm};

use crate::Gce;

const A: &str = "us-central1-a";
const B: &str = "us-central1-b";
const C: &str = "us-central1-c";

struct World {
    host: FakeHost,
    cloud: sim::Gce,
    plugin: Gce,
    /// Parts of the paths that never get a reply.
    hanging: Rc<RefCell<Vec<&'static str>>>,
    /// Whether writes are failed unsent, as the host does for a plan.
    dry_run: Rc<Cell<bool>>,
    /// How long every list of machines takes.
    list_time: Rc<Cell<Duration>>,
}

impl World {
    /// `settings` are lines for the `[global]` section.
    fn new(settings: &str) -> Self {
        let (host, cloud) = (FakeHost::install(), sim::Gce::in_process());
        host.env("GCE_METADATA_HOST", "simulator");
        let config = format!("[global]\napi-endpoint = http://simulator/compute/v1/\n{settings}");
        let plugin = Gce::new(&config).unwrap();
        let endpoints = plugin.setup().unwrap().endpoints;
        let (served, last_ms) = (cloud.clone(), Cell::new(clock::now_ms()));
        let hanging = Rc::<RefCell<Vec<&str>>>::default();
        let silent = hanging.clone();
        let (dry_run, list_time) = (Rc::<Cell<bool>>::default(), Rc::<Cell<Duration>>::default());
        let (refuses_writes, slowness) = (dry_run.clone(), list_time.clone());
        host.on_http(move |request: &Request| {
            let timeout = request.timeout_ms.map(|ms| Duration::from_millis(ms.into()));
            let timeout = timeout.unwrap_or(clock::remaining());
            let is_list = request.path.ends_with("/instances");
            let takes = if is_list { slowness.get() } else { Duration::ZERO };
            if takes > timeout || silent.borrow().iter().any(|part| request.path.contains(part)) {
                clock::sleep(timeout);
                return Err(Failure::retryable("no reply"));
            }
            clock::sleep(takes);
            if request.changes && refuses_writes.get() {
                return Err(Failure::permanent("a dry run sends no write"));
            }
            let now_ms = clock::now_ms();
            served.advance(Duration::from_millis(now_ms - last_ms.replace(now_ms)));
            let endpoint = endpoints.iter().find(|e| e.name == request.endpoint).unwrap();
            let base = endpoint.urls[0].strip_prefix("http://simulator").unwrap();
            let request = sim::Request {
                method: request.method.clone(),
                path: format!("{base}{}", request.path),
                query: request.query.clone(),
                headers: request.headers.clone(),
                body: request.body.clone(),
            };
            assert!(!request.is_write() || request.parameter("requestId").is_some());
            let sim::Reply { status, body } = served.call(&request);
            Ok(Response { status, reason: String::new(), headers: Vec::new(), body: body.into() })
        });
        Self { host, cloud, plugin, hanging, dry_run, list_time }
    }

    /// Creates a machine, and returns it with its initialized Node.
    fn node(&self, name: &str, zone: &str) -> (Vm, Node) {
        let vm = self.cloud.add(Vm::new(name, zone));
        let node = node_of(&vm);
        (vm, node)
    }
}

fn node_of(vm: &Vm) -> Node {
    let uid = format!("00000000-0000-4000-8000-{}", &vm.id[vm.id.len() - 12..]);
    Node { uid, provider_id: Some(vm.provider_id()), ..Node::new(&vm.name) }
}
