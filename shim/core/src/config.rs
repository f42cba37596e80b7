//! The settings, read from the environment once at start-up. Reading them may run anywhere.

use crate::glibc::startup::variable;
use crate::sys::stderr::Line;
use crate::sys::{kernel, procfs};
use leakshim_schema::requests;
use leakshim_schema::settings::{self, Accepted, Guards, PathPiece, Unwinder};
use once_cell::race::OnceBox;

pub struct Config {
    /// The dump's path, or empty for the default. A variable's value stands in place of its name.
    pub out: Vec<PathPiece>,
    /// The folder that stands in for that of `out` once the process is no longer root.
    pub spool: Option<Vec<u8>>,
    pub depth: usize,
    pub unwinder: Unwinder,
    /// `None` for the default, which shrinks as the program goes on.
    pub quarantine: Option<usize>,
    /// The next allocator serves every block.
    pub forwards_all: bool,
    /// An invalid free is skipped, as under Valgrind, and does not abort.
    pub survives_invalid_frees: bool,
    /// A Python interpreter is treated as one.
    pub python: bool,
    pub growth: bool,
    pub explain: bool,
    /// The resident set is measured, so the heap must be laid out as it would be without the shim.
    pub resident: bool,
    pub track_fds: bool,
    /// The signal that asks for a snapshot.
    pub signal: Option<i32>,
    pub soft_max: Option<u64>,
    pub guards: Guards,
    pub poison: bool,
    /// Valgrind's client requests are answered.
    pub answers_requests: bool,
    /// Where the `valgrind` stand-in listens for those that need it.
    pub requests_socket: Option<Vec<u8>>,
    /// Do not name the dump on a terminal.
    pub quiet: bool,
    /// What new blocks are filled with: zero, or the byte that `MALLOC_PERTURB_` asks glibc for.
    pub fill: u8,
    /// A sanitizer's runtime is loaded, or something else that has LeakSanitizer's functions.
    pub has_sanitizer: bool,
}

static DEFAULT: Config = Config {
    out: Vec::new(),
    spool: None,
    depth: settings::DEFAULT_DEPTH,
    unwinder: Unwinder::Fast,
    quarantine: None,
    forwards_all: true,
    survives_invalid_frees: false,
    python: false,
    growth: false,
    explain: false,
    resident: false,
    track_fds: false,
    signal: None,
    soft_max: None,
    guards: Guards::Off,
    poison: false,
    answers_requests: false,
    requests_socket: None,
    quiet: false,
    fill: 0,
    has_sanitizer: false,
};

static CONFIG: OnceBox<Config> = OnceBox::new();

pub fn get() -> &'static Config {
    CONFIG.get().unwrap_or(&DEFAULT)
}

pub fn load() {
    let perturb = variable(b"MALLOC_PERTURB_").and_then(procfs::decimal::<i64>);
    let has_sanitizer = crate::glibc::next::after_shim(c"__lsan_do_leak_check").is_some();
    let resident = read_text(settings::RESIDENT, settings::parse_switch).unwrap_or_default();
    let _ = CONFIG.set(Box::new(Config {
        out: read(settings::OUT, parse_out).unwrap_or_default(),
        spool: variable(settings::SPOOL.as_bytes())
            .filter(|_| {
                variable(settings::SPOOL_FOR.as_bytes()) == variable(settings::OUT.as_bytes())
            })
            .map(<[u8]>::to_vec),
        depth: read_text(settings::DEPTH, settings::parse_depth).unwrap_or(DEFAULT.depth),
        unwinder: read_text(settings::UNWIND, settings::parse_unwinder).unwrap_or_default(),
        // A sanitizer would take a block that is held back for a leak.
        quarantine: has_sanitizer
            .then_some(0)
            .or(read_text(settings::QUARANTINE, settings::parse_bytes).map(|n| n as usize))
            .or(resident.then_some(0)),
        resident,
        has_sanitizer,
        forwards_all: read_text(settings::ALLOCATOR, settings::parse_allocator) == Some(true)
            || has_sanitizer
            || resident,
        survives_invalid_frees: read_text(settings::KEEP_GOING, settings::parse_switch)
            .unwrap_or_default(),
        python: read_text(settings::PYTHON, settings::parse_python) != Some(false),
        growth: read_text(settings::GROWTH, settings::parse_switch).unwrap_or_default(),
        explain: read_text(settings::EXPLAIN, settings::parse_switch).unwrap_or_default(),
        track_fds: read_text(settings::TRACK_FDS, settings::parse_switch).unwrap_or_default(),
        signal: read_text(settings::SIGNAL, settings::parse_signal),
        soft_max: read_text(settings::SOFT_MAX, settings::parse_limit),
        guards: read_text(settings::GUARD, settings::parse_guards).unwrap_or_default(),
        poison: read_text(settings::POISON, settings::parse_switch).unwrap_or_default(),
        answers_requests: read_text(settings::CLIENT_REQUESTS, settings::parse_switch)
            == Some(true)
            && variable(requests::PARENT.as_bytes())
                .is_none_or(|pid| procfs::decimal(pid) == Some(kernel::parent_pid())),
        requests_socket: variable(requests::SOCKET.as_bytes()).map(<[u8]>::to_vec),
        quiet: read_text(settings::QUIET, settings::parse_switch).unwrap_or_default(),
        fill: perturb
            .filter(|&byte| byte != 0)
            .map_or(0, |byte| !(byte as u8)),
    }));
}

/// An empty variable counts as unset. A bad one gets a line, and then does too.
fn read<T>(name: &str, parse: impl FnOnce(&[u8]) -> Result<T, Accepted>) -> Option<T> {
    let value = variable(name.as_bytes()).filter(|value| !value.is_empty())?;
    let complain = |accepted: &Accepted| {
        let value = String::from_utf8_lossy(value);
        Line::new(format_args!(
            "{name} must be {accepted}; ignoring \"{value}\""
        ))
        .print();
    };
    parse(value).inspect_err(complain).ok()
}

fn read_text<T>(name: &str, parse: fn(&str) -> Result<T, Accepted>) -> Option<T> {
    read(name, |value| parse(&String::from_utf8_lossy(value)))
}

fn parse_out(text: &[u8]) -> Result<Vec<PathPiece>, Accepted> {
    let fill_in = |piece| match piece {
        PathPiece::Variable(name) => variable(&name)
            .map(|value| PathPiece::Variable(value.to_vec()))
            .ok_or("a path whose %q{VARIABLE} names a variable that is set"),
        other => Ok(other),
    };
    settings::parse_path(text)?
        .into_iter()
        .map(fill_in)
        .collect()
}
