//! Tells the user's own frames from those of allocators, runtimes and installed libraries.
//!
//! The answer must not depend on where the checkout is or on which debug packages are installed,
//! since baselines rest on it.

use super::symbol::Author;
use super::{Frame, Object, Stack, names};
use leakshim_schema::Nvidia;
use leakshim_schema::python::is_generated;

/// Libraries that every program of its language uses, wherever they are installed.
const RUNTIMES: [&str; 17] = [
    "ld-linux-x86-64",
    "ld-linux-aarch64",
    "ld",
    "libc",
    "libm",
    "libdl",
    "librt",
    "libpthread",
    "libgcc_s",
    "libstdc++",
    "libc++",
    "libc++abi",
    "libgfortran",
    "libgomp",
    "libomp",
    "libleakshim",
    "libc10_cuda",
];
const SYSTEM_BINARIES: [&str; 8] = [
    "/usr/bin/",
    "/usr/sbin/",
    "/usr/libexec/",
    "/lib/",
    "/lib64/",
    "/usr/lib/",
    "/usr/lib64/",
    "/usr/local/cuda",
];
const SYSTEM_SOURCES: [&str; 7] = [
    "/usr/include/",
    "/usr/lib/",
    "/usr/lib64/",
    "/usr/local/include/",
    "/usr/local/cuda",
    "/rustc/",
    "/rust/deps/",
];
const TOOLCHAIN_SOURCES: [&str; 7] = [
    "/include/c++/",
    "/lib/rustlib/src/",
    "/libstdc++-v3/",
    "/targets/x86_64-linux/include/",
    "/targets/aarch64-linux/include/",
    "/targets/sbsa-linux/include/",
    "/.cargo/registry/",
];
/// For code that was linked into the user's binary and has no source path to go by.
const RUNTIME_NAMES: [&str; 15] = [
    "std::",
    "__gnu_cxx::",
    "__cxa_",
    "operator new",
    "operator delete",
    "__rust_",
    "__rustc::",
    "__rdl_",
    "__libc_csu_",
    "cudaMalloc",
    "cudaHostAlloc",
    "cudaFree",
    "cudart::",
    "__cudart",
    "libcudart_static_",
];

/// In C++ these may be the user's namespaces.
const RUST_CRATES: [&str; 3] = ["alloc::", "core::", "hashbrown::"];

/// A file's name without the versions that an upgrade changes: `libz` for `libz.so.1.3`.
pub fn unversioned(file_name: &str) -> &str {
    let Some((stem, _)) = file_name.split_once(".so") else {
        return file_name;
    };
    let is_version = |text: &str| text.contains('.') && text.starts_with(char::is_numeric);
    match stem.rsplit_once('-') {
        Some((name, version)) if is_version(version) => name,
        _ => stem,
    }
}

fn is_runtime(object: &Object) -> bool {
    let nvidia = Nvidia::of(object.path.as_bytes());
    matches!(nvidia, Some(Nvidia::Driver | Nvidia::Runtime))
        || RUNTIMES.contains(&unversioned(object.file_name()))
}

/// NVIDIA's libraries may be anywhere, as in a Python environment inside the checkout.
fn is_installed(object: &Object) -> bool {
    Nvidia::of(object.path.as_bytes()).is_some()
        || SYSTEM_BINARIES
            .iter()
            .any(|folder| object.path.starts_with(folder))
}

fn author(frame: Frame<'_>) -> Author {
    *frame.symbol.author.get_or_init(|| find_author(frame))
}

/// In a Python process, the interpreter is a runtime wherever it is, and packages are libraries.
fn author_in(stack: &Stack, frame: Frame<'_>) -> Author {
    let Some(interpreter) = stack.interpreter() else {
        return author(frame);
    };
    *frame.symbol.author_in_python.get_or_init(|| {
        let (object, source) = (frame.site.object.as_deref(), frame.symbol.path.as_deref());
        let file = frame.object().or(source).unwrap_or_default();
        let is_installed = || {
            interpreter.has_installed(file)
                || source.is_some_and(|path| interpreter.has_installed(path))
                || interpreter.is_in_target_folder(file)
        };
        match author(frame) {
            _ if object.is_some_and(|it| interpreter.owns(it)) => Author::Runtime,
            // `dataclasses` and `namedtuple` make such code, which is of no more use to a reader.
            _ if frame.symbol.is_python && is_generated(file) => Author::Library,
            Author::Runtime if !frame.symbol.is_python => Author::Runtime,
            Author::Library if !frame.symbol.is_python => Author::Library,
            _ if is_installed() => Author::Library,
            _ => Author::User,
        }
    })
}

/// Whether the frame is an interpreter's or another runtime's.
pub fn is_runtimes(stack: &Stack, frame: Frame<'_>) -> bool {
    author_in(stack, frame) == Author::Runtime
}

/// The callers that are the user's, and not only for want of better ones.
pub fn users_frames(stack: &Stack) -> impl Iterator<Item = Frame<'_>> {
    let callers = stack.frames_to_main().skip(1);
    callers.filter(|&frame| author_in(stack, frame) == Author::User)
}

/// Whether the frame is the user's in any stack, and not only for want of a better one.
pub fn is_users(frame: Frame<'_>) -> bool {
    author(frame) == Author::User
}

fn find_author(frame: Frame<'_>) -> Author {
    let Some(object) = &frame.site.object else {
        return Author::Runtime;
    };
    let (name, source) = (names::plain(frame.symbol), frame.symbol.path.as_deref());
    let starts = |text: Option<&str>, prefixes: &[&str]| {
        text.is_some_and(|text| prefixes.iter().any(|prefix| text.starts_with(prefix)))
    };
    let mangled = frame.symbol.mangled.as_deref();
    let is_rust = mangled.is_some_and(|name| rustc_demangle::try_demangle(name).is_ok());
    if is_runtime(object)
        || frame.symbol.is_below_main()
        || starts(name, &RUNTIME_NAMES)
        || is_rust && starts(name, &RUST_CRATES)
        || source.is_some_and(|path| TOOLCHAIN_SOURCES.iter().any(|part| path.contains(part)))
    {
        Author::Runtime
    } else if is_installed(object) || starts(source, &SYSTEM_SOURCES) {
        Author::Library
    } else {
        Author::User
    }
}

/// The frames down to `main`, each with whether it is the user's own.
///
/// A stack may have no frame of the user's, as when `/usr/bin/perl` leaks. Then the frames of
/// installed programs and libraries count as own. If it has none of those either, all callers do.
pub fn frames(stack: &Stack) -> Vec<(Frame<'_>, bool)> {
    let mut frames = Vec::with_capacity(2 * stack.sites().len());
    frames.extend(stack.frames_to_main().map(|frame| (frame, false)));
    let callers = &mut frames[1..];
    let best = [Author::User, Author::Library]
        .into_iter()
        .find(|&best| {
            callers
                .iter()
                .any(|&(frame, _)| author_in(stack, frame) == best)
        })
        .unwrap_or(Author::Runtime);
    for (frame, is_own) in callers {
        *is_own = author_in(stack, *frame) == best;
    }
    frames
}

pub fn own_frames(stack: &Stack) -> impl Iterator<Item = Frame<'_>> {
    let frames = frames(stack).into_iter();
    frames.filter_map(|(frame, is_own)| is_own.then_some(frame))
}

/// How many sites it takes to reach the last of the innermost `count` frames that are the user's.
fn reach(stack: &Stack, count: usize) -> Option<usize> {
    let frame = own_frames(stack).take(count).last()?;
    let mut sites = stack.sites().iter();
    Some(sites.position(|site| std::ptr::eq(&**site, frame.site))? + 1)
}

/// Cut to `--num-callers`, or further out if libraries' frames would fill that many.
pub fn cut_after_own(stack: &Stack, num_callers: u16) -> Stack {
    stack.cut(reach(stack, 1).unwrap_or(0).max(num_callers.into()))
}

/// Cut after `count` of the user's frames.
pub fn cut_to_own(stack: &Stack, count: usize) -> Stack {
    stack.cut(reach(stack, count).unwrap_or(count))
}

/// The installed library, other than a runtime, that the user's innermost frame called.
pub fn library_called(stack: &Stack) -> Option<&str> {
    let frames = frames(stack);
    let first = frames.iter().position(|(_, is_own)| *is_own)?;
    let caller = frames[first].0.object();
    let inner = frames[1..first].iter().rev();
    let mut objects = inner.filter_map(|(frame, _)| frame.site.object.as_deref());
    let library =
        objects.find(|it| is_installed(it) && !is_runtime(it) && Some(&*it.path) != caller)?;
    Some(unversioned(library.file_name()))
}
