//! `plugin pack`: prints the ConfigMap that loads a plugin.

use std::io::Write;

use anyhow::{anyhow, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use indicatif::HumanBytes;
use serde_json::{Map, Value, json};
use wasm_ccm_base::names::object_name;
use wasm_ccm_base::progress;
use wasm_ccm_config::yaml;
use wasm_ccm_egress::oci::Reference;
use wasm_ccm_plugins::manifest::Source;
use wasm_ccm_plugins::version::{CODE_KEY, CONFIG_KEY, LABEL, MANIFEST_KEY};

use crate::project::{Project, ProjectArgs};

/// For all values of a ConfigMap together, before base64.
const CONFIG_MAP_LIMIT: usize = 1 << 20;
/// For the annotation in which client-side `kubectl apply` keeps a copy of the whole object,
/// less its key.
const CLIENT_SIDE_APPLY_LIMIT: usize = (256 << 10) - 128;
/// Helm keeps a release's values and manifests in one Secret. This much is known to fit.
const HELM_LIMIT: usize = 350_000;

/// Print the ConfigMap that loads a plugin, for `kubectl apply -f -`
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasm-ccm plugin pack | kubectl apply -f -
  wasm-ccm plugin pack --source oci://registry.example/team-labels@sha256:...
  wasm-ccm plugin pack builtin:rules --name team-labels --config rules.yaml")]
pub struct Args {
    #[command(flatten)]
    project: ProjectArgs,
    /// The name under which the plugin runs [default: that of its directory or file]
    #[arg(long, value_parser = object_name)]
    name: Option<String>,
    /// The namespace of the host's plugins
    #[arg(short, long, value_name = "NAME", default_value = "kube-system", value_parser = object_name)]
    #[arg(env = "WASM_CCM_NAMESPACE")]
    namespace: String,
    /// Refer to the code that `plugin push` uploaded, instead of carrying it
    #[arg(long, value_name = "oci://REPOSITORY@DIGEST")]
    source: Option<Reference>,
    /// How to print the ConfigMap
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut project = args.project.open()?;
    if let Some(reference) = args.source {
        project.source = Source::Oci(reference);
    }
    let name = match args.name {
        Some(name) => name,
        None => object_name(&project.name).map_err(|rule| {
            anyhow!("{:?} cannot name a ConfigMap, since {rule}: pass --name", project.name)
        })?,
    };

    let mut map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": args.namespace, "labels": {LABEL: "true"}},
    });
    let mut size = 0;
    for (key, text) in [(MANIFEST_KEY, manifest(&project)?), (CONFIG_KEY, project.config.clone())] {
        if let Some(text) = text {
            size += text.len();
            map["data"][key] = text.into();
        }
    }
    if project.source == Source::Inline {
        let mut packer = GzEncoder::new(Vec::new(), Compression::best());
        packer.write_all(&project.code()?.unpack()?)?;
        let packed = packer.finish()?;
        size += packed.len();
        map["binaryData"][CODE_KEY] = BASE64_STANDARD.encode(packed).into();
    }
    check_size(size, map.to_string().len())?.into_iter().for_each(|text| progress::warn(&text));

    let text = match args.output {
        Format::Yaml => serde_saphyr::to_string(&map)?,
        Format::Json => serde_json::to_string_pretty(&map)? + "\n",
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// The project's `plugin.yaml` as it is written, unless its source has to change.
fn manifest(project: &Project) -> anyhow::Result<Option<String>> {
    let mut fields: Map<String, Value> =
        yaml::parse(project.manifest.as_deref().unwrap_or_default())
            .map_err(|problem| anyhow!("plugin.yaml: {problem}"))?;
    let source = Value::from(project.source.to_string());
    if project.source == Source::Inline || fields.get("source") == Some(&source) {
        return Ok(project.manifest.clone());
    }
    fields.insert("source".to_owned(), source);
    Ok(Some(serde_saphyr::to_string(&fields)?))
}

/// Returns a warning for each way of delivering that the ConfigMap is too large for.
fn check_size(content: usize, as_json: usize) -> anyhow::Result<Vec<String>> {
    const BY_REGISTRY: &str = "upload it with `wasm-ccm plugin push`, and pack it with --source";
    let size = HumanBytes(content as u64);
    if content > CONFIG_MAP_LIMIT {
        bail!("the packed plugin has {size}, and a ConfigMap holds 1 MiB: {BY_REGISTRY}");
    }
    let mut warnings = Vec::new();
    if as_json > CLIENT_SIDE_APPLY_LIMIT {
        warnings.push(format!(
            "at {size} this is too large for a plain `kubectl apply`: add --server-side"
        ));
    }
    if content > HELM_LIMIT {
        warnings
            .push(format!("at {size} this may not fit in a Helm release: there, {BY_REGISTRY}"));
    }
    Ok(warnings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_limit_is_named_when_it_is_passed() {
        let check = |content: usize| check_size(content, content / 3 * 4);
        assert!(check(190_000).unwrap().is_empty());
        assert!(matches!(&check(200_000).unwrap()[..], [only] if only.contains("--server-side")));
        assert!(matches!(&check(1 << 20).unwrap()[..], [_, second] if second.contains("Helm")));
        assert!(check((1 << 20) + 1).unwrap_err().to_string().contains("plugin push"));
    }
}
