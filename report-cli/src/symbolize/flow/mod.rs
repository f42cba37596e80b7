//! Reads a function's machine code to learn what it does with a block that it allocates.
//!
//! `xmalloc` returns the block on every path on which it has one, so a leak is its caller's fault.
//! A function that returns the block on one path and forgets it on another is at fault itself. The
//! stack alone cannot tell the two apart. The answers decide only how findings are headed and joined,
//! never whether something is a leak, so the analysis may be approximate.

mod aarch64;
mod arguments;
mod callees;
mod clobbers;
mod code;
mod fate;
mod instruction;
mod state;
mod x86_64;

pub use callees::releases;
pub use code::Code;
pub use fate::{Fate, Route};
pub use instruction::{Processor, Target};
pub use state::Value;
pub use {aarch64::Aarch64, x86_64::X86_64};

use state::State;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

/// One call in a binary.
pub struct Call<'a> {
    pub code: &'a dyn Code,
    /// The function that makes it. Empty if that has no symbol.
    pub function: Range<u64>,
    /// The return address.
    pub next: u64,
}

/// By a call's return address and the way in which it gives the block.
type Fates = HashMap<(u64, Route), Option<Rc<Fate>>>;

/// The results for one binary, each worked out once.
#[derive(Default)]
pub struct Flows {
    /// By the start of a function, and then by a call's return address.
    before_calls: RefCell<HashMap<u64, HashMap<u64, State>>>,
    fates: RefCell<Fates>,
}

impl Flows {
    fn before<T>(&self, call: &Call<'_>, read: impl FnOnce(&State) -> T) -> T {
        let mut known = self.before_calls.borrow_mut();
        let analyse = || arguments::before_calls(call.code, call.function.clone());
        match known
            .entry(call.function.start)
            .or_insert_with(analyse)
            .get(&call.next)
        {
            Some(state) => read(state),
            None => read(&State::unknown(call.code.processor().convention())),
        }
    }

    /// What the call passes as its argument with this number.
    pub fn argument(&self, call: &Call<'_>, number: u8) -> Value {
        self.before(call, |state| state.argument(number))
    }

    /// What becomes of a block that the call gives by `route`.
    pub fn fate(&self, call: &Call<'_>, route: Route) -> Option<Rc<Fate>> {
        let follow = || {
            let state = self.before(call, State::clone);
            fate::follow(call.code, call.function.clone(), call.next, state, route).map(Rc::new)
        };
        let mut known = self.fates.borrow_mut();
        known
            .entry((call.next, route))
            .or_insert_with(follow)
            .clone()
    }
}
