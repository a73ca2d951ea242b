//! What Kubernetes accepts as a key, a label value and a taint.

use wasm_ccm_sdk::{Effect, Taint, taints};

use crate::mistake::{shorten, unknown};

const EFFECTS: [Effect; 3] = [Effect::NoSchedule, Effect::PreferNoSchedule, Effect::NoExecute];

const NAME_RULE: &str =
    "at most 63 letters, digits, `-`, `_` or `.`, with a letter or digit at both ends";

pub fn effect_name(effect: Effect) -> &'static str {
    match effect {
        Effect::NoSchedule => "NoSchedule",
        Effect::PreferNoSchedule => "PreferNoSchedule",
        Effect::NoExecute => "NoExecute",
    }
}

fn is_word(text: &str, inner: impl Fn(char) -> bool) -> bool {
    let is_end = |character: char| character.is_ascii_alphanumeric();
    text.starts_with(is_end) && text.ends_with(is_end) && text.chars().all(inner)
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

pub fn check_key(key: &str) -> Result<(), String> {
    let (domain, name) = key.split_once('/').unwrap_or(("x", key));
    let is_part =
        |part| is_word(part, |c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if key.contains("{{") {
        Err("only values can be templates, not keys".to_owned())
    } else if domain.len() > 253 || !domain.split('.').all(is_part) {
        Err("the part before `/` must be a domain name in lower case".to_owned())
    } else if !is_name(name) {
        Err(format!("a key is an optional `DOMAIN/`, then {NAME_RULE}"))
    } else {
        Ok(())
    }
}

pub fn check_label_value(value: &str) -> Result<(), String> {
    let wrong = || format!("`{}` is not a valid value: it takes {NAME_RULE}", shorten(value));
    (value.is_empty() || is_name(value)).then_some(()).ok_or_else(wrong)
}

pub fn check_taint_key(key: &str) -> Result<(), String> {
    if taints::RESERVED.contains(&key) {
        return Err("Kubernetes manages this taint; choose a key of your own".to_owned());
    }
    check_key(key)
}

/// Reads `EFFECT` or `VALUE:EFFECT`.
pub fn taint(key: &str, text: &str) -> Result<Taint, String> {
    let (value, name) = text.rsplit_once(':').unwrap_or(("", text));
    let effect = EFFECTS.into_iter().find(|effect| effect_name(*effect) == name);
    let effect = effect.ok_or_else(|| unknown("effect", name, &EFFECTS.map(effect_name)))?;
    check_label_value(value)?;
    Ok(Taint { key: key.to_owned(), value: value.to_owned(), effect })
}
