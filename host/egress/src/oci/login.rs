//! Registry credentials in Docker's `config.json` format, from a pull secret or the user's own file.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use docker_credential::CredentialRetrievalError::HelperFailure;
use docker_credential::DockerCredential::{IdentityToken, UsernamePassword};
use docker_credential::get_credential_from_reader;
use serde::Deserialize;
use serde_json::json;
use tokio::{task::spawn_blocking, time::timeout};
use wasm_ccm_base::text;

use super::Repository;
use crate::Connector;

const SECRET_KEY: &str = ".dockerconfigjson";
/// Long enough to unlock a keychain.
const HELPER_DEADLINE: Duration = Duration::from_secs(120);

/// It has no `Debug`, so that it cannot end up in a log.
#[derive(PartialEq, Eq)]
pub enum Login {
    Password { user: String, password: String },
    RefreshToken(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, Entry>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

impl Login {
    /// A Secret's credential helpers are never run.
    pub(super) async fn from_secret(
        connector: &Connector,
        name: &str,
        repository: &Repository,
    ) -> anyhow::Result<Option<Self>> {
        let bytes = connector.secret(name, SECRET_KEY).await?.with_context(|| {
            format!("there is no Secret {name} with the key {SECRET_KEY} in the host's namespace")
        })?;
        let login = DockerConfig::parse(&bytes).and_then(|config| config.login(repository));
        login.with_context(|| format!("the Secret {name}"))
    }

    /// What `docker login` saved, in the file or with a credential helper.
    pub async fn from_docker(path: &Path, repository: &Repository) -> anyhow::Result<Option<Self>> {
        let config = match std::fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => DockerConfig::parse(&read?)?,
        };
        let server = if repository.is_on_docker_hub() {
            "https://index.docker.io/v1/"
        } else {
            repository.registry()
        };
        let helper = config.cred_helpers.get(server).unwrap_or(&config.creds_store);
        if !helper.is_empty()
            && let Some(login) = ask_helper(helper, server).await?
        {
            return Ok(Some(login));
        }
        config.login(repository)
    }
}

impl DockerConfig {
    /// The parser's own message is dropped: it can quote a password.
    fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        serde_json::from_str(&text::decode(bytes).map_err(|why| anyhow!(why))?)
            .map_err(|error| anyhow!("line {} is not that of a Docker config.json", error.line()))
    }

    /// The most specific entry counts, as for the kubelet.
    fn login(&self, repository: &Repository) -> anyhow::Result<Option<Login>> {
        let scope = |key: &str| {
            let key = key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/');
            key.trim_end_matches("/v1").trim_end_matches("/v2").to_owned()
        };
        let entries = self.auths.iter().map(|(key, entry)| (scope(key), entry));
        let covering = entries.filter(|(scope, _)| repository.is_under(scope));
        let Some((_, entry)) = covering.max_by_key(|(scope, _)| scope.len()) else {
            return Ok(None);
        };
        if !entry.identitytoken.is_empty() {
            return Ok(Some(Login::RefreshToken(entry.identitytoken.clone())));
        }
        let (user, password) = if entry.auth.is_empty() {
            (entry.username.clone(), entry.password.clone())
        } else {
            let pair =
                BASE64_STANDARD.decode(&entry.auth).ok().and_then(|it| String::from_utf8(it).ok());
            let pair = pair
                .as_deref()
                .and_then(|pair| pair.trim_end_matches(['\r', '\n']).split_once(':'));
            let (user, password) = pair.context("auth must be USER:PASSWORD in base64")?;
            (user.into(), password.into())
        };
        Ok((!password.is_empty()).then_some(Login::Password { user, password }))
    }
}

async fn ask_helper(helper: &str, server: &str) -> anyhow::Result<Option<Login>> {
    // Given the whole file, the library would prefer a stale `auths` entry to the store, as Docker does not.
    let (config, server) = (json!({"credsStore": helper}).to_string(), server.to_owned());
    let asking = spawn_blocking(move || get_credential_from_reader(config.as_bytes(), &server));
    let program = text::printable(&format!("docker-credential-{helper}"));
    match timeout(HELPER_DEADLINE, asking).await.context(program.clone())?? {
        Ok(UsernamePassword(_, secret) | IdentityToken(secret)) if secret.is_empty() => Ok(None),
        Ok(UsernamePassword(user, password)) => Ok(Some(Login::Password { user, password })),
        Ok(IdentityToken(token)) => Ok(Some(Login::RefreshToken(token))),
        Err(HelperFailure { stdout, .. }) if stdout.starts_with("credentials not found") => {
            Ok(None)
        }
        Err(error) => Err(anyhow!("{program}: {}", text::printable(&error.to_string()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oci::Destination;

    #[test]
    fn the_most_specific_entry_for_the_registry_counts() {
        let config = DockerConfig::parse(
            b"\xef\xbb\xbf{\"auths\": {\r\n\
              \"https://index.docker.io/v1/\": {\"auth\": \"aHViOmE6Ygo=\"},\
              \"r.test\": {\"username\": \"all\", \"password\": \"p\"},\
              \"r.test/team\": {\"identitytoken\": \"t\"},\
              \"helped.test\": {}}}",
        )
        .unwrap();
        let password = |user: &str, password: &str| {
            Some(Login::Password { user: user.into(), password: password.into() })
        };
        for (name, login) in [
            ("oci://docker.io/me/a", password("hub", "a:b")),
            ("oci://r.test/a", password("all", "p")),
            ("oci://r.test/team/a", Some(Login::RefreshToken("t".into()))),
            ("oci://helped.test/a", None),
            ("oci://other.test/r.test", None),
        ] {
            let destination: Destination = name.parse().unwrap();
            assert!(config.login(destination.repository()).unwrap() == login, "{name}");
        }
    }

    #[test]
    fn a_broken_file_is_not_quoted() {
        let error = DockerConfig::parse(br#"{"auths": "hunter2"}"#).err().unwrap();
        assert_eq!(format!("{error:#}"), "line 1 is not that of a Docker config.json");
    }
}
