//! Recognises, before it starts, a program whose allocations the shim cannot see.

use super::preload::preloaded_by_user;
use crate::os::file;
use leakshim_schema::marks::VALGRIND_TOOL_ENDINGS;
use nix::unistd::{AccessFlags, access, getgid, getuid};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, Endianness, Object, ObjectSymbol};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fmt};

/// The kernel follows no longer a chain of `#!` lines.
const MAX_INTERPRETERS: u32 = 4;

/// Sanitizers that bring an allocator: name, start-up function and shared runtime.
const SANITIZERS: [(&str, &str, &str); 5] = [
    ("AddressSanitizer", "__asan_init", "asan"),
    ("HWAddressSanitizer", "__hwasan_init", "hwasan"),
    ("ThreadSanitizer", "__tsan_init", "tsan"),
    ("MemorySanitizer", "__msan_init", "msan"),
    ("LeakSanitizer", "__lsan_init", "lsan"),
];

#[derive(Debug)]
pub enum BlindSpot {
    Static,
    SetId,
    OtherArchitecture,
    Musl,
    Valgrind,
    Sanitizer(&'static str),
}

impl BlindSpot {
    /// Whether the program runs as usual with the shim in `LD_PRELOAD`, so that whatever it
    /// starts can still be checked.
    pub fn tolerates_preload(&self) -> bool {
        matches!(self, Self::Static | Self::SetId | Self::Valgrind)
    }
}

impl fmt::Display for BlindSpot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Static => {
                "It is statically linked, so it cannot load the shim. Link it dynamically."
            }
            Self::SetId => "It is set-user-ID or set-group-ID, so the loader ignores LD_PRELOAD.",
            Self::OtherArchitecture => {
                "It is a 32-bit or foreign program, so it ran without the shim."
            }
            Self::Musl => "It uses musl, and the shim needs glibc, so it ran without the shim.",
            Self::Valgrind => {
                "It ran under Valgrind, which takes over the program and its allocator, so the \
                 shim stood aside. Run the program without Valgrind."
            }
            Self::Sanitizer(name) => {
                return write!(
                    out,
                    "It uses {name}, which has its own allocator, so it ran without the shim. \
                     Build it without the sanitizer."
                );
            }
        })
    }
}

/// A file that cannot be examined has no known blind spot. Its missing dump will tell.
pub fn find(program: &OsStr) -> Option<BlindSpot> {
    let preloaded = preloaded_by_user();
    let mut names = preloaded
        .iter()
        .filter_map(|entry| Path::new(entry).file_name());
    let preloaded = names.find_map(|name| sanitizer_runtime(name.as_bytes()));
    preloaded.or_else(|| examine(&locate(program)?, MAX_INTERPRETERS))
}

/// Whether the path is that of one of Valgrind's tools, such as `memcheck-amd64-linux`. Other
/// programs have names of that form, so Valgrind's own library must lie beside it.
pub fn is_valgrind_tool(path: &Path) -> bool {
    VALGRIND_TOOL_ENDINGS.iter().any(|ending| {
        path.as_os_str().as_bytes().ends_with(ending.as_bytes())
            && path
                .with_file_name(format!("vgpreload_core{ending}.so"))
                .exists()
    })
}

fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Some(program.into());
    }
    let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let mut paths = env::split_paths(&folders).map(|folder| folder.join(program));
    paths.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}

fn examine(path: &Path, interpreters: u32) -> Option<BlindSpot> {
    if is_valgrind_tool(path) {
        return Some(BlindSpot::Valgrind);
    }
    let is_set_id = changes_identity(&path.metadata().ok()?).then_some(BlindSpot::SetId);
    let Ok(bytes) = file::open_regular(path).and_then(|opened| file::map(&opened)) else {
        return is_set_id;
    };
    if let Some(line) = bytes.strip_prefix(b"#!") {
        let interpreter = line
            .trim_ascii_start()
            .split(u8::is_ascii_whitespace)
            .next()?;
        return examine(
            OsStr::from_bytes(interpreter).as_ref(),
            interpreters.checked_sub(1)?,
        );
    }
    if bytes.starts_with(b"\x7fELF\x01") {
        return Some(BlindSpot::OtherArchitecture);
    }
    examine_elf(&ElfFile64::parse(&*bytes).ok()?).or(is_set_id)
}

fn changes_identity(file: &Metadata) -> bool {
    file.mode() & libc::S_ISUID != 0 && file.uid() != getuid().as_raw()
        || file.mode() & libc::S_ISGID != 0 && file.gid() != getgid().as_raw()
}

fn examine_elf(elf: &ElfFile64<'_, Endianness>) -> Option<BlindSpot> {
    let ours = match std::env::consts::ARCH {
        "aarch64" => Architecture::Aarch64,
        _ => Architecture::X86_64,
    };
    if elf.architecture() != ours {
        return Some(BlindSpot::OtherArchitecture);
    }
    let mut headers = elf.elf_program_headers().iter();
    match headers.find_map(|header| header.interpreter(elf.endian(), elf.data()).ok()?) {
        None => return Some(BlindSpot::Static),
        Some(loader) if memchr::memmem::find(loader, b"ld-musl").is_some() => {
            return Some(BlindSpot::Musl);
        }
        Some(_) => {}
    }
    let mut libraries = elf.import_libraries().into_iter().flatten().flatten();
    libraries
        .find_map(|library| sanitizer_runtime(library.name()))
        .or_else(|| {
            // A weak reference only asks whether the sanitizer is there.
            let symbols = elf
                .dynamic_symbols()
                .chain(elf.symbols())
                .filter(|symbol| !symbol.is_weak());
            let names: Vec<_> = symbols
                .flat_map(|symbol| symbol.name())
                .filter(|name| name.ends_with("san_init"))
                .collect();
            let (name, ..) = SANITIZERS
                .iter()
                .find(|(_, function, _)| names.contains(function))?;
            Some(BlindSpot::Sanitizer(name))
        })
}

fn sanitizer_runtime(file_name: &[u8]) -> Option<BlindSpot> {
    let rest = file_name
        .strip_prefix(b"libclang_rt.")
        .or(file_name.strip_prefix(b"lib"))?;
    let stem = rest.split(|byte| b".-".contains(byte)).next()?;
    let (name, ..) = SANITIZERS
        .iter()
        .find(|(.., runtime)| runtime.as_bytes() == stem)?;
    Some(BlindSpot::Sanitizer(name))
}
