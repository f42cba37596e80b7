//! Fits Valgrind's entries for descriptors to our stacks.
//!
//! Valgrind's stack begins at the system call, and so has libc's inner frames. Ours has one frame for
//! them all: the function that the program called.

use super::location::Location;

/// How the names of the functions begin that lie between a program and an opening system call.
const IN_LIBC: &str = "__ _IO_ fopen freopen opendir popen setmntent shm_open tmpfile try_file \
    try_tempname";

fn is_in_libc(line: &Location) -> bool {
    match line {
        Location::Function(name) => {
            !name.starts_with("__libc_start") && IN_LIBC.split(' ').any(|it| name.starts_with(it))
        }
        Location::Object(path) => path.contains("/libc.so") || path.contains("/libc-2"),
        _ => false,
    }
}

/// Puts one line that fits any function in the place of libc's frames, if there are several.
pub(super) fn fold_libc_frames(pattern: &mut Vec<Location>) {
    let callers = pattern.iter().skip(1);
    let inner = callers.take_while(|line| is_in_libc(line)).count();
    // With no line after them, the entry would hide every descriptor.
    if inner > 0 && inner + 1 < pattern.len() && pattern[0] != Location::Ellipsis {
        pattern.splice(..=inner, [Location::Function("*".into())]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(names: &str) -> Vec<Location> {
        let mut pattern = lines(names);
        fold_libc_frames(&mut pattern);
        pattern
    }

    fn lines(names: &str) -> Vec<Location> {
        Vec::from_iter(names.split(' ').map(|it| Location::Function(it.into())))
    }

    #[test]
    fn only_the_leading_frames_of_libcs_are_folded() {
        let by_fopen = "open _IO_file_open __fopen_internal load __pthread_once_slow";
        assert_eq!(folded(by_fopen), lines("* load __pthread_once_slow"));
        assert_eq!(folded("__open_nocancel opendir list"), lines("* list"));
        for kept in ["socket main", "open _Z4loadv main", "open _IO_file_open"] {
            assert_eq!(folded(kept), lines(kept));
        }
    }
}
