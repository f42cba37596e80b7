//! Follows a new block along every path from the call that gave it to the end of the function.

use super::code::{Code, MAX_STEPS, decode};
use super::instruction::{Condition, Control, Instruction, Target};
use super::state::{Effect, State, Value};
use super::{callees, clobbers};
use std::collections::{BTreeSet, HashSet};
use std::iter::successors;
use std::ops::Range;

/// How a function gives a block to its caller.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Route {
    Returned,
    /// It is written at this offset from the argument with this number.
    Stored(u8, i64),
}

/// What a function does with a block that one of its calls gave it.
#[derive(Debug, Default)]
pub struct Fate {
    /// Set if it gives the block to its own caller whenever it does not release it.
    pub handed_on: Option<Route>,
    /// It releases the block on every path.
    pub is_released: bool,
    /// It takes notice of the pointer at all.
    pub is_read: bool,
    /// The instructions that do more with the pointer than copy or test it.
    pub uses: BTreeSet<u64>,
}

/// What has become of the block on one path. A later variant never gives way to an earlier one.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Outcome {
    Dropped,
    /// A call through a pointer was given it, as an allocator's hook for `free` would be.
    PerhapsReleased,
    Handed(Route),
    /// It was stored in a global or in another object.
    Kept,
    Released,
}

#[derive(Clone)]
struct Path {
    address: u64,
    state: State,
    outcome: Outcome,
    /// The flags hold the result of comparing the block with null.
    has_tested: bool,
    has_read: bool,
}

struct Search<'a> {
    code: &'a dyn Code,
    function: Range<u64>,
    /// The local variable that the block was written into, which a release may name instead.
    holder: Option<Value>,
    pending: Vec<Path>,
    fate: Fate,
}

/// `state` is that before the call, which `next` follows. `None` if the code cannot be followed.
pub fn follow(
    code: &dyn Code,
    function: Range<u64>,
    next: u64,
    mut state: State,
    route: Route,
) -> Option<Fate> {
    let mut holder = None;
    if let Route::Stored(number, offset) = route {
        match state.argument(number) {
            Value::Local(start) => {
                state.set_slot(start.wrapping_add(offset), Value::Block);
                holder = Some(Value::Local(start));
            }
            Value::Parameter(number, start) => {
                let handed_on = Some(Route::Stored(number, start.wrapping_add(offset)));
                return Some(Fate {
                    handed_on,
                    ..Fate::default()
                });
            }
            _ => return Some(Fate::default()),
        }
    }
    state.return_from_call(u32::MAX);
    state.set_result(holder.map_or(Value::Block, |_| Value::Unknown));
    let first = Path {
        address: next,
        state,
        outcome: Outcome::Dropped,
        has_tested: false,
        has_read: false,
    };
    let search = Search {
        code,
        function,
        holder,
        pending: vec![first],
        fate: Fate::default(),
    };
    search.run()
}

/// How a path goes on after one instruction.
enum Next {
    At(u64),
    /// The function returns.
    Ends,
    /// The program ends, or the path cannot be taken.
    DoesNotCount,
}

/// Whether a condition holds, if that follows from the block not being null.
fn decide(path: &mut Path, condition: Condition) -> Option<bool> {
    match condition {
        Condition::Equal(is_equal) if path.has_tested => Some(!is_equal),
        Condition::Zero(register, is_zero) if path.state.get(register) == Value::Block => {
            path.has_read = true;
            Some(!is_zero)
        }
        _ => None,
    }
}

impl Search<'_> {
    fn run(mut self) -> Option<Fate> {
        let (mut outcomes, mut seen) = (HashSet::new(), HashSet::new());
        let mut steps = 0..MAX_STEPS;
        while let Some(mut path) = self.pending.pop() {
            let has_ended = loop {
                steps.next()?;
                let places = path.state.places_of_block();
                if path.outcome == Outcome::Released {
                    break true;
                }
                if places == (0, Vec::new()) {
                    break path.outcome != Outcome::Dropped || !self.ends_program(path.address);
                }
                if !seen.insert((
                    path.address,
                    places,
                    path.outcome,
                    path.has_tested,
                    path.has_read,
                )) {
                    break false;
                }
                match self.step(&mut path)? {
                    Next::At(address) => path.address = address,
                    Next::Ends => break true,
                    Next::DoesNotCount => break false,
                }
            };
            self.fate.is_read |= path.has_read;
            // A function that writes to a variable reports failure by its result, so a path that
            // never looks at the variable is most likely that of a failure.
            if has_ended && (path.has_read || self.holder.is_none()) {
                outcomes.insert(path.outcome);
            }
        }
        self.fate.is_released = outcomes.remove(&Outcome::Released) && outcomes.is_empty();
        outcomes.remove(&Outcome::PerhapsReleased);
        if let [Outcome::Handed(route)] = Vec::from_iter(outcomes)[..] {
            self.fate.handed_on = Some(route);
        }
        Some(self.fate)
    }

    fn step(&mut self, path: &mut Path) -> Option<Next> {
        let instruction = decode(self.code, path.address)?;
        let (operation, next) = (instruction.operation, instruction.next);
        Some(match instruction.control {
            Control::Next => {
                let effect = operation.execute(&mut path.state);
                self.note(path, effect);
                Next::At(next)
            }
            // A conditional move is a branch around a plain one.
            Control::Choice(condition) => {
                let holds = decide(path, condition);
                if holds.is_none() {
                    // On aarch64 a variable is loaded before it is chosen or passed over.
                    path.has_read &= self.holder.is_none() || !self.fate.uses.is_empty();
                    let mut other = path.clone();
                    let effect = operation.choose(&mut other.state, false);
                    self.note(&mut other, effect);
                    other.address = next;
                    self.pending.push(other);
                }
                let effect = operation.choose(&mut path.state, holds != Some(false));
                self.note(path, effect);
                Next::At(next)
            }
            // Nothing follows a function's last call, which is one that never returns.
            Control::Call(target) => match self.call(path, target) && next != self.function.end {
                true => Next::At(next),
                false => Next::DoesNotCount,
            },
            Control::Branch(condition, to) => match decide(path, condition) {
                Some(true) => Next::At(to),
                Some(false) => Next::At(next),
                None => {
                    self.pending.push(Path {
                        address: to,
                        ..path.clone()
                    });
                    Next::At(next)
                }
            },
            Control::Jump(target) if self.code.name_of(target).is_some() => {
                match self.call(path, target) {
                    true => self.leave(path),
                    false => Next::DoesNotCount,
                }
            }
            Control::Jump(Target::Address(to)) => Next::At(to),
            // A `switch` may lead anywhere.
            Control::Jump(_) => return None,
            Control::Return => self.leave(path),
            Control::Trap => Next::DoesNotCount,
        })
    }

    fn note(&mut self, path: &mut Path, effect: Effect) {
        path.has_read |= effect.reads;
        path.has_tested = effect.compares_with_null.unwrap_or(path.has_tested);
        match effect.stores_at {
            Some(Value::Parameter(number, offset)) if path.outcome != Outcome::Kept => {
                path.outcome = Outcome::Handed(Route::Stored(number, offset));
            }
            Some(_) => path.outcome = Outcome::Kept,
            None => {}
        }
        if effect.dereferences || effect.stores_at.is_some() {
            self.fate.uses.insert(path.address);
            // An inlined `unref` may only count down, and call nothing.
            if self.code.is_in_inlined_release(path.address) {
                path.outcome = Outcome::Released;
            }
        }
    }

    /// Returns whether the call returns.
    fn call(&mut self, path: &mut Path, target: Target) -> bool {
        // On aarch64 a result that is ignored looks like the next call's first argument.
        let is_untouched = !path.has_read && path.state.argument(0) == Value::Block;
        if is_untouched && self.is_overwritten_by(target, path.state.clone()) {
            path.state.set_result(Value::Unknown);
        }
        let callee = self.code.name_of(target);
        let has_it = |number| {
            let argument = path.state.argument(number);
            argument == Value::Block || Some(argument) == self.holder
        };
        // The variable may be a field of a larger one, which begins a little before it.
        let has_around = |number| match (path.state.argument(number), self.holder) {
            (Value::Local(start), Some(Value::Local(field))) => {
                (0..256).contains(&field.wrapping_sub(start))
            }
            _ => false,
        };
        if (0..4).any(has_around) {
            self.fate.uses.insert(path.address);
        }
        if (0..4).any(has_it) {
            self.fate.uses.insert(path.address);
            path.has_read = true;
        }
        // The block may follow an allocator's context.
        if has_it(0) || has_it(1) {
            match callee {
                Some(name) if self.code.is_release(name) => path.outcome = Outcome::Released,
                None if path.outcome == Outcome::Dropped => path.outcome = Outcome::PerhapsReleased,
                _ => {}
            }
        }
        let is_passed_back = callee.is_some_and(callees::returns_its_argument);
        let first = path.state.argument(0);
        path.state
            .return_from_call(clobbers::of_call(self.code, target));
        if is_passed_back {
            path.state.set_result(first);
        } else if callee.is_some_and(callees::allocates) {
            path.state.set_result(Value::Younger);
        }
        path.has_tested = false;
        !callee.is_some_and(callees::never_returns)
    }

    fn first_instructions(&self, start: u64) -> impl Iterator<Item = Instruction> {
        successors(decode(self.code, start), |it| decode(self.code, it.next)).take(32)
    }

    /// Whether the code runs straight into a call such as `abort`, whose arguments may take the
    /// block's register.
    fn ends_program(&self, start: u64) -> bool {
        let mut controls = self.first_instructions(start).map(|it| it.control);
        match controls.find(|control| !matches!(control, Control::Next)) {
            Some(Control::Call(to)) => self.code.name_of(to).is_some_and(callees::never_returns),
            _ => false,
        }
    }

    /// Whether the callee's first instructions put something else in the block's place.
    fn is_overwritten_by(&self, target: Target, mut state: State) -> bool {
        let Target::Address(start) = target else {
            return false;
        };
        let code = self.first_instructions(start);
        let straight = code.take_while(|it| matches!(it.control, Control::Next));
        let mut unread = straight.map_while(|it| {
            let reads = it.operation.execute(&mut state).reads;
            (!reads).then(|| state.argument(0))
        });
        unread.any(|first| first != Value::Block)
    }

    fn leave(&mut self, path: &mut Path) -> Next {
        let is_loose = matches!(path.outcome, Outcome::Dropped | Outcome::PerhapsReleased);
        if is_loose && path.state.result() == Value::Block {
            path.outcome = Outcome::Handed(Route::Returned);
        }
        Next::Ends
    }
}
