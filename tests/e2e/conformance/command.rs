//! A plugin's directory outside the checkout, and the commands that test it.

use std::fs;

use serde_json::Value;
use wasm_ccm_contract::Code;

use super::provider;
use crate::support::*;

pub struct Project(Scratch);

impl Project {
    pub async fn new(code: &Code, grant: &str) -> Self {
        // Into the cache that all tests share.
        provider::compile(BINARY, code).await;
        let project = Self(Scratch::create());
        fs::create_dir_all(project.0.path().join("cloud/tests")).unwrap();
        project.write("grant.yaml", grant);
        project
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join("cloud").join(name), contents).unwrap();
    }

    /// `wasm-ccm plugin` with these words, in the directory.
    pub fn command(&self, words: &str) -> Cmd {
        wasm_ccm()
            .arg("plugin")
            .args(words.split(' '))
            .current_dir(self.0.path().join("cloud"))
            .env("WASM_CCM_PRECOMPILED_DIR", plugin_cache(BINARY))
    }
}

/// The rules of a JSON report that have this status.
pub fn rules_with(status: &str, report: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(report).unwrap();
    let rules = report["rules"].as_array().unwrap().iter().filter(|rule| rule["status"] == status);
    rules.map(|rule| rule["rule"].as_str().unwrap().to_owned()).collect()
}
