//! What glibc's frames are, apart from the names that one version or one symbol table gives them.

use super::{CallSite, Frame, Stack};

/// What follows the call of the new thread's function, in `clone` and `clone3` of every version.
const EXIT_THREAD: [&[u8]; 2] = [
    // mov %rax,%rdi; mov $SYS_exit,%eax; syscall
    b"\x48\x89\xc7\xb8\x3c\x00\x00\x00\x0f\x05",
    // mov x8, #SYS_exit; svc #0
    b"\xa8\x0b\x80\xd2\x01\x00\x00\xd4",
];

/// glibc 2.34 moved all of the second group into libc.
const LOADER: &str = "ld";
const MERGED: [&str; 6] = ["libc", "libpthread", "libdl", "librt", "libanl", "libutil"];

/// Which of glibc's libraries a file name stands for, or a pattern with wildcards in its version:
/// `libc` for `libc.so.6`, `libc-2.31.so` and `libc-*.so`.
pub fn library(file_name: &str) -> Option<&'static str> {
    let (stem, rest) = file_name.split_at(file_name.find(['.', '-', '*'])?);
    let processors = ["-linux-x86-64", "-linux-aarch64"];
    let version = processors
        .iter()
        .find_map(|it| rest.strip_prefix(it))
        .unwrap_or(rest);
    let is_version = |part: &str| part.bytes().all(|byte| b"0123456789.-*?".contains(&byte));
    let mut known = MERGED.into_iter().chain([LOADER]);
    known.find(|&name| name == stem && version.splitn(2, "so").all(is_version))
}

/// Whether the frame's function is, in some version, in this [`library`].
pub fn has_been_in(wanted: &str, actual: &str, function: Option<&str>) -> bool {
    let starts = |prefixes: &[&str]| {
        function.is_some_and(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
    };
    match (wanted, actual) {
        _ if wanted == actual => true,
        ("libc", _) => actual != LOADER,
        ("libpthread", "libc") => starts(&["pthread_", "start_thread", "allocate_stack"]),
        ("libdl", "libc") => starts(&[
            "dlopen", "dlmopen", "dlclose", "dlsym", "dlvsym", "_dlerror",
        ]),
        _ => false,
    }
}

pub fn library_of(site: &CallSite) -> Option<&'static str> {
    library(site.object.as_ref()?.file_name())
}

pub fn owns(frame: Frame<'_>) -> bool {
    // Before 2.34 this part of the start-up was linked into each program.
    library_of(frame.site).is_some() || frame.symbol.mangled.as_deref() == Some("__libc_csu_init")
}

/// One name for all of a glibc function's: `strdup` for `__GI___strdup` and `strdup@@GLIBC_2.2.5`.
pub fn canonical(name: &str) -> &str {
    // What follows is a symbol version, or what an optimiser adds, as in `call_init.part.0`.
    let name = name.split(['@', '.']).next().unwrap_or(name);
    let name = name.strip_prefix("__GI_").unwrap_or(name);
    let prefixes = [
        "__libc_",
        "__isoc99_",
        "__isoc23_",
        "__new_",
        "_IO_new_",
        "_IO_",
        "___",
        "__",
    ];
    let name = prefixes
        .iter()
        .find_map(|it| name.strip_prefix(it))
        .unwrap_or(name);
    let suffixes = ["_internal", "_2_1", "64"];
    match suffixes
        .iter()
        .find_map(|it| name.strip_suffix(it))
        .unwrap_or(name)
    {
        // Valgrind refuses the newer system call, so that glibc starts threads the older way.
        "clone3" => "clone",
        // On aarch64 the new thread's part of it has a name of its own.
        "thread_start" => "clone",
        "start_call_main" | "start_main_impl" | "start_main_alias_1" | "start_main_alias_2"
        | "(below main)" => "start_main",
        "pthread_once_slow" => "pthread_once",
        name => name,
    }
}

/// The two frames in which a thread begins. Only libc's debug symbols name them, so they are known
/// by their code.
#[derive(Clone, Copy)]
pub struct ThreadStart<'a> {
    start_thread: Option<&'a CallSite>,
    clone: Option<&'a CallSite>,
}

impl<'a> ThreadStart<'a> {
    pub fn of(stack: &'a Stack) -> Self {
        let exits_thread = |site: &&CallSite| {
            let object = site.object.as_ref();
            // A frame's address is one before its return address.
            let is_next =
                |code| object.is_some_and(|it| it.has_code_at(site.offset.wrapping_add(1), code));
            EXIT_THREAD.into_iter().any(is_next)
        };
        let outermost = stack.uncut_sites().iter().rev().map(|site| &**site);
        let mut in_glibc = outermost.take_while(|site| library_of(site).is_some());
        let clone = in_glibc.next().filter(exits_thread);
        Self {
            start_thread: clone.and(in_glibc.next()),
            clone,
        }
    }

    pub fn name(&self, site: &CallSite) -> Option<&'static str> {
        let names = [(self.start_thread, "start_thread"), (self.clone, "clone")];
        let mut names = names.into_iter();
        names.find_map(|(known, name)| std::ptr::eq(known?, site).then_some(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_functions_aliases_have_one_name() {
        let groups: [&[&str]; 8] = [
            &["clone", "__clone", "clone3", "__clone3", "__GI___clone3"],
            &["strdup", "__strdup", "__GI___strdup"],
            &[
                "fopen@@GLIBC_2.2.5",
                "fopen64",
                "_IO_new_fopen",
                "__fopen_internal",
            ],
            &["pthread_create@@GLIBC_2.34", "__pthread_create_2_1"],
            &[
                "__libc_start_main",
                "__libc_start_call_main",
                "(below main)",
            ],
            &["_dl_catch_exception", "__GI__dl_catch_exception"],
            &["exit", "__GI_exit"],
            &["_exit", "__GI__exit"],
        ];
        for (ours, theirs) in groups
            .iter()
            .flat_map(|a| groups.iter().map(move |b| (a, b)))
        {
            for name in *ours {
                assert_eq!(
                    canonical(name) == canonical(theirs[0]),
                    ours == theirs,
                    "{name}"
                );
            }
        }
    }

    #[test]
    fn a_library_is_known_in_any_version() {
        for name in [
            "libc.so.6",
            "libc-2.31.so",
            "libc-*.so",
            "libc.so*",
            "libc-2.*",
        ] {
            assert_eq!(library(name), Some("libc"), "{name}");
        }
        for name in [
            "ld-linux-x86-64.so.2",
            "ld-linux-aarch64.so.1",
            "ld-2.28.so",
            "ld-*.so",
        ] {
            assert_eq!(library(name), Some("ld"), "{name}");
        }
        for name in [
            "libcurl.so.4",
            "libc-client.so",
            "libc++.so.1",
            "ld",
            "ld.gold",
            "libc*x.so",
        ] {
            assert_eq!(library(name), None, "{name}");
        }
    }
}
