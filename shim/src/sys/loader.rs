//! What the dynamic loader knows: the objects, and the arguments that the process started with.
//! May run inside malloc and before libc is initialised, except where a function says otherwise.

use super::Span;
use super::arch::PAGE;
use super::elf::{self, Object};
use libc::dl_phdr_info;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[repr(C)]
struct Rendezvous {
    version: c_int,
    first: *const Object,
    breakpoint: usize,
}

/// The loader's start and length.
static EXTENT: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

unsafe extern "C" {
    static _r_debug: Rendezvous;
    static _DYNAMIC: u8;
    static __libc_stack_end: *const usize;
    static environ: *const *const c_char;
}

/// Every object in load order, the executable first. The list must not be changing: call this at
/// start-up, from inside the loader, or through [`with_objects_fixed`].
pub fn objects() -> impl Iterator<Item = &'static Object> {
    // SAFETY: the loader fills this in before it runs any of our code.
    let executable = unsafe { &*_r_debug.first };
    std::iter::once(executable).chain(executable.successors())
}

pub fn is_shim(object: &Object) -> bool {
    object.landmark() == shim_landmark()
}

pub fn shim_landmark() -> usize {
    &raw const _DYNAMIC as usize
}

/// Whether `address` lies in the loader itself.
#[inline(always)]
pub fn contains(address: usize) -> bool {
    address.wrapping_sub(EXTENT[0].load(Relaxed)) < EXTENT[1].load(Relaxed)
}

/// Shows each object to `visit` until it answers. Takes the loader's lock, so it must not be
/// called with one of ours, nor in a check.
pub fn find_header<T>(mut visit: impl FnMut(&dl_phdr_info) -> Option<T>) -> Option<T> {
    type Step<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;
    unsafe extern "C" fn forward(info: *mut dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: `step` is the closure below, and the loader passes a valid `info`.
        unsafe { (*step.cast::<Step<'_>>())(&*info).into() }
    }
    let mut answer = None;
    let mut step: Step<'_> = &mut |info| {
        answer = visit(info);
        answer.is_some()
    };
    // SAFETY: `forward` gets the pointer that it expects.
    unsafe { libc::dl_iterate_phdr(Some(forward), (&raw mut step).cast()) };
    answer
}

pub fn headers_of(info: &dl_phdr_info) -> &[libc::Elf64_Phdr] {
    // SAFETY: the loader gives the address and the count.
    unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) }
}

/// Runs `action` while no object can join or leave the list. As [`find_header`], it takes a lock.
pub fn with_objects_fixed<T>(mut action: impl FnMut() -> Option<T>) -> Option<T> {
    find_header(|_| Some(action())).flatten()
}

/// Where an object is mapped. This is `struct dl_find_object`.
#[repr(C)]
pub struct Placement {
    flags: u64,
    start: usize,
    end: usize,
    object: *const Object,
    /// Zero if it has none.
    pub eh_frame_hdr: usize,
    reserved: [usize; 7],
}

impl Placement {
    pub fn span(&self) -> Span {
        self.start..self.end
    }

    pub fn object(&self) -> &'static Object {
        // SAFETY: the loader named it, and callers ask only about code that is in use.
        unsafe { &*self.object }
    }

    pub fn headers(&self) -> &'static [libc::Elf64_Phdr] {
        let start = match self.object().path() {
            // Where the executable's segments have gaps, the placement is that of one alone.
            b"" => executable_headers() & !(PAGE - 1),
            _ => self.start,
        };
        // SAFETY: the object is in use, and `start` is where it is mapped.
        unsafe { elf::program_headers(start) }
    }
}

/// `_dl_find_object`, which takes no lock. glibc has had it since 2.35.
static FIND_OBJECT: AtomicUsize = AtomicUsize::new(0);

pub fn start() {
    let find_object = objects().find_map(|object| object.find(c"_dl_find_object"));
    FIND_OBJECT.store(find_object.map_or(0, |found| found.address()), Relaxed);
    // SAFETY: the loader fills this in before it runs any of our code.
    let loader = locate(unsafe { _r_debug.breakpoint }).map_or(0..0, |loader| loader.span());
    EXTENT[0].store(loader.start, Relaxed);
    EXTENT[1].store(loader.len(), Relaxed);
}

/// The object that `address` lies in. Before glibc 2.35 this takes the loader's lock.
pub fn locate(address: usize) -> Option<Placement> {
    type FindObject = unsafe extern "C" fn(usize, *mut Placement) -> c_int;
    // SAFETY: the word is zero or that function, and a `Placement` is integers and a raw pointer.
    unsafe {
        let mut placement = std::mem::zeroed();
        match std::mem::transmute::<usize, Option<FindObject>>(FIND_OBJECT.load(Relaxed)) {
            Some(find) => (find(address, &raw mut placement) == 0).then_some(placement),
            None => find_header(|info| place(info, address)),
        }
    }
}

/// For a check: every object that is loaded, or none where asking would take the loader's lock.
pub fn placements() -> impl Iterator<Item = Placement> {
    let objects = objects().filter(|_| locates_without_lock());
    objects.filter_map(|object| locate(object.landmark()))
}

fn place(info: &dl_phdr_info, address: usize) -> Option<Placement> {
    let segments = |kind| {
        let headers = headers_of(info).iter().filter(move |h| h.p_type == kind);
        headers.map(|header| elf::segment(header, info.dlpi_addr as usize))
    };
    segments(libc::PT_LOAD).find(|load| load.contains(&address))?;
    let dynamic = segments(libc::PT_DYNAMIC).next()?.start;
    Some(Placement {
        flags: 0,
        start: super::pages::around(segments(libc::PT_LOAD).next()?).start,
        end: segments(libc::PT_LOAD).next_back()?.end,
        object: objects().find(|object| object.landmark() == dynamic)?,
        eh_frame_hdr: segments(libc::PT_GNU_EH_FRAME)
            .next()
            .map_or(0, |hdr| hdr.start),
        reserved: [0; 7],
    })
}

/// The main thread's first stack pointer. The arguments and the environment lie above it.
pub fn main_stack_top() -> usize {
    // SAFETY: the loader sets it once, first of all.
    unsafe { __libc_stack_end as usize }
}

/// # Safety
/// `list` must be a null-terminated array of strings that nothing is changing.
unsafe fn strings(list: *const *const c_char) -> impl Iterator<Item = &'static [u8]> {
    // SAFETY: the caller's promise.
    let pointers = (0..).map(move |index| unsafe { *list.add(index) });
    let pointers = pointers.take_while(|pointer| !pointer.is_null());
    // SAFETY: the caller's promise.
    pointers.map(|pointer| unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

/// For start-up only, before the program can overwrite them.
pub fn arguments() -> impl Iterator<Item = &'static [u8]> {
    // SAFETY: the kernel puts the count and then the array at the top of the stack.
    unsafe { strings(__libc_stack_end.add(1).cast()) }
}

/// For start-up only. `getenv` does not work that early, as libc has yet to set `environ`.
pub fn variable(name: &[u8]) -> Option<&'static [u8]> {
    // SAFETY: the kernel puts the environment right after the arguments' terminator.
    let mut entries = unsafe {
        let initial = __libc_stack_end.add(*__libc_stack_end + 2).cast();
        strings(if environ.is_null() { initial } else { environ })
    };
    entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix(b"="))
}

/// The address of the executable's program headers.
fn executable_headers() -> usize {
    // SAFETY: takes a number.
    unsafe { libc::getauxval(libc::AT_PHDR) as usize }
}

/// The shim's own object. It comes before any that can be unloaded, so this may run anywhere.
pub fn shim() -> &'static Object {
    objects()
        .find(|object| is_shim(object))
        .expect("the shim is loaded")
}

pub fn shim_span() -> Span {
    locate(shim_landmark()).map_or(0..0, |shim| shim.span())
}

/// Whether [`locate`] may be called with threads stopped.
pub fn locates_without_lock() -> bool {
    FIND_OBJECT.load(Relaxed) != 0
}
