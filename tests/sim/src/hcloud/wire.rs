//! The conventions that all resources share: errors, filters and pages.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Request;
use super::model::Labels;

/// A status with its body.
pub type Reply = Result<(u16, Value), Refusal>;

pub struct Refusal {
    pub status: u16,
    pub body: Value,
}

pub fn refusal(status: u16, code: &str, message: &str) -> Refusal {
    Refusal { status, body: json!({"error": {"code": code, "message": message, "details": null}}) }
}

pub fn not_found(what: &str) -> Refusal {
    refusal(404, "not_found", &format!("{what} not found"))
}

pub fn invalid(field: &str, message: &str) -> Refusal {
    let mut refusal = refusal(422, "invalid_input", &format!("invalid input in field '{field}'"));
    refusal.body["error"]["details"] = json!({"fields": [{"name": field, "messages": [message]}]});
    refusal
}

pub fn name_taken() -> Refusal {
    refusal(409, "uniqueness_error", "name is already used")
}

/// A field of a request body. Ask for an `Option` if it may be missing.
pub fn field<T: DeserializeOwned>(body: &Value, name: &str) -> Result<T, Refusal> {
    T::deserialize(&body[name]).map_err(|error| invalid(name, &error.to_string()))
}

pub fn id(text: &str) -> Result<u64, Refusal> {
    text.parse().map_err(|_| not_found("resource"))
}

impl Request {
    pub(super) fn params(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.query.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    fn number(&self, name: &'static str, default: usize) -> Result<usize, Refusal> {
        let Some(text) = self.params(name).next() else { return Ok(default) };
        text.parse().ok().filter(|number| *number > 0).ok_or(invalid(name, "must be positive"))
    }
}

/// One page of the items that pass the request's filters. They must come in the order of their IDs.
pub fn page(
    request: &Request,
    key: &str,
    most: usize,
    items: impl Iterator<Item = Value>,
) -> Reply {
    let mut items: Vec<Value> = items
        .filter(|item| request.params("name").all(|name| item["name"] == name))
        .filter(|item| {
            let labels: Labels = field(item, "labels").unwrap_or_default();
            request.params("label_selector").all(|selector| selects(selector, &labels))
        })
        .collect();
    if request.params("sort").any(|order| order == "id:desc") {
        items.reverse();
    }
    let (page, size) = (request.number("page", 1)?, request.number("per_page", 25)?.min(most));
    let last = items.len().div_ceil(size).max(1);
    let pagination = json!({"page": page, "per_page": size, "last_page": last,
        "previous_page": (page > 1).then(|| page - 1), "next_page": (page < last).then(|| page + 1),
        "total_entries": items.len()});
    let items: Value = items.into_iter().skip((page - 1).saturating_mul(size)).take(size).collect();
    Ok((200, json!({key: items, "meta": {"pagination": pagination}})))
}

/// Whether labels fit terms such as `a=b,c!=d,e,!f,g in (h,i)`.
fn selects(selector: &str, labels: &Labels) -> bool {
    let mut in_set = false;
    let terms = selector.split(|character| {
        in_set = (in_set || character == '(') && character != ')';
        character == ',' && !in_set
    });
    let has = |key: &str, values: &str| {
        let values = values.trim().trim_matches(['(', ')', '=']);
        labels.get(key.trim()).is_some_and(|value| values.split(',').any(|it| it.trim() == value))
    };
    let mut terms = terms.map(str::trim).filter(|term| !term.is_empty());
    terms.all(|term| {
        if let Some((key, values)) = term.split_once("!=").or(term.split_once(" notin ")) {
            !has(key, values)
        } else if let Some((key, values)) = term.split_once('=').or(term.split_once(" in ")) {
            has(key, values)
        } else if let Some(key) = term.strip_prefix('!') {
            !labels.contains_key(key)
        } else {
            labels.contains_key(term)
        }
    })
}
