//! What a plugin reads of its config and of further files: all but the secrets.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use wasm_ccm_base::text::normalize;
use wasm_ccm_config::grant::Grant;
use wasm_ccm_config::secret_fields::{FieldId, SecretKeys, hide};
use wasm_ccm_contract::{ConfigFiles, Endpoint, LoadError};

const FIELD_LIMIT: usize = 64;
const FIELD_NAME_LIMIT: usize = 128;
const FILE_LIMIT: usize = 16;
const SOURCE_LIMIT: usize = 1024;

/// A plugin's own config.
pub struct OwnConfig {
    pub text: String,
    /// The keys that the plugin calls secret.
    pub fields: Vec<String>,
    /// The credential source that each stand-in means.
    sources: BTreeMap<FieldId, String>,
}

impl OwnConfig {
    pub fn new(config: &str, fields: Vec<String>, grant: &Grant) -> Result<Self, LoadError> {
        check_fields(&fields).map_err(LoadError::Invalid)?;
        let config = normalize(config);
        let withheld = || grant.secret_fields.iter().map(String::as_str);
        let all = SecretKeys::new(withheld().chain(fields.iter().map(String::as_str)));
        if all.is_empty() {
            return Ok(Self { text: config, fields, sources: BTreeMap::new() });
        }
        let hidden = hide(&config, &all, "").map_err(LoadError::Invalid)?;
        let withheld = hide(&config, &SecretKeys::new(withheld()), "");
        let withheld = withheld.map_err(LoadError::Invalid)?.secrets;
        // What only the plugin asked to have hidden it could have read, so it needs no more grant.
        let source = |(id, secret)| {
            let kind = if withheld.contains_key(&id) { "withheld" } else { "value" };
            (id, format!("{kind}:{secret}"))
        };
        let sources = hidden.secrets.into_iter().map(source).collect();
        Ok(Self { text: hidden.text, fields, sources })
    }

    /// The endpoints with the secrets in place of their stand-ins. Only for opening them.
    pub fn reveal(&self, endpoints: &[Endpoint]) -> Vec<Endpoint> {
        let mut endpoints = endpoints.to_vec();
        for Endpoint { credential, options, .. } in &mut endpoints {
            let secrets = credential.iter_mut().flat_map(|credential| &mut credential.secrets);
            // Any other option could come back in a message.
            let key = options.iter_mut().filter(|(name, _)| name == "client-key");
            for source in secrets.flat_map(|it| &mut it.sources).chain(key.map(|(_, it)| it)) {
                let stand_in = source.strip_prefix("value:").and_then(FieldId::of_stand_in);
                if let Some((id, "")) = stand_in
                    && let Some(real) = self.sources.get(&id)
                {
                    source.clone_from(real);
                }
            }
        }
        endpoints
    }
}

fn check_fields(fields: &[String]) -> Result<(), String> {
    if fields.len() > FIELD_LIMIT || fields.iter().any(|name| name.len() > FIELD_NAME_LIMIT) {
        return Err(format!(
            "a plugin may name {FIELD_LIMIT} secret fields, of {FIELD_NAME_LIMIT} bytes each"
        ));
    }
    Ok(())
}

/// The further files of one version. Every call sees them as `configure` did.
#[derive(Default)]
pub struct Files(Mutex<State>);

/// A source, and the further fields to hide in it.
type Wanted = (String, Vec<String>);

#[derive(Default)]
struct State {
    /// There while `configure` runs, with the plugin's secret fields.
    reader: Option<(Arc<dyn ConfigFiles>, Vec<String>)>,
    read: BTreeMap<Wanted, Result<Option<String>, LoadError>>,
}

impl Files {
    pub fn open(&self, reader: Arc<dyn ConfigFiles>, config: &OwnConfig) {
        self.0.lock().reader = Some((reader, config.fields.clone()));
    }

    /// Takes the verdict of `configure`. A refusal that a file may have caused is tried again.
    pub fn close<T>(&self, verdict: Result<T, String>) -> Result<T, LoadError> {
        let mut state = self.0.lock();
        state.reader = None;
        verdict.map_err(|problem| match state.read.values().find_map(|it| it.as_ref().err()) {
            Some(error) => error.clone(),
            None if state.read.is_empty() => LoadError::Invalid(problem),
            None => LoadError::Unavailable(problem),
        })
    }

    pub async fn read(
        &self,
        source: String,
        hidden: Vec<String>,
    ) -> Result<Option<String>, String> {
        check_fields(&hidden)?;
        let wanted = (source, hidden);
        let (reader, mut fields) = {
            let state = self.0.lock();
            if let Some(known) = state.read.get(&wanted) {
                return known.clone().map_err(|error| error.to_string());
            }
            if state.read.len() >= FILE_LIMIT || wanted.0.len() > SOURCE_LIMIT {
                return Err(format!(
                    "a plugin may read {FILE_LIMIT} files, with sources of {SOURCE_LIMIT} bytes"
                ));
            }
            state.reader.clone().ok_or("only a file that `configure` has read can be read")?
        };
        fields.extend_from_slice(&wanted.1);
        let file = reader.read(&wanted.0, &fields).await;
        self.0.lock().read.insert(wanted, file.clone());
        file.map_err(|error| error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use wasm_ccm_contract::{Credential, Secret};

    use super::*;

    fn revealed(config: &OwnConfig, key: &str) -> Endpoint {
        let json: serde_json::Value = wasm_ccm_config::yaml::parse(&config.text).unwrap();
        let source = format!("value:{}", json[key].as_str().unwrap());
        let secrets = vec![Secret { name: "token".into(), sources: vec![source.clone()] }];
        let options = vec![("service".to_owned(), source.clone())];
        let credential = Credential { kind: source.clone(), secrets, options: options.clone() };
        let urls = vec![source.clone()];
        config.reveal(&[Endpoint { name: source, urls, credential: Some(credential), options }])[0]
            .clone()
    }

    #[test]
    fn a_stand_in_becomes_its_secret_in_a_credentials_source_and_nowhere_else() {
        let grant = Grant { secret_fields: vec!["pin".into()], ..Grant::default() };
        let text = "token: hunter1\r\npin: hunter2\r\n";
        let config = OwnConfig::new(text, vec!["token".into()], &grant).unwrap();
        assert!(!config.text.contains("hunter"), "{}", config.text);
        for (key, source) in [("token", "value:hunter1"), ("pin", "withheld:hunter2")] {
            let endpoint = revealed(&config, key);
            assert_eq!(format!("{endpoint:?}").matches("hunter").count(), 1);
            assert_eq!(endpoint.credential.unwrap().secrets[0].sources, [source]);
        }
    }

    #[test]
    fn a_config_without_secret_fields_may_have_any_format() {
        let config = OwnConfig::new("# a\n{ b", Vec::new(), &Grant::default()).unwrap();
        assert_eq!(config.text, "# a\n{ b");
    }
}
