//! Wraps the destructors of a few built-in types. The wrappers run with the GIL.
//!
//! Python keeps dead lists, tuples, dictionaries and floats on free lists. A new object that reuses
//! one never passes the allocator, and would be blamed on the line that made the first. Only objects
//! of exactly those types are kept. So a dying one is given a copy of its type, and is then freed as
//! an instance of a subclass would be.

use super::{allocator, events};
use crate::python::context;
use crate::python::interpreter::{Function, address_of};
use crate::python::layout::{LENGTH, TYPE, TYPE_DEALLOC, TYPE_FREE, TYPE_SIZE};
use crate::sys::WORD;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

const RECYCLED: [&CStr; 4] = [
    c"PyTuple_Type",
    c"PyList_Type",
    c"PyDict_Type",
    c"PyFloat_Type",
];
const TUPLE: usize = 0;

struct Wrapped {
    original: AtomicUsize,
    /// With room for the fields of later versions, which stay zero.
    copy: [AtomicUsize; 64],
}

static WRAPPED: [Wrapped; RECYCLED.len()] = [const {
    Wrapped {
        original: AtomicUsize::new(0),
        copy: [const { AtomicUsize::new(0) }; _],
    }
}; _];
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static CODE_DESTRUCTOR: AtomicUsize = AtomicUsize::new(0);

fn field(object: usize, offset: usize) -> *mut usize {
    (object + offset) as *mut usize
}

pub fn start() {
    let wrappers = [destroy::<0>, destroy::<1>, destroy::<2>, destroy::<3>];
    // SAFETY: these are static types, which the interpreter has yet to use and itself writes to.
    unsafe {
        if let Some(code) = address_of(c"PyCode_Type") {
            let original = field(code, TYPE_DEALLOC).replace(destroy_code as *const () as usize);
            CODE_DESTRUCTOR.store(original, Relaxed);
        }
        for ((name, wrapped), wrapper) in RECYCLED.into_iter().zip(&WRAPPED).zip(wrappers) {
            let Some((of_type, free)) = address_of(name).zip(address_of(c"PyObject_Free")) else {
                continue;
            };
            for (word, offset) in wrapped.copy.iter().zip((0..TYPE_SIZE).step_by(WORD)) {
                word.store(*field(of_type, offset), Relaxed);
            }
            // `float` has yet to inherit this.
            let _ = wrapped.copy[TYPE_FREE / WORD].compare_exchange(0, free, Relaxed, Relaxed);
            wrapped.original.store(of_type, Relaxed);
            *field(of_type, TYPE_DEALLOC) = wrapper as usize;
        }
    }
}

unsafe extern "C" fn destroy_code(code: usize) {
    context::forget_code(code);
    // SAFETY: the interpreter's own call.
    unsafe { Function(CODE_DESTRUCTOR.load(Relaxed)).call([code]) };
}

/// The first object dies early in the interpreter's start: after it has read its settings, and before
/// it runs any code.
#[cold]
fn after_first_death() {
    HAS_STARTED.store(true, Relaxed);
    allocator::restore();
    events::start();
}

unsafe extern "C" fn destroy<const INDEX: usize>(object: usize) {
    if !HAS_STARTED.load(Relaxed) {
        after_first_death();
    }
    let Wrapped { original, copy } = &WRAPPED[INDEX];
    let destructor = copy[TYPE_DEALLOC / WORD].load(Relaxed);
    // SAFETY: the interpreter's own call. Nothing refers to the object any more.
    unsafe {
        let of_type = field(object, TYPE);
        if *of_type != original.load(Relaxed) {
            // The guard against deep recursion works only in a type's own destructor.
            if *field(*of_type, TYPE_DEALLOC) == destroy::<INDEX> as *const () as usize {
                *field(*of_type, TYPE_DEALLOC) = destructor;
            }
        } else if INDEX != TUPLE || *field(object, LENGTH) != 0 {
            *of_type = copy.as_ptr().addr();
        }
        Function(destructor).call([object]);
    }
}
