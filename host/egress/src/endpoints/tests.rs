//! Endpoints against servers on loopback.

mod credentials;
mod discovery;
mod grants;
mod logins;
mod requests;
mod talos;

use std::sync::Arc;

use wasm_ccm_config::grant::Grant;
use wasm_ccm_contract::{Access, LoadError, Transport};
use wasm_ccm_contract::{
    Credential, Endpoint, Failure, FailureKind, HttpRequest, HttpResponse, Pairs, Secret,
};

use crate::Connector;
use crate::testing::{Behavior, Server, connector, header, in_cluster, reply, skip};

const TOKEN: &str = "0123456789abcdefghijklmnopqrstuv";

fn pairs(pairs: &[(&str, &str)]) -> Pairs {
    pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn endpoint(urls: &[&str]) -> Endpoint {
    let urls = urls.iter().map(|&url| url.to_owned()).collect();
    Endpoint { name: "api".into(), urls, credential: None, options: Vec::new() }
}

/// Each secret's sources are separated by `|`.
fn with_credential(urls: &[&str], kind: &str, secrets: &[(&str, &str)]) -> Endpoint {
    let secrets = secrets.iter().map(|&(name, sources)| Secret {
        name: name.into(),
        sources: sources.split('|').map(str::to_owned).collect(),
    });
    let credential = Credential { kind: kind.into(), secrets: secrets.collect(), options: vec![] };
    Endpoint { credential: Some(credential), ..endpoint(urls) }
}

fn open(connector: &Connector, endpoint: Endpoint) -> Arc<dyn Transport> {
    connector.open("cloud", &[endpoint], &Grant::unrestricted()).unwrap()
}

fn request(method: &str, path: &str) -> HttpRequest {
    HttpRequest {
        endpoint: "api".into(),
        method: method.into(),
        path: path.into(),
        query: Vec::new(),
        headers: Vec::new(),
        body: Vec::new(),
        changes: false,
        timeout_ms: None,
    }
}

async fn get(transport: &Arc<dyn Transport>, path: &str) -> Result<HttpResponse, Failure> {
    transport.http(request("GET", path), &Access::Read).await
}

async fn ok_server() -> Server {
    Server::start(|_| reply(200, &[], "ok")).await
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, Failure>, kind: FailureKind, text: &str) {
    let failure = outcome.unwrap_err();
    assert!(failure.kind == kind && failure.message.contains(text), "{failure:?}");
}
