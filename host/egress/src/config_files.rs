//! Further config files, which a plugin reads without their secrets.

use std::sync::Arc;

use wasm_ccm_base::text::printable;
use wasm_ccm_config::grant::Grant;
use wasm_ccm_config::secret_fields::{self, SecretKeys};
use wasm_ccm_contract::{ConfigFiles, LoadError};

use crate::Connector;
use crate::credentials::source::{ReadError, Source};

/// Hidden whatever the plugin says, since a dishonest one would name none.
const USUAL_SECRETS: [&str; 9] = [
    "*password",
    "*passcode",
    "*passphrase",
    "*secret",
    "*token",
    "*_key",
    "*apikey",
    "*secretkey",
    "*key_data",
];

struct Files {
    connector: Connector,
    plugin: String,
    grant: Grant,
}

impl Connector {
    /// The files that a plugin is granted.
    pub fn config_files(&self, plugin: &str, grant: &Grant) -> Arc<dyn ConfigFiles> {
        Arc::new(Files { connector: self.clone(), plugin: plugin.into(), grant: grant.clone() })
    }
}

#[async_trait::async_trait]
impl ConfigFiles for Files {
    async fn read(&self, source: &str, hidden: &[String]) -> Result<Option<String>, LoadError> {
        let file = Source::config_file(&self.plugin, source, &self.grant)?;
        let text = match file.read(&self.connector).await {
            Ok(Some(text)) => text,
            Ok(None) | Err(ReadError::Missing(_)) => return Ok(None),
            Err(ReadError::Unknown(why)) => return Err(LoadError::Unavailable(why)),
            Err(ReadError::Unusable(why)) => return Err(LoadError::Unavailable(why)),
        };
        let named = hidden.iter().chain(&self.grant.secret_fields).map(String::as_str);
        let keys = SecretKeys::new(named.chain(USUAL_SECRETS));
        let json = secret_fields::hide(&text, &keys, &format!("-{}", hex::encode(source)))
            .and_then(|hidden| secret_fields::to_json(&hidden.text));
        // The file may be mended while the plugin's version stays the same.
        json.map(Some).map_err(|why| LoadError::Unavailable(printable(&format!("{source}: {why}"))))
    }
}
