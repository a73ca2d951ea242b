//! Reads the YAML that operators write. The host compiles this file too, so both refuse alike.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};
use serde_saphyr::{Error, UserMessageFormatter};

use super::nearest;

const TAG_FIX: &str = "put a value that starts with `!` in quotes";

/// A file with nothing but comments is the default. An error gives the line, the field and the
/// fix. It adds no value from the file, which may hold secrets.
pub fn read<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    let text = text.trim_start_matches('\u{feff}');
    // YAML takes an unquoted `!gpu` for a tag and drops it, and `! gpu` would mean `gpu`.
    let is_tagged = |event: &Event, _| event.tag().is_some_and(|tag| !tag.is_yaml_core_schema());
    if let Some(place) = text.contains('!').then(|| Place::find(text, is_tagged)).flatten() {
        return Err(place.with(TAG_FIX));
    }
    let options = serde_saphyr::options! { with_snippet: false };
    let mut documents: Vec<T> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| explain(text, &error))?;
    if documents.len() > 1 {
        return Err("there is more than one YAML document: remove the `---` between them".into());
    }
    Ok(documents.pop().unwrap_or_default())
}

/// The same config as JSON. JSON stays as it is, and an empty config is an empty object.
pub fn to_json(text: &str) -> Result<String, String> {
    if serde_json::from_str::<IgnoredAny>(text).is_ok() {
        return Ok(text.to_owned());
    }
    Ok(match read(text)? {
        serde_json::Value::Null => "{}".to_owned(),
        value => value.to_string(),
    })
}

/// A key, less any value that a missing space has joined to it, as in `{password:secret}`.
pub fn key_name(key: &str) -> &str {
    key.split_inclusive([':', '=']).next().unwrap_or(key)
}

fn explain(text: &str, error: &Error) -> String {
    let Some(location) = error.location() else { return problem(error, "") };
    let (line, column) = (location.line() as usize, location.column() as usize);
    let place = Place::find(text, |_, start| start >= (line, column));
    let place = Place { line, ..place.unwrap_or_default() };
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    match error {
        _ if source.contains('\u{a0}') => {
            let fix = "replace the no-break spaces in this line with plain ones";
            place.with(&format!("{}; {fix}", problem(error, source)))
        }
        Error::Unexpected { .. } | Error::InvalidScalar { .. } | Error::NullIntoString { .. }
            if place.is_empty =>
        {
            place.with("it has no value: give it one, or remove it")
        }
        _ => place.with(&problem(error, source)),
    }
}

/// What is wrong and how to fix it. `source` is the line in which it is.
fn problem(error: &Error, source: &str) -> String {
    let unknown = |kind: &str, word: &str, known: &[&str]| {
        let word = key_name(word);
        match nearest(word, known.iter().copied()) {
            Some(name) => format!("unknown {kind} `{word}`; did you mean `{name}`?"),
            None => format!("unknown {kind} `{word}`; use one of {}", known.join(", ")),
        }
    };
    let said = error.render_with_formatter(&UserMessageFormatter);
    let said = said.rsplit_once(" at line ").map_or(&*said, |(said, _)| said);
    match error {
        Error::AliasError { error, .. } => problem(error, source),
        Error::SerdeUnknownField { field, expected, .. } => unknown("key", field, expected),
        Error::SerdeUnknownVariant { variant, expected, .. } => unknown("value", variant, expected),
        Error::DuplicateMappingKey { key, .. } => {
            format!("`{}` is set twice: remove one", key_name(key.as_deref().unwrap_or("a key")))
        }
        Error::Unexpected { expected: "mapping start", .. } => {
            "write `key: value` lines here, with a space after each colon".into()
        }
        Error::Unexpected { expected: "sequence start", .. } => {
            "write a list here, as [a, b] or with `- ` before each item".into()
        }
        Error::Unexpected { expected: "string scalar" | "scalar", .. } => {
            "write one value here, not a list or a map; quote text that starts with [ or {".into()
        }
        Error::InvalidScalar { ty: "boolean", .. } => "write true or false".into(),
        Error::InvalidScalar { ty, .. } if ty.starts_with(['i', 'u']) => {
            "write a whole number within its range, without a unit or leading zeros".into()
        }
        Error::UnknownAnchor { .. } => "put a value that starts with `*` in quotes".into(),
        Error::ExternalMessage { .. } => {
            let fix = match source.trim_start_matches(' ') {
                line if line.starts_with('\t') => "indent with spaces, not tabs",
                line if line.starts_with("```") => "remove the lines with ```",
                _ => "check the indentation and the space after `:`, and quote values with symbols",
            };
            format!("this is not valid YAML ({said}); {fix}")
        }
        _ => said.to_owned(),
    }
}

/// Where a key or value stands in the file.
#[derive(Default)]
struct Place {
    line: usize,
    /// Such as `clusters[0].url`; for a key, that of its map.
    path: String,
    is_empty: bool,
}

/// A list or map that is being read.
enum Parent {
    List { index: usize },
    Map { key: Option<String> },
}

impl Place {
    /// The first key or value that is `wanted`, given its line and column.
    fn find(text: &str, wanted: impl Fn(&Event, (usize, usize)) -> bool) -> Option<Self> {
        let mut parents = Vec::new();
        for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
            let line = span.start.line();
            if event.is_node() && wanted(&event, (line, span.start.col() + 1)) {
                let is_empty =
                    matches!(event.scalar(), Some(("" | "~" | "null", ScalarStyle::Plain)));
                return Some(Self { line, path: path(&parents), is_empty });
            }
            match event {
                Event::SequenceStart(..) => parents.push(Parent::List { index: 0 }),
                Event::MappingStart(..) => parents.push(Parent::Map { key: None }),
                Event::SequenceEnd | Event::MappingEnd => {
                    parents.pop();
                    advance(&mut parents, "");
                }
                Event::Scalar(text, ..) => advance(&mut parents, &text),
                Event::Alias(_) => advance(&mut parents, ""),
                _ => {}
            }
        }
        None
    }

    fn with(&self, problem: &str) -> String {
        match self.path.as_str() {
            "" => format!("line {}: {problem}", self.line),
            path => format!("line {}: {path}: {problem}", self.line),
        }
    }
}

/// Steps past a whole key or value.
fn advance(parents: &mut [Parent], text: &str) {
    match parents.last_mut() {
        Some(Parent::List { index }) => *index += 1,
        Some(Parent::Map { key }) => *key = key.is_none().then(|| key_name(text).to_owned()),
        None => {}
    }
}

fn path(parents: &[Parent]) -> String {
    let steps = parents.iter().map(|parent| match parent {
        Parent::List { index } => format!("[{index}]"),
        Parent::Map { key } => key.as_ref().map(|key| format!(".{key}")).unwrap_or_default(),
    });
    steps.collect::<String>().trim_start_matches('.').to_owned()
}
