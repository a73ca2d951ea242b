//! Finds an expression's wrong names and patterns before any node meets them.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};

use super::{IN_ORDER, INSTANCE_MAPS, NODE_FIELDS};
use crate::mistake::unknown;
use crate::{facts, pattern};

/// A long chain such as `a + b + ...` is deep without being nested, and evaluation recurses.
const MAX_TREE_DEPTH: usize = 100;
const VARIABLES: [&str; 2] = ["node", "instance"];
const TYPES_AND_NAMESPACES: &str =
    "bool bytes double int list map null_type string type uint optional optional_type strings";
const FUNCTIONS: &str = "size contains startsWith endsWith matches find charAt indexOf lastIndexOf \
    join lowerAscii upperAscii trim replace split substring format quote reverse or orValue value \
    hasValue of ofNonZeroValue none bool bytes double dyn int string type uint";

/// Checks the tree, and makes its macros go through maps in a fixed order.
pub fn prepare(tree: &mut IdedExpr) -> Result<(), String> {
    visit(tree, &[], 0)
}

fn visit(tree: &mut IdedExpr, locals: &[&str], depth: usize) -> Result<(), String> {
    if depth > MAX_TREE_DEPTH {
        return Err(format!("the expression chains more than {MAX_TREE_DEPTH} operations"));
    }
    let child = |tree: &mut IdedExpr| visit(tree, locals, depth + 1);
    match &mut tree.expr {
        Expr::Ident(name) => check_variable(name, locals),
        Expr::Select(select) => {
            if let Expr::Ident(variable) = &select.operand.expr
                && !locals.contains(&variable.as_str())
            {
                check_field(variable, &select.field)?;
            }
            child(&mut select.operand)
        }
        Expr::Call(call) => {
            check_call(call)?;
            call.target.as_deref_mut().into_iter().chain(&mut call.args).try_for_each(child)
        }
        Expr::List(list) => list.elements.iter_mut().try_for_each(child),
        Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
            EntryExpr::MapEntry(entry) => child(&mut entry.key).and(child(&mut entry.value)),
            EntryExpr::StructField(field) => child(&mut field.value),
        }),
        Expr::Comprehension(each) => {
            child(&mut each.iter_range)?;
            child(&mut each.accu_init)?;
            let locals = [locals, &[&each.iter_var, &each.accu_var]].concat();
            for part in [&mut each.loop_cond, &mut each.loop_step, &mut each.result] {
                visit(part, &locals, depth + 1)?;
            }
            let args = vec![std::mem::take(&mut each.iter_range)];
            each.iter_range.expr =
                Expr::Call(CallExpr { func_name: IN_ORDER.to_owned(), target: None, args });
            Ok(())
        }
        Expr::Struct(message) => Err(format!("there is no type `{}`", message.type_name)),
        Expr::Literal(_) | Expr::Unspecified => Ok(()),
    }
}

fn check_variable(name: &str, locals: &[&str]) -> Result<(), String> {
    let mut known = VARIABLES.into_iter().chain(TYPES_AND_NAMESPACES.split(' '));
    if locals.contains(&name) || known.any(|known| known == name) {
        return Ok(());
    }
    Err(match VARIABLES.iter().find(|variable| check_field(variable, name).is_ok()) {
        Some(variable) => format!("unknown variable `{name}`; did you mean `{variable}.{name}`?"),
        None => unknown("variable", name, &VARIABLES),
    })
}

fn check_field(variable: &str, field: &str) -> Result<(), String> {
    let known = match variable {
        "node" => NODE_FIELDS.to_vec(),
        "instance" => facts::NAMES.iter().map(|(_, name)| *name).chain(INSTANCE_MAPS).collect(),
        _ => return Ok(()),
    };
    let wrong = || unknown(&format!("`{variable}` field"), field, &known);
    known.contains(&field).then_some(()).ok_or_else(wrong)
}

fn check_call(call: &CallExpr) -> Result<(), String> {
    let name = call.func_name.as_str();
    let is_operator = !name.starts_with(|first: char| first.is_ascii_alphabetic());
    let known: Vec<&str> = FUNCTIONS.split(' ').collect();
    if !is_operator && !known.contains(&name) {
        return Err(unknown("function", name, &known));
    }
    if let ("matches" | "find", Some(Expr::Literal(LiteralValue::String(text)))) =
        (name, call.args.last().map(|last| &last.expr))
    {
        pattern::compile(text.inner())?;
    }
    Ok(())
}
