//! The token from another identity provider, which an external account trades for one of Google's.

use std::collections::BTreeMap;

use http::HeaderName;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use url::Url;
use wasm_ccm_base::text;
use wasm_ccm_contract::Failure;

use crate::credentials::ask;
use crate::credentials::source::read_file;
use crate::dial::{Dialer, Message, secret_header};

/// A file's `credential_source`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Source {
    file: Option<String>,
    url: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    format: Format,
    executable: Option<IgnoredAny>,
    environment_id: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Format {
    r#type: String,
    subject_token_field_name: String,
}

impl Source {
    /// Read for each exchange, since such tokens are short-lived and replaced in place.
    pub async fn token(
        &self,
        dialer: &Dialer,
        unusable: impl Fn(&str) -> Failure,
    ) -> Result<String, Failure> {
        const FIX: &str = "name a file or url that holds the token";
        let unusable = |why: &str| unusable(&text::printable(&format!("credential_source: {why}")));
        let bytes = match self {
            Self { executable: Some(_), .. } => {
                return Err(unusable(&format!("the host runs no executable: {FIX}")));
            }
            // Such a source has a `url` too, which gives AWS's keys and no token.
            Self { environment_id: Some(_), .. } => {
                return Err(unusable(&format!("AWS's signed requests are not supported: {FIX}")));
            }
            Self { file: Some(path), .. } => match read_file(Some(path.into())).await {
                Ok(Some(bytes)) => bytes,
                Ok(None) => return Err(unusable(&format!("there is no file {path}: mount it"))),
                Err(error) => return Err(unusable(&format!("{path}: {error}"))),
            },
            Self { url: Some(url), .. } => {
                fetch(dialer, self.request(url).map_err(unusable)?).await?
            }
            _ => return Err(unusable(FIX)),
        };
        self.format.token(&text::decode(&bytes).map_err(unusable)?).map_err(|why| unusable(&why))
    }

    fn request(&self, url: &str) -> Result<Message, &'static str> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut request = Message::get(url.ok_or("url must start with https:// or http://")?);
        // Azure's tokens come from there, and only the operator's own file gets this far.
        request.reaches_metadata = true;
        for (name, value) in self.headers.iter().flatten() {
            let name = name.parse::<HeaderName>().map_err(|_| "a header's name is invalid")?;
            request.headers.insert(name, secret_header(value)?);
        }
        Ok(request)
    }
}

async fn fetch(dialer: &Dialer, request: Message) -> Result<Vec<u8>, Failure> {
    // The rest of the URL may hold a secret.
    let server = request.url.origin().ascii_serialization();
    let problem = match ask(dialer, request).await {
        Ok(reply) if reply.status.is_success() => return Ok(reply.body),
        Ok(reply) => format!("it answered {}", reply.status),
        Err(error) => error.to_string(),
    };
    Err(Failure::retryable(format!("no subject token from {server}: {problem}")))
}

impl Format {
    fn token(&self, content: &str) -> Result<String, String> {
        let token = match self.r#type.as_str() {
            "" | "text" => content.trim().to_owned(),
            "json" => {
                let field = &self.subject_token_field_name;
                let document: Value = serde_json::from_str(content).unwrap_or_default();
                let token = document[field].as_str();
                token.ok_or_else(|| format!("it gives no JSON with the field {field:?}"))?.into()
            }
            _ => return Err("format.type must be text or json".into()),
        };
        if token.is_empty() { Err("the token is empty".into()) } else { Ok(token) }
    }
}
