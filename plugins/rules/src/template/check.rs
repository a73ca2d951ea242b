//! Finds a template's wrong names, argument counts and patterns before any node meets them.

use gotmpl::parse::{CommandNode, Expr, ListNode, Node, PipeNode, SmolStr};
use wasm_ccm_rule_language::mistake::unknown;
use wasm_ccm_rule_language::pattern;

use super::Variables;
use super::functions::{BUILT_IN, FUNCTIONS};
use crate::facts;

pub fn check(body: &ListNode, warnings: &mut Vec<String>) -> Result<(), String> {
    Checker { warnings, dot_is_node: true }.list(body)
}

struct Checker<'a> {
    warnings: &'a mut Vec<String>,
    /// False inside `with` and `range`, which give `.` another meaning.
    dot_is_node: bool,
}

impl Checker<'_> {
    fn list(&mut self, list: &ListNode) -> Result<(), String> {
        for node in &list.nodes {
            match node {
                Node::List(list) => self.list(list)?,
                Node::Action(action) => self.pipe(&action.pipe)?,
                Node::If(branch) | Node::With(branch) | Node::Range(branch) => {
                    self.pipe(&branch.pipe)?;
                    let dot_is_node = self.dot_is_node && matches!(node, Node::If(_));
                    Checker { warnings: self.warnings, dot_is_node }.list(&branch.body)?;
                    branch.else_body.iter().try_for_each(|list| self.list(list))?;
                }
                Node::Template(call) => call.pipe.iter().try_for_each(|pipe| self.pipe(pipe))?,
                Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => {}
            }
        }
        Ok(())
    }

    fn pipe(&mut self, pipe: &PipeNode) -> Result<(), String> {
        for (position, command) in pipe.commands.iter().enumerate() {
            command.args.iter().try_for_each(|word| self.word(word))?;
            self.call(command, position > 0)?;
        }
        Ok(())
    }

    fn word(&mut self, word: &Expr) -> Result<(), String> {
        match word {
            Expr::Field(_, path) if self.dot_is_node => check_variable(path),
            Expr::Variable(_, name, path) if name == "$" => check_variable(path),
            Expr::Identifier(_, name) => check_function(name),
            Expr::Pipe(_, pipe) => self.pipe(pipe),
            Expr::Chain(_, start, _) => self.word(start),
            _ => Ok(()),
        }
    }

    fn call(&mut self, command: &CommandNode, piped: bool) -> Result<(), String> {
        let [Expr::Identifier(_, name), arguments @ ..] = command.args.as_slice() else {
            return Ok(());
        };
        let Some(function) = FUNCTIONS.iter().find(|function| name == function.name) else {
            return Ok(());
        };
        function.check_count(arguments.len() + usize::from(piped))?;
        match arguments {
            [Expr::String(_, text), ..] if function.arguments.starts_with("PATTERN") => {
                pattern::compile(text)?;
            }
            // The Talos CCM's manual shows the text first, though its code takes it last.
            [Expr::Field(..), .., Expr::String(..)]
                if !piped && function.arguments.ends_with(" TEXT") =>
            {
                let usage = function.usage();
                self.warnings.push(format!("the arguments look swapped; the order is `{usage}`"));
            }
            _ => {}
        }
        Ok(())
    }
}

fn check_variable(path: &[SmolStr]) -> Result<(), String> {
    let known = || facts::NAMES.iter().map(|(variable, _)| *variable).chain(Variables::MAPS);
    match path.first() {
        Some(name) if known().all(|variable| name != variable) => {
            Err(unknown("variable", name, &known().collect::<Vec<_>>()))
        }
        _ => Ok(()),
    }
}

fn check_function(name: &str) -> Result<(), String> {
    let known = || FUNCTIONS.iter().map(|function| function.name).chain(BUILT_IN);
    if known().any(|function| function == name) {
        Ok(())
    } else if check_variable(&[name.into()]).is_ok() {
        Err(format!("unknown function `{name}`; did you mean the variable `.{name}`?"))
    } else {
        Err(unknown("function", name, &known().collect::<Vec<_>>()))
    }
}
