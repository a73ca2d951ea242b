//! How a command asks the leader: it creates a ConfigMap, and the leader writes the answer into it.
//!
//! This works wherever `kubectl` does, with no port, pod network or cloud credentials on the asking
//! side. The right to ask is the right to create ConfigMaps in the host's state namespace.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use flate2::read::GzDecoder;
use k8s_openapi::ByteString;
use kube::api::PostParams;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;
use wasm_ccm_kube::client;
use wasm_ccm_kube::config_map::{self, ConfigMap};
use wasm_ccm_plugins::version::FORCE_ANNOTATION;
use wasm_ccm_rollout::saved::{self, KIND_LABEL};

use crate::plan;

pub const QUESTION_KEY: &str = "question.json";
pub const ANSWER_KEY: &str = "answer.json.gz";
/// Set by the leader when it starts on a question.
pub const TAKEN_ANNOTATION: &str = "wasm-ccm.io/taken";
/// How long a command waits for any leader to take its question.
pub const TAKE_LIMIT: Duration = Duration::from_secs(10);
/// Enough to pull and compile a large plugin. A question that is older has been abandoned.
pub const ANSWER_LIMIT: Duration = Duration::from_secs(600);
const UNPACKED_LIMIT: u64 = 256 << 20;

type Texts = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Question {
    Explain {
        node: String,
    },
    /// `limit` is how long the leader may wait for a cloud.
    Doctor {
        limit: Duration,
    },
    /// Each plugin's name, with its force annotation. The files of the Nth travel as `N.KEY`.
    Plan {
        plugins: Vec<(String, Option<String>)>,
        /// The name, labels and data of each ConfigMap that may be the host config.
        #[serde(default)]
        configs: Vec<(String, Texts, Texts)>,
    },
}

#[derive(Debug, thiserror::Error)]
#[error(
    "no leader answered in the namespace {0} within {TAKE_LIMIT:?}: check that a host runs with \
     --plugin-namespace={0} or that --state-namespace, or name its plugin namespace with -n"
)]
pub struct NoLeader(String);

#[derive(Debug, thiserror::Error)]
#[error("cannot ask the leader through a ConfigMap in {namespace}: {problem}")]
pub struct CannotAsk {
    namespace: String,
    problem: String,
    pub is_forbidden: bool,
}

/// `namespace` is that of the plugins.
pub async fn ask<T: DeserializeOwned>(
    client: &kube::Client,
    namespace: &str,
    question: &Question,
) -> anyhow::Result<T> {
    ask_with_files(client, namespace, question, BTreeMap::new(), BTreeMap::new()).await
}

pub async fn ask_for_plan(
    client: &kube::Client,
    namespace: &str,
    input: &plan::Input,
) -> anyhow::Result<plan::Plan> {
    let (mut plugins, mut data, mut binary_data) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    for (index, version) in input.versions.iter().enumerate() {
        let mut map = ConfigMap::clone(&version.map);
        plugins.push((map.metadata.name, map.metadata.annotations.remove(FORCE_ANNOTATION)));
        data.extend(map.data.into_iter().map(|(key, value)| (format!("{index}.{key}"), value)));
        binary_data.extend(
            map.binary_data.into_iter().map(|(key, value)| (format!("{index}.{key}"), value)),
        );
    }
    let config = |map: ConfigMap| (map.metadata.name, map.metadata.labels, map.data);
    let configs = input.configs.iter().cloned().map(config).collect();
    ask_with_files(client, namespace, &Question::Plan { plugins, configs }, data, binary_data).await
}

async fn ask_with_files<T: DeserializeOwned>(
    client: &kube::Client,
    namespace: &str,
    question: &Question,
    mut data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, ByteString>,
) -> anyhow::Result<T> {
    let namespace = &saved::state_namespace(client, namespace).await;
    data.insert(QUESTION_KEY.to_owned(), serde_json::to_string(question)?);
    let metadata = json!({"generateName": "wasm-ccm-query-", "labels": {KIND_LABEL: "query"}});
    let object = json!({"metadata": metadata, "data": data, "binaryData": binary_data});
    let asked = config_map::api(client, namespace)
        .create(&PostParams::default(), &serde_json::from_value(object)?)
        .await
        .map(ConfigMap::from)
        .map_err(|error| CannotAsk {
            namespace: namespace.clone(),
            problem: client::describe(&error),
            is_forbidden: client::status_code(&error) == Some(403),
        })?;
    let packed = tokio::select! {
        packed = await_answer(client, &asked) => packed,
        _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
    };
    // The leader removes a question that is left behind.
    let _ = config_map::delete(client, &asked).await;
    let mut text = Vec::new();
    GzDecoder::new(&packed?[..]).take(UNPACKED_LIMIT).read_to_end(&mut text)?;
    let answer: Result<T, String> = serde_json::from_slice(&text)
        .context("cannot read the leader's answer: use the same version as the host")?;
    answer.map_err(|problem| anyhow!(wasm_ccm_base::text::printable(&problem)))
}

async fn await_answer(client: &kube::Client, asked: &ConfigMap) -> anyhow::Result<Vec<u8>> {
    let (began, metadata) = (Instant::now(), &asked.metadata);
    loop {
        tokio::time::sleep(
            (began.elapsed() / 5).clamp(Duration::from_millis(25), Duration::from_secs(1)),
        )
        .await;
        let current = config_map::api(client, &metadata.namespace).get(&metadata.name).await;
        let mut current = current.map(ConfigMap::from).map_err(|error| {
            anyhow!("cannot read the leader's answer: {}", client::describe(&error))
        })?;
        if let Some(answer) = current.binary_data.remove(ANSWER_KEY) {
            return Ok(answer.0);
        }
        if began.elapsed() > TAKE_LIMIT
            && !current.metadata.annotations.contains_key(TAKEN_ANNOTATION)
        {
            return Err(NoLeader(metadata.namespace.clone()).into());
        }
        if began.elapsed() > ANSWER_LIMIT {
            bail!("the leader did not answer within {ANSWER_LIMIT:?}: see its log");
        }
    }
}
