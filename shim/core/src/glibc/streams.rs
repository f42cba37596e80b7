//! The list of open `FILE`s, whose layout is part of glibc's ABI. Runs in a check, but for [`start`].

use super::loader;
use crate::sys::WORD;
use crate::sys::memory::Memory;
use once_cell::race::OnceBox;

/// The offset of `_chain` in the public `struct _IO_FILE`.
const CHAIN: usize = 13 * WORD;

struct Streams {
    list: usize,
    standard: Vec<usize>,
}

static STREAMS: OnceBox<Streams> = OnceBox::new();

pub(super) fn start() {
    let address = |name| loader::variable(name).map(|found| found.address());
    let standard = [c"_IO_2_1_stdin_", c"_IO_2_1_stdout_", c"_IO_2_1_stderr_"].map(address);
    let _ = STREAMS.set(Box::new(Streams {
        list: address(c"_IO_list_all").unwrap_or(0),
        standard: standard.into_iter().flatten().collect(),
    }));
}

/// The streams that the program has opened and not closed.
pub fn open(memory: &dyn Memory) -> Vec<usize> {
    let Some(streams) = STREAMS.get() else {
        return Vec::new();
    };
    let follow = |link| {
        memory
            .words(link)
            .map(|[next]| next)
            .filter(|&next| next != 0)
    };
    let all = std::iter::successors(follow(streams.list), |stream| follow(stream + CHAIN));
    let all = all.take(1 << 20);
    all.filter(|stream| !streams.standard.contains(stream))
        .collect()
}
