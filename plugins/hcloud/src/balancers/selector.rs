//! Kubernetes label selectors, for the `node-selector` annotation.

use wasm_ccm_sdk::Node;

use crate::parse::Parsed;

#[derive(Debug, Default)]
pub struct Selector(Vec<Term>);

#[derive(Debug)]
struct Term {
    key: String,
    test: Test,
    negated: bool,
}

#[derive(Debug)]
enum Test {
    Exists,
    In(Vec<String>),
    Above(i64),
    Below(i64),
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_./".contains(character)
}

impl Selector {
    pub fn parse(text: &str) -> Parsed<Self> {
        let mut in_set = false;
        let terms = text.split(|character| {
            in_set = (in_set || character == '(') && character != ')';
            character == ',' && !in_set
        });
        let parse = |text: &str| {
            Term::parse(text.trim()).ok_or_else(|| {
                format!("{text:?} is not a selector such as pool=edge, !spot or zone in (a,b)")
            })
        };
        terms.map(parse).collect::<Parsed<_>>().map(Self)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|term| term.key.as_str())
    }

    pub fn matches(&self, node: &Node) -> bool {
        self.0.iter().all(|term| {
            let number = |value: &str| value.parse::<i64>().ok();
            let holds = node.label(&term.key).is_some_and(|value| match &term.test {
                Test::Exists => true,
                Test::In(values) => values.iter().any(|known| known == value),
                Test::Above(bound) => number(value).is_some_and(|number| number > *bound),
                Test::Below(bound) => number(value).is_some_and(|number| number < *bound),
            });
            holds != term.negated
        })
    }
}

impl Term {
    fn parse(text: &str) -> Option<Self> {
        let (absent, text) =
            text.strip_prefix('!').map_or((false, text), |rest| (true, rest.trim()));
        let (key, rest) = text.split_at(text.find(|c| !is_in_word(c)).unwrap_or(text.len()));
        let after = |operator| rest.trim().strip_prefix(operator).map(str::trim);
        let word = |text: &str| text.chars().all(is_in_word).then(|| text.to_owned());
        let set = |text: &str| -> Option<Vec<String>> {
            text.strip_prefix('(')?
                .strip_suffix(')')?
                .split(',')
                .map(|it| word(it.trim()))
                .collect()
        };
        let (test, negated) = if rest.is_empty() {
            (Test::Exists, absent)
        } else if absent {
            return None;
        } else if let Some(value) = after("!=") {
            (Test::In(vec![word(value)?]), true)
        } else if let Some(value) = after("==").or(after("=")) {
            (Test::In(vec![word(value)?]), false)
        } else if let Some(values) = after("notin") {
            (Test::In(set(values)?), true)
        } else if let Some(values) = after("in") {
            (Test::In(set(values)?), false)
        } else if let Some(bound) = after(">") {
            (Test::Above(bound.parse().ok()?), false)
        } else {
            (Test::Below(after("<")?.parse().ok()?), false)
        };
        (!key.is_empty()).then(|| Self { key: key.to_owned(), test, negated })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node() -> Node {
        let labels = vec![("a.io/pool".into(), "edge".into()), ("cpus".into(), "8".into())];
        Node { labels, ..Node::new("w1") }
    }

    #[test]
    fn every_operator_of_kubernetes_works() {
        for (text, expected) in [
            ("a.io/pool=edge", true),
            ("a.io/pool == edge, cpus != 8", false),
            ("missing!=x,!missing,cpus", true),
            ("a.io/pool in (core, edge),missing notin (x)", true),
            ("a.io/pool notin (core,edge)", false),
            ("cpus>4,cpus<9", true),
            ("cpus=", false),
        ] {
            assert_eq!(Selector::parse(text).unwrap().matches(&node()), expected, "{text}");
        }
        for text in ["a=b,", "=b", "!a=b", "a in b", "a in (b", "a b", "a>b", "a=b c"] {
            assert!(Selector::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_comma_means_and_for_any_text_that_parses() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["cpus", "8", "=", "!", " in ", "(", ")", ",", ">", " ", "é"];
        let mut text =
            || (0..random.usize(1..6)).filter_map(|_| random.choice(pieces)).collect::<String>();
        let matches = |text: &str| Selector::parse(text).map(|selector| selector.matches(&node()));
        for _ in 0..20_000 {
            let (a, b) = (text(), text());
            if let (Ok(first), Ok(second)) = (matches(&a), matches(&b)) {
                assert_eq!(matches(&format!("{a},{b}")), Ok(first && second), "{a},{b}");
            }
        }
    }
}
