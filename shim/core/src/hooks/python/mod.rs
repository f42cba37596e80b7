//! Attaches to the process's Python interpreter, before that starts. Runs in the constructor.

mod allocator;
mod events;
mod types;

use crate::python::interpreter;

pub fn start() {
    if interpreter::find().is_some() {
        types::start();
        allocator::start();
    }
}
