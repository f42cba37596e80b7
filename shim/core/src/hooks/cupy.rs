//! Runs `cupy_hook.py` in a program that imports CuPy. Runs in the interpreter's audit hook, with
//! the GIL, at a point where any Python code could.

use crate::python::interpreter::{self, call, text};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

const SOURCE: &str = concat!(include_str!("cupy_hook.py"), "\0");
/// `Py_file_input`.
const STATEMENTS: usize = 257;

/// A module is about to be imported. There is no event for the end of an import, but `cupy` imports
/// many more after it has got `ndarray`, by when its pools are ready and still empty.
///
/// # Safety
/// The thread must hold the GIL, with no exception pending.
pub unsafe fn before_import() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if HAS_RUN.load(Relaxed) || !interpreter::get().is_some_and(|it| it.is_initialized()) {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe {
        if find_ndarray().is_some() {
            HAS_RUN.store(true, Relaxed);
            run_hook();
        }
        call(c"PyErr_Clear", []);
    }
}

/// Reads only dictionaries, since an attribute's lookup could run the program's code.
///
/// # Safety
/// As for [`before_import`]. It may leave an exception.
unsafe fn find_ndarray() -> Option<usize> {
    // SAFETY: the caller's promise, and each result is borrowed.
    unsafe {
        let modules = call(c"PySys_GetObject", [text(c"modules")])?;
        let cupy = call(c"PyDict_GetItemString", [modules, text(c"cupy")])?;
        let names = call(c"PyModule_GetDict", [cupy])?;
        call(c"PyDict_GetItemString", [names, text(c"ndarray")])
    }
}

/// # Safety
/// As for [`before_import`]. It may leave an exception.
unsafe fn run_hook() -> Option<()> {
    // SAFETY: the caller's promise, and each new reference is given back.
    unsafe {
        let (builtins, globals) = (call(c"PyEval_GetBuiltins", [])?, call(c"PyDict_New", [])?);
        call(
            c"PyDict_SetItemString",
            [globals, text(c"__builtins__"), builtins],
        );
        // The brackets tell `report-cli` that these frames are not the user's.
        let source = [SOURCE.as_ptr().addr(), text(c"<leakshim>"), STATEMENTS];
        let code = call(c"Py_CompileString", source);
        let result = code.and_then(|code| call(c"PyEval_EvalCode", [code, globals, globals]));
        for object in [result, code, Some(globals)].into_iter().flatten() {
            call(c"Py_DecRef", [object]);
        }
    }
    Some(())
}
