//! The shim's environment variables. The shim and `report-cli run` check values with the same
//! parsers, each of which fails with a phrase that says what it accepts.

pub const OUT: &str = "LEAKSHIM_OUT";
pub const DEPTH: &str = "LEAKSHIM_DEPTH";
pub const UNWIND: &str = "LEAKSHIM_UNWIND";
pub const QUARANTINE: &str = "LEAKSHIM_QUARANTINE";
pub const ALLOCATOR: &str = "LEAKSHIM_ALLOCATOR";
pub const PYTHON: &str = "LEAKSHIM_PYTHON";
pub const KEEP_GOING: &str = "LEAKSHIM_KEEP_GOING";
pub const GROWTH: &str = "LEAKSHIM_GROWTH";
pub const EXPLAIN: &str = "LEAKSHIM_EXPLAIN";
pub const RESIDENT: &str = "LEAKSHIM_RESIDENT";
pub const TRACK_FDS: &str = "LEAKSHIM_TRACK_FDS";
pub const SIGNAL: &str = "LEAKSHIM_SIGNAL";
pub const SOFT_MAX: &str = "LEAKSHIM_SOFT_MAX";
pub const GUARD: &str = "LEAKSHIM_GUARD";
pub const POISON: &str = "LEAKSHIM_POISON";
pub const CLIENT_REQUESTS: &str = "LEAKSHIM_CLIENT_REQUESTS";
pub const QUIET: &str = "LEAKSHIM_QUIET";
/// Set by a `report-cli` that runs as root: its folder for the dumps of processes that have become
/// another user. It copies them to where [`OUT`] says.
pub const SPOOL: &str = "LEAKSHIM_SPOOL";
/// The value of [`OUT`] that [`SPOOL`] serves. A process that was given another writes there itself.
pub const SPOOL_FOR: &str = "LEAKSHIM_SPOOL_FOR";

/// How the name of a dump begins while it is being written.
pub const TEMPORARY_PREFIX: &str = ".leakshim.";

pub const DEFAULT_DEPTH: usize = 50;
pub const MAX_DEPTH: usize = 500;

/// What a setting accepts, as the end of the sentence "NAME must be ...".
pub type Accepted = &'static str;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Unwinder {
    #[default]
    Fast,
    Reference,
    Verify,
}

pub fn parse_unwinder(text: &str) -> Result<Unwinder, Accepted> {
    match text {
        "fast" => Ok(Unwinder::Fast),
        "reference" => Ok(Unwinder::Reference),
        "verify" => Ok(Unwinder::Verify),
        _ => Err("fast, reference or verify"),
    }
}

/// Whether every block is forwarded to the program's allocator.
pub fn parse_allocator(text: &str) -> Result<bool, Accepted> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(false),
        "system" => Ok(true),
        _ => Err("auto or system"),
    }
}

/// Whether a Python interpreter is treated as one.
pub fn parse_python(text: &str) -> Result<bool, Accepted> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(true),
        "off" => Ok(false),
        _ => Err("auto or off"),
    }
}

pub fn parse_switch(text: &str) -> Result<bool, Accepted> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "yes" | "on" | "true" => Ok(true),
        "0" | "no" | "off" | "false" => Ok(false),
        _ => Err("1 or 0"),
    }
}

/// Which sides of a device buffer get guard bytes.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Guards {
    #[default]
    Off,
    After,
    Both,
}

pub fn parse_guards(text: &str) -> Result<Guards, Accepted> {
    match parse_switch(text) {
        Ok(true) => Ok(Guards::After),
        Ok(false) => Ok(Guards::Off),
        Err(_) if text == "both" => Ok(Guards::Both),
        Err(_) => Err("1, both or 0"),
    }
}

/// The number of callers recorded for each allocation.
pub fn parse_depth(text: &str) -> Result<usize, Accepted> {
    let depth = text.parse().ok();
    depth
        .filter(|depth| (1..=MAX_DEPTH).contains(depth))
        .ok_or("a number of frames from 1 to 500")
}

/// A number of bytes with an optional binary suffix: `4096`, `256K`, `300MB`, `2GiB`.
pub fn parse_bytes(text: &str) -> Result<u64, Accepted> {
    const ACCEPTED: Accepted = "a number of bytes, such as 0, 4096, 256K, 300M or 2G";
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (number, suffix) = text.split_at(digits);
    let unit: u64 = match suffix.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        "g" | "gb" | "gib" => 1 << 30,
        "t" | "tb" | "tib" => 1 << 40,
        _ => return Err(ACCEPTED),
    };
    let number: u64 = number.parse().map_err(|_| ACCEPTED)?;
    number.checked_mul(unit).ok_or(ACCEPTED)
}

/// A limit that can rise by a share of itself.
pub fn parse_limit(text: &str) -> Result<u64, Accepted> {
    let bytes = parse_bytes(text).ok().filter(|&bytes| bytes > 0);
    bytes.ok_or("a number of bytes above zero, such as 300M or 2G")
}

/// A signal that can be caught and is no fault, by Linux's name or number: `USR2`, `SIGRTMIN+1`.
pub fn parse_signal(text: &str) -> Result<i32, Accepted> {
    const NAMES: [(&str, i32); 13] = [
        ("HUP", 1),
        ("INT", 2),
        ("QUIT", 3),
        ("USR1", 10),
        ("USR2", 12),
        ("ALRM", 14),
        ("TERM", 15),
        ("URG", 23),
        ("VTALRM", 26),
        ("PROF", 27),
        ("WINCH", 28),
        ("IO", 29),
        ("PWR", 30),
    ];
    // glibc keeps the kernel's first two for itself.
    const REAL_TIME: std::ops::RangeInclusive<i32> = 34..=64;
    let text = text.to_ascii_uppercase();
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    let real_time = |base: &str, number: i32| match name.strip_prefix(base)? {
        "" => Some(number),
        offset => number
            .checked_add(offset.parse().ok()?)
            .filter(|sum| REAL_TIME.contains(sum)),
    };
    let named = NAMES.iter().find(|(known, _)| *known == name);
    let is_usable =
        |number: &i32| REAL_TIME.contains(number) || NAMES.iter().any(|(_, known)| known == number);
    named
        .map(|(_, number)| *number)
        .or_else(|| real_time("RTMIN", *REAL_TIME.start()))
        .or_else(|| real_time("RTMAX", *REAL_TIME.end()))
        .or_else(|| text.parse().ok().filter(is_usable))
        .ok_or("a signal that the program can spare, such as USR1, USR2, HUP, URG or RTMIN+1")
}

/// One piece of an output path.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum PathPiece {
    Literal(Vec<u8>),
    /// `%p`
    Pid,
    /// `%q{NAME}`
    Variable(Vec<u8>),
}

/// Splits an output path at `%p` and `%q{NAME}`. `%%` is a percent sign.
pub fn parse_path(mut text: &[u8]) -> Result<Vec<PathPiece>, Accepted> {
    const ACCEPTED: Accepted = "a file's path, in which % begins %p, %q{VARIABLE} or %%";
    if text.is_empty() {
        return Err(ACCEPTED);
    }
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let (piece, length) = match text {
            [b'%', b'p', ..] => (PathPiece::Pid, 2),
            [b'%', b'%', ..] => (PathPiece::Literal(vec![b'%']), 2),
            [b'%', b'q', b'{', rest @ ..] => {
                let end = rest.iter().position(|&byte| byte == b'}');
                let end = end.filter(|&end| end > 0).ok_or(ACCEPTED)?;
                (PathPiece::Variable(rest[..end].to_vec()), end + 4)
            }
            [b'%', ..] => return Err(ACCEPTED),
            _ => {
                let length = text.iter().take_while(|&&byte| byte != b'%').count();
                (PathPiece::Literal(text[..length].to_vec()), length)
            }
        };
        pieces.push(piece);
        text = &text[length..];
    }
    Ok(pieces)
}

/// Where a label such as the pid goes in a dump's path: before the extension, if there is one.
pub fn label_position(path: &[u8]) -> usize {
    let last = |wanted| path.iter().rposition(|&byte| byte == wanted);
    let name = last(b'/').map_or(0, |slash| slash + 1);
    last(b'.').filter(|&dot| dot > name).unwrap_or(path.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_suffixes_and_refuse_overflow() {
        assert_eq!(parse_bytes("0"), Ok(0));
        assert_eq!(parse_bytes("256k"), Ok(256 << 10));
        assert_eq!(parse_bytes("300 MiB"), Ok(300 << 20));
        for bad in ["", "M", "-1", "1.5G", "12 apples", "99999999999T"] {
            assert!(parse_bytes(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn signals_go_by_name_or_number_and_must_be_harmless_to_catch() {
        for (text, number) in [
            ("USR2", 12),
            ("sigusr1", 10),
            ("1", 1),
            ("RTMIN+2", 36),
            ("SIGRTMAX-1", 63),
        ] {
            assert_eq!(parse_signal(text), Ok(number));
        }
        for bad in [
            "",
            "KILL",
            "9",
            "SEGV",
            "33",
            "0",
            "65",
            "RTMIN-1",
            "RTMIN+2147483647",
        ] {
            assert!(parse_signal(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn paths_split_at_their_placeholders() {
        let expected = vec![
            PathPiece::Variable(b"DIR".to_vec()),
            PathPiece::Literal(b"/d.".to_vec()),
            PathPiece::Pid,
            PathPiece::Literal(b"%".to_vec()),
        ];
        assert_eq!(parse_path(b"%q{DIR}/d.%p%%"), Ok(expected));
        for bad in ["", "%", "%x", "%q{}", "%q{OPEN"] {
            assert!(parse_path(bad.as_bytes()).is_err(), "{bad}");
        }
    }
}
