//! Reading a plugin's config, with errors that say what to fix.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, IgnoredAny};

/// Reads YAML or JSON. A file with nothing but comments is the default.
///
/// The error gives the line and, with `#[serde(deny_unknown_fields)]`, the nearest right name for a
/// misspelt one. It never quotes the file, which may hold secrets.
pub fn yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    let options = serde_saphyr::options! { with_snippet: false };
    serde_saphyr::from_str_with_options::<Option<T>>(text.trim_start_matches('\u{feff}'), options)
        .map(Option::unwrap_or_default)
        .map_err(|error| with_suggestion(error.to_string()))
}

fn with_suggestion(message: String) -> String {
    let suggestion = message.split_once(", expected ").and_then(|(found, expected)| {
        let names = expected.trim_start_matches("one of ").split(" at line").next()?;
        nearest(found.split('`').nth(1)?, names.split([',', ' ', '`']).filter(|name| *name != "or"))
    });
    match suggestion {
        Some(name) => format!("{message}; did you mean `{name}`?"),
        None => message,
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&word, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// For a `#[serde(flatten)]` field that collects the keys which a format tolerates but does not know.
pub type UnknownKeys = BTreeMap<String, IgnoredAny>;

/// A warning for each unknown key, with the nearest known one. `parent` is like `global.`, or empty.
pub fn unknown_keys(parent: &str, unknown: &UnknownKeys, known: &[&str]) -> Vec<String> {
    let warning = |key: &String| {
        let hint =
            nearest(key, known.iter().copied()).map(|name| format!("; did you mean `{name}`?"));
        format!("the unknown key `{parent}{key}` is ignored{}", hint.unwrap_or_default())
    };
    unknown.keys().map(warning).collect()
}

/// What [`is_label_value`] accepts, as the fix in a message.
pub const LABEL_VALUE_RULE: &str =
    "use at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";

/// Whether Kubernetes accepts the text as the value of a label.
pub fn is_label_value(text: &str) -> bool {
    let is_inner = |c: char| matches!(c, '-' | '_' | '.');
    text.len() <= 63
        && text.chars().all(|c| c.is_ascii_alphanumeric() || is_inner(c))
        && text.trim_matches(is_inner) == text
}

/// Refuses a file that is plainly meant for another product. `own` lists the built-in plugins
/// (`talos`, `rules`, `proxmox`, `gce`) whose format the caller does read.
pub fn refuse_foreign(text: &str, own: &[&str]) -> Result<(), String> {
    const MARKS: [(&str, &str, &str); 5] = [
        ("kind: config", "", "a kubeconfig"),
        ("contexts:", "", "a talosconfig or kubeconfig"),
        ("clusters:", "proxmox", "the config of the Proxmox CCM"),
        ("[global]", "gce", "a gce.conf"),
        ("transformations:", "rules", "the config of the Talos CCM"),
    ];
    for (mark, plugin, product) in MARKS.iter().filter(|(_, plugin, _)| !own.contains(plugin)) {
        let starts_with_mark = |line: &str| {
            line.get(..mark.len()).is_some_and(|start| start.eq_ignore_ascii_case(mark))
        };
        if let Some(index) = text.trim_start_matches('\u{feff}').lines().position(starts_with_mark)
        {
            let fix = match *plugin {
                "" => "give this plugin its own config instead".to_owned(),
                plugin => format!("give it to the `{plugin}` plugin instead"),
            };
            return Err(format!("line {}: this looks like {product}: {fix}", index + 1));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, PartialEq, serde::Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Config {
        region: String,
        token: String,
    }

    #[test]
    fn files_as_people_save_them_read_alike() {
        let expected = Config { region: "10".into(), ..Config::default() };
        for text in ["region: '10'\n", "\u{feff}region: 10\r\n", r#"{"region": "10"}"#] {
            assert_eq!(yaml(text).as_ref(), Ok(&expected), "{text:?}");
        }
        assert_eq!(yaml("# nothing\n"), Ok(Config::default()));
    }

    #[test]
    fn a_misspelt_key_gets_its_line_and_a_suggestion_but_no_quote() {
        let error = yaml::<Config>("token: hunter2\nregoin: a\n").unwrap_err();
        assert!(error.contains("line 2") && error.ends_with("did you mean `region`?"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }

    #[test]
    fn another_products_config_is_named() {
        let error =
            refuse_foreign("# pve\nclusters:\n- url: x\n", &["talos", "rules"]).unwrap_err();
        assert!(error.starts_with("line 2") && error.contains("`proxmox` plugin"), "{error}");
        assert_eq!(refuse_foreign("[Global]\n", &["gce"]), Ok(()));
    }
}
