//! A `free` or `realloc` of something that is no live block. May run inside malloc.
//!
//! In the slabs every address is known. Elsewhere an unknown pointer may be good, as one from
//! `mallocx` is. It is passed on unless it is certainly wrong, and counts as wrong if the allocator
//! then dies of it.

use super::freed_by::FreedBy;
use super::slot::Place;
use super::table::{self, ANY_DISTANCE};
use super::{Block, Request, records};
use crate::allocator::{self, pins, slabs};
use crate::config;
use crate::events::{Error, errors};
use crate::glibc::loader;
use crate::glibc::next::Next;
use crate::sys::arch::LEAST_PAGE;
use crate::sys::stderr::Line;
use crate::sys::{WORD, kernel};
use crate::threads::thread::{self, DoubtfulFree, Thread};
use leakshim_schema::{BadPointer, Fault};

/// What is known of the address.
struct Suspicion {
    problem: BadPointer,
    block: Option<Block>,
    freed_by: Option<FreedBy>,
    is_certain: bool,
}

impl Suspicion {
    fn certainly(problem: BadPointer, block: Option<Block>) -> Self {
        Self {
            problem,
            block,
            freed_by: None,
            is_certain: true,
        }
    }

    fn in_slab(address: usize) -> Self {
        let place = Place::around(address).filter(|place| place.record.was_used());
        let Some(place) = place else {
            return Self::certainly(BadPointer::Unknown, None);
        };
        let (block, offset) = (place.block(), (address - place.slot.address()) as u64);
        match place.record.is_live() {
            true => Self::certainly(BadPointer::Interior(offset), Some(block)),
            false => Self {
                freed_by: place.freed_by(),
                ..Self::certainly(BadPointer::Freed(offset), Some(block))
            },
        }
    }

    fn elsewhere(address: usize, stack_pointer: usize) -> Self {
        // Another allocator may have freed a block unseen, and put one of its own over the record.
        let (is_glibc, block) = (allocator::is_glibc(), table::freed_block(address));
        let freed = thread::all()
            .filter(|_| block.is_some())
            .filter_map(|it| it.quarantine.find(address));
        let freed = freed.max_by_key(|freed| freed.is_held);
        let as_freed = |is_certain| Self {
            freed_by: freed.as_ref().map(|freed| FreedBy(freed.note)),
            is_certain,
            ..Self::certainly(BadPointer::Freed(0), block)
        };
        let is_pin = pins::all().any(|pin| pin.start == address);
        if is_pin || freed.as_ref().is_some_and(|freed| freed.is_held) {
            return as_freed(true);
        }
        let stack = Thread::current().map_or(0..0, Thread::stack);
        if stack.contains(&stack_pointer) && (stack_pointer..stack.end).contains(&address) {
            return Self::certainly(BadPointer::Stack, None);
        }
        // An allocator may serve its first blocks from a variable.
        if loader::locate(address).is_some_and(|module| module.find(c"free").is_none() || is_glibc)
        {
            return Self::certainly(BadPointer::Global, None);
        }
        // A good pointer must not take long, and a longer search can wait until the allocator has died.
        let reach = match (is_glibc, config::get().survives_invalid_frees) {
            (true, true) => ANY_DISTANCE,
            (true, false) => 16 * LEAST_PAGE,
            (false, _) => LEAST_PAGE,
        };
        let around = table::last_from(address, reach);
        if let Some(around) = around.filter(|it| address - it.address < it.size) {
            let offset = (address - around.address) as u64;
            return Self::certainly(BadPointer::Interior(offset), Some(around));
        }
        // Valgrind carries on, which glibc would not let the program do.
        let is_hopeless =
            || !address.is_multiple_of(2 * WORD) || !kernel::is_readable(address - WORD);
        let must_keep_from_glibc = is_glibc && config::get().survives_invalid_frees;
        match block {
            Some(_) => as_freed(must_keep_from_glibc),
            None => Self {
                is_certain: must_keep_from_glibc && is_hopeless(),
                ..Self::certainly(BadPointer::Unknown, None)
            },
        }
    }
}

/// Reports the call and aborts, or else lets `forward` pass it on. Returns what that returns, or zero.
#[cold]
#[inline(never)]
pub(super) fn handle(request: &Request, address: usize, forward: &dyn Fn() -> usize) -> usize {
    static ABORT: Next = Next::new(c"abort");
    let (site, thread) = (
        thread::capture(request.function, request.caller),
        Thread::current(),
    );
    let found = kernel::keeping_errno(|| match slabs::contains(address) {
        true => Suspicion::in_slab(address),
        false => Suspicion::elsewhere(address, request.caller.base()),
    });
    let doubt = DoubtfulFree {
        problem: found.problem,
        address,
        site,
        block: found.block.map(|block| (block.size, block.site)),
        freed_at: found.freed_by.map(FreedBy::site),
    };
    if !found.is_certain {
        thread.inspect(|thread| thread.doubtful_free.set(Some(doubt)));
        let result = forward();
        thread.inspect(|thread| thread.doubtful_free.set(None));
        return result;
    }
    errors::report(error(doubt));
    if !config::get().survives_invalid_frees {
        Line::new(format_args!("invalid free of {address:#x}")).print();
        // SAFETY: it takes no arguments.
        unsafe { ABORT.call([]) };
    }
    0
}

fn error(doubt: DoubtfulFree) -> Error {
    Error {
        address: doubt.address,
        size: doubt.block.map_or(0, |(size, _)| size),
        allocated_at: doubt.block.map(|(_, site)| site),
        freed_at: doubt.freed_at,
        ..Error::new(Fault::InvalidFree(doubt.problem), doubt.site)
    }
}

/// For the check after a crash: the call that the allocator died of, if it did.
pub fn fatal() -> Option<Error> {
    let mut doubt = Thread::current()?.doubtful_free.get()?;
    if let Some(around) = records::find_around(doubt.address) {
        doubt.problem = BadPointer::Interior((doubt.address - around.address) as u64);
        (doubt.block, doubt.freed_at) = (Some((around.size, around.site)), None);
    }
    Some(error(doubt))
}
