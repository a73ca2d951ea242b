//! Tests through the plugin's own interface, on the SDK's fake host.

mod examples;
mod finding;
mod mistakes;
mod pages;
mod sharing;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use wasm_ccm_sdk::http::{Request, Response};
use wasm_ccm_sdk::testing::FakeHost;
use wasm_ccm_sdk::*;

use crate::Inventory;

/// Three lines, for a reply that is the whole list.
const SOURCE: &str = "url: https://cmdb.test/hosts\nrecords: reply\npaging: {by: none}\n";
const BY_NAME: &str = "match: {name: record.name}\n";
const RACKS: &str = "labels: {rack: record.rack}\n";
const PROVIDER: &str = "provider: {idPrefix: 'cmdb://'}\n";
const MINUTE: Duration = Duration::from_secs(60);

/// A host whose inventory gives this reply, which the test can then replace.
fn serve(reply: Value) -> (FakeHost, Rc<RefCell<Value>>) {
    let (host, reply) = (FakeHost::install(), Rc::new(RefCell::new(reply)));
    let served = reply.clone();
    host.on_http(move |_| Ok(Response::with_json(200, &served.borrow())));
    (host, reply)
}

/// The records of the Nodes `w0`, `w1` and so on.
fn records(count: usize) -> Vec<Value> {
    (0..count).map(|n| json!({"id": n, "name": format!("w{n}"), "rack": format!("r{n}")})).collect()
}

fn plugin(parts: &[&str]) -> Inventory {
    Inventory::new(&parts.concat()).unwrap()
}

fn evaluate(plugin: &Inventory, node: &Node) -> Result<Outcome, String> {
    plugin.evaluate(node, &Instance::new("other://1")).map_err(|failure| failure.message)
}

fn labels(plugin: &Inventory, name: &str) -> Result<Vec<String>, String> {
    evaluate(plugin, &Node::new(name)).map(|outcome| shown(&outcome.labels))
}

fn lookup(plugin: &Inventory, node: &Node) -> Verdict {
    plugin.lookup(&Query::new(Purpose::Describe), std::slice::from_ref(node)).unwrap().remove(0)
}

fn found(plugin: &Inventory, node: &Node) -> Instance {
    match lookup(plugin, node) {
        Verdict::Found(instance) => instance,
        other => panic!("{} is {other:?}", node.name),
    }
}

fn shown(pairs: &[(String, String)]) -> Vec<String> {
    pairs.iter().map(|(key, value)| format!("{key}={value}")).collect()
}

fn addresses(instance: &Instance) -> Vec<String> {
    let show = |address: &Address| {
        let kind = crate::config::ADDRESS_TYPES.iter().find(|(_, kind)| *kind == address.kind);
        format!("{}={}", kind.unwrap().0, address.value)
    };
    instance.addresses.iter().map(show).collect()
}

fn queries(host: &FakeHost) -> Vec<String> {
    host.http_requests().iter().map(|request| shown(&request.query).join("&")).collect()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, String>, expected: &str) {
    let message = result.unwrap_err();
    assert!(message.contains(expected), "{message:?} should contain {expected:?}");
}
