//! The loader's own record of an object, `struct link_map`. May run anywhere.
//!
//! Only its first words are public. The shim also needs two private fields, whose places differ
//! between glibc's releases, so start-up finds each by searching for a value that it knows.

use crate::sys::elf::Head;
use crate::sys::{WORD, peek};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// No field that is searched for lies further in.
const SEARCHED_BYTES: usize = 2048;

/// The offsets of `l_phdr` and `l_tls_offset`, or zero where they were not found.
static HEADERS_FIELD: AtomicUsize = AtomicUsize::new(0);
static TLS_OFFSET_FIELD: AtomicUsize = AtomicUsize::new(0);

/// The offsets of the words that follow the public part.
fn private_fields() -> impl Iterator<Item = usize> {
    (size_of::<Head>()..SEARCHED_BYTES).step_by(WORD)
}

/// The first offset at which `is_wanted` accepts this and the next two words.
fn search(link_map: usize, is_wanted: impl Fn(usize, &[usize]) -> bool) -> Option<usize> {
    // The record may end close to the end of its mapping.
    let mut words = vec![0; SEARCHED_BYTES / WORD + 2];
    while peek::copy(link_map, &mut words).is_none() && words.len() >= 8 {
        words.truncate(words.len() - 8);
    }
    private_fields().find(|&offset| {
        let found = words.get(offset / WORD..offset / WORD + 3);
        found.is_some_and(|found| is_wanted(offset, found))
    })
}

/// `l_phdr` is followed by `l_entry` and `l_phnum`. The kernel gives the executable's.
pub(super) fn find_headers_field(executable: usize, (address, count): (usize, usize)) {
    let is_field = |_, words: &[usize]| words[0] == address && words[2] as u16 as usize == count;
    HEADERS_FIELD.store(search(executable, is_field).unwrap_or(0), Relaxed);
}

/// The address and the number of an object's program headers.
pub(super) fn headers(read: impl FnOnce(usize) -> Option<[usize; 3]>) -> Option<(usize, usize)> {
    let offset = Some(HEADERS_FIELD.load(Relaxed)).filter(|&offset| offset != 0)?;
    let [address, _, count] = read(offset)?;
    Some((address, usize::from(count as u16)))
}

/// Finds the one field that has the right value in every record of `known`, which pairs each with
/// its TLS offset. There are always two: libc's and the shim's.
pub fn find_tls_offset_field(known: &[(usize, usize)]) {
    let [(first, its_offset), others @ ..] = known else {
        return;
    };
    let is_field = |field, words: &[usize]| {
        let agrees = |&(other, offset): &(usize, usize)| peek::value(other + field) == Some(offset);
        words[0] == *its_offset && !others.is_empty() && others.iter().all(agrees)
    };
    TLS_OFFSET_FIELD.store(search(*first, is_field).unwrap_or(0), Relaxed);
}

/// How far from a thread pointer the object's TLS block lies. The inner `None` is for one in
/// dynamic TLS, and the outer for a glibc that hides the answer.
pub fn tls_offset(link_map: usize) -> Option<Option<usize>> {
    let offset: usize = peek::value(link_map + known_size()? - WORD)?;
    // Two values stand for dynamic TLS: zero and -1 before glibc 2.42, and -1 and -2 since.
    Some(Some(offset).filter(|&offset| offset as isize > 0))
}

/// How much of a record is known to exist: all up to `l_tls_offset`, which is near its end.
pub fn known_size() -> Option<usize> {
    let offset = Some(TLS_OFFSET_FIELD.load(Relaxed)).filter(|&offset| offset != 0)?;
    Some(offset + WORD)
}

/// The part of a record that is known to exist. No glibc has had a smaller one than the default.
pub fn span(link_map: usize) -> crate::sys::Span {
    link_map..link_map + known_size().unwrap_or(1120)
}
