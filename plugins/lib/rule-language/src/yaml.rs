//! YAML as a tree that keeps each scalar as it was written, and the line of every value.
//!
//! Serde would have to guess a scalar's type wherever a value may be text or `{cel: ...}`, and
//! would turn the label value `1.10` into `1.1`.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};

use crate::mistake::{Mistake, shorten, unknown};

const MAX_DEPTH: usize = 32;
/// Counted with aliases expanded, so that a few lines cannot stand for millions of rules.
const MAX_VALUES: usize = 100_000;

#[derive(Debug, Clone)]
pub struct Yaml {
    pub line: usize,
    pub value: Value,
}

#[derive(Debug, Clone)]
pub enum Value {
    Null,
    Text(Rc<str>),
    List(Rc<[Yaml]>),
    Map(Rc<[Entry]>),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub line: usize,
    pub key: Rc<str>,
    pub value: Yaml,
}

impl Yaml {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let text = text.trim_start_matches('\u{feff}');
        let parser = Parser::new_from_str(text);
        Reader { text, parser, anchors: BTreeMap::new(), values: 0 }.document()
    }

    pub fn mistake(&self, message: impl Into<String>) -> Mistake {
        Mistake::new(self.line, message)
    }

    /// Any scalar. A missing value is empty text.
    pub fn text(&self, name: &str) -> Result<&str, Mistake> {
        match &self.value {
            Value::Null => Ok(""),
            Value::Text(text) => Ok(text),
            _ => Err(self.mistake(format!("`{name}` must be text; put it in quotes"))),
        }
    }

    pub fn flag(&self, name: &str) -> Result<bool, Mistake> {
        match self.text(name).map(str::to_lowercase).as_deref() {
            Ok("true" | "yes" | "y" | "on") => Ok(true),
            Ok("false" | "no" | "n" | "off" | "") => Ok(false),
            _ => Err(self.mistake(format!("`{name}` must be true or false"))),
        }
    }

    pub fn list(&self, name: &str) -> Result<&[Yaml], Mistake> {
        match &self.value {
            Value::Null => Ok(&[]),
            Value::List(items) => Ok(items),
            _ => Err(self.mistake(format!("`{name}` must be a list; start each item with `- `"))),
        }
    }

    pub fn entries(&self, name: &str) -> Result<&[Entry], Mistake> {
        match &self.value {
            Value::Null => Ok(&[]),
            Value::Map(entries) => Ok(entries),
            _ => Err(self.mistake(format!("`{name}` must be a map of `key: value` lines"))),
        }
    }

    /// The values of a map that has only these keys, in their order. A missing one is null.
    pub fn fields<const N: usize>(
        &self,
        name: &str,
        keys: [&str; N],
    ) -> Result<[Yaml; N], Mistake> {
        let entries = self.entries(name)?;
        if let Some(stray) = entries.iter().find(|entry| !keys.contains(&&*entry.key)) {
            return Err(Mistake::new(stray.line, unknown("key", &stray.key, &keys)));
        }
        Ok(keys.map(|key| match entries.iter().find(|entry| &*entry.key == key) {
            Some(entry) => entry.value.clone(),
            None => Yaml { line: self.line, value: Value::Null },
        }))
    }
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    /// Each anchored value, with the number of values in it.
    anchors: BTreeMap<usize, (Yaml, usize)>,
    values: usize,
}

impl<'a> Reader<'a> {
    fn document(mut self) -> Result<Yaml, Mistake> {
        let mut document = Yaml { line: 1, value: Value::Null };
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(document),
                (Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd, _) => {}
                (event, line) => match (&document.value, self.value(event, line, 0)?) {
                    (_, Yaml { value: Value::Null, .. }) => {}
                    (Value::Null, first) => document = first,
                    (_, second) => {
                        let advice = "a second document starts here; remove the `---` before it";
                        return Err(second.mistake(advice));
                    }
                },
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, usize), Mistake> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(self.syntax_mistake(&error)),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    fn syntax_mistake(&self, error: &ScanError) -> Mistake {
        let line = error.marker().line();
        let source = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let advice = if source.trim_start_matches(' ').starts_with('\t') {
            "indent with spaces, not tabs"
        } else if source.contains("{{") || source.contains('\\') {
            "put the whole value in single quotes"
        } else {
            "check the indentation, and quote a value that contains `: `"
        };
        Mistake::new(line, format!("this is not valid YAML ({}); {advice}", error.info()))
    }

    fn value(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Yaml, Mistake> {
        if depth > MAX_DEPTH {
            return Err(Mistake::new(line, format!("nested deeper than {MAX_DEPTH} levels")));
        }
        let (anchor, values_before) = (event.anchor_id(), self.values);
        self.values += 1;
        let value = match event {
            Event::Scalar(text, ScalarStyle::Plain, _, None)
                if ["", "~", "null", "Null", "NULL"].contains(&&*text) =>
            {
                Value::Null
            }
            // `when: !instance.spot` reads as a tag, and would silently lose its condition.
            Event::Scalar(.., Some(tag)) if !tag.is_yaml_core_schema() => {
                return Err(Mistake::new(line, "a value that starts with `!` needs quotes"));
            }
            Event::Scalar(text, ..) => Value::Text(text.into()),
            Event::SequenceStart(..) => self.list(depth)?,
            Event::MappingStart(..) => self.map(depth)?,
            Event::Alias(anchor) => {
                let (target, values) = self
                    .anchors
                    .get(&anchor)
                    .ok_or_else(|| Mistake::new(line, "this alias is inside its own anchor"))?;
                self.values += values;
                target.value.clone()
            }
            _ => return Err(Mistake::new(line, "this is not valid YAML: a value is missing")),
        };
        if self.values > MAX_VALUES {
            return Err(Mistake::new(line, format!("more than {MAX_VALUES} values")));
        }
        let yaml = Yaml { line, value };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, (yaml.clone(), self.values - values_before));
        }
        Ok(yaml)
    }

    fn list(&mut self, depth: usize) -> Result<Value, Mistake> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(items.into())),
                (event, line) => items.push(self.value(event, line, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value, Mistake> {
        let (mut entries, mut merged, mut keys) = (Vec::new(), Vec::new(), BTreeSet::new());
        loop {
            let (key, line) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (event, line) => (self.value(event, line, depth + 1)?, line),
            };
            let key = match key.value {
                Value::Text(key) => key,
                Value::Null => return Err(Mistake::new(line, "a key is missing before the `:`")),
                _ => return Err(Mistake::new(line, "a value that starts with `{{` needs quotes")),
            };
            let (event, value_line) = self.next()?;
            let mut value = self.value(event, value_line, depth + 1)?;
            if let Value::Null = value.value {
                value.line = line;
            }
            if &*key == "<<" {
                let sources = value.list("<<").unwrap_or(std::slice::from_ref(&value));
                for source in sources {
                    merged.extend_from_slice(source.entries("<<")?);
                }
            } else if keys.insert(key.clone()) {
                entries.push(Entry { line, key, value });
            } else {
                return Err(Mistake::new(line, format!("`{}` is set twice", shorten(&key))));
            }
        }
        entries.extend(merged.into_iter().filter(|entry| keys.insert(entry.key.clone())));
        Ok(Value::Map(entries.into()))
    }
}
