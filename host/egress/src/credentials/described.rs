//! Credentials that a plugin describes as data. `docs/logins.md` gives the format.
//!
//! A slot is a named secret: a part of the credential, or a value that a login took from a reply.
//! The host cannot know which parts of such a reply are secret, so the plugin sees none of it.

mod login;
mod place;
mod scheme;
mod signature;
mod template;

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use wasm_ccm_contract::{Failure, LoadError};

pub use self::login::Login;
pub use self::scheme::Scheme;
use super::{Material, Token};

const LARGEST_DESCRIPTION: usize = 64 << 10;
const LARGEST_SLOT: usize = 16 << 10;
const MOST_SLOT_USES: usize = 64;

/// The value of each slot. It has no `Debug`, so that it cannot end up in a log.
#[derive(Default)]
pub struct Slots(BTreeMap<String, String>);

/// The slots that have been filled so far in a description that is being checked.
pub struct SlotNames {
    filled: BTreeSet<String>,
    uses: usize,
}

impl Slots {
    /// Descriptions are checked at load, so that every slot is there.
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn into_token(self) -> Token {
        let mut token = Token::default();
        self.0.values().for_each(|secret| token.redactor.add(secret));
        Token { slots: self, ..token }
    }
}

impl SlotNames {
    pub fn new(names: impl IntoIterator<Item = String>) -> Self {
        Self { filled: names.into_iter().collect(), uses: 0 }
    }

    fn used(&mut self, name: &str) -> Result<(), LoadError> {
        self.uses += 1;
        if self.uses > MOST_SLOT_USES {
            return Err(invalid(format!("slots are used more than {MOST_SLOT_USES} times")));
        }
        if !self.filled.contains(name) {
            return Err(invalid(format!("no secret or earlier step fills the slot {name:?}")));
        }
        Ok(())
    }
}

/// The token of a credential without a login.
pub fn fixed_token(material: &Material, secrets: &[String]) -> Result<Token, Failure> {
    secret_slots(material, secrets).map(Slots::into_token)
}

fn secret_slots(material: &Material, secrets: &[String]) -> Result<Slots, Failure> {
    let mut slots = Slots::default();
    for name in secrets {
        // `value:` alone, as the last source, makes a secret optional.
        let is_left_out = material.0.get(name).is_some_and(|found| found.from_plugin)
            && material.text(name)?.is_empty();
        let secret = if is_left_out { "" } else { material.line(name)? };
        if secret.len() > LARGEST_SLOT {
            return Err(material.unusable(name, "it is larger than 16 KiB"));
        }
        slots.0.insert(name.clone(), secret.to_owned());
    }
    Ok(slots)
}

fn parse<T: DeserializeOwned>(option: &str, json: &str) -> Result<T, LoadError> {
    if json.len() > LARGEST_DESCRIPTION {
        return Err(invalid(format!("the option {option} is larger than 64 KiB")));
    }
    serde_json::from_str(json).map_err(|error| invalid(format!("the option {option}: {error}")))
}

fn invalid(problem: impl Into<String>) -> LoadError {
    LoadError::Invalid(problem.into())
}
