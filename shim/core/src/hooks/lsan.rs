//! LeakSanitizer's interface, for programs that call it through weak references. An allocator may
//! call it, so it may run inside malloc.
//!
//! These exports would hide those of a real sanitizer's runtime, so each then goes on to that.

use crate::glibc::next::Next;
use crate::heap::ignored::{self, Flags};
use crate::lifecycle::{self, sanitizer, totals};
use crate::sys::arch::{Call, scrub_dead_stack};
use crate::sys::{Span, lock};
use crate::{config, runtimes};
use leakshim_schema::Space;

/// Defines each `$symbol`, for which `$body` makes an `int` of the call's arguments.
macro_rules! functions {
    ($($symbol:ident => $body:expr;)*) => {$(
        pub extern "C" fn $symbol(call: &mut Call) -> usize {
            static NEXT: Next = Next::named(concat!(stringify!($symbol), "\0"));
            serve(call, &NEXT, $body)
        }
    )*};
}

functions! {
    __lsan_disable => |_| { ignored::begin_scope(); false };
    __lsan_enable => |_| { ignored::end_scope(); false };
    __lsan_ignore_object => |[block, _]| ignored::add_host(block) || runtimes::ignore(block);
    __lsan_register_root_region => |given| { ignored::add_region(region(given)); false };
    __lsan_unregister_root_region => |given| { ignored::remove_region(region(given)); false };
    __lsan_do_leak_check => |_| { check_for_good(); false };
    __lsan_do_recoverable_leak_check => |_| check();
}

fn serve(call: &mut Call, next: &Next, body: fn([usize; 2]) -> bool) -> usize {
    extern "C" fn answer(result: usize) -> usize {
        result
    }
    lifecycle::start();
    let result = body([call.arguments[0], call.arguments[1]]);
    scrub_dead_stack();
    let real = config::get().has_sanitizer.then(|| next.find()).flatten();
    real.unwrap_or_else(|| {
        call.arguments[0] = result.into();
        answer as *const () as usize
    })
}

fn region([start, size]: [usize; 2]) -> Span {
    start..start.saturating_add(size)
}

fn may_check() -> bool {
    !config::get().has_sanitizer && lock::may_record() && !sanitizer::is_turned_off()
}

/// LeakSanitizer makes no check after this one, which programs ask for before a shutdown that
/// abandons memory. It would also end the program on a leak; ours is reported at the end.
fn check_for_good() {
    if may_check() && Flags::Settling.reach() {
        totals::count();
    }
}

/// Returns whether a host block is lost. A snapshot stands for what LeakSanitizer would print.
fn check() -> bool {
    let Some(found) = may_check().then(totals::count).flatten() else {
        return false;
    };
    let has_leaks = found.has_lost(Space::Host);
    if has_leaks || !found.is_complete {
        totals::snapshot(b"lsan");
    }
    has_leaks
}
