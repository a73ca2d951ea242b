//! Label selectors, as `kubectl --selector` takes them.

use std::str::FromStr;

use crate::names::{is_label_value, is_qualified_name};

/// The default selects everything.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selector(Vec<(String, Test)>);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Test {
    Exists,
    Missing,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selector {
    /// `label` gives the value of a key on the object.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = label(key);
            let among =
                |values: &[String]| value.is_some_and(|value| values.iter().any(|v| v == value));
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::Exists => value.is_some(),
                Test::Missing => value.is_none(),
                Test::In(values) => among(values),
                Test::NotIn(values) => !among(values),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let between_terms = |c: char| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        };
        let term = |term: &str| {
            parse_term(term.trim()).ok_or_else(|| {
                format!(
                    "{:?} is not a label selector: write terms such as `pool=web`, `pool!=edge`, \
                     `zone in (a,b)`, `gpu` or `!gpu`, with commas between them",
                    term.trim()
                )
            })
        };
        text.split(between_terms).map(term).collect::<Result<_, _>>().map(Self)
    }
}

fn parse_term(term: &str) -> Option<(String, Test)> {
    let (key, test) = match term.strip_prefix('!') {
        Some(key) => (key.trim_start(), Test::Missing),
        None => {
            let end = term.find(|c: char| c.is_whitespace() || "!=<>".contains(c));
            let (key, rest) = term.split_at(end.unwrap_or(term.len()));
            (key, parse_test(rest.trim_start())?)
        }
    };
    is_qualified_name(key).then(|| (key.to_owned(), test))
}

fn parse_test(text: &str) -> Option<Test> {
    let values = |list: &str| -> Option<Vec<String>> {
        list.split(',').map(str::trim).map(|v| is_label_value(v).then(|| v.to_owned())).collect()
    };
    let set = |text: &str| values(text.trim_start().strip_prefix('(')?.strip_suffix(')')?);
    if text.is_empty() {
        Some(Test::Exists)
    } else if let Some(value) = text.strip_prefix("!=") {
        values(value).map(Test::NotIn)
    } else if let Some(value) = text.strip_prefix("==").or_else(|| text.strip_prefix('=')) {
        values(value).map(Test::In)
    } else if let Some(bound) = text.strip_prefix('>') {
        bound.trim().parse().ok().map(Test::Above)
    } else if let Some(bound) = text.strip_prefix('<') {
        bound.trim().parse().ok().map(Test::Below)
    } else if let Some(list) = text.strip_prefix("notin") {
        set(list).map(Test::NotIn)
    } else {
        set(text.strip_prefix("in")?).map(Test::In)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn selects(selector: &str, labels: &[(&str, &str)]) -> bool {
        let label =
            |key: &str| labels.iter().find(|(name, _)| *name == key).map(|(_, value)| *value);
        selector.parse::<Selector>().unwrap().matches(label)
    }

    #[test]
    fn every_operator_means_what_it_does_in_kubectl() {
        let labels = [("pool", "web"), ("a.io/cores", "8"), ("empty", "")];
        for selector in [
            "",
            "pool",
            "!gpu",
            "pool=web",
            "pool == web",
            "pool!=edge",
            "gpu!=x",
            "empty=",
            "pool in (db, web),a.io/cores>4",
            "gpu notin(x)",
            "a.io/cores < 9",
        ] {
            assert!(selects(selector, &labels), "{selector}");
        }
        for selector in
            ["gpu", "!pool", "pool=Web", "gpu=", "pool notin (web)", "pool>1", "pool,gpu"]
        {
            assert!(!selects(selector, &labels), "{selector}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for selector in
            ["pool: web", "a,", "a in b", "a in (b", "a=b c", "!a=b", "a>x", "=b", "a=(b,c)"]
        {
            let error = selector.parse::<Selector>().unwrap_err();
            assert!(error.contains("is not a label selector"), "{selector}: {error}");
        }
    }

    /// A term with `_` wherever a space may stand, and what it means.
    fn term() -> impl Strategy<Value = (String, (String, Test))> {
        let word = "in|notin|[a-zA-Z0-9]([-.a-z]{0,3}[a-z0-9])?";
        let key = ("(a\\.io/)?", word).prop_map(|(prefix, name)| prefix + &name);
        (key, prop::collection::vec(word, 1..4), any::<i64>(), 0..9).prop_map(
            |(key, values, bound, form)| {
                let (first, list) = (values[0].clone(), values.join("_,_"));
                let (text, test) = match form {
                    0 => (key.clone(), Test::Exists),
                    1 => (format!("!_{key}"), Test::Missing),
                    2 => (format!("{key}_=_{first}"), Test::In(vec![first])),
                    3 => (format!("{key}_==_{first}"), Test::In(vec![first])),
                    4 => (format!("{key}_!=_{first}"), Test::NotIn(vec![first])),
                    5 => (format!("{key} _in_(_{list}_)"), Test::In(values)),
                    6 => (format!("{key} _notin_(_{list}_)"), Test::NotIn(values)),
                    7 => (format!("{key}_>_{bound}"), Test::Above(bound)),
                    _ => (format!("{key}_<_{bound}"), Test::Below(bound)),
                };
                (text, (key, test))
            },
        )
    }

    proptest! {
        #![proptest_config(wasm_ccm_testing::seeded())]

        #[test]
        fn any_terms_read_back_however_they_are_spaced(
            terms in prop::collection::vec(term(), 0..5),
            spaces in prop::collection::vec("[ \t\n]{0,2}", 1..8),
        ) {
            let (texts, meanings): (Vec<_>, Vec<_>) = terms.into_iter().unzip();
            let text = texts.join("_,_");
            let text: String =
                text.split('_').zip(spaces.iter().cycle()).flat_map(|(a, b)| [a, b]).collect();
            prop_assert_eq!(text.parse(), Ok(Selector(meanings)), "{:?}", text);
        }

        #[test]
        fn any_text_is_refused_in_one_line_or_has_valid_terms(
            text in r"(a|1|in|notin|[ !=<>(),/]|(?s:.)){0,8}",
        ) {
            match text.parse::<Selector>() {
                Ok(Selector(terms)) => {
                    prop_assert_eq!(terms.is_empty(), text.trim().is_empty());
                    prop_assert!(terms.iter().all(|(key, _)| is_qualified_name(key)));
                }
                Err(error) => prop_assert!(!error.contains(char::is_control), "{error:?}"),
            }
        }

        #[test]
        fn a_term_and_its_negation_disagree(set in "[a-c](,[a-c]){0,2}", key in "[kl]", value in "[a-d]") {
            let labels = [(key.as_str(), value.as_str())];
            let within = selects(&format!("k in ({set})"), &labels);
            prop_assert_eq!(within, key == "k" && set.contains(&value));
            prop_assert_ne!(within, selects(&format!("k notin ({set})"), &labels));
        }
    }
}
