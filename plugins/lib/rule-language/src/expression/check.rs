//! Finds an expression's wrong names and patterns before any node meets them.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};

use super::{IN_ORDER, Variable};
use crate::mistake::unknown;
use crate::pattern;

/// A long chain such as `a + b + ...` is deep without being nested, and evaluation recurses.
const MAX_TREE_DEPTH: usize = 100;
const TYPES_AND_NAMESPACES: &str =
    "bool bytes double int list map null_type string type uint optional optional_type strings";
const FUNCTIONS: &str = "size contains startsWith endsWith matches find charAt indexOf lastIndexOf \
    join lowerAscii upperAscii trim replace split substring format quote reverse or orValue value \
    hasValue of ofNonZeroValue none bool bytes double dyn int string type uint labelValue";

/// Checks the tree, and makes its macros go through maps in a fixed order.
pub fn prepare(tree: &mut IdedExpr, variables: &[Variable]) -> Result<(), String> {
    visit(tree, variables, &[], 0)
}

fn visit(
    tree: &mut IdedExpr,
    variables: &[Variable],
    locals: &[&str],
    depth: usize,
) -> Result<(), String> {
    if depth > MAX_TREE_DEPTH {
        return Err(format!("the expression chains more than {MAX_TREE_DEPTH} operations"));
    }
    let child = |tree: &mut IdedExpr| visit(tree, variables, locals, depth + 1);
    match &mut tree.expr {
        Expr::Ident(name) => check_variable(name, variables, locals),
        Expr::Select(select) => {
            if let Expr::Ident(variable) = &select.operand.expr
                && !locals.contains(&variable.as_str())
            {
                check_field(variables, variable, &select.field)?;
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
                visit(part, variables, &locals, depth + 1)?;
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

fn check_variable(name: &str, variables: &[Variable], locals: &[&str]) -> Result<(), String> {
    let names: Vec<&str> = variables.iter().map(|variable| variable.name).collect();
    let is_built_in = TYPES_AND_NAMESPACES.split(' ').any(|known| known == name);
    if is_built_in || locals.contains(&name) || names.contains(&name) {
        return Ok(());
    }
    let has_it = |variable: &&Variable| variable.fields.is_some_and(|all| all.contains(&name));
    Err(match variables.iter().find(has_it) {
        Some(owner) => format!("unknown variable `{name}`; did you mean `{}.{name}`?", owner.name),
        None => unknown("variable", name, &names),
    })
}

fn check_field(variables: &[Variable], variable: &str, field: &str) -> Result<(), String> {
    match variables.iter().find(|known| known.name == variable).and_then(|known| known.fields) {
        Some(fields) if !fields.contains(&field) => {
            Err(unknown(&format!("`{variable}` field"), field, fields))
        }
        _ => Ok(()),
    }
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
