//! Finds the process's interpreter, by its exports. [`find`] runs in the constructor, and the rest may
//! run anywhere.

use super::layout::{self, Layout};
use crate::config;
use crate::glibc::loader;
use crate::sys::elf::Object;
use crate::sys::{Span, peek};
use crate::unwind::modules::{self, Module};
use leakshim_schema::python::NOTE_START;
use once_cell::race::OnceBox;
use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// One of the interpreter's functions.
#[derive(Clone, Copy)]
pub struct Function(pub usize);

impl Function {
    pub fn named(name: &CStr) -> Option<Self> {
        address_of(name).map(Self)
    }

    /// # Safety
    /// The arguments must be valid for the function, whose own must be integers or pointers.
    #[inline(always)]
    pub unsafe fn call<const N: usize>(self, given: [usize; N]) -> usize {
        type Any = unsafe extern "C" fn(usize, ...) -> usize;
        let mut all = [0; 4];
        all[..N].copy_from_slice(&given);
        let [a, b, c, d] = all;
        // SAFETY: the caller's promise; the calling convention ignores surplus registers.
        unsafe { std::mem::transmute::<usize, Any>(self.0)(a, b, c, d) }
    }
}

/// A C string as an argument.
pub fn text(text: &CStr) -> usize {
    text.as_ptr().addr()
}

/// Calls the C API by name. `None` for a null result.
///
/// # Safety
/// The thread must hold the GIL, and the arguments must be as the C API documents them.
pub unsafe fn call<const N: usize>(name: &CStr, arguments: [usize; N]) -> Option<usize> {
    // SAFETY: the caller's promise.
    Some(unsafe { Function::named(name)?.call(arguments) }).filter(|&result| result != 0)
}

pub struct Interpreter {
    pub layout: Layout,
    pub module: &'static Module,
    launcher: Option<&'static Module>,
    /// The code of `_PyEval_EvalFrameDefault`.
    pub evaluator: Span,
    pub type_type: usize,
    pub code_type: usize,
    pub frame_type: usize,
    pub int_type: usize,
    /// `weakref.ref`, and the two kinds of proxy.
    pub weak_types: [usize; 3],
    pub thread_state: Function,
    /// That of the thread which holds the GIL. It is quicker to get.
    pub running_state: Function,
    pub line_at: Function,
    is_initialized: Function,
    is_finalizing: Function,
}

static INTERPRETER: OnceBox<Interpreter> = OnceBox::new();

/// `None` in a program that is checked as a C program.
#[inline(always)]
pub fn get() -> Option<&'static Interpreter> {
    INTERPRETER.get()
}

/// The definition that the program's own references are bound to.
pub fn address_of(name: &CStr) -> Option<usize> {
    let found = loader::objects().find_map(|object| object.find(name));
    found.map(|definition| definition.address())
}

fn provider() -> Option<&'static Object> {
    loader::objects().find(|object| object.is_loaded() && object.find(c"Py_GetVersion").is_some())
}

/// Whether the process is `python` itself, and not a program that embeds it.
pub fn is_the_program() -> bool {
    let path = &modules::note(loader::executable()).path;
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    name.windows(6).any(|part| part == b"python")
}

/// The minor version in a text such as `3.12.1 (main, ...)`, if it is that of a release of Python 3.
/// Alphas and betas change their layout from one to the next.
fn minor_version(text: &str) -> Option<u32> {
    let (minor, rest) = text.strip_prefix("3.")?.split_once('.')?;
    let is_early = rest.split(' ').next()?.contains(['a', 'b']);
    minor.parse().ok().filter(|_| !is_early)
}

/// The error says what kind of interpreter it is.
fn examine(object: &'static Object) -> Result<Interpreter, String> {
    let unusual = || String::from("an unusual build");
    let function = |name| Function::named(name).ok_or_else(unusual);
    let address = |name| address_of(name).ok_or_else(unusual);
    // SAFETY: the function may be called before the interpreter starts, and returns a string.
    let version = unsafe { CStr::from_ptr(function(c"Py_GetVersion")?.call([]) as _) };
    let version = version.to_string_lossy();
    let layout = minor_version(&version).and_then(Layout::of);
    let number = version.split(' ').next().unwrap_or_default();
    let layout = layout.ok_or_else(|| format!("version {number}"))?;
    if address_of(c"_Py_DecRefShared").is_some() {
        return Err("a free-threaded build".into());
    }
    // Builds that trace references have a longer header on every object.
    let code_type = address(c"PyCode_Type")?;
    let name = peek::value(code_type + layout::TYPE_NAME).and_then(|at| peek::string(at, 8));
    if name.as_deref() != Some(b"code") {
        return Err(unusual());
    }
    // The program's own blocks would be taken for the interpreter's.
    if std::ptr::eq(object, loader::executable()) && !is_the_program() {
        return Err("linked statically into another program".into());
    }
    let evaluator = object.find(c"_PyEval_EvalFrameDefault");
    Ok(Interpreter {
        layout,
        module: modules::note(object),
        launcher: is_the_program().then(|| modules::note(loader::executable())),
        evaluator: evaluator.ok_or_else(unusual)?.span(),
        type_type: address(c"PyType_Type")?,
        code_type,
        frame_type: address(c"PyFrame_Type")?,
        int_type: address(c"PyLong_Type")?,
        weak_types: [
            address(c"_PyWeakref_RefType")?,
            address(c"_PyWeakref_ProxyType")?,
            address(c"_PyWeakref_CallableProxyType")?,
        ],
        thread_state: function(c"PyGILState_GetThisThreadState")?,
        running_state: function(c"PyThreadState_GetUnchecked")
            .or_else(|_| function(c"_PyThreadState_UncheckedGet"))?,
        line_at: function(c"PyCode_Addr2Line")?,
        is_initialized: function(c"Py_IsInitialized")?,
        is_finalizing: function(c"Py_IsFinalizing").or_else(|_| function(c"_Py_IsFinalizing"))?,
    })
}

static UNKNOWN_KIND: OnceBox<String> = OnceBox::new();
static HAS_ENDED: AtomicBool = AtomicBool::new(false);
static HAS_RESTARTED: AtomicBool = AtomicBool::new(false);
static HAS_OTHER_ALLOCATOR: AtomicBool = AtomicBool::new(false);

/// Looks for an interpreter among the modules that the program starts with.
pub fn find() -> Option<&'static Interpreter> {
    config::get().python.then_some(())?;
    match examine(provider()?) {
        Ok(interpreter) => _ = INTERPRETER.set(Box::new(interpreter)),
        Err(kind) => _ = UNKNOWN_KIND.set(Box::new(kind)),
    }
    get()
}

/// Small objects come from an allocator that the shim cannot see into.
pub fn note_other_allocator() {
    HAS_OTHER_ALLOCATOR.store(true, Relaxed);
}

/// For a check.
pub fn note() -> Option<String> {
    let rest = if HAS_OTHER_ALLOCATOR.load(Relaxed) {
        "has an allocator that leakshim cannot replace, so lost objects of up to 512 bytes are \
         missed. PYTHONMALLOC=malloc shows them"
            .into()
    } else if HAS_RESTARTED.load(Relaxed) {
        "was started again after Py_Finalize, and objects that were lost since are missed".into()
    } else {
        (config::get().python && get().is_none()).then(provider)??;
        let kind = UNKNOWN_KIND.get();
        let kind = kind.map_or("loaded after the program started", String::as_str);
        let (first, last) = layout::VERSIONS.into_inner();
        format!(
            "is {kind}, so it was checked as a C program: there are no Python frames, and lost \
             objects are missed. leakshim knows the usual builds of 3.{first} to 3.{last}"
        )
    };
    Some(format!("{NOTE_START}{rest}"))
}

/// The teardown is past the point of no return.
pub fn note_end() {
    HAS_ENDED.store(true, Relaxed);
}

impl Interpreter {
    /// Whether the module is the interpreter, the `python` that only calls it, or one of the standard
    /// library's extensions.
    pub fn owns(&self, module: &Module) -> bool {
        let is_it = |other: &Module| std::ptr::eq(module, other);
        let mut folders = module.path.split(|&byte| byte == b'/');
        is_it(self.module)
            || self.launcher.is_some_and(is_it)
            || folders.any(|it| it == b"lib-dynload")
    }

    pub fn is_initialized(&self) -> bool {
        // SAFETY: the function only reads a flag.
        let is_initialized = unsafe { self.is_initialized.call([]) as i32 != 0 };
        if is_initialized && HAS_ENDED.load(Relaxed) {
            HAS_RESTARTED.store(true, Relaxed);
        }
        is_initialized
    }

    /// It stays so once the teardown is over.
    #[inline(always)]
    pub fn is_finalizing(&self) -> bool {
        // SAFETY: the function only reads a flag.
        unsafe { self.is_finalizing.call([]) as i32 != 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::minor_version;

    #[test]
    fn only_releases_of_python_3_have_a_version() {
        assert_eq!(minor_version("3.12.1 (main, Jan 8 2024) [GCC]"), Some(12));
        assert_eq!(minor_version("3.14.0rc2 | packaged by a team"), Some(14));
        assert_eq!(minor_version("3.9.2+ (default)"), Some(9));
        assert_eq!(minor_version("3.14.0b1 (main)"), None);
        assert_eq!(minor_version("2.7.18 (default)"), None);
    }
}
