//! Rewrites the spellings of Go's flag parser into the one that clap reads: `--name=value`.

use std::collections::BTreeSet;
use std::ffi::OsString;

use clap::ArgAction;
use wasm_ccm_base::text::nearest;

use super::ignored;

#[derive(Debug, Default, PartialEq)]
pub struct Normal {
    pub arguments: Vec<String>,
    pub ignored: BTreeSet<String>,
}

pub fn normalize(arguments: &[OsString], command: &clap::Command) -> Result<Normal, String> {
    let words = arguments.iter().map(|word| word.to_str().ok_or(format!("{word:?} is not UTF-8")));
    let mut words = words.collect::<Result<Vec<_>, _>>()?.into_iter();
    let mut normal = Normal::default();
    let mut last_switch = None;
    while let Some(word) = words.next() {
        // Go skips the empty arguments that templates leave behind.
        if word.is_empty() || word == "--" {
            continue;
        }
        let (name, value) = split(word).ok_or_else(|| stray(word, last_switch.take(), command))?;
        if name == "help" || name == "version" {
            normal.arguments = vec![if word == "-h" { word.into() } else { format!("--{name}") }];
            break;
        }
        let flag = command.get_arguments().find(|flag| flag.get_long() == Some(&name));
        let is_switch = match flag {
            Some(flag) => flag.is_require_equals_set(),
            None if ignored::switches().any(|it| it == name) => true,
            None if ignored::with_value().any(|it| it == name) => false,
            None => return Err(unknown(&name, command)),
        };
        last_switch = (is_switch && value.is_none()).then(|| name.clone());
        let value = match value {
            Some(value) => value,
            None if is_switch => "true",
            None => words.next().ok_or_else(|| format!("--{name} needs a value"))?,
        };
        let prefix = format!("--{name}=");
        match flag {
            None => drop(normal.ignored.insert(name)),
            // Go's way to say "not set".
            Some(flag) if value.is_empty() && is_optional(flag) => {
                normal.arguments.retain(|earlier| !earlier.starts_with(&prefix));
            }
            Some(_) => normal.arguments.push(prefix + value),
        }
    }
    Ok(normal)
}

fn is_optional(flag: &clap::Arg) -> bool {
    flag.get_default_values().is_empty() && !matches!(flag.get_action(), ArgAction::Append)
}

/// The flag's long name and the value attached to it, unless `word` is no flag.
fn split(word: &str) -> Option<(String, Option<&str>)> {
    let text = word.strip_prefix("--").or_else(|| word.strip_prefix('-'))?;
    let level = word.strip_prefix("-v").filter(|rest| rest.starts_with(|c: char| c.is_numeric()));
    let (name, value) = match (word, level, text.split_once('=')) {
        ("-h", ..) => ("help", None),
        ("-V", ..) => ("version", None),
        (_, Some(level), _) => ("v", Some(level)),
        (.., Some((name, value))) => (name, Some(value)),
        _ => (text, None),
    };
    Some((name.replace('_', "-"), value))
}

fn stray(word: &str, after_switch: Option<String>, command: &clap::Command) -> String {
    match after_switch {
        _ if command.find_subcommand(word).is_some() => {
            format!("a command goes before its flags: write `wasm-ccm {word} ...`")
        }
        Some(name) => format!("unexpected {word:?}: a boolean takes `=`, as in --{name}=false"),
        None => format!("unexpected {word:?}: flags start with --"),
    }
}

fn unknown(name: &str, command: &clap::Command) -> String {
    let mut known: Vec<&str> = ignored::switches().chain(ignored::with_value()).collect();
    known.extend(command.get_arguments().filter_map(clap::Arg::get_long));
    let shown = wasm_ccm_base::text::printable(name);
    match (name.split_once(' '), nearest(name, known)) {
        (Some(_), _) => {
            format!("\"--{shown}\" is one argument: join a flag and its value with `=`")
        }
        (None, Some(near)) => format!("unknown flag --{shown}: did you mean --{near}?"),
        (None, None) => format!("unknown flag --{shown}: see `wasm-ccm --help`"),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;
    use proptest::prelude::*;

    use super::*;
    use crate::flags::OnlyFlags;

    fn normal(words: &[String]) -> Result<Normal, String> {
        normalize(&words.iter().map(OsString::from).collect::<Vec<_>>(), &OnlyFlags::command())
    }

    proptest! {
        #![proptest_config(wasm_ccm_testing::seeded())]

        #[test]
        fn every_spelling_of_a_flag_means_the_same(
            flags in prop::collection::vec((0..5usize, "[-=_a-z0-9é ]{1,8}", any::<[bool; 3]>()), 0..8),
        ) {
            const NAMES: [&str; 5] = ["v", "cloud-config", "controllers", "leader-elect", "log-file"];
            let (mut words, mut expected) = (Vec::new(), Normal::default());
            for (index, value, [underscores, joined, one_dash]) in flags {
                let name = NAMES[index];
                let spelled = if underscores { name.replace('-', "_") } else { name.into() };
                let flag = format!("{}{spelled}", if one_dash { "-" } else { "--" });
                if joined || name == "leader-elect" {
                    words.push(format!("{flag}={value}"));
                } else {
                    words.extend([flag, value.clone()]);
                }
                if name == "log-file" {
                    expected.ignored.insert(name.into());
                } else {
                    expected.arguments.push(format!("--{name}={value}"));
                }
            }
            prop_assert_eq!(normal(&words), Ok(expected));
        }

        #[test]
        fn any_words_give_an_error_or_a_fixed_point(
            words in prop::collection::vec("-{0,3}(v|h|master|dry_run|port|\\PC{0,3})=?\\PC{0,2}", 0..3),
        ) {
            if let Ok(Normal { arguments, .. }) = normal(&words) {
                prop_assert_eq!(&normal(&arguments).unwrap().arguments, &arguments);
            }
        }
    }
}
