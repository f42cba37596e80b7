//! The parts of threads' stacks and TCBs that hold nothing. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::stop::ThreadState;
use crate::glibc::threads::{self, is_tcb, tcb};
use crate::sys::arch::page_size;
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD};
use crate::threads::thread_stacks::{Origin, Registry, Stack};
use std::collections::BTreeSet;

pub struct Stacks<'a> {
    pub memory: &'a dyn Memory,
    pub threads: &'a [ThreadState],
    pub registry: &'a Registry,
}

/// A thread's TCB did not show where its stack starts.
pub struct UnknownBounds;

impl Stacks<'_> {
    /// The TCBs of the stopped threads, and of the finished ones that were announced.
    pub fn known_threads(&self) -> BTreeSet<usize> {
        let stopped = self.threads.iter().filter_map(|thread| thread.pointer);
        let all = stopped.chain(self.registry.stacks.keys().copied());
        all.filter(|&pointer| is_tcb(self.memory, pointer))
            .collect()
    }

    /// The threads that libc starts for itself do not come through `pthread_create`.
    /// Once they have finished, only their TCBs in the `written` memory tell of them.
    pub fn other_threads(&self, written: &[Span], known: &BTreeSet<usize>) -> Vec<usize> {
        let mut places = BTreeSet::from([threads::usual_place_in_page()]);
        let stopped = self.threads.iter().filter_map(|thread| thread.pointer);
        let unannounced = stopped.filter(|pointer| !self.registry.stacks.contains_key(pointer));
        places.extend(unannounced.map(|pointer| pointer % page_size()));
        let in_part = |part: &Span, place: usize| {
            let first = part.start + place.wrapping_sub(part.start) % page_size();
            (first..part.end).step_by(page_size())
        };
        let candidates = places
            .into_iter()
            .flat_map(|place| written.iter().flat_map(move |part| in_part(part, place)));
        candidates
            .filter(|pointer| is_tcb(self.memory, *pointer) && !known.contains(pointer))
            .collect()
    }

    /// The part of a thread's stack below its stack pointer, or all of a finished thread's with its TLS.
    pub fn dead_parts(&self, pointer: usize) -> Result<Vec<Span>, UnknownBounds> {
        let announced = self.registry.stacks.get(&pointer);
        let origin = announced.map_or(Origin::Mapped, |stack| stack.origin);
        let whole = self.bounds(pointer, announced)?;
        let is_user = |thread: &&ThreadState| {
            thread.pointer == Some(pointer) || whole.contains(&thread.stack_live_from)
        };
        let users = self.threads.iter().filter(is_user);
        let mut users = users.map(|thread| thread.stack_live_from);
        let is_nested = |live| announced.is_some_and(|stack| stack.nested.contains(&live));
        let (mut end, mut tls) = (whole.end, 0..0);
        match (users.next(), users.next()) {
            (Some(live), None) if whole.contains(&live) && !is_nested(live) => end = live,
            // The thread is on another stack, or has not said where it is.
            (Some(_), _) => return Ok(Vec::new()),
            (None, _) if self.threads.iter().any(ThreadState::is_unplaced) => return Ok(Vec::new()),
            (None, _) if origin == Origin::Provided => return Ok(Vec::new()),
            (None, _) if origin == Origin::Main => {}
            // The TCB holds the thread's result until that is fetched.
            (None, _) if self.registry.joinable.contains_key(&pointer) => {
                tls = threads::tls_above(pointer)
            }
            (None, _) => end = threads::tls_above(pointer).end,
        }
        Ok([whole.start..end, tls]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect())
    }

    fn bounds(&self, pointer: usize, announced: Option<&Stack>) -> Result<Span, UnknownBounds> {
        let mapped = || threads::stack(self.memory, pointer).map(|stack| stack.start..pointer);
        let Some(Stack { origin, span, .. }) = announced else {
            return mapped().ok_or(UnknownBounds);
        };
        let mapping = || Some(self.memory.mapping_at(span.end)?.span.start..span.end);
        let exact = match origin {
            Origin::Main => mapping(),
            Origin::Mapped => mapped(),
            Origin::Provided => None,
        };
        Ok(exact.unwrap_or(span.clone()))
    }

    /// A TCB is full of small ints, such as the thread's id, state and processor. Two
    /// side by side can spell a device address as round as 0x200000000.
    pub fn integer_pairs(&self, pointer: usize) -> impl Iterator<Item = Span> {
        const HIGHEST_THREAD_ID: u32 = 1 << 22;
        let is_pair =
            |word: usize| (1..256).contains(&(word >> 32)) && word as u32 <= HIGHEST_THREAD_ID;
        let programs = threads::specific_data(self.memory, pointer).unwrap_or_default();
        let fields = tcb(pointer).step_by(WORD);
        fields
            .filter(move |field| !programs.contains(field))
            .filter(move |&field| self.memory.words(field).is_some_and(|[word]| is_pair(word)))
            .map(|field| field..field + WORD)
    }
}
