//! Carries over the file of `--cloud-config`.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Volume;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use wasm_ccm_config::yaml;

use super::old::StoreName;
use super::takeover::{Part, Takeover};
use crate::builtin::provider::{ConfigFile, Provider};

pub enum Config {
    None,
    /// It may hold secrets.
    Text(String),
    /// Only the pod can read this path.
    Unreadable(String),
}

/// The parts of a rule that are text however they are written. Read by its YAML type, the label
/// value `1.10` would become `1.1`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RuleTexts {
    labels: Option<BTreeMap<String, Option<String>>>,
    annotations: Option<BTreeMap<String, Option<String>>>,
    node_selector: Option<Vec<Term>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Option<Vec<Expression>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Expression {
    values: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FileTexts {
    transformations: Option<Vec<RuleTexts>>,
}

impl<'a> Takeover<'a> {
    pub fn carry_config(
        &mut self,
        Part { old, flags }: &Part<'a>,
        replaced: &mut Vec<&'a Volume>,
    ) -> anyhow::Result<Config> {
        let (old, form) = (*old, old.upstream.config);
        let Some(path) = flags.get("cloud-config") else { return Ok(Config::None) };
        if form == ConfigFile::Variables {
            return Ok(Config::None);
        }
        let Some(file) = old.file(path) else {
            bail!("{old} has --cloud-config={path}, which none of its volumes supplies");
        };
        let text = file.key.as_ref().and_then(|key| old.read(key));
        match (&file.key, text) {
            (Some((name @ StoreName::ConfigMap(_), _)), Some(text))
                if form == ConfigFile::Rules =>
            {
                let (own, rules) = split(text).map_err(|error| anyhow!("the {name}: {error}"))?;
                if !own.is_empty() {
                    self.set(&["plugins", old.upstream.name, "config"], own);
                }
                if !rules.is_empty() {
                    self.set(&["transformations"], rules);
                }
                replaced.extend(file.is_alone.then_some(file.volume));
            }
            (key, _) => {
                let values = &self.report.values;
                let has_file = ["existingConfigSecret", "existingConfigFile"]
                    .iter()
                    .any(|value| values.get(value).is_some());
                // The chart gives the file to a lifecycleProvider that can have one.
                let second = values["lifecycleProvider"].as_str().unwrap_or(old.upstream.name);
                let goes_elsewhere = second != old.upstream.name
                    && Provider::named(second).is_some_and(|it| it.config == ConfigFile::Private);
                ensure!(
                    !has_file && !goes_elsewhere,
                    "only one provider can keep its config in a file: move that of {old} to a \
                     ConfigMap, or name one CCM"
                );
                match key {
                    Some((name @ StoreName::Secret(secret), key)) if file.is_alone => {
                        self.set(&["existingConfigSecret"], secret.as_str());
                        self.set(&["existingConfigSecretKey"], key.as_str());
                        self.in_use.push((old, name.clone()));
                        replaced.push(file.volume);
                    }
                    // It may name the files beside it.
                    _ => self.set(&["existingConfigFile"], path),
                }
            }
        }
        Ok(text.map_or_else(|| Config::Unreadable(path.to_owned()), |it| Config::Text(it.clone())))
    }
}

/// A file's sections for its provider, and its rules.
pub fn split(text: &str) -> Result<(Map<String, Value>, Vec<Value>), String> {
    let mut own: Map<String, Value> = yaml::parse(text)?;
    let mut rules = match own.remove("transformations") {
        Some(Value::Array(rules)) => rules,
        _ => Vec::new(),
    };
    own.retain(|_, section| !section.is_null());
    let texts = yaml::parse::<FileTexts>(text)?.transformations.unwrap_or_default();
    for (rule, RuleTexts { labels, annotations, node_selector }) in rules.iter_mut().zip(texts) {
        let mut restore = |pointer: &str, text: Value| {
            if let Some(place) = rule.pointer_mut(pointer) {
                *place = text;
            }
        };
        restore("/labels", json!(labels));
        restore("/annotations", json!(annotations));
        for (term, Term { match_expressions }) in node_selector.into_iter().flatten().enumerate() {
            for (index, it) in match_expressions.into_iter().flatten().enumerate() {
                let pointer = format!("/nodeSelector/{term}/matchExpressions/{index}/values");
                restore(&pointer, json!(it.values));
            }
        }
    }
    Ok((own, rules))
}
