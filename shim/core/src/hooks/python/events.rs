//! Follows the interpreter's life through an audit hook and an `atexit` function. Both run with the
//! GIL, at points where any Python code could.

use crate::lifecycle::python;
use crate::python::interpreter::{self, Function, address_of, call, text};
use crate::python::modules;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static IS_REGISTERED: AtomicBool = AtomicBool::new(false);

/// Must come after the interpreter has chosen its allocator, with which it later frees the hook's entry.
pub fn start() {
    // SAFETY: hooks may be added at any time, and ours takes no data.
    Function::named(c"PySys_AddAuditHook")
        .map(|add| unsafe { add.call([audit as *const () as usize, 0]) });
}

unsafe extern "C" fn audit(event: *const c_char, _: usize, _: usize) -> c_int {
    // SAFETY: an event's name is a string.
    let event = unsafe { CStr::from_ptr(event) }.to_bytes();
    let is_run = event.starts_with(b"cpython.run_");
    if !IS_REGISTERED.load(Relaxed)
        && (is_run || matches!(event, b"import" | b"exec"))
        && interpreter::get().is_some_and(|it| it.is_initialized())
    {
        IS_REGISTERED.store(true, Relaxed);
        // SAFETY: the interpreter is running, and has called us with the GIL.
        unsafe { register() };
    }
    if event == b"import" {
        // SAFETY: the interpreter has called us with the GIL, and has set aside any exception.
        unsafe { crate::hooks::cupy::before_import() };
    }
    if is_run {
        python::begin_script();
    }
    if event == b"cpython._PySys_ClearAuditHooks" {
        interpreter::note_end();
    }
    0
}

/// `PyMethodDef`.
#[repr(C)]
struct Method {
    name: &'static u8,
    function: unsafe extern "C" fn(usize, usize) -> usize,
    flags: c_int,
    documentation: usize,
}

/// Being the first to be registered, our function runs last, just before the teardown.
///
/// # Safety
/// The thread must hold the GIL.
unsafe fn register() -> Option<()> {
    const NO_ARGUMENTS: c_int = 4;
    static METHOD: Method = Method {
        name: &b"leakshim\0"[0],
        function: at_exit,
        flags: NO_ARGUMENTS,
        documentation: 0,
    };
    // SAFETY: the caller's promise, and each call is as the C API documents it.
    unsafe {
        let loaded = call(c"PyImport_GetModuleDict", [])?;
        modules::remember(loaded);
        let entry = [loaded, text(c"atexit")];
        let was_loaded = call(c"PyDict_GetItemString", entry).is_some();
        let module = call(c"PyImport_ImportModule", [text(c"atexit")]);
        let function = call(c"PyCFunction_NewEx", [(&raw const METHOD).addr(), 0, 0]);
        let result = module.zip(function).and_then(|(module, function)| {
            let arguments = [module, text(c"register"), text(c"O"), function];
            call(c"PyObject_CallMethod", arguments)
        });
        // The program should not see a module that it did not import. In 3.9 the module itself has
        // the list of functions.
        if result.is_some() && !was_loaded && interpreter::get()?.layout.minor >= 10 {
            call(c"PyDict_DelItemString", entry);
        }
        call(c"PyErr_Clear", []);
        for object in [result, function, module].into_iter().flatten() {
            call(c"Py_DecRef", [object]);
        }
    }
    Some(())
}

unsafe extern "C" fn at_exit(_: usize, _: usize) -> usize {
    // SAFETY: the interpreter has called us with the GIL.
    let globals = Function::named(c"PyEval_GetGlobals").map_or(0, |get| unsafe { get.call([]) });
    match globals {
        0 => python::before_teardown(),
        // Python code has called `atexit._run_exitfuncs`, and may go on.
        _ => IS_REGISTERED.store(false, Relaxed),
    }
    let none = address_of(c"_Py_NoneStruct").unwrap_or(0);
    // SAFETY: the caller takes a reference to the result.
    Function::named(c"Py_IncRef").map(|add| unsafe { add.call([none]) });
    none
}
