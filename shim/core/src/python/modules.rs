//! Finds the variables of the Python modules that are loaded. Safe code; runs in a check, but for
//! [`remember`].
#![forbid(unsafe_code)]

use super::objects::Objects;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The address of `sys.modules`.
static MODULES: AtomicUsize = AtomicUsize::new(0);

pub fn remember(dictionary: usize) {
    MODULES.store(dictionary, Relaxed);
}

/// Each module's name, and where it keeps the values of its variables. The latest comes first, but
/// for `__main__`: of two names for one object, the user is more likely to know that one.
pub fn variables(objects: Objects<'_>) -> Vec<(String, Vec<usize>)> {
    if objects.interpreter.is_finalizing() {
        return Vec::new();
    }
    let modules = objects
        .value_slots(MODULES.load(Relaxed))
        .filter_map(|slot| {
            let globals = objects.globals(objects.memory.word(slot)?)?;
            Some((
                objects.key_of(slot)?,
                objects.value_slots(globals).collect(),
            ))
        });
    let mut modules = Vec::from_iter(modules);
    modules.reverse();
    modules.sort_by_key(|(name, _)| name != "__main__");
    modules
}
