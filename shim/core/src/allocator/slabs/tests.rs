//! A model test of the whole heap: threads allocate, free, and pass blocks to one another at random.

use super::*;
use crate::sys::WORD;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

const THREADS: u64 = 4;
const STEPS: usize = 150_000;

/// A block is filled with one byte, so any overlap with another changes it.
struct Held(Slot, Class, u8);

fn contents(slot: Slot, class: Class) -> &'static mut [u8] {
    // SAFETY: the test has the slot to itself.
    unsafe { std::slice::from_raw_parts_mut(slot.address() as *mut u8, class.room()) }
}

fn allocate(cache: &Cache, class: Class, byte: u8) -> Held {
    let slot = cache
        .take(class)
        .or_else(|| cache.take_slowly(class))
        .unwrap();
    assert_eq!(
        slot.record.swap(Slot::LIVE, Relaxed) & (Slot::LIVE | Slot::POOLED),
        0
    );
    assert!(slot.note().is_some() && slot.address().is_multiple_of(16));
    contents(slot, class).fill(byte);
    Held(slot, class, byte)
}

fn free(cache: &Cache, Held(slot, class, byte): Held) {
    let (address, contents) = (slot.address(), contents(slot, class));
    assert_eq!(
        [
            contents[0],
            contents[class.room() / 2],
            contents[class.room() - 1]
        ],
        [byte; 3]
    );
    for inside in [address, address + class.room() - 1] {
        let (found, its_class) = Slab::slot_at(inside).unwrap();
        assert_eq!((found.address(), its_class.room()), (address, class.room()));
    }
    // SAFETY: guards lie on both sides of a slot, which is the test's until it is put back.
    unsafe {
        let guards = [address - WORD, address + class.room()].map(|at| *(at as *const usize));
        assert_eq!(guards, [GUARD; 2]);
        slot.record.store(1, Relaxed);
        slot.leave_note(address >> 4);
    }
    assert_eq!(slot.note(), Some(address >> 4));
    if !cache.put(slot, class) {
        cache.put_slowly(slot, class);
    }
}

fn new_cache() -> Box<Cache> {
    // SAFETY: all zeroes are a valid cache.
    Box::new(unsafe { std::mem::zeroed() })
}

fn work(seed: u64, shared: &Mutex<Vec<Held>>) {
    let (mut random, cache, mut own) = (fastrand::Rng::with_seed(seed), new_cache(), Vec::new());
    for step in 0..STEPS {
        // Phases of growing and of shrinking make slabs fill up, empty and change their class.
        let grows = random.u8(..10) < if step / 15_000 % 2 == 0 { 8 } else { 2 };
        if grows || own.is_empty() {
            let most = match random.u8(..20) {
                0 => MAX_SIZE,
                _ => [64, 1100][step / 30_000 % 2],
            };
            own.push(allocate(
                &cache,
                Class::of(random.usize(..=most)),
                random.u8(..),
            ));
            continue;
        }
        let block = own.swap_remove(random.usize(..own.len()));
        match random.u8(..8) {
            0 => shared.lock().unwrap().push(block),
            1 => [Some(block), shared.lock().unwrap().pop()]
                .into_iter()
                .flatten()
                .for_each(|it| free(&cache, it)),
            _ => free(&cache, block),
        }
        if step % 50_000 == 0 {
            trim(Some(&cache));
        }
    }
    own.into_iter().for_each(|block| free(&cache, block));
    cache.empty();
    assert_eq!(cache.bytes(), 0);
}

#[test]
fn blocks_never_overlap_and_every_slot_comes_back() {
    assert!(start());
    let shared = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for seed in 0..THREADS {
            let shared = &shared;
            scope.spawn(move || work(seed, shared));
        }
    });
    assert!(youth::is_over());
    let (left, cache) = (shared.into_inner().unwrap(), new_cache());
    let bytes: usize = left.iter().map(|held| held.1.room() + WORD).sum();
    assert_eq!(bytes_handed_out(), bytes);
    left.into_iter().for_each(|block| free(&cache, block));
    trim(Some(&cache));
    assert_eq!((bytes_handed_out(), idle_bytes()), (0, 0));
}

#[test]
fn each_size_gets_the_least_class_that_has_room_and_alignment() {
    for size in 0..=MAX_SIZE {
        let least = Class::all().find(|class| class.room() >= size).unwrap();
        assert_eq!(
            (Class::of(size).index, Class::of(size).size),
            (least.index, least.size)
        );
        for alignment in [1, 16, 32, 64, 128] {
            let class = Class::aligned(size, alignment).unwrap();
            assert!(class.size.is_multiple_of(alignment) && class.index < class::COUNT);
            assert!((size..size + Class::MAX_ALIGNMENT).contains(&class.room()));
        }
    }
}
