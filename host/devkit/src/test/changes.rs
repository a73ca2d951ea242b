//! The changing requests that a case expects.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasm_ccm_base::text::glob_matches;

use super::answer::Difference;
use super::exchange::{Body, Request};

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    method: String,
    /// `*` is a wildcard, for the IDs that the cloud hands out.
    path: String,
    /// Some of the fields of a JSON body, or a part of any body's text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    body: Option<Value>,
}

impl From<&Request> for Change {
    fn from(request: &Request) -> Self {
        let body = request.body.as_ref().map(|body| match body {
            Body::Json(value) => value.clone(),
            other => serde_json::from_str(&other.text()).unwrap_or_else(|_| other.text().into()),
        });
        Self { method: request.method.clone(), path: request.path.clone(), body }
    }
}

impl Change {
    fn matches(&self, actual: &Self) -> bool {
        let has_body = match (&self.body, &actual.body) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(Value::String(part)), Some(Value::String(whole))) => whole.contains(part),
            (Some(Value::String(part)), Some(whole)) => whole.to_string().contains(part),
            (Some(part), Some(whole)) => is_within(part, whole),
        };
        self.method.eq_ignore_ascii_case(&actual.method)
            && glob_matches(&self.path, &actual.path)
            && has_body
    }
}

/// An object may have further fields, but a list no further items.
fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(part), Value::Object(whole)) => {
            part.iter().all(|(key, value)| is_within(value, whole.get(key).unwrap_or(&Value::Null)))
        }
        (Value::Array(part), Value::Array(whole)) => {
            part.len() == whole.len() && part.iter().zip(whole).all(|(a, b)| is_within(a, b))
        }
        _ => part == whole,
    }
}

pub fn compare(expected: &[Change], actual: &[Change]) -> Vec<Difference> {
    let difference = |index: usize| match (expected.get(index), actual.get(index)) {
        (Some(expected), Some(actual)) if expected.matches(actual) => None,
        (expected, actual) => Some(Difference {
            field: format!("changes[{index}]"),
            expected: expected.map(|change| json!(change)),
            actual: actual.map(|change| json!(change)),
        }),
    };
    (0..expected.len().max(actual.len())).filter_map(difference).collect()
}

#[cfg(test)]
mod tests {
    use wasm_ccm_config::yaml::parse;

    use super::*;

    #[test]
    fn a_change_matches_by_wildcard_and_by_a_part_of_its_body() {
        let sent = "[{method: POST, path: nets/7/routes, body: {to: a, via: [{id: 1, up: true}]}}]";
        let sent: Vec<Change> = parse(sent).unwrap();
        for (expected, differences) in [
            ("[{method: post, path: nets/*/routes}]", 0),
            ("[{method: POST, path: '*', body: {via: [{id: 1}]}}]", 0),
            ("[{method: POST, path: '*', body: '\"to\":\"a\"'}]", 0),
            ("[{method: POST, path: '*', body: {via: []}}]", 1),
            ("[{method: POST, path: '*', body: {to: b}}]", 1),
            ("[{method: POST, path: nets}]", 1),
            ("[{method: PUT, path: '*'}, {method: POST, path: '*'}]", 2),
            ("[]", 1),
        ] {
            let found = compare(&parse::<Vec<Change>>(expected).unwrap(), &sent);
            assert_eq!(found.len(), differences, "{expected}");
        }
    }
}
