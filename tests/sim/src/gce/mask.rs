//! Field masks, such as `items/*/instances(name,status),nextPageToken`.

use serde_json::{Map, Value};

use super::error::Error;
use super::filter::parenthesized;

pub fn apply(mask: &str, reply: &Value) -> Result<Value, Error> {
    let paths = parse(mask).ok_or_else(|| {
        Error::new(400, "invalidParameter", format!("Invalid field selection {mask}"))
    })?;
    Ok(select(reply, &paths.iter().map(Vec::as_slice).collect::<Vec<_>>()))
}

/// Every path that the mask selects.
fn parse(mask: &str) -> Option<Vec<Vec<&str>>> {
    let (mut rest, mut paths) = (mask, Vec::new());
    loop {
        let (head, tail) = rest.split_at(rest.find([',', '(']).unwrap_or(rest.len()));
        let stem: Vec<&str> = head.trim().split(['/', '.']).collect();
        if stem.iter().any(|name| name.is_empty() || name.contains(')')) {
            return None;
        }
        let (leaves, after) = match parenthesized(tail) {
            Some((inner, after)) => (parse(inner)?, after),
            None => (vec![Vec::new()], tail),
        };
        paths.extend(leaves.into_iter().map(|leaf| [stem.clone(), leaf].concat()));
        if after.is_empty() {
            return Some(paths);
        }
        rest = after.strip_prefix(',')?;
    }
}

fn select(value: &Value, paths: &[&[&str]]) -> Value {
    match value {
        _ if paths.iter().any(|path| path.is_empty()) => value.clone(),
        Value::Array(items) => items.iter().map(|item| select(item, paths)).collect(),
        Value::Object(fields) => {
            let mut kept = Map::new();
            for (name, field) in fields {
                let fitting = paths.iter().filter(|path| path[0] == name || path[0] == "*");
                let below: Vec<&[&str]> = fitting.map(|path| &path[1..]).collect();
                if !below.is_empty() {
                    kept.insert(name.clone(), select(field, &below));
                }
            }
            Value::Object(kept)
        }
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mask_keeps_only_what_it_names() {
        let reply =
            json!({"items": {"z": {"vms": [{"a": 1, "b": {"c": 2, "d": 3}}]}}, "next": "x"});
        let trimmed = apply("items/*/vms(b/c)", &reply).unwrap();
        assert_eq!(trimmed, json!({"items": {"z": {"vms": [{"b": {"c": 2}}]}}}));
        assert_eq!(apply("items,next", &reply).unwrap(), reply);
    }

    #[test]
    fn any_mask_is_refused_or_changes_nothing_the_second_time() {
        let mut random = fastrand::Rng::with_seed(8);
        let reply = json!({"a": [{"a": 1, "b": 2}], "b": {"a": 3}});
        for _ in 0..2000 {
            let mask: String =
                (0..5).filter_map(|_| random.choice(b"aab*/,()").map(|&c| c as char)).collect();
            if let Ok(once) = apply(&mask, &reply) {
                assert_eq!(apply(&mask, &once).unwrap(), once, "{mask}");
            }
        }
    }
}
