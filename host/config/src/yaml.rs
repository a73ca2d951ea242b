//! Reads the YAML (or JSON) that operators write, as plugins read theirs.

#[path = "../../../sdk/src/config/yaml.rs"]
mod reader;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use wasm_ccm_base::text::{self, nearest};

/// A file with nothing but comments is the default. The error gives the line, the field and the fix.
pub fn parse<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    reader::read(&text::normalize(text)).map_err(|problem| text::printable(&problem))
}

/// A plugin's config as JSON.
pub fn to_json(text: &str) -> Result<String, String> {
    reader::to_json(text).map_err(|problem| text::printable(&problem))
}

/// For `#[serde(deserialize_with)]` on a section, whose every line may be commented out.
pub fn section<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
