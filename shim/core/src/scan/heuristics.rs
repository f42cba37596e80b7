//! Memcheck's four reasons to take an interior pointer for a pointer to its block, tried in
//! Memcheck's order. Safe code; runs in a check.
#![forbid(unsafe_code)]

use crate::heap::Block;
use crate::sys::WORD;
use crate::sys::memory::Memory;
use leakshim_schema::Heuristic;

pub fn explain(memory: &dyn Memory, block: &Block, pointer: usize) -> Option<Heuristic> {
    pointer.is_multiple_of(WORD).then_some(())?;
    let [first] = memory.words(block.address)?;
    let offset = pointer - block.address;
    // There is none for a pointer with a tag.
    let payload = block.size.checked_sub(offset)?;
    if payload == 0 {
        let is_empty_array = offset == WORD && block.family.is_array();
        return is_empty_array.then_some(Heuristic::NewArray);
    }
    let is_old_string = || {
        // The old `std::string` keeps its length, its capacity and a count before its text.
        memory
            .words(block.address)
            .is_some_and(|[length, capacity]| capacity == payload - 1 && length <= capacity)
    };
    let is_second_base = || {
        let inner = || memory.words(pointer).filter(|_| payload >= WORD);
        is_vtable(memory, first) && inner().is_some_and(|[inner]| is_vtable(memory, inner))
    };
    if offset == 3 * WORD && is_old_string() {
        Some(Heuristic::StdString)
    } else if offset == WORD && first == payload {
        Some(Heuristic::Length64)
    } else if offset == WORD && first > 0 && payload.is_multiple_of(first) {
        Some(Heuristic::NewArray)
    } else {
        is_second_base().then_some(Heuristic::MultipleInheritance)
    }
}

/// Whether `address` is in a file's image and begins with two pointers to code, nulls aside.
fn is_vtable(memory: &dyn Memory, address: usize) -> bool {
    let in_image = |address| {
        memory.mapping_at(address).filter(|mapping| {
            mapping.is_file() && !mapping.shared && !mapping.name.starts_with(b"/dev/")
        })
    };
    if !address.is_multiple_of(WORD) || !in_image(address).is_some_and(|image| image.readable) {
        return false;
    }
    let mut slots = [0; 20];
    let count = memory.read(address, &mut slots);
    let functions = slots[..count].iter().filter(|&&slot| slot != 0).take(2);
    let is_code = |slot: &&usize| in_image(**slot).is_some_and(|image| image.executable);
    functions.filter(is_code).count() == 2
}
