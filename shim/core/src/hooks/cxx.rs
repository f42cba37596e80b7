//! Every form of `operator new` and `delete`. Runs inside malloc.
//!
//! The shim does not link a C++ runtime. When memory runs out, `new` jumps to the definition that
//! the caller would have had, which calls the `new_handler` and throws.

use crate::allocator::{self, ALLOCATOR};
use crate::events::watchers::Call;
use crate::glibc::next::{self, Next};
use crate::heap::host::{self, Source};
use crate::heap::{Family, Request, hot, is_cookie_size};
use crate::lifecycle::{self, operators};
use crate::sys::WORD;
use crate::sys::arch::{Caller, Outcome};
use crate::unwind::EntryPoint;

struct Operator {
    function: EntryPoint,
    next: Next,
    family: Family,
}

impl Operator {
    const fn new(terminated_name: &'static str, family: Family) -> Self {
        let next = Next::named(terminated_name);
        Self {
            function: EntryPoint(next.name),
            next,
            family,
        }
    }

    fn request(&'static self, size: usize, caller: Caller) -> Request {
        Request {
            function: &self.function,
            family: self.family,
            families_are_known: operators::are_all_seen(),
            is_common: false,
            size,
            caller,
        }
    }

    /// `new T[0]` asks for its length word alone, and the program keeps the address just after that.
    /// Only in glibc's heap is that never the start of another block.
    fn padded(&self, size: usize) -> usize {
        let may_be_empty = self.family.is_array() && is_cookie_size(size);
        size + usize::from(may_be_empty && !allocator::has_known_chunks())
    }

    /// Starts the shim, and returns the next definition if this one must only pass calls on.
    fn forwarding_to(&self) -> Option<usize> {
        lifecycle::start();
        operators::are_forwarded()
            .then(|| self.next.find())
            .flatten()
    }

    #[inline(never)]
    fn allocate(&'static self, size: usize, alignment: Option<usize>, caller: Caller) -> Outcome {
        if alignment.is_none()
            && !operators::are_forwarded()
            && let Some(result) = hot::allocate::<true>(&self.function, self.family, size, caller)
        {
            return Outcome {
                result,
                defer_to: 0,
            };
        }
        if let Some(defer_to) = self.forwarding_to() {
            return Outcome {
                result: 0,
                defer_to,
            };
        }
        let source = Source {
            alignment: alignment.unwrap_or(1),
            is_zeroed: false,
            allocate: &|size| match alignment {
                None => ALLOCATOR.malloc(self.padded(size)),
                Some(alignment) => {
                    ALLOCATOR
                        .posix_memalign(alignment.max(WORD), self.padded(size))
                        .0
                }
            },
        };
        match host::allocate(&self.request(size, caller), &source) {
            0 => Outcome {
                result: 0,
                defer_to: self.definition_for_failure(),
            },
            result => Outcome {
                result,
                defer_to: 0,
            },
        }
    }

    /// It is looked up afresh each time, since a runtime that came with a plugin can go with it.
    #[cold]
    fn definition_for_failure(&self) -> usize {
        let found = next::after_shim(self.next.name);
        found.map_or(0, |(_, definition)| definition.address())
    }

    #[inline(never)]
    unsafe fn release(&'static self, arguments: [usize; 3], size: Option<usize>, caller: Caller) {
        // SAFETY: the program's own call.
        unsafe {
            let call = Call::new(&self.function, caller);
            if hot::release::<true>(call, arguments[0], self.family, size).is_some() {
                return;
            }
            match self.forwarding_to() {
                Some(_) => drop(self.next.call(arguments)),
                None if arguments[0] != 0 => {
                    host::release(&self.request(0, caller), arguments[0], size)
                }
                None => {}
            }
        }
    }
}

macro_rules! operator_new {
    ($($symbol:ident: $family:ident, aligned: $aligned:literal;)*) => {$(
        #[allow(non_snake_case)]
        pub extern "C" fn $symbol(size: usize, alignment: usize, caller: Caller) -> Outcome {
            static OPERATOR: Operator = Operator::new(concat!(stringify!($symbol), "\0"), Family::$family);
            // A forwarded operator never stores a stack, so the hot path declines it.
            if !$aligned && let Some(result) = hot::allocate::<false>(&OPERATOR.function, Family::$family, size, caller) {
                return Outcome { result, defer_to: 0 };
            }
            OPERATOR.allocate(size, $aligned.then_some(alignment), caller)
        }
    )*};
}

operator_new! {
    _Znwm: New, aligned: false;
    _Znam: NewArray, aligned: false;
    _ZnwmRKSt9nothrow_t: New, aligned: false;
    _ZnamRKSt9nothrow_t: NewArray, aligned: false;
    _ZnwmSt11align_val_t: AlignedNew, aligned: true;
    _ZnamSt11align_val_t: AlignedNewArray, aligned: true;
    _ZnwmSt11align_val_tRKSt9nothrow_t: AlignedNew, aligned: true;
    _ZnamSt11align_val_tRKSt9nothrow_t: AlignedNewArray, aligned: true;
}

macro_rules! operator_delete {
    ($($symbol:ident: $family:ident, sized: $sized:literal;)*) => {$(
        #[allow(non_snake_case)]
        pub unsafe extern "C" fn $symbol(block: usize, second: usize, third: usize, caller: Caller) {
            static OPERATOR: Operator = Operator::new(concat!(stringify!($symbol), "\0"), Family::$family);
            let (size, call) = ($sized.then_some(second), Call::new(&OPERATOR.function, caller));
            // SAFETY: the program's own call. When operators are forwarded no block is of this
            // family, so the hot path declines it.
            unsafe {
                if hot::release::<false>(call, block, Family::$family, size).is_none() {
                    OPERATOR.release([block, second, third], size, caller);
                }
            }
        }
    )*};
}

operator_delete! {
    _ZdlPv: New, sized: false;
    _ZdaPv: NewArray, sized: false;
    _ZdlPvm: New, sized: true;
    _ZdaPvm: NewArray, sized: true;
    _ZdlPvRKSt9nothrow_t: New, sized: false;
    _ZdaPvRKSt9nothrow_t: NewArray, sized: false;
    _ZdlPvSt11align_val_t: AlignedNew, sized: false;
    _ZdaPvSt11align_val_t: AlignedNewArray, sized: false;
    _ZdlPvmSt11align_val_t: AlignedNew, sized: true;
    _ZdaPvmSt11align_val_t: AlignedNewArray, sized: true;
    _ZdlPvSt11align_val_tRKSt9nothrow_t: AlignedNew, sized: false;
    _ZdaPvSt11align_val_tRKSt9nothrow_t: AlignedNewArray, sized: false;
}
