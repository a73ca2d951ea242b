//! The CNCF layout of a WebAssembly artifact: a config, and one layer that is the component.

use anyhow::Context;
use serde::{Deserialize, Serialize};
use wasm_ccm_contract::Code;
use wasmparser::{Parser, Payload};

use super::{digest_of, is_digest};

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const CONFIG: &str = "application/vnd.wasm.config.v0+json";
pub const LAYER: &str = "application/wasm";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    schema_version: u32,
    media_type: String,
    config: Option<Descriptor>,
    pub layers: Vec<Descriptor>,
    /// Of an index.
    #[serde(skip_serializing)]
    pub manifests: Vec<Descriptor>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    pub digest: String,
    pub size: usize,
    #[serde(default, skip_serializing)]
    pub artifact_type: Option<String>,
    #[serde(default, skip_serializing)]
    pub annotations: serde_json::Value,
}

impl Descriptor {
    pub fn of(media_type: &str, blob: &[u8]) -> Self {
        Self {
            media_type: media_type.into(),
            digest: digest_of(blob),
            size: blob.len(),
            ..Self::default()
        }
    }
}

impl Manifest {
    pub fn new(config: Descriptor, layer: Descriptor) -> Self {
        Self {
            schema_version: 2,
            media_type: MANIFEST.into(),
            config: Some(config),
            layers: vec![layer],
            manifests: Vec::new(),
        }
    }

    /// Empty if it is malformed, for what anyone may have attached to a plugin.
    pub fn lenient(manifest: &[u8]) -> Self {
        serde_json::from_slice(manifest).unwrap_or_default()
    }

    /// The layer that holds the component.
    pub fn component(manifest: &[u8]) -> Result<Descriptor, String> {
        let manifest: Self = serde_json::from_slice(manifest)
            .map_err(|error| format!("its manifest is malformed: {error}"))?;
        // Tools that are older than the layout name the layer `...+wasm`.
        let is_wasm =
            |layer: &Descriptor| layer.media_type == LAYER || layer.media_type.ends_with("+wasm");
        let layers: Vec<_> = manifest.layers.into_iter().filter(is_wasm).collect();
        let Ok([layer]) = <[Descriptor; 1]>::try_from(layers) else {
            return Err(format!(
                "it is not an artifact with one {LAYER} layer: upload the component with `wasm-ccm plugin push`"
            ));
        };
        if layer.size > Code::SIZE_LIMIT {
            let (size, limit) = (layer.size, Code::SIZE_LIMIT >> 20);
            return Err(format!("its component has {size} bytes, and the limit is {limit} MiB"));
        }
        if !is_digest(&layer.digest) {
            return Err("its layer has no sha256 digest".into());
        }
        Ok(layer)
    }
}

pub fn config(component: &[u8], layer: &Descriptor) -> anyhow::Result<Vec<u8>> {
    let (imports, exports) = interfaces(component).context("the component is malformed")?;
    Ok(serde_json::to_vec(&serde_json::json!({
        // Some clients insist on a date. A fixed one keeps the digest reproducible.
        "created": "1970-01-01T00:00:00Z",
        "architecture": "wasm",
        "os": "wasip2",
        "layerDigests": [layer.digest],
        "component": {"imports": imports, "exports": exports},
    }))?)
}

/// What the outermost component imports and exports.
fn interfaces(component: &[u8]) -> wasmparser::Result<(Vec<&str>, Vec<&str>)> {
    let (mut imports, mut exports, mut depth) = (Vec::new(), Vec::new(), 0);
    for payload in Parser::new(0).parse_all(component) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(section) if depth == 1 => {
                for import in section {
                    imports.push(import?.name.name);
                }
            }
            Payload::ComponentExportSection(section) if depth == 1 => {
                for export in section {
                    exports.push(export?.name.name);
                }
            }
            _ => {}
        }
    }
    Ok((imports, exports))
}
