//! The two dialects of the `filter` parameter, which cannot be mixed.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::error::Error;

static PATTERN_TERM: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^([\w.]+)\s+(eq|ne)\s+(.+)$").unwrap());
static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^([\w.-]+)\s*(!=|<=|>=|=|<|>|:)\s*("[^"]*"|'[^']*'|[^\s()]+)"#).unwrap()
});

pub enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Pattern { field: String, pattern: Regex, wanted: bool },
    Comparison { field: String, operator: String, value: String },
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        patterns(text).or_else(|| comparisons(text)).ok_or_else(|| {
            let why = "Invalid list filter expression.";
            Error::invalid(format!("Invalid value for field 'filter': '{text}'. {why}"))
        })
    }

    pub fn matches(&self, resource: &Value) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.matches(resource)),
            Self::Any(parts) => parts.iter().any(|part| part.matches(resource)),
            Self::Pattern { field, pattern, wanted } => {
                pattern.is_match(&read(resource, field).unwrap_or_default()) == *wanted
            }
            Self::Comparison { field, operator, value } => match read(resource, field) {
                Some(found) => compare(&found, operator, value),
                None => operator == "!=",
            },
        }
    }
}

/// `field eq pattern`, or several of them in parentheses.
fn patterns(text: &str) -> Option<Filter> {
    if !text.starts_with('(') {
        return pattern(text);
    }
    let (mut rest, mut terms) = (text, Vec::new());
    while !rest.is_empty() {
        let (inner, after) = parenthesized(rest)?;
        terms.push(pattern(inner.trim())?);
        rest = after.trim_start();
    }
    Some(Filter::All(terms))
}

fn pattern(term: &str) -> Option<Filter> {
    let (_, [field, operator, literal]) = PATTERN_TERM.captures(term)?.extract();
    let pattern = Regex::new(&format!("^(?:{})$", unquoted(literal))).ok()?;
    Some(Filter::Pattern { field: field.into(), pattern, wanted: operator == "eq" })
}

/// AIP-160, in which `OR` binds tighter than `AND`, and `AND` may be left out.
fn comparisons(text: &str) -> Option<Filter> {
    let mut rest = text.trim();
    let mut all: Vec<Vec<Filter>> = Vec::new();
    while !rest.is_empty() {
        if let Some(after) = rest.strip_prefix("OR ") {
            rest = after.trim_start();
        } else {
            rest = rest.strip_prefix("AND ").unwrap_or(rest).trim_start();
            all.push(Vec::new());
        }
        let (term, after) = if rest.starts_with('(') {
            let (inner, after) = parenthesized(rest)?;
            (comparisons(inner)?, after)
        } else {
            let (whole, [field, operator, value]) = COMPARISON.captures(rest)?.extract();
            let (field, operator, value) = (field.into(), operator.into(), unquoted(value).into());
            (Filter::Comparison { field, operator, value }, &rest[whole.len()..])
        };
        all.last_mut()?.push(term);
        rest = after.trim_start();
    }
    Some(Filter::All(all.into_iter().map(Filter::Any).collect()))
}

/// Splits `(inner)rest` at the matching parenthesis.
pub fn parenthesized(text: &str) -> Option<(&str, &str)> {
    let body = text.strip_prefix('(')?;
    let mut depth = 1;
    let end = body.find(|letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        depth == 0
    })?;
    Some((&body[..end], &body[end + 1..]))
}

fn unquoted(literal: &str) -> &str {
    let inside = |quote| literal.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(literal)
}

fn read(resource: &Value, field: &str) -> Option<String> {
    let value = field.split('.').try_fold(resource, |value, name| value.get(name))?;
    Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

fn compare(found: &str, operator: &str, value: &str) -> bool {
    let order = match (found.parse::<i128>(), value.parse::<i128>()) {
        (Ok(found), Ok(value)) => found.cmp(&value),
        _ => found.cmp(value),
    };
    match operator {
        "!=" => order.is_ne(),
        "<" => order.is_lt(),
        ">" => order.is_gt(),
        "<=" => order.is_le(),
        ">=" => order.is_ge(),
        _ => order == Ordering::Equal || (operator, value) == (":", "*"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_dialects_select_but_do_not_mix() {
        let vm = json!({"name": "w-1", "size": 10, "labels": {"team": "a b"}});
        for (filter, expected) in [
            ("", Some(true)),
            ("name eq w", Some(false)),
            ("name eq \"(v|w).*\"", Some(true)),
            ("(name eq w-(1|2)) (labels.team ne 'a b')", Some(false)),
            ("size > 9 AND labels.team:*", Some(true)),
            ("(name = x) OR (name = w-1) (labels.team = \"a b\")", Some(true)),
            ("name = w-1 OR name = x AND size < 10", Some(false)),
            ("(name eq w-1) (size = 10)", None),
            ("name eq (", None),
            ("OR name = x", None),
        ] {
            assert_eq!(Filter::parse(filter).ok().map(|f| f.matches(&vm)), expected, "{filter}");
        }
    }

    #[test]
    fn a_filter_and_its_negation_never_agree() {
        let mut random = fastrand::Rng::with_seed(5);
        let pieces = ["(", ")", "w", "-1", ".*", "|", "\"", " ", "é"];
        for _ in 0..300 {
            let literal: String = (0..4).filter_map(|_| random.choice(pieces)).collect();
            let [equal, unequal] = ["eq", "ne"].map(|operator| {
                let filter = Filter::parse(&format!("name {operator} {literal}")).ok()?;
                Some(filter.matches(&json!({"name": "w-1"})))
            });
            assert_eq!(equal, unequal.map(|matches| !matches), "{literal}");
        }
    }
}
