//! Finds what a function passes to each of its calls, by a forward data-flow analysis.

use super::code::{Code, MAX_STEPS, decode};
use super::instruction::{Control, Target};
use super::state::State;
use super::{callees, clobbers};
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

/// The state just before each call, by the address that follows the call. A call that only a jump
/// table or an exception leads to is left out.
pub fn before_calls(code: &dyn Code, function: Range<u64>) -> HashMap<u64, State> {
    let (mut before_calls, convention) = (HashMap::new(), code.processor().convention());
    let mut starts = HashMap::from([(function.start, State::at_entry(convention))]);
    let (mut pending, mut steps) = (BTreeSet::from([function.start]), 0);
    while let Some(mut address) = pending.pop_first() {
        let mut state = starts[&address].clone();
        let successors = loop {
            steps += 1;
            if steps > 10 * MAX_STEPS {
                return HashMap::new();
            }
            let Some(instruction) = decode(code, address).filter(|_| address < function.end) else {
                break Vec::new();
            };
            let next = instruction.next;
            match instruction.control {
                Control::Next | Control::Choice(_) => _ = instruction.operation.execute(&mut state),
                Control::Call(target) => {
                    meet_at(&mut before_calls, next, &state);
                    if code.name_of(target).is_some_and(callees::never_returns) {
                        break Vec::new();
                    }
                    state.return_from_call(clobbers::of_call(code, target));
                }
                Control::Branch(_, to) => break vec![to, next],
                Control::Jump(Target::Address(to)) => break vec![to],
                _ => break Vec::new(),
            }
            address = next;
        };
        for start in successors {
            if function.contains(&start) && meet_at(&mut starts, start, &state) {
                pending.insert(start);
            }
        }
    }
    before_calls
}

/// Returns whether the state at `address` has changed.
fn meet_at(states: &mut HashMap<u64, State>, address: u64, state: &State) -> bool {
    match states.get_mut(&address) {
        Some(known) => known.meet(state),
        None => states.insert(address, state.clone()).is_none(),
    }
}
