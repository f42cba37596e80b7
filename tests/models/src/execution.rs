//! The state of one of loom's executions.
//!
//! The shim's atomics are statics, or zeroes in a mapping, and loom's must be made inside an execution.
//! So each execution starts with a stock of cells, and an atomic takes one by its address.

use loom::sync::atomic::AtomicU64;
use std::any::type_name;
use std::cell::RefCell;
use std::env;
use std::ops::Range;
use std::process::Command;
use std::rc::Rc;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{self, Relaxed};

const CELLS: usize = 32;
const WEAKENED: &str = "RELAX_ALL_ORDERINGS";
static IS_WEAKENED: LazyLock<bool> = LazyLock::new(|| env::var_os(WEAKENED).is_some());

#[derive(Default)]
struct Execution {
    cells: Vec<Rc<AtomicU64>>,
    /// The address of each cell that has been taken.
    addresses: Vec<usize>,
    mappings: Vec<Range<usize>>,
    threads: usize,
}

thread_local! {
    /// All of a model's threads take turns on the test's own.
    static EXECUTION: RefCell<Execution> = RefCell::default();
}

/// Runs `model` in every order of its threads that has up to three preemptions, with every value
/// that each load may see.
pub fn explore(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(3), 10_000);
    builder.check(move || {
        let cells = Vec::from_iter((0..CELLS).map(|_| Rc::new(AtomicU64::new(0))));
        let fresh = Execution {
            cells,
            ..Execution::default()
        };
        for mapping in EXECUTION.replace(fresh).mappings {
            // SAFETY: the execution that mapped it is over.
            unsafe { libc::munmap(mapping.start as _, mapping.len()) };
        }
        model();
    });
}

/// The same, and then the model must fail with all orderings relaxed, which shows that it tests them.
/// That can crash, so the test that `model` is written in runs again in a process of its own.
pub fn check<Model: Fn() + Send + Sync + 'static>(model: Model) {
    explore(model);
    if !*IS_WEAKENED {
        let test = type_name::<Model>().split("::").nth(1).unwrap();
        let mut again = Command::new(env::current_exe().unwrap());
        let ending = again.args(["--exact", test]).env(WEAKENED, "1").output();
        let passes = ending.unwrap().status.success();
        assert!(!passes, "the model passes with no ordering");
    }
}

pub fn in_effect(ordering: Ordering) -> Ordering {
    if *IS_WEAKENED { Relaxed } else { ordering }
}

/// The cell that has the difference between an atomic's value and its first one.
pub fn cell_at(address: usize) -> Rc<AtomicU64> {
    EXECUTION.with_borrow_mut(|execution| {
        let known = execution.addresses.iter().position(|&it| it == address);
        let index = known.unwrap_or_else(|| {
            execution.addresses.push(address);
            execution.addresses.len() - 1
        });
        execution.cells[index].clone()
    })
}

pub fn atomics_in(span: &Range<usize>) -> Vec<usize> {
    let mut addresses = EXECUTION.with_borrow(|execution| execution.addresses.clone());
    addresses.retain(|address| span.contains(address));
    addresses
}

pub fn note_mapping(span: Range<usize>) {
    EXECUTION.with_borrow_mut(|execution| execution.mappings.push(span));
}

pub fn next_thread_number() -> usize {
    EXECUTION.with_borrow_mut(|execution| {
        execution.threads += 1;
        execution.threads
    })
}

/// Plain memory. loom fails the model if two threads use it with no ordering between them.
pub struct Data(loom::cell::Cell<usize>);

// SAFETY: loom runs one thread at a time, and reports what would be a race.
unsafe impl Sync for Data {}

impl Data {
    pub fn new() -> &'static Self {
        Box::leak(Box::new(Self(loom::cell::Cell::new(0))))
    }

    pub fn get(&self) -> usize {
        self.0.get()
    }

    pub fn add_one(&self) {
        self.0.set(self.0.get() + 1);
    }
}
