//! The objects that the dynamic loader has loaded. May run inside malloc, before libc is
//! initialised, in a signal handler and with threads stopped.
//!
//! The usual way to ask, `dl_iterate_phdr`, waits for a lock that libgcc holds while it throws and
//! that a forked child may never get. So the shim keeps a list of its own, which is read without a
//! lock, and which [`refresh`] brings into line with the loader's.
//!
//! The loader's list can change during a refresh. That is safe because the loader frees each
//! `link_map` through the shim's `free`, where [`forget`] waits for the refresh to end.

use super::link_map;
use crate::sys::elf::{self, Head, Listing, Object};
use crate::sys::lock::{self, Lock, RawLock};
use crate::sys::{Span, peek, tls};
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

/// `struct r_debug`, through which debuggers find the loader's list.
#[repr(C)]
struct Rendezvous {
    version: c_int,
    first: usize,
    breakpoint: usize,
}

unsafe extern "C" {
    static _r_debug: Rendezvous;
    static _DYNAMIC: u8;
}

/// The executable's record, at which the list starts.
static FIRST: AtomicPtr<Object> = AtomicPtr::new(null_mut());
/// How many objects have come or gone.
static CHANGES: AtomicUsize = AtomicUsize::new(0);
/// The start and the length of the loader's code. Other libraries may lie between its segments.
static EXTENT: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
/// False if the program has a `free` of its own, so that [`forget`] is never called.
static SEES_FREES: AtomicBool = AtomicBool::new(false);
/// `_dl_find_object`, which takes no lock, or zero before glibc 2.35.
static FIND_OBJECT: AtomicUsize = AtomicUsize::new(0);

/// The right to change the list.
struct Editor {
    /// The paths and the tables that records have copied. A plugin may be loaded very often.
    copies: BTreeSet<&'static [usize]>,
}

static EDITOR: Lock<Editor> = Lock::new(Editor {
    copies: BTreeSet::new(),
});

pub fn lock() -> &'static RawLock {
    EDITOR.raw()
}

fn record(link: &AtomicPtr<Object>) -> Option<&'static Object> {
    // SAFETY: the links are null or point to records, which are never freed.
    unsafe { link.load(Acquire).as_ref() }
}

fn auxiliary_value(key: libc::c_ulong) -> usize {
    // SAFETY: takes a number.
    crate::sys::kernel::keeping_errno(|| unsafe { libc::getauxval(key) as usize })
}

fn executables_headers() -> (usize, usize) {
    [libc::AT_PHDR, libc::AT_PHNUM].map(auxiliary_value).into()
}

/// The first call lists the objects that the program started with. It comes before there is a
/// second thread.
pub fn executable() -> &'static Object {
    #[cold]
    fn list_permanent_objects() -> &'static Object {
        // SAFETY: the loader fills this in before it runs any of our code.
        let (first, breakpoint) = unsafe { (_r_debug.first, _r_debug.breakpoint) };
        link_map::find_headers_field(first, executables_headers());
        EDITOR.lock().follow_loader(true);
        let executable = record(&FIRST).expect("the executable is loaded");
        let symbol = |name| objects().find_map(|object| object.find(name));
        if let Some(flag) = symbol(c"__libc_single_threaded") {
            // SAFETY: it is that variable.
            unsafe { peek::use_single_threaded_flag(flag.address()) };
        }
        let find_object = symbol(c"_dl_find_object");
        FIND_OBJECT.store(find_object.map_or(0, |found| found.address()), Relaxed);
        let first_free = objects().find(|object| object.find(c"free").is_some());
        SEES_FREES.store(first_free.is_some_and(is_shim), Relaxed);
        let mut segments = objects().flat_map(Object::segments);
        let loader = segments.find(|segment| segment.contains(&breakpoint));
        let loader = loader.unwrap_or_default();
        EXTENT[0].store(loader.start, Relaxed);
        EXTENT[1].store(loader.len(), Relaxed);
        executable
    }
    record(&FIRST).unwrap_or_else(list_permanent_objects)
}

/// Every object in load order, the executable first, as of the last [`refresh`].
pub fn objects() -> impl Iterator<Item = &'static Object> + Clone {
    let executable = executable();
    std::iter::once(executable).chain(executable.successors())
}

/// Takes in the objects that have come and gone, and returns a number that grows with each. The
/// list stays as it is in a check, and in a signal handler that interrupted one of the shim's locks.
pub fn refresh() -> usize {
    executable();
    if lock::may_record() && tls::CHECK.get() == 0 {
        EDITOR.lock().follow_loader(false);
    }
    CHANGES.load(Acquire)
}

/// The loader is about to free `block`, which may be a `link_map`.
pub fn forget(block: usize) {
    if lock::may_lock() {
        let _editor = EDITOR.lock();
        let mut links = objects().map(|object| &object.next);
        let leads_to_it = |link: &&_| record(link).is_some_and(|next| next.link_map == block);
        links.find(leads_to_it).map(unlink_next);
    }
}

/// A reader that is at the record can still go on from it.
fn unlink_next(link: &AtomicPtr<Object>) {
    if let Some(gone) = record(link) {
        gone.is_loaded.store(false, Release);
        link.store(gone.next.load(Relaxed), Release);
        CHANGES.fetch_add(1, Release);
    }
}

impl Editor {
    /// The loader adds objects at the end of its list, so one pass over both lists will do.
    fn follow_loader(&mut self, is_start_up: bool) {
        // SAFETY: the loader fills this in before it runs any of our code.
        let (mut link, mut link_map) = (&FIRST, unsafe { _r_debug.first });
        while link_map != 0 {
            let is_permanent = |known: &Object| known.is_permanent && known.link_map == link_map;
            let is_safe =
                is_start_up || SEES_FREES.load(Relaxed) || record(link).is_some_and(is_permanent);
            let head = match is_safe {
                // SAFETY: the record is in the loader's list, and cannot be freed meanwhile.
                true => Some(unsafe { (link_map as *const Head).read_volatile() }),
                false => peek::value(link_map),
            };
            let Some(head) = head else { return };
            let identity = (link_map, head.bias, head.dynamic);
            let is_other = |known: &Object| (known.link_map, known.bias, known.dynamic) != identity;
            while record(link).is_some_and(is_other) {
                unlink_next(link);
            }
            if record(link).is_none() {
                let listing = Listing {
                    link_map,
                    head,
                    number: CHANGES.load(Relaxed) + 1,
                    is_permanent: is_start_up,
                };
                self.append(link, &listing);
            }
            link = record(link).map_or(link, |object| &object.next);
            link_map = head.next;
        }
        while record(link).is_some() {
            unlink_next(link);
        }
    }

    #[cold]
    #[inline(never)]
    fn append(&mut self, link: &AtomicPtr<Object>, listing: &Listing) {
        let from_loader = || link_map::headers(|field| peek::value(listing.link_map + field));
        let places: [&dyn Fn() -> Option<(usize, usize)>; 4] = [
            &from_loader,
            &|| Some(executables_headers()),
            &|| elf::headers_of_file(listing.head.bias),
            &|| elf::headers_of_file(auxiliary_value(libc::AT_SYSINFO_EHDR)),
        ];
        let mut keep = |words: Vec<usize>| {
            let known = self.copies.get(words.as_slice()).copied();
            let copy = known.unwrap_or_else(|| words.leak());
            self.copies.insert(copy);
            copy
        };
        let places = places.into_iter().filter_map(|place| place());
        if let Some(object) = listing.describe(places, &mut keep) {
            link.store(Box::into_raw(Box::new(object)), Release);
            CHANGES.fetch_add(1, Release);
        }
    }
}

/// Whether the loader itself says that no object has `address`, as is so for generated code.
fn is_in_no_object(address: usize) -> bool {
    type FindObject = unsafe extern "C" fn(usize, *mut [usize; 32]) -> c_int;
    let mut answer = std::mem::MaybeUninit::uninit();
    // SAFETY: the word is zero or that function, and its answer has 12 words.
    unsafe {
        let find = std::mem::transmute::<usize, Option<FindObject>>(FIND_OBJECT.load(Relaxed));
        find.is_some_and(|find| find(address, answer.as_mut_ptr()) != 0)
    }
}

/// The object that `address` lies in.
pub fn locate(address: usize) -> Option<&'static Object> {
    static RECENT: [AtomicPtr<Object>; 256] = [const { AtomicPtr::new(null_mut()) }; 256];
    let recent = &RECENT[(address >> 16) % RECENT.len()];
    let is_it = |object: &&Object| object.contains(address) && object.is_loaded();
    let is_certain = |object: &&Object| object.is_permanent || SEES_FREES.load(Relaxed);
    if let Some(object) = record(recent).filter(is_it).filter(is_certain) {
        return Some(object);
    }
    if is_in_no_object(address) {
        return None;
    }
    let object = objects().find(is_it).filter(is_certain).or_else(|| {
        refresh();
        objects().find(is_it)
    })?;
    recent.store(ptr::from_ref(object).cast_mut(), Release);
    Some(object)
}

/// Whether `address` lies in the loader's own code.
#[inline(always)]
pub fn contains(address: usize) -> bool {
    address.wrapping_sub(EXTENT[0].load(Relaxed)) < EXTENT[1].load(Relaxed)
}

pub fn is_shim(object: &Object) -> bool {
    object.dynamic == &raw const _DYNAMIC as usize
}

/// The shim's own object.
pub fn shim() -> &'static Object {
    let shim = objects().find(|object| is_shim(object));
    shim.expect("the shim is loaded")
}

pub fn shim_span() -> Span {
    shim().span.clone()
}

/// The executable may have its own copy of one of libc's variables, which libc then uses.
pub(super) fn variable(name: &std::ffi::CStr) -> Option<elf::Definition> {
    objects().find_map(|object| object.find(name))
}
