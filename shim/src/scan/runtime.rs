//! What a check needs to know about libc, gathered at start-up while the loader can be asked.
//! Reading it may run anywhere.

use super::memory::Memory;
use crate::sys::elf::Definition;
use crate::sys::loader::{self, Placement};
use crate::sys::locals::Locals;
use crate::sys::{Span, kernel};
use crate::unwind::modules;
use once_cell::race::OnceBox;

#[derive(Default)]
struct Libc {
    span: Span,
    locals: Locals,
    control_block_size: usize,
    string_copiers: Vec<Span>,
    locale_loaders: Vec<Span>,
    abort: Span,
    stream_list: usize,
    standard_streams: Vec<usize>,
    first_break: usize,
    /// The head of the list of stacks kept for reuse, and where a control block has its link.
    stack_cache: Option<(usize, usize)>,
    /// Where a `link_map` says how far below a thread pointer the module's variables lie.
    locals_distance_field: Option<usize>,
}

static LIBC: OnceBox<Libc> = OnceBox::new();

pub fn start() {
    let Some(libc) =
        loader::objects().find(|object| object.find(c"gnu_get_libc_version").is_some())
    else {
        return;
    };
    // The executable may have its own copy of a variable, which libc then uses.
    let variable = |name| loader::objects().find_map(|object| object.find(name));
    let address = |found: Definition| found.span().start;
    // SAFETY: glibc exports this 32-bit constant for debuggers.
    let read_size = |found| unsafe { *(address(found) as *const u32) } as usize;
    let field_offset = |name| {
        // SAFETY: for debuggers, glibc describes a field by its size, its count and its offset.
        variable(name).map(|found| unsafe { *(address(found) as *const [u32; 3]) }[2] as usize)
    };
    // It follows the last list that debuggers are told of.
    let stack_cache = || {
        let user_stacks = field_offset(c"_thread_db_rtld_global__dl_stack_user")?;
        let head = address(variable(c"_rtld_global")?) + user_stacks + 2 * crate::sys::WORD;
        Some((head, field_offset(c"_thread_db_pthread_list")?))
    };
    let code_of = |names: [_; 3]| {
        let found = names.into_iter().filter_map(|name| libc.find(name));
        found.map(|function| function.span()).collect()
    };
    let streams = [c"_IO_2_1_stdin_", c"_IO_2_1_stdout_", c"_IO_2_1_stderr_"].map(variable);
    let _ = LIBC.set(Box::new(Libc {
        span: modules::note_at(libc.landmark()).map_or(0..0, |module| module.span.clone()),
        locals: Locals::of(libc).unwrap_or_default(),
        control_block_size: variable(c"_thread_db_sizeof_pthread").map_or(2304, read_size),
        string_copiers: code_of([c"strdup", c"strndup", c"wcsdup"]),
        locale_loaders: code_of([c"setlocale", c"newlocale", c"iconv_open"]),
        abort: libc.find(c"abort").map_or(0..0, |abort| abort.span()),
        stream_list: variable(c"_IO_list_all").map_or(0, address),
        standard_streams: streams.into_iter().flatten().map(address).collect(),
        first_break: kernel::program_break(),
        stack_cache: stack_cache(),
        locals_distance_field: field_offset(c"_thread_db_link_map_l_tls_offset"),
    }));
}

fn with<T: Default>(read: impl FnOnce(&Libc) -> T) -> T {
    LIBC.get().map(read).unwrap_or_default()
}

pub fn libc_span() -> Span {
    with(|libc| libc.span.clone())
}

pub fn is_string_copier(address: usize) -> bool {
    with(|libc| {
        libc.string_copiers
            .iter()
            .any(|code| code.contains(&address))
    })
}

pub fn is_locale_loader(address: usize) -> bool {
    with(|libc| {
        libc.locale_loaders
            .iter()
            .any(|code| code.contains(&address))
    })
}

pub fn is_abort(address: usize) -> bool {
    with(|libc| libc.abort.contains(&address))
}

pub fn control_block(thread: usize) -> Span {
    with(|libc| thread..thread + libc.control_block_size)
}

/// The thread's table of each module's thread-local block. The main thread's first is no heap block.
pub fn table_of_locals(memory: &Memory<'_>, thread: usize) -> Option<Span> {
    const ENTRY: usize = 2 * crate::sys::WORD;
    let [_, table] = memory.words(thread)?;
    let [last] = memory.words(table.checked_sub(ENTRY)?)?;
    (last < 1 << 16).then(|| table..table.saturating_add((last + 1) * ENTRY))
}

pub fn libc_locals(thread: usize) -> Span {
    with(|libc| libc.locals.in_thread(thread))
}

/// A module's thread-local variables, unless the loader gives each thread's a heap block.
pub fn fixed_locals(memory: &Memory<'_>, module: &Placement) -> Option<Locals> {
    let link_map = std::ptr::from_ref(module.object()) as usize;
    let [distance] = memory.words(link_map + with(|libc| libc.locals_distance_field)?)?;
    (distance as isize > 0).then(|| Locals::at(distance, module.headers()))?
}

/// The part of the break segment that has been added since start-up.
pub fn break_segment() -> Span {
    with(|libc| libc.first_break..kernel::program_break().next_multiple_of(crate::sys::arch::PAGE))
}

/// The streams that the program has opened and not closed.
pub fn open_streams(memory: &Memory<'_>) -> Vec<usize> {
    const CHAIN_OFFSET: usize = 13 * crate::sys::WORD;
    let follow = |link: usize| {
        memory
            .words(link)
            .map(|[next]| next)
            .filter(|&next| next != 0)
    };
    with(|libc| {
        let all = std::iter::successors(follow(libc.stream_list), |stream| {
            follow(stream + CHAIN_OFFSET)
        });
        all.take(1 << 20)
            .filter(|stream| !libc.standard_streams.contains(stream))
            .collect()
    })
}

/// The thread pointers of the finished threads whose stacks glibc keeps for reuse.
pub fn threads_with_cached_stacks(memory: &Memory<'_>) -> Vec<usize> {
    let Some((head, offset)) = with(|libc| libc.stack_cache) else {
        return Vec::new();
    };
    let follow = |link: &usize| memory.words(*link).map(|[next]| next);
    let links = std::iter::successors(follow(&head), follow).take_while(|&link| link != head);
    let pointers = links.take(1 << 12).map(|link| link.checked_sub(offset));
    pointers.flatten().collect()
}
