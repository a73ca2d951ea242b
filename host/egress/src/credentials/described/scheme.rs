//! How each request to an endpoint carries the slots, and how the endpoint refuses them.

use std::time::SystemTime;

use serde::Deserialize;
use wasm_ccm_config::grant::{Denial, Grant, covers};
use wasm_ccm_contract::{Failure, LoadError};

use super::signature::Signature;
use super::template::Headers;
use super::{SlotNames, Slots, invalid, parse};
use crate::dial::{Message, Reply};
use crate::redact::Redactor;

/// Any other header needs a grant, since servers store or repeat some.
const USUAL_HEADERS: [&str; 3] = ["authorization", "x-api-key", "x-auth-token"];
const MOST_REFUSALS: usize = 8;

/// The option `proof`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scheme {
    #[serde(default)]
    headers: Headers,
    sign: Option<Signature>,
    #[serde(default)]
    refusals: Vec<Refusal>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Refusal {
    status: u16,
    #[serde(default)]
    contains: String,
}

impl Scheme {
    pub fn parse(json: &str, names: &mut SlotNames) -> Result<Self, LoadError> {
        let scheme: Self = parse("proof", json)?;
        scheme.headers.check(names)?;
        if let Some(signature) = &scheme.sign {
            signature.check(names)?;
        }
        // A refused request is sent again, so it must be one that was not carried out.
        let is_error = |refusal: &Refusal| (400..600).contains(&refusal.status);
        if scheme.refusals.len() > MOST_REFUSALS || !scheme.refusals.iter().all(is_error) {
            let problem = format!("there may be {MOST_REFUSALS} refusals, of status 400 to 599");
            return Err(invalid(problem));
        }
        Ok(scheme)
    }

    pub fn grant_headers(&self, plugin: &str, grant: &Grant) -> Result<(), Denial> {
        for (name, _) in self.headers.iter().filter(|(_, text)| !text.slots().is_empty()) {
            let name = name.to_ascii_lowercase();
            let entry = format!("header:{name}");
            if !USUAL_HEADERS.contains(&&*name) && !covers(&grant.credentials, &entry) {
                let action = format!("sending a secret in the header {name}");
                return Err(Denial { plugin: plugin.into(), action, field: "credentials", entry });
            }
        }
        Ok(())
    }

    pub fn sends(&self, slot: &str) -> bool {
        self.headers.iter().any(|(_, text)| text.slots().iter().any(|name| name == slot))
    }

    pub fn apply(&self, slots: &Slots, message: &mut Message) -> Result<(), Failure> {
        self.headers.fill(slots, &mut message.headers)?;
        match &self.sign {
            Some(signature) => signature.add(slots, message, SystemTime::now()),
            None => Ok(()),
        }
    }

    pub fn hide_encodings(&self, slots: &Slots, redactor: &mut Redactor) {
        for encoded in self.headers.iter().filter_map(|(_, text)| text.encoded(slots)) {
            redactor.add(&encoded);
        }
    }

    /// Goes by what the plugin may see. It could otherwise spell out a secret that the reply
    /// repeats, by watching which texts cause a second request.
    pub fn is_refusal(&self, reply: &Reply, redactor: &Redactor) -> bool {
        self.refusals.iter().any(|Refusal { status, contains }| {
            reply.status == *status && redactor.text(&*reply.body, true).contains(contains)
        })
    }
}
