//! Further config files, without their secrets.

use serde::de::DeserializeOwned;

use crate::host;

/// Reads a YAML, JSON or INI file; `None` if it does not exist. `source` is `file:PATH` or
/// `env-file:NAME`. Call it from [`Plugin::new`](crate::Plugin::new): the host reads the file at
/// load, and gives later calls the same.
///
/// A field that looks secret, or is named in [`SECRET_FIELDS`](crate::Plugin::SECRET_FIELDS) or in
/// `hidden`, holds a stand-in. The credential source `value:STAND-IN` is what the field holds at the
/// time, so name in `hidden` an ID that changes together with its secret.
pub fn read<T: DeserializeOwned>(source: &str, hidden: &[&str]) -> Result<Option<T>, String> {
    let hidden: Vec<String> = hidden.iter().map(|&name| name.to_owned()).collect();
    let Some(json) = host::config_files::read(source, &hidden)? else { return Ok(None) };
    let file = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&json));
    file.map(Some).map_err(|error| format!("{source}: {error}"))
}
