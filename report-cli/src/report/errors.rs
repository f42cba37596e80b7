//! The faults that were seen while the program ran, grouped into Memcheck's contexts.

use super::policy::{Policy, Resolution};
use super::suppress::{GeneratedSuppression, Suppression};
use super::{cuda, mismatch};
use crate::number::Commas;
use crate::symbolize::{Stack, Stacks, authorship};
use leakshim_schema::{BadFree, BadPointer, Damage, Dump, Fault};
use std::collections::HashMap;
use std::sync::Arc;

/// All occurrences of one fault at one place. The figures and stacks are the first one's.
#[derive(Clone)]
pub struct Error {
    pub fault: Fault,
    pub count: u64,
    pub address: u64,
    pub size: u64,
    pub stack: Stack,
    pub allocated_at: Option<Stack>,
    pub freed_at: Option<Stack>,
    /// Where an earlier block at the same address was allocated and freed.
    pub earlier_life: Option<[Stack; 2]>,
    /// The entry that matched.
    pub suppressed: Option<Arc<Suppression>>,
    /// The stacks of the lost blocks that the block pointed to when it was wrongly released.
    pub left_behind: Vec<Stack>,
    /// The dump's errors that were merged into this one, with their whole stacks.
    pub parts: Vec<Error>,
}

impl Error {
    /// The suppression to print after it, if `--gen-suppressions` asks for one.
    pub fn generated_suppression(&self, policy: &Policy) -> Option<GeneratedSuppression> {
        policy
            .suppressions
            .generate_for_error(&self.fault, &self.stack)
    }

    /// The fault's name in dumps, such as `mismatched_free`.
    pub fn fault_name(&self) -> String {
        use serde_json::Value;
        match serde_json::to_value(&self.fault) {
            Ok(Value::String(name)) => name,
            Ok(Value::Object(one)) => one.keys().next().cloned().unwrap_or_default(),
            _ => String::new(),
        }
    }

    /// Whether `delete` was given the size of a base class, as it is if that has no virtual
    /// destructor.
    pub fn is_delete_through_base(&self) -> bool {
        matches!(self.fault, Fault::MismatchedSize(stated) if stated < self.size)
            && self.stack.function().starts_with("_Zdl")
    }

    /// The line that introduces the error in every format.
    pub fn headline(&self) -> String {
        const MISMATCH: &str = "Mismatched free() / delete / delete []";
        match &self.fault {
            Fault::MismatchedFree => MISMATCH.to_owned(),
            Fault::MismatchedSize(size) => format!("{MISMATCH} with the wrong size, {size}"),
            Fault::MismatchedAlignment => format!("{MISMATCH} with the wrong alignment"),
            Fault::InvalidFree(_) => "Invalid free() / delete / delete[] / realloc()".to_owned(),
            Fault::HeapOverrun(damage) => format!("Heap buffer overrun: {}", describe(damage)),
            Fault::HeapUnderrun(damage) => format!("Heap buffer underrun: {}", describe(damage)),
            Fault::HeapWriteAfterFree(_) => {
                "Heap buffer written after free, in its first 8 bytes".to_owned()
            }
            Fault::InvalidDeviceFree(problem) => {
                format!("Invalid device free: {}", explain(*problem))
            }
            Fault::DeviceOverrun(damage) => format!("Device buffer overrun: {}", describe(damage)),
            Fault::DeviceUnderrun(damage) => {
                format!("Device buffer underrun: {}", describe(damage))
            }
            Fault::DeviceWriteAfterFree(damage) => {
                format!("Device buffer written after free: {}", describe(damage))
            }
        }
    }

    /// It was not found by a call of the program's, and so its stack is that of its block.
    fn has_stack_of_block(&self) -> bool {
        self.allocated_at
            .as_ref()
            .is_some_and(|it| it.key() == self.stack.key())
    }

    /// What is known of the address where no stack says it.
    pub fn whereabouts(&self) -> Option<String> {
        let place = match self.fault {
            Fault::InvalidFree(BadPointer::Stack) => "is on this thread's stack".to_owned(),
            Fault::InvalidFree(BadPointer::Global) => {
                "is in the data or code of a loaded file".to_owned()
            }
            Fault::InvalidFree(BadPointer::Unknown) => {
                "is not stack'd, malloc'd or (recently) free'd".to_owned()
            }
            _ if self.has_stack_of_block() => {
                format!("{} that was alloc'd here", self.place_in_block())
            }
            _ => return None,
        };
        Some(format!("Address 0x{:x} {place}", self.address))
    }

    fn place_in_block(&self) -> String {
        let offset = match &self.fault {
            Fault::InvalidFree(BadPointer::Freed(offset) | BadPointer::Interior(offset))
            | Fault::InvalidDeviceFree(BadFree::Interior(offset)) => i128::from(*offset),
            other => other.damage().map_or(0, |damage| damage.offset.into()),
        };
        let is_overrun = matches!(self.fault, Fault::DeviceOverrun(_) | Fault::HeapOverrun(_));
        let (distance, side) = match offset {
            ..0 => (-offset, "before"),
            _ if is_overrun || offset >= self.size.max(1).into() => {
                (offset - i128::from(self.size), "after")
            }
            _ => (offset, "inside"),
        };
        let (distance, size) = (Commas(distance as u64), Commas(self.size));
        format!("is {distance} bytes {side} a block of size {size}")
    }

    /// The stacks that follow the error's own, each with the line that introduces it.
    pub fn related(&self) -> impl Iterator<Item = (String, &Stack)> {
        let place = format!("Address 0x{:x} {}", self.address, self.place_in_block());
        let lines = match (&self.freed_at, &self.fault) {
            (None, Fault::InvalidFree(BadPointer::Freed(_))) => [
                String::new(),
                format!("{place} free'd, which was alloc'd at"),
            ],
            (None, _) => [String::new(), format!("{place} alloc'd")],
            (_, Fault::InvalidDeviceFree(BadFree::Reclaimed)) => {
                [format!("{place} reclaimed"), ALLOCATED.into()]
            }
            _ => [format!("{place} free'd"), ALLOCATED.into()],
        };
        let stacks = lines.into_iter().zip([&self.freed_at, &self.allocated_at]);
        let stacks = stacks.filter_map(|(line, stack)| Some((line, stack.as_ref()?)));
        let earlier = self
            .earlier_life
            .iter()
            .flat_map(|[allocated_at, freed_at]| {
                [
                    (REUSED.to_owned(), freed_at),
                    ("That block was alloc'd at".to_owned(), allocated_at),
                ]
            });
        stacks.filter(|_| !self.has_stack_of_block()).chain(earlier)
    }
}

const REUSED: &str = "The address was reused, so a stale pointer may be at fault. An earlier block there was free'd at";
const ALLOCATED: &str = "Block was alloc'd at";

fn explain(problem: BadFree) -> String {
    match problem {
        BadFree::AlreadyFreed => "the block was freed already".into(),
        BadFree::Reclaimed => "the block went with its context".into(),
        BadFree::Interior(_) => "the address is not the start of its block".into(),
        BadFree::WrongFunction(resource) => {
            let (what, function) = (cuda::describe(resource), cuda::releasing_function(resource));
            format!("{what} is released by {function}")
        }
        BadFree::Unknown => "the address is not one that was allocated, or lately freed".into(),
    }
}

fn describe(damage: &Damage) -> String {
    let Damage {
        offset,
        length,
        found,
    } = damage;
    let bytes: Vec<String> = found.iter().map(|byte| format!("{byte:02x}")).collect();
    let more = if *length > found.len() as u64 {
        " ..."
    } else {
        ""
    };
    format!(
        "{length} bytes changed at offset {offset}, to {}{more}",
        bytes.join(" ")
    )
}

pub(super) fn collect(dump: &Dump, stacks: &Stacks, policy: &Policy) -> Vec<Error> {
    let compared = policy.compared_frames(Resolution::Med);
    let shown = |index| stacks.get(index).cut(policy.num_callers.into());
    let mut errors: Vec<Error> = Vec::new();
    let mut places: HashMap<_, usize> = HashMap::new();
    let mut matcher = policy.suppressions.matcher(policy.num_callers);
    for error in &dump.errors {
        if mismatch::is_false_alarm(error, stacks) {
            continue;
        }
        let place = match policy.splits_errors_by_own_frames {
            true => authorship::cut_to_own(&shown(error.stack), compared).key(),
            false => stacks.get(error.stack).cut(compared).key(),
        };
        let whole = |index| stacks.get(index).clone();
        let part = Error {
            fault: error.fault.clone(),
            count: error.count,
            address: error.address,
            size: error.size,
            stack: whole(error.stack),
            allocated_at: error.allocated_at.map(whole),
            freed_at: error.freed_at.map(whole),
            earlier_life: error.earlier_life.map(|life| life.map(shown)),
            suppressed: None,
            left_behind: error.left_behind.iter().copied().map(whole).collect(),
            parts: Vec::new(),
        };
        let key = (std::mem::discriminant(&error.fault), place);
        let place = *places.entry(key).or_insert_with(|| {
            errors.push(Error {
                count: 0,
                stack: shown(error.stack),
                allocated_at: error.allocated_at.map(shown),
                freed_at: error.freed_at.map(shown),
                suppressed: matcher.error(&error.fault, &shown(error.stack)),
                ..part.clone()
            });
            errors.len() - 1
        });
        errors[place].count += error.count;
        errors[place].parts.push(part);
    }
    errors
}
