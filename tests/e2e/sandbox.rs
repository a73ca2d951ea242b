//! A plugin cannot hurt the host or another plugin.

mod calls;
mod cluster;
mod files;
mod loading;
mod network;
pub mod server;

use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use wasm_ccm_config::grant::Grant;
use wasm_ccm_contract::{Code, LoadError};
use wasm_ccm_contract::{Failure, Outcome, Subject};
use wasm_ccm_egress::Connector;
use wasm_ccm_sandbox::compiler::Compiler;
use wasm_ccm_sandbox::{Compiled, Inputs, Plugin, Sandbox};

use crate::fixtures;
use crate::support::BINARY;

async fn unruly(config: &str, grant: &str) -> Result<Plugin, LoadError> {
    start("unruly", fixtures::component("unruly").await, config, grant).await
}

/// Starts a component with this config, under this grant in YAML.
pub async fn start(
    name: &str,
    code: Vec<u8>,
    config: &str,
    grant: &str,
) -> Result<Plugin, LoadError> {
    configure(name, compile(code).await?, config, grant).await
}

async fn compile(code: Vec<u8>) -> Result<Compiled, LoadError> {
    let cache = Path::new(BINARY).with_file_name("plugin-cache");
    let sandbox = Sandbox::with_compiler(Some(cache), Compiler::new(BINARY)).unwrap();
    sandbox.compile(&Code::new(code)?).await
}

async fn configure(
    name: &str,
    compiled: Compiled,
    config: &str,
    grant: &str,
) -> Result<Plugin, LoadError> {
    let grant: Arc<Grant> = Arc::new(wasm_ccm_config::yaml::parse(grant).unwrap());
    let inputs = Inputs {
        name: name.into(),
        config: config.into(),
        options: Vec::new(),
        grant: grant.clone(),
        files: Connector::new(None, "default".into()).config_files(name, &grant),
    };
    let env = |name: &str| Some(format!("value of {name}"));
    Plugin::start_with_env(compiled, inputs, env, |endpoints| {
        Connector::new(None, "default".into()).open(name, endpoints, &grant)
    })
    .await
}

pub fn subject(deed: &str) -> Subject {
    let subject = json!({
        "node": {
            "name": "w1", "uid": "1", "created_ms": 0, "labels": [], "annotations": [["do", deed]],
            "taints": [], "addresses": [], "provided_ips": [], "pod_cidrs": [], "system_uuid": "",
            "os_image": "", "ready": true, "initialized": true, "facts": [],
        },
        "instance": {
            "provider_id": "test://1", "addresses": [], "other_addresses": [], "owned_prefixes": [],
            "power": "Running", "spot": false, "labels": [], "annotations": [], "pod_offers": [],
            "facts": [], "warnings": [],
        },
    });
    serde_json::from_value(subject).unwrap()
}

/// Has the plugin do a deed, and returns what it learned by it.
async fn attempt(plugin: &Plugin, deed: &str) -> Result<String, Failure> {
    let Outcome { mut annotations, .. } = plugin.evaluate(&[subject(deed)]).await?.remove(0)?;
    Ok(annotations.pop().unwrap_or_default().1)
}

#[track_caller]
fn assert_says(message: &str, expected: &str) {
    assert!(message.contains(expected), "{message:?} should contain {expected:?}");
}
