//! Short names for blocks, worked out from the stacks that allocated them: a heap has no types.

use crate::symbolize::{Frame, Stack, authorship, names};

const HASH_BUCKETS: &str = "hash buckets";
const HASH_NODE: &str = "hash node";
const DEQUE: &str = "deque of ";

/// A function's name with its scope, which an inlined one shows only in its mangled form.
fn full_name(frame: &Frame<'_>) -> String {
    let shown = || {
        frame
            .symbol
            .function
            .as_deref()
            .unwrap_or_default()
            .to_owned()
    };
    frame.symbol.qualified_name().unwrap_or_else(shown)
}

/// `text` with nothing left between each outermost `open` and its `close`.
pub fn without(text: &str, open: char, close: char) -> String {
    let mut depth = 0_usize;
    let is_kept = |&character: &char| {
        if character == close {
            depth = depth.saturating_sub(1);
        }
        let is_outside = depth == 0;
        depth += usize::from(character == open);
        is_outside
    };
    text.chars().filter(is_kept).collect()
}

/// The first template argument after `prefix`, which ends with `<`.
fn argument<'a>(name: &'a str, prefix: &str) -> Option<&'a str> {
    let rest = name.split_once(prefix)?.1;
    let mut depth = 0_usize;
    let end = rest.find(|character| {
        match character {
            '<' | '(' => depth += 1,
            '>' | ')' | ',' if depth == 0 => return true,
            '>' | ')' => depth -= 1,
            _ => {}
        }
        false
    });
    Some(rest[..end?].trim())
}

fn short_type(name: &str) -> String {
    let name = without(name, '<', '>')
        .replace("<>", "")
        .replace("(anonymous namespace)::", "");
    name.replace("__cxx11::", "")
        .replace("__1::", "")
        .replace("basic_string", "string")
}

/// What a function of the C++ library allocates, if its name says.
fn allocated_by(function: &str) -> Option<String> {
    const OWNERS: [(&str, &str); 5] = [
        ("_Vector_base<", "vector of "),
        ("_Deque_base<", DEQUE),
        ("make_unique<", ""),
        ("make_shared<", "shared "),
        ("_Sp_counted_ptr_inplace<", "shared "),
    ];
    let scope = without(function, '<', '>');
    let scope = scope.split('(').next().unwrap_or_default();
    let is_map = function.contains("std::_Select1st") || function.contains("::_Select1st,");
    let fixed = match () {
        () if scope.contains("_Rb_tree<") && is_map || scope.contains("std::map<") => "map node",
        () if scope.contains("_Rb_tree<") => "set node",
        () if scope.contains("_M_allocate_buckets") || scope.contains("_M_rehash") => HASH_BUCKETS,
        () if scope.contains("_Hashtable") || scope.contains("_Map_base<") => HASH_NODE,
        () if scope.contains("_List_base<") || scope.contains("_Fwd_list_base<") => "list node",
        // Since GCC 15 the list itself allocates its nodes.
        () if scope.contains("list<>::_M_create_node") => "list node",
        () if scope.contains("basic_string<") => "string",
        () if scope.contains("_Function_base") => "function object",
        () => {
            let mut owners = OWNERS
                .into_iter()
                .filter(|(prefix, _)| scope.contains(prefix));
            return owners.find_map(|(prefix, words)| {
                Some(words.to_owned() + &short_type(argument(function, prefix)?))
            });
        }
    };
    Some(fixed.to_owned())
}

/// Whether `outer` labels a container's own table of the blocks that `inner` labels.
pub fn is_table_of(outer: &str, inner: &str) -> bool {
    (outer, inner) == (HASH_BUCKETS, HASH_NODE) || outer == inner && outer.starts_with(DEQUE)
}

/// The class, if this is the name of a constructor.
fn constructed(function: &str) -> Option<String> {
    let name = short_type(function);
    let (class, method) = name.split('(').next()?.rsplit_once("::")?;
    (class.rsplit("::").next() == Some(method)).then(|| class.to_owned())
}

/// The names of the functions between the allocator and the user's own frame, innermost first.
fn library_calls(stack: &Stack) -> impl Iterator<Item = String> {
    let callers = authorship::frames(stack).into_iter().skip(1);
    callers.map_while(|(frame, is_own)| (!is_own).then(|| full_name(&frame)))
}

/// What a block is to the C++ library that allocated it.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Role {
    /// An object with a reference count, or that count alone.
    Shared,
    /// The buffer or a node of a container, a string or a `std::function`. Only that object's
    /// destructor frees it.
    Storage,
    Other,
}

pub fn role(stack: &Stack) -> Role {
    const STORING: [&str; 12] = [
        "_Vector_base",
        "_Bvector_base",
        "_Deque_base",
        "_Rb_tree",
        "_Hashtable",
        "_Map_base",
        "_List_base",
        "_Fwd_list_base",
        "list",
        "basic_string",
        "_Function_base",
        "vector",
    ];
    let callers = authorship::frames(stack).into_iter().skip(1);
    let library =
        callers.map_while(|(frame, is_own)| (!is_own).then(|| names::plain(frame.symbol)));
    let mut scopes = library
        .flatten()
        .filter_map(|name| name.strip_prefix("std::"));
    let role = scopes.find_map(|name| {
        name.split("::").find_map(|part| match part {
            "make_unique" => Some(Role::Other),
            "__shared_count" | "make_shared" | "allocate_shared" => Some(Role::Shared),
            _ => STORING.contains(&part).then_some(Role::Storage),
        })
    });
    role.unwrap_or(Role::Other)
}

/// Whether this is a container's release of storage whose content it has moved to a larger one.
pub fn is_enlargement(freed_at: &Stack) -> bool {
    const METHODS: [&str; 8] = [
        "_M_realloc_insert",
        "_M_realloc_append",
        "_M_default_append",
        "_M_fill_insert",
        "_M_range_insert",
        "_M_reallocate_map",
        "_M_rehash",
        "reserve",
    ];
    library_calls(freed_at).any(|function| {
        let name = short_type(&function);
        let name = name.split('(').next().unwrap_or_default();
        METHODS.contains(&names::unscoped(name))
    })
}

/// The name of the blocks that `stack` allocates, if one can be told. A plain `new` leaves its type
/// only in the stack of something that the constructor allocated, which is among `held`.
pub fn of<'a>(stack: &Stack, mut held: impl Iterator<Item = &'a Stack>) -> Option<String> {
    library_calls(stack)
        .find_map(|function| allocated_by(&function))
        .or_else(|| {
            let maker = stack
                .frames()
                .nth(1)
                .filter(|_| stack.function().starts_with("_Znw"))?;
            let is_maker = |frame: &Frame<'_>| {
                let place = |frame: &Frame<'_>| (frame.symbol.mangled.clone(), frame.symbol.line);
                maker.symbol.line.is_some() && place(frame) == place(&maker)
            };
            held.find_map(|inner| {
                let frames: Vec<_> = inner.frames_to_main().collect();
                let call = frames.windows(2).find(|call| is_maker(&call[1]))?;
                constructed(&full_name(&call[0]))
            })
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_librarys_functions_give_away_what_they_allocate() {
        for (function, label) in [
            (
                "std::_Rb_tree<int, std::pair<int const, A>, std::_Select1st<std::pair<int const, A> > >::_M_get_node()",
                Some("map node"),
            ),
            (
                "std::_Rb_tree<int, int, std::_Identity<int> >::_M_get_node()",
                Some("set node"),
            ),
            (
                "std::_Vector_base<n::B<int, 2>*, std::allocator<n::B<int, 2>*> >::_M_allocate(unsigned long)",
                Some("vector of n::B*"),
            ),
            (
                "std::__detail::_MakeUniq<A>::__single_object std::make_unique<A, int>(int&&)",
                Some("A"),
            ),
            // What a container holds is not what it allocates.
            (
                "std::__new_allocator<std::_Vector_base<int> >::allocate(unsigned long)",
                None,
            ),
            ("std::_Vector_base<", None),
        ] {
            assert_eq!(allocated_by(function).as_deref(), label, "{function}");
        }
    }

    #[test]
    fn only_a_constructor_names_a_class() {
        assert_eq!(
            constructed("n::Pool<int>::Pool(int)").as_deref(),
            Some("n::Pool")
        );
        assert_eq!(constructed("n::Pool::fill(n::Pool::Pool)"), None);
    }
}
