//! Stores Python stacks, as a tree of frames that never move or change. Adding one may run inside
//! malloc, and reading may run anywhere.

use super::interpreter::Interpreter;
use super::objects::Objects;
use crate::sys::lock::{self, Lock, RawLock};
use crate::sys::memory::Memory;
use crate::unwind::depot::{self, Node};
use leakshim_schema::python::{IMPORTLIB, is_generated, is_installed};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Once a function has so many contexts, its recursion is folded. After the second number, all its
/// callers but the user's innermost are left out.
const SHARES: [usize; 2] = [1 << 10, 1 << 14];
const MOST_CONTEXTS: usize = 1 << 20;

/// All the code objects with one file and name.
pub struct Function {
    pub file: &'static str,
    pub name: &'static str,
    is_installed: bool,
    is_importlib: bool,
    contexts: AtomicUsize,
}

impl Function {
    fn is_users(&self, caller: Option<&Context>) -> bool {
        !self.is_installed && (caller.is_none() || !is_generated(self.file))
    }
}

/// A Python frame and its callers.
pub struct Context {
    pub caller: Option<&'static Self>,
    pub function: &'static Function,
    pub line: u32,
    /// The evaluator was called from native code to run this frame.
    pub is_entry: bool,
    /// It runs while a module is imported.
    pub is_importing: bool,
    /// The innermost line that is neither the standard library's nor an installed package's.
    users_line: Option<(&'static Function, u32)>,
}

/// Stands for the frames of any import, up to the first that is the user's.
pub static LIBRARY_IMPORT: Context = Context {
    caller: None,
    function: &ANY_IMPORT,
    line: 0,
    is_entry: true,
    is_importing: true,
    users_line: None,
};
static ANY_IMPORT: Function = Function {
    file: IMPORTLIB,
    name: "<import>",
    is_installed: true,
    is_importlib: true,
    contexts: AtomicUsize::new(0),
};

impl Context {
    /// The innermost first.
    pub fn frames(&'static self) -> impl Iterator<Item = &'static Self> {
        std::iter::successors(Some(self), |frame| frame.caller)
    }

    /// None of the user's code has a part in it.
    #[inline(always)]
    pub fn is_library_import(&self) -> bool {
        ptr::eq(self, &LIBRARY_IMPORT)
    }

    pub fn is_in_thread(&'static self) -> bool {
        let outermost = self.frames().last().unwrap_or(self).function;
        outermost.name == "_bootstrap" && outermost.file.ends_with("/threading.py")
    }

    /// The site that has these frames and the native ones of `native`.
    #[inline(always)]
    pub fn join(&'static self, native: &'static Node) -> &'static Node {
        depot::join(native, ptr::from_ref(self).addr()).unwrap_or_else(|| {
            note_loss();
            native
        })
    }

    /// The context whose address the depot has stored.
    pub fn of(node: &Node) -> Option<&'static Self> {
        // SAFETY: the only addresses that are joined to a stack are those of contexts, which last.
        unsafe { (node.context()? as *const Self).as_ref() }
    }

    fn line_key(line: Option<(&Function, u32)>) -> Option<(*const Function, u32)> {
        line.map(|(function, line)| (ptr::from_ref(function), line))
    }
}

/// What a frame has that tells its line.
#[derive(Clone, Copy, Eq, PartialEq)]
#[repr(C)]
pub struct RawFrame {
    /// The code object's address, plus one if the evaluator was entered for this frame.
    pub code: usize,
    pub position: usize,
}

impl RawFrame {
    /// Both fields in one word, for a hash.
    #[inline(always)]
    pub fn word(self) -> usize {
        self.code.rotate_left(29) ^ self.position
    }
}

struct Code {
    function: &'static Function,
    /// By position. Decoding a line table takes long.
    lines: FxHashMap<usize, i32>,
}

struct Store {
    /// By address, for as long as the object lives.
    codes: FxHashMap<usize, Code>,
    functions: FxHashMap<(&'static str, &'static str), &'static Function>,
    /// By caller, function, line and whether it is an entry.
    contexts: FxHashMap<(usize, usize, u32, bool), &'static Context>,
}

static STORE: Lock<Store> = Lock::new(Store {
    codes: FxHashMap::with_hasher(FxBuildHasher),
    functions: FxHashMap::with_hasher(FxBuildHasher),
    contexts: FxHashMap::with_hasher(FxBuildHasher),
});

/// How many of the code objects in the store have died.
static DEATHS: AtomicUsize = AtomicUsize::new(0);
/// The `str` that importlib's code objects share as their file.
static IMPORTLIB_FILE: AtomicUsize = AtomicUsize::new(0);
static ARE_PARTIAL: AtomicBool = AtomicBool::new(false);

pub fn lock() -> &'static RawLock {
    STORE.raw()
}

/// What was learnt of a code object's address holds only while this stays the same.
#[inline(always)]
pub fn generation() -> usize {
    DEATHS.load(Acquire)
}

#[inline(always)]
pub fn importlib_file() -> usize {
    IMPORTLIB_FILE.load(Relaxed)
}

/// The code object is about to be freed, and another may soon have its address.
pub fn forget_code(code: usize) {
    if lock::may_lock() && STORE.lock().codes.remove(&code).is_some() {
        DEATHS.fetch_add(1, Release);
    }
}

/// Some site lacks its Python frames.
#[cold]
fn note_loss() {
    ARE_PARTIAL.store(true, Relaxed);
}

/// For a check.
pub fn note() -> Option<String> {
    let note = "there was no room for every Python stack, so some stacks lack Python frames";
    ARE_PARTIAL.load(Relaxed).then(|| note.into())
}

/// What a live code object leads to.
struct LiveObjects;

impl Memory for LiveObjects {
    fn read(&self, address: usize, words: &mut [usize]) -> usize {
        // SAFETY: only a running frame's code, its strings and their types are read, and a frame
        // keeps all of those alive.
        unsafe {
            ptr::copy_nonoverlapping(address as *const usize, words.as_mut_ptr(), words.len())
        };
        words.len()
    }
}

/// The context of `frame` under `caller`. A frame that stands for no line leaves `caller` as it is.
///
/// # Safety
/// The frame must be one of the calling thread's own.
#[inline(never)]
pub unsafe fn push(
    interpreter: &'static Interpreter,
    caller: Option<&'static Context>,
    frame: RawFrame,
) -> Option<&'static Context> {
    let (address, is_entry) = (frame.code & !1, frame.code & 1 != 0);
    let objects = Objects {
        memory: &LiveObjects,
        interpreter,
    };
    if !matches!(objects.memory.words(address), Some([count, it]) if count != 0 && it == interpreter.code_type)
    {
        return caller;
    }
    let store = &mut *STORE.lock();
    let code = store.codes.entry(address).or_insert_with(|| Code {
        function: function_of(address, objects, &mut store.functions),
        lines: FxHashMap::default(),
    });
    let is_library_import =
        caller.is_some_and(Context::is_library_import) && !code.function.is_users(caller);
    if is_library_import || code.function.is_importlib {
        return Some(&LIBRARY_IMPORT);
    }
    let line = *code.lines.entry(frame.position).or_insert_with(|| {
        let offset = interpreter
            .layout
            .instruction_offset(address, frame.position);
        // SAFETY: the code is alive, and the function only reads its line table.
        let line_at = |offset: i32| unsafe { interpreter.line_at.call([address, offset as usize]) };
        match line_at(offset) as i32 {
            // Since 3.13 a frame of the interpreter's own lies under `__init__`.
            ..0 if code.function.file == code.function.name => -1,
            // An instruction that the compiler added gets the function's first line.
            ..0 => line_at(-1) as i32,
            line => line,
        }
    });
    let function = code.function;
    u32::try_from(line).map_or(caller, |line| store.add(caller, function, line, is_entry))
}

fn function_of(
    code: usize,
    objects: Objects<'_>,
    known: &mut FxHashMap<(&'static str, &'static str), &'static Function>,
) -> &'static Function {
    let layout = &objects.interpreter.layout;
    let strings = [layout.code_file, layout.code_name];
    let strings = strings.map(|offset| objects.memory.word(code + offset).unwrap_or(0));
    let [file, name] = strings.map(|string| objects.text(string).unwrap_or_default());
    // The first is the interpreter's own copy, which lasts.
    if file == IMPORTLIB && importlib_file() == 0 {
        IMPORTLIB_FILE.store(strings[0], Relaxed);
    }
    let borrowed: &FxHashMap<(&str, &str), &'static Function> = known;
    if let Some(&function) = borrowed.get(&(&*file, &*name)) {
        return function;
    }
    let function = Box::leak(Box::new(Function {
        is_installed: is_installed(&file),
        is_importlib: file == IMPORTLIB,
        file: file.leak(),
        name: name.leak(),
        contexts: AtomicUsize::new(0),
    }));
    known.insert((function.file, function.name), function);
    function
}

impl Store {
    fn add(
        &mut self,
        mut caller: Option<&'static Context>,
        function: &'static Function,
        line: u32,
        is_entry: bool,
    ) -> Option<&'static Context> {
        let key = |caller: Option<&Context>| {
            let caller = caller.map_or(0, |caller| ptr::from_ref(caller).addr());
            (caller, ptr::from_ref(function).addr(), line, is_entry)
        };
        if let Some(&known) = self.contexts.get(&key(caller)) {
            return Some(known);
        }
        let users_line = match function.is_users(caller) {
            true => Some((function, line)),
            false => caller.and_then(|caller| caller.users_line),
        };
        let is_importing = caller.is_some_and(|it| it.is_importing);
        let share = function.contexts.load(Relaxed);
        let mut callers = caller.into_iter().flat_map(Context::frames);
        if share >= SHARES[0] {
            // Calls that branch recursively would have as many contexts as there are calls.
            let is_same = |outer: &&Context| {
                ptr::eq(outer.function, function)
                    && outer.line == line
                    && Context::line_key(outer.users_line) == Context::line_key(users_line)
            };
            if let Some(outer) = callers.find(is_same) {
                return Some(outer);
            }
        }
        if share >= SHARES[1] && !is_importing && caller.is_some_and(|it| it.caller.is_some()) {
            let kept = caller.and_then(|caller| caller.users_line);
            caller = kept.and_then(|(function, line)| self.add(None, function, line, true));
        }
        if self.contexts.len() >= MOST_CONTEXTS {
            note_loss();
            return caller;
        }
        Some(*self.contexts.entry(key(caller)).or_insert_with(|| {
            function.contexts.store(share + 1, Relaxed);
            Box::leak(Box::new(Context {
                caller,
                function,
                line,
                is_entry,
                is_importing,
                users_line,
            }))
        }))
    }
}
