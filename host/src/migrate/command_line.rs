//! The words that follow a Go CCM's binary, which a log wrapper or a shell may start.

use anyhow::Context;

use super::old::{OldCcm, expand};
use crate::objects::command_line;

const SHELLS: [&str; 4] = ["sh", "bash", "ash", "dash"];

pub struct CommandLine {
    /// A variable from a Secret or the kubelet stands as `$(NAME)`.
    pub words: Vec<String>,
    /// Whether a shell runs anything besides the CCM.
    pub does_more: bool,
}

impl CommandLine {
    pub fn of(old: &OldCcm) -> anyhow::Result<Self> {
        let words = command_line(&old.container).into_iter();
        let words: Vec<_> = words.map(|it| expand(it, |name| old.public_value(name))).collect();
        let mut programs = words.iter().take_while(|word| !word.starts_with('-'));
        if programs.any(|path| SHELLS.contains(&path.rsplit('/').next().unwrap_or_default())) {
            // The script may hold a secret, so no message quotes it.
            return Self::of_shell(old, &words).with_context(|| {
                format!(
                    "{old} starts through a shell whose script does not spell out its flags: put \
                     them into its `args`, or write the values by hand, as docs/migrating.md says"
                )
            });
        }
        let binary = words.iter().position(|word| word.starts_with('/') && is_binary(word));
        Ok(Self { words: words[binary.map_or(0, |index| index + 1)..].to_vec(), does_more: false })
    }

    /// `None` if only running the script would tell.
    fn of_shell(old: &OldCcm, words: &[String]) -> Option<Self> {
        let takes_script = |it: &String| it.starts_with('-') && it.ends_with('c');
        let (script, rest) = words[words.iter().position(takes_script)? + 1..].split_first()?;
        // The first word after the script becomes `$0`.
        let arguments = shlex::try_join(rest.iter().skip(1).map(String::as_str)).ok()?;
        let script = script.replace("\\\n", " ").replace("\"$@\"", &arguments);
        let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
        let commands = lines.flat_map(|it| it.split([';', '|'])).flat_map(|it| it.split("&&"));
        let commands =
            commands.map(str::trim).filter(|it| !it.is_empty() && !it.starts_with("set -"));
        let (own, others): (Vec<&str>, Vec<&str>) =
            commands.partition(|command| command.split_whitespace().any(is_binary));
        let [command] = own[..] else { return None };

        let words = shlex::split(&with_variables(old, command)?)?;
        let (before, after) = words.split_at(words.iter().position(|word| is_binary(word))?);
        let is_redirection = |word: &String| {
            word.trim_start_matches(|it: char| it.is_ascii_digit()).starts_with(['<', '>', '&'])
        };
        Some(Self {
            words: after[1..].iter().take_while(|word| !is_redirection(word)).cloned().collect(),
            does_more: !others.is_empty() || before.iter().any(|word| word != "exec"),
        })
    }
}

fn is_binary(word: &str) -> bool {
    !word.starts_with(['-', '>']) && !word.contains('=') && word.ends_with("-controller-manager")
}

/// Fills in `$NAME` and `${NAME}`. `None` for any expansion but that of a container's variable.
fn with_variables(old: &OldCcm, command: &str) -> Option<String> {
    if command.contains('`') {
        return None;
    }
    let mut parts = command.split('$');
    let mut filled = parts.next()?.to_owned();
    for part in parts {
        let is_end = |it: char| !it.is_ascii_alphanumeric() && it != '_';
        let (name, rest) = match part.split_at_checked(1)? {
            ("{", enclosed) => enclosed.split_once('}')?,
            ("(", enclosed) => enclosed.split_once(')')?,
            _ => part.split_at(part.find(is_end).unwrap_or(part.len())),
        };
        old.variable(name)?;
        filled += &old.public_value(name).unwrap_or_else(|| format!("$({name})"));
        filled += rest;
    }
    Some(filled)
}
