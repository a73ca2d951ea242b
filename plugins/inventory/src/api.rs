//! Where the inventory is, and how the host proves itself to it.

use wasm_ccm_rule_language::mistake::Mistake;
use wasm_ccm_rule_language::yaml::Yaml;
use wasm_ccm_sdk::http::{Request, Response};
use wasm_ccm_sdk::{Credential, Endpoint, Failure, Pairs};

use crate::field::is_unset;

const ENDPOINT: &str = "inventory";

pub struct Api {
    /// Without its query, which messages therefore never show.
    pub url: String,
    pub query: Pairs,
    credential: Option<Credential>,
    ca: Option<String>,
}

impl Api {
    pub fn parse(url: &Yaml, credential: &Yaml, ca: &Yaml) -> Result<Self, Mistake> {
        let text = url.text("url")?.trim();
        if text.is_empty() || text.contains('#') {
            return Err(url.mistake("`url` must be the URL of the list, without a `#`"));
        }
        let (url, query) = text.split_once('?').unwrap_or((text, ""));
        Ok(Self {
            url: url.to_owned(),
            query: parse_query(query),
            credential: (!is_unset(credential))
                .then(|| parse_credential(credential))
                .transpose()?,
            ca: (!is_unset(ca)).then(|| source(ca, "caFrom")).transpose()?,
        })
    }

    pub fn endpoint(&self) -> Endpoint {
        let credential = self.credential.clone();
        let endpoint = Endpoint { credential, ..Endpoint::new(ENDPOINT, [&self.url]) };
        match &self.ca {
            Some(ca) => endpoint.option("ca", ca),
            None => endpoint,
        }
    }
}

/// One page of the list.
pub fn get(query: Pairs) -> Result<Response, Failure> {
    let request = Request { query, ..Request::get(ENDPOINT, "") };
    let response = request.header("accept", "application/json").send()?;
    match response.status {
        // Other codes of success, such as 206, may stand for a part of a page.
        200 => Ok(response),
        300..400 => Err(response.failure("is a redirect: check the scheme and last `/` of `url`")),
        _ => Err(response.failure(&response.reason)),
    }
}

pub fn parse_query(query: &str) -> Pairs {
    form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}

fn parse_credential(yaml: &Yaml) -> Result<Credential, Mistake> {
    let [from, scheme, header, username] =
        yaml.fields("credential", ["from", "scheme", "header", "username"])?;
    let sources = [source(&from, "credential.from")?];
    let (scheme, header) = (scheme.text("scheme")?.trim(), header.text("header")?.trim());
    let is_authorization = header.is_empty() || header.eq_ignore_ascii_case("authorization");
    Ok(match username.text("username")? {
        "" if header.is_empty() && scheme.is_empty() => Credential::bearer(sources),
        "" => {
            let name = if is_authorization { "authorization" } else { header };
            let prefix = if scheme.is_empty() { String::new() } else { format!("{scheme} ") };
            Credential::header(&name.to_ascii_lowercase(), &prefix, sources)
        }
        name if is_authorization && scheme.is_empty() => Credential::new("basic")
            .secret("username", [format!("value:{name}")])
            .secret("password", sources),
        _ => return Err(username.mistake("`username` goes with neither `scheme` nor `header`")),
    })
}

/// The error does not quote the value, which may be a pasted secret.
fn source(yaml: &Yaml, name: &str) -> Result<String, Mistake> {
    let text = yaml.text(name)?.trim();
    if ["env:", "file:", "env-file:"].iter().any(|kind| text.starts_with(kind)) {
        return Ok(text.to_owned());
    }
    let advice = "must say where the host finds it: `env:NAME`, `file:PATH` or `env-file:NAME`";
    Err(yaml.mistake(format!("`{name}` {advice}")))
}
