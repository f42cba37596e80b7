//! Drops the mismatched frees that are false positives.
//!
//! The shim sees only the function that reached it. If a library has a private `operator delete`
//! that calls `free`, then a correct `new` and `delete` look like `new` and `free`. So for the
//! allocation and for the release we collect every family (`new` or `new[]`) that the source may
//! have used. The error is kept only if the two sets have no family in common.

use crate::symbolize::{CallSite, Callee, Object, Stack, Stacks, Symbol};
use leakshim_schema::{Error, Fault};

/// How far from the shim an operator is looked for: it may work through a few helpers.
const NEAREST_CALLERS: usize = 6;

/// Libraries whose exported operators the shim takes the place of.
const INTERPOSED: [&str; 6] = [
    "libleakshim",
    "libstdc++",
    "libc++",
    "libjemalloc",
    "libtcmalloc",
    "libmimalloc",
];

/// A set of families. `malloc`'s is left out: had both sides used it, there would be no report.
type Families = u8;
const SCALAR: Families = 1;
const ARRAY: Families = 2;

/// The global operators of one side: mangled prefix, bare name and family.
type Operators = [(&'static str, &'static str, Families); 2];
const NEW: Operators = [
    ("_Znw", "operator new", SCALAR),
    ("_Zna", "operator new []", ARRAY),
];
const DELETE: Operators = [
    ("_Zdl", "operator delete", SCALAR),
    ("_Zda", "operator delete []", ARRAY),
];

pub fn is_false_alarm(error: &Error, stacks: &Stacks) -> bool {
    let is_mismatch = matches!(
        error.fault,
        Fault::MismatchedFree | Fault::MismatchedSize(_)
    );
    let Some(allocation) = error
        .allocated_at
        .filter(|_| is_mismatch)
        .map(|index| stacks.get(index))
    else {
        return false;
    };
    if error.fault == Fault::MismatchedFree {
        let release = stacks.get(error.stack);
        return families(allocation, &NEW, stacks) & families(release, &DELETE, stacks) != 0;
    }
    // The program's own `operator new` may have asked for more than it was asked for.
    let in_operator = |site: &CallSite| {
        site.frames()
            .any(|frame| of_symbol(frame.symbol, &NEW) != 0)
    };
    matches!(error.fault, Fault::MismatchedSize(_)) && nearest(allocation).any(in_operator)
}

fn nearest(stack: &Stack) -> impl Iterator<Item = &CallSite> {
    stack
        .callers()
        .iter()
        .take(NEAREST_CALLERS)
        .map(|site| &**site)
}

fn families(stack: &Stack, operators: &Operators, stacks: &Stacks) -> Families {
    let mut seen = 0;
    for site in nearest(stack) {
        for frame in site.frames() {
            seen |= of_symbol(frame.symbol, operators);
        }
        if let Callee::Named(name) = site.callee()
            && name != stack.function()
        {
            seen |= of_mangled(name, operators);
        }
    }
    if seen == 0 && may_hide_an_operator(stack, stacks) {
        seen = SCALAR | ARRAY;
    }
    seen | of_mangled(stack.function(), operators)
}

/// Whether an operator may have run without leaving a frame or a name.
fn may_hide_an_operator(stack: &Stack, stacks: &Stacks) -> bool {
    let Some(caller) = stack.callers().first() else {
        return false;
    };
    let has_own = |object: &Object| {
        let is_shim = stack.sites()[0].key().0 == Some(object.id);
        let name = object.file_name();
        let is_interposed = is_shim || INTERPOSED.iter().any(|prefix| name.starts_with(prefix));
        !is_interposed && object.defines_cxx_operators()
    };
    match caller.callee() {
        // The call was direct. Only debug information can show that no operator was inlined.
        Callee::Named(name) if name == stack.function() => {
            caller.frames().all(|frame| frame.symbol.line.is_none())
                && caller.object.as_deref().is_some_and(has_own)
        }
        // This is all that a private `operator delete` is, once it has been stripped.
        Callee::Forwarder
            if stack.function() == "free"
                && !caller
                    .object
                    .as_deref()
                    .is_some_and(Object::links_to_cxx_operators) =>
        {
            true
        }
        // Some function, such as a deleting destructor, jumped on. It may be in any object.
        _ => stacks.objects.iter().any(|object| has_own(object)),
    }
}

fn of_mangled(name: &str, operators: &Operators) -> Families {
    let operator = operators
        .iter()
        .find(|(prefix, ..)| name.starts_with(prefix));
    operator.map_or(0, |&(.., family)| family)
}

fn of_symbol(symbol: &Symbol, operators: &Operators) -> Families {
    // The linkage name tells a class's operator from the global one.
    let name = symbol.linkage_name.as_deref().or(symbol.mangled.as_deref());
    let name = name.unwrap_or_default();
    // GCC writes `new []` and Clang `new[]`.
    let spelled = |bare: &str| name.replace(' ', "") == bare.replace(' ', "");
    let operator = operators
        .iter()
        .find(|(_, bare, _)| symbol.inlined && spelled(bare));
    operator.map_or_else(|| of_mangled(name, operators), |&(.., family)| family)
}
