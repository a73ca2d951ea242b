//! `nodeSelector`: terms of which one must hold, each of requirements that must all hold.

use std::rc::Rc;

use regex_lite::Regex;
use wasm_ccm_rule_language::mistake::{Mistake, shorten, unknown};
use wasm_ccm_rule_language::pattern;
use wasm_ccm_rule_language::yaml::Yaml;

use crate::facts::{self, Facts};

const OPERATORS: [&str; 7] = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Regexp"];

pub struct Selector {
    terms: Vec<Vec<Requirement>>,
}

struct Requirement {
    line: usize,
    fact: String,
    test: Test,
}

enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    Above(i64),
    Below(i64),
    Regexp(Rc<Regex>),
}

impl Selector {
    pub fn parse(yaml: &Yaml, warnings: &mut Vec<Mistake>) -> Result<Self, Mistake> {
        let mut terms = Vec::new();
        for term in yaml.list("nodeSelector")? {
            let [requirements] = term.fields("nodeSelector", ["matchExpressions"])?;
            let requirements = requirements.list("matchExpressions")?;
            if requirements.is_empty() {
                warnings.push(term.mistake("a term without `matchExpressions` matches no node"));
            }
            terms.push(requirements.iter().map(Requirement::parse).collect::<Result<_, _>>()?);
        }
        Ok(Self { terms })
    }

    pub fn matches(&self, facts: &Facts) -> Result<bool, Mistake> {
        for term in self.terms.iter().filter(|term| !term.is_empty()) {
            let mut results = term.iter().map(|requirement| requirement.holds(facts));
            if results.find(|result| result != &Ok(true)).unwrap_or(Ok(true))? {
                return Ok(true);
            }
        }
        Ok(self.terms.is_empty())
    }
}

impl Requirement {
    fn parse(yaml: &Yaml) -> Result<Self, Mistake> {
        let [key, operator, list] =
            yaml.fields("matchExpressions", ["key", "operator", "values"])?;
        let fact = fact_named(key.text("key")?).map_err(|message| key.mistake(message))?;
        let values = list.list("values")?.iter().map(|value| Ok(value.text("values")?.to_owned()));
        let values: Vec<String> = values.collect::<Result<_, Mistake>>()?;
        let name = operator.text("operator")?;
        let needs = |what: &str| list.mistake(format!("operator `{name}` needs {what}"));
        let number = |text: &str| text.parse().map_err(|_| needs("a whole number"));
        let test = match (name, values.as_slice()) {
            ("In" | "NotIn", []) => return Err(needs("at least one of `values`")),
            ("In", _) => Test::In(values),
            ("NotIn", _) => Test::NotIn(values),
            ("Exists", []) => Test::Exists,
            ("DoesNotExist", []) => Test::DoesNotExist,
            ("Exists" | "DoesNotExist", _) => return Err(needs("no `values`; remove them")),
            ("Gt", [value]) => Test::Above(number(value)?),
            ("Lt", [value]) => Test::Below(number(value)?),
            ("Regexp", [value]) => {
                Test::Regexp(pattern::compile(value).map_err(|message| list.mistake(message))?)
            }
            ("Gt" | "Lt" | "Regexp", _) => return Err(needs("exactly one of `values`")),
            _ => return Err(operator.mistake(unknown("operator", name, &OPERATORS))),
        };
        Ok(Self { line: yaml.line, fact, test })
    }

    fn holds(&self, facts: &Facts) -> Result<bool, Mistake> {
        let value = facts.get(&self.fact);
        let number = || {
            value.parse::<i64>().map_err(|_| {
                let (fact, value) = (&self.fact, shorten(value));
                Mistake::new(self.line, format!("`{fact}` is `{value}`, not a whole number"))
            })
        };
        Ok(match &self.test {
            Test::DoesNotExist => value.is_empty(),
            // Unlike in Kubernetes, even `NotIn` needs a value: existing Talos rules rely on it.
            _ if value.is_empty() => false,
            Test::Exists => true,
            Test::In(values) => values.iter().any(|listed| listed == value),
            Test::NotIn(values) => values.iter().all(|listed| listed != value),
            Test::Above(limit) => number()? > *limit,
            Test::Below(limit) => number()? < *limit,
            Test::Regexp(regex) => regex.is_match(value),
        })
    }
}

fn fact_named(key: &str) -> Result<String, String> {
    match key.split_once('.') {
        Some((kind, tag)) if kind.eq_ignore_ascii_case("tags") => return Ok(format!("tags.{tag}")),
        Some((kind, fact)) if kind.eq_ignore_ascii_case("facts") => return Ok(fact.to_owned()),
        _ => {}
    }
    let names = facts::NAMES.map(|(_, name)| name);
    match names.iter().find(|name| name.eq_ignore_ascii_case(key)) {
        Some(name) => Ok((*name).to_owned()),
        None if key.contains('/') => Err(format!(
            "a selector cannot read Node labels; write `when: \"'{}' in node.labels\"`",
            shorten(key)
        )),
        None => Err(unknown("selector key", key, &[&names[..], &["tags.KEY"]].concat())),
    }
}
