//! A CEL expression of the config, whose errors say where it stands.

use wasm_ccm_rule_language::expression::{Expression, Scope, Value, Variable, map};
use wasm_ccm_rule_language::mistake::Mistake;
use wasm_ccm_rule_language::yaml::{self, Yaml};

pub struct Field {
    line: usize,
    title: String,
    expression: Expression,
}

impl Field {
    pub fn parse(yaml: &Yaml, title: &str, variables: &[&str]) -> Result<Self, Mistake> {
        let mistake = |message: String| yaml.mistake(message).within(&format!("`{title}`"));
        if let yaml::Value::Map(_) = yaml.value {
            return Err(mistake("write the CEL as text, without `cel:` or `{ }`".into()));
        }
        let source = yaml.text(title)?;
        let is_text = |c: char| c.is_ascii_alphanumeric() || "-_:".contains(c);
        let variables = variables.iter().map(|name| Variable { name, fields: None });
        match Expression::parse(source, &variables.collect::<Vec<_>>()) {
            Ok(expression) => Ok(Self { line: yaml.line, title: title.to_owned(), expression }),
            Err(message) if source.chars().all(is_text) => {
                Err(mistake(format!("{message} (fixed text is written as \"'TEXT'\")")))
            }
            Err(message) => Err(mistake(message)),
        }
    }

    /// `None` if the key is left out.
    pub fn optional(yaml: &Yaml, title: &str, variables: &[&str]) -> Result<Option<Self>, Mistake> {
        if is_unset(yaml) { Ok(None) } else { Self::parse(yaml, title, variables).map(Some) }
    }

    pub fn text(&self, scope: &Scope) -> Result<Option<String>, String> {
        self.expression.text(scope).map_err(|message| self.error(&message))
    }

    pub fn texts(&self, scope: &Scope) -> Result<Vec<String>, String> {
        self.expression.texts(scope).map_err(|message| self.error(&message))
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool, String> {
        self.expression.holds(scope).map_err(|message| self.error(&message))
    }

    /// Its text as `read` takes it. `None` for null.
    pub fn read<T>(
        &self,
        scope: &Scope,
        read: impl FnOnce(String) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.text(scope)?.map(read).transpose().map_err(|message| self.error(&message))
    }

    pub fn error(&self, message: &str) -> String {
        format!("line {}: `{}`: {message}", self.line, self.title)
    }
}

pub fn is_unset(yaml: &Yaml) -> bool {
    matches!(yaml.value, yaml::Value::Null)
}

/// Whole numbers become CEL's `int`, so that `record.id + 1` needs no conversion.
pub fn to_cel(json: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(signed), _) => Value::Int(signed),
            (None, Some(large)) => Value::UInt(large),
            (None, None) => number.as_f64().map_or(Value::Null, Value::Float),
        },
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Json::Object(entries) => map(entries.iter().map(|(key, value)| (&**key, to_cel(value)))),
    }
}
