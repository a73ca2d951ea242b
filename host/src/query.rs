//! How a command asks the leader: it creates a ConfigMap, and the leader writes the answer into it.
//!
//! This works wherever `kubectl` does, with no port, pod network or cloud credentials on the asking
//! side. The right to ask is the right to create ConfigMaps in the host's state namespace.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use futures::FutureExt;
use http::Method;
use k8s_openapi::ByteString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::cluster::client;
use crate::config_map::{self, ConfigMap};
use crate::health::panics;
use crate::leader::Leader;
use crate::plugins::registry::Registry;
use crate::plugins::saved::{self, KIND_LABEL};
use crate::plugins::version::{FORCE_ANNOTATION, Version};
use crate::{doctor, explain, plan};

const QUESTION_KEY: &str = "question.json";
const ANSWER_KEY: &str = "answer.json.gz";
/// Set by the leader when it starts on a question.
const TAKEN_ANNOTATION: &str = "wasm-ccm.io/taken";
/// How long a command waits for any leader to take its question.
const TAKE_LIMIT: Duration = Duration::from_secs(10);
/// Enough to pull and compile a large plugin. A question that is older has been abandoned.
const ANSWER_LIMIT: Duration = Duration::from_secs(600);
const ANSWERS_AT_ONCE: usize = 2;
/// Packed, an answer must fit a ConfigMap.
const PACKED_LIMIT: usize = 1_000_000;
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
    let asked: ConfigMap = config_map::send(client, Method::POST, namespace, "", Some(&object))
        .await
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
    answer.map_err(|problem| anyhow!(crate::text::printable(&problem)))
}

async fn await_answer(client: &kube::Client, asked: &ConfigMap) -> anyhow::Result<Vec<u8>> {
    let (began, metadata) = (Instant::now(), &asked.metadata);
    loop {
        tokio::time::sleep(
            (began.elapsed() / 5).clamp(Duration::from_millis(25), Duration::from_secs(1)),
        )
        .await;
        let current = config_map::send::<ConfigMap>(
            client,
            Method::GET,
            &metadata.namespace,
            &metadata.name,
            None,
        )
        .await;
        let mut current = current.map_err(|error| {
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

/// Answers questions for the whole term.
pub async fn serve(leader: Leader, registry: Registry) {
    let Some(namespace) = leader.settings.state_namespace.clone() else { return };
    let questions = config_map::watch_labelled(
        leader.term.client.clone(),
        &namespace,
        format!("{KIND_LABEL}=query"),
        None,
    );
    let mut changes = questions.subscribe();
    let turns = Arc::new(Semaphore::new(ANSWERS_AT_ONCE));
    let mut tasks = JoinSet::new();
    let mut open: BTreeMap<String, tokio::task::AbortHandle> = BTreeMap::new();
    while let Some(change) = changes.recv().await {
        while tasks.try_join_next().is_some() {}
        match (change.old, change.new) {
            (None, Some(asked)) => {
                let name = asked.metadata.name.clone();
                open.insert(
                    name,
                    tasks.spawn(handle(leader.clone(), registry.clone(), asked, turns.clone())),
                );
            }
            (Some(gone), None) => {
                open.remove(&gone.metadata.name).iter().for_each(|task| task.abort())
            }
            _ => {}
        }
    }
}

async fn handle(leader: Leader, registry: Registry, asked: Arc<ConfigMap>, turns: Arc<Semaphore>) {
    let (client, metadata) = (&leader.term.client, &asked.metadata);
    let patch = async |patch: Value| {
        let written = config_map::send::<serde::de::IgnoredAny>(
            client,
            Method::PATCH,
            &metadata.namespace,
            &metadata.name,
            Some(&patch),
        )
        .await;
        written
            .inspect_err(|error| {
                tracing::warn!("cannot answer {}: {}", metadata.name, client::describe(error))
            })
            .is_ok()
    };
    let work = async {
        if asked.data.contains_key(QUESTION_KEY)
            && patch(json!({"metadata": {"annotations": {TAKEN_ANNOTATION: "true"}}})).await
        {
            let _turn = turns.acquire().await;
            // A question that panics would otherwise end each leader in turn.
            let answer = AssertUnwindSafe(panics::contained(answer(&leader, &registry, &asked)));
            let answer = answer.catch_unwind().await.unwrap_or_else(|_| {
                Err(anyhow!("the leader failed on this question: see its log"))
            });
            let answer = answer.map_err(|error| format!("{error:#}"));
            let mut binary_data: BTreeMap<&str, Option<ByteString>> =
                asked.binary_data.keys().map(|key| (key.as_str(), None)).collect();
            binary_data.insert(ANSWER_KEY, pack(&answer).ok().map(ByteString));
            patch(json!({"data": null, "binaryData": binary_data})).await;
        }
        std::future::pending::<()>().await;
    };
    let _ = tokio::time::timeout(ANSWER_LIMIT + TAKE_LIMIT, work).await;
    let _ = config_map::delete(client, &asked).await;
}

async fn answer(
    leader: &Leader,
    registry: &Registry,
    asked: &ConfigMap,
) -> anyhow::Result<Box<serde_json::value::RawValue>> {
    use serde_json::value::to_raw_value;
    let question = asked.data.get(QUESTION_KEY).map_or("", String::as_str);
    Ok(
        match serde_json::from_str(question)
            .context("the host does not know this question: upgrade it")?
        {
            Question::Explain { node } => to_raw_value(&explain::explain(leader, &node).await?)?,
            Question::Doctor { limit } => {
                to_raw_value(&doctor::inside::account(leader, limit.min(ANSWER_LIMIT)).await)?
            }
            Question::Plan { plugins, configs } => {
                let versions = plugins
                    .into_iter()
                    .enumerate()
                    .map(|(index, (name, force))| planned_version(asked, index, name, force));
                let config = |(name, labels, data)| {
                    let metadata = config_map::Metadata { name, labels, ..Default::default() };
                    ConfigMap { metadata, data, ..Default::default() }
                };
                let input = plan::Input {
                    versions: versions.collect(),
                    configs: configs.into_iter().map(config).collect(),
                };
                to_raw_value(&plan::of_applying(leader, registry, &input).await?)?
            }
        },
    )
}

fn planned_version(
    asked: &ConfigMap,
    index: usize,
    name: String,
    force: Option<String>,
) -> Version {
    fn files<T: Clone>(all: &BTreeMap<String, T>, prefix: &str) -> BTreeMap<String, T> {
        all.iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.to_owned(), value.clone())))
            .collect()
    }
    let prefix = format!("{index}.");
    let annotations =
        force.map(|digest| (FORCE_ANNOTATION.to_owned(), digest)).into_iter().collect();
    let metadata = config_map::Metadata { name, annotations, ..Default::default() };
    Version::new(Arc::new(ConfigMap {
        metadata,
        data: files(&asked.data, &prefix),
        binary_data: files(&asked.binary_data, &prefix),
    }))
}

fn pack<T: Serialize>(answer: &Result<T, String>) -> anyhow::Result<Vec<u8>> {
    let gzip = |json: Vec<u8>| {
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        packer.write_all(&json).and_then(|()| packer.finish())
    };
    let packed = gzip(serde_json::to_vec(answer)?)?;
    if packed.len() <= PACKED_LIMIT {
        return Ok(packed);
    }
    let too_large = "the answer is larger than a ConfigMap: narrow the plugin with a nodeSelector, or use --dry-run";
    Ok(gzip(serde_json::to_vec(&Err::<(), _>(too_large))?)?)
}
