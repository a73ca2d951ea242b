//! Reads the YAML (or JSON) that operators write.

use serde::de::DeserializeOwned;

use crate::text;

/// Parses `text`; a file with nothing but comments is the default. The error gives the line and,
/// for a misspelt name, the nearest right one. It never quotes the file, which may hold secrets.
pub fn parse<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    // An unquoted `!gpu` is a tag on an empty value, which would pass for the default.
    let options = serde_saphyr::options! { with_snippet: false, reject_unsupported_tags: true };
    serde_saphyr::from_str_with_options::<Option<T>>(&text::normalize(text), options)
        .map(Option::unwrap_or_default)
        .map_err(|error| with_suggestion(&error.to_string()))
}

fn with_suggestion(message: &str) -> String {
    let suggestion = message.split_once(", expected ").and_then(|(found, expected)| {
        let wrong = found.split('`').nth(1)?;
        let names = expected.split(|c: char| !c.is_alphanumeric() && c != '-');
        text::nearest(
            wrong,
            names.filter(|name| !["one", "of", "or", "at", "line", "column"].contains(name)),
        )
    });
    let message = text::printable(message);
    match suggestion {
        Some(name) => format!("{message}; did you mean `{name}`?"),
        None if message.contains("unsupported tag") => {
            format!("{message}; put a value that starts with `!` in quotes")
        }
        None => message,
    }
}
