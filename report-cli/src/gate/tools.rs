//! Recognises the system's shell utilities and build tools. Many leak on purpose as they exit, and
//! a project that only runs them can do nothing about it. `docs/ci.md` repeats the list.

use crate::findings::Site;
use crate::report::Report;
use crate::symbolize::authorship;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::Path;

const TOOLS: &str = "\
    sh bash dash ksh mksh zsh busybox \
    [ b2sum base32 base64 basename cat chgrp chmod chown cksum comm coreutils cp csplit cut date dd df \
    dir dirname du echo env expand expr factor false fmt fold groups head hostname id install join \
    link ln ls md5sum mkdir mkfifo mktemp mv nice nl nohup nproc numfmt od paste pr printenv printf \
    pwd readlink realpath rm rmdir seq sha1sum sha224sum sha256sum sha384sum sha512sum shuf sleep \
    sort split stat stdbuf stty sum sync tac tail tee test timeout touch tr true truncate tsort tty \
    uname unexpand uniq unlink wc whoami yes \
    awk gawk mawk bc cmp column diff fc-list file find flock getconf getopt grep hexdump iconv kill locale \
    patch perl pgrep pkill ps rev sed setsid taskset time tput which xargs xxd \
    bzip2 gzip tar unzip xz zip zstd \
    make gmake ninja cmake ctest m4 bison flex pkg-config pkgconf ccache git \
    cc c++ cpp gcc g++ gfortran clang clang++ cc1 cc1plus f951 collect2 lto1 lto-wrapper \
    as ld ld.bfd ld.gold ld.lld lld mold ar ranlib nm objcopy objdump readelf strip";

/// Where the system's packages put programs. `/usr/local` and `/opt` may hold the project's own.
const FOLDERS: [&str; 9] = [
    "/bin/",
    "/sbin/",
    "/usr/bin/",
    "/usr/sbin/",
    "/usr/lib/gcc/",
    "/usr/libexec/gcc/",
    "/usr/lib/git-core/",
    "/usr/libexec/git-core/",
    "/usr/lib/llvm-",
];
/// Where Ubuntu has the coreutils that are written in Rust.
const OTHER_COREUTILS: &str = "/usr/lib/cargo/bin/coreutils/";

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn is_tool(executable: &str) -> bool {
    // As in `x86_64-linux-gnu-gcc-12` and `perl5.36.0`.
    let name = file_name(executable);
    let name = ["-linux-gnu-", "-redhat-linux-"]
        .iter()
        .find_map(|it| name.split_once(it))
        .map_or(name, |it| it.1);
    let unversioned = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
    let has_version = unversioned.ends_with('-') || name[unversioned.len()..].contains('.');
    let name = if has_version {
        unversioned.trim_end_matches('-')
    } else {
        name
    };
    FOLDERS
        .iter()
        .chain([&OTHER_COREUTILS])
        .any(|it| executable.starts_with(it))
        && TOOLS.split(' ').any(|tool| tool == name)
}

/// The processes whose leaks are only notes.
pub struct Tools(Vec<bool>);

impl Tools {
    /// `command` has the pid and the name of the command that the user gave. Without it, a process
    /// counts as a descendant if its parent left a dump too.
    pub fn among(reports: &[&Report], command: Option<(u32, &OsStr)>) -> Self {
        let processes = || reports.iter().map(|report| &report.dump.process);
        let pids: HashSet<_> = processes().map(|it| (&it.host, it.pid)).collect();
        let is_excused = processes().map(|process| {
            let is_command = match command {
                // A script's shell has the command's pid, and so has what `sh -c` turns into.
                Some((pid, name)) => {
                    let own = process.command.first().map(|it| OsStr::new(file_name(it)));
                    process.pid == pid && own == Path::new(name).file_name()
                }
                None => !pids.contains(&(&process.host, process.ppid)),
            };
            !is_command && is_tool(&process.executable)
        });
        Self(is_excused.collect())
    }

    pub fn none() -> Self {
        Self(Vec::new())
    }

    /// A tool may load the project's own code, as Perl does an extension. That is judged.
    pub fn excuse(&self, site: &Site<'_>) -> bool {
        self.0.get(site.process) == Some(&true)
            && authorship::users_frames(site.stack()).next().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::is_tool;

    #[test]
    fn a_tool_is_known_by_its_name_and_its_folder() {
        for (path, expected) in [
            ("/usr/bin/sort", true),
            ("/usr/bin/sha256sum", true),
            ("/usr/bin/x86_64-linux-gnu-g++-12", true),
            ("/usr/bin/x86_64-linux-gnu-ld.bfd", true),
            ("/usr/lib/gcc/x86_64-linux-gnu/12/cc1plus", true),
            ("/usr/bin/perl5.36.0", true),
            ("/home/me/project/sort", false),
            ("/usr/local/bin/sort", false),
            ("/usr/bin/test2", false),
            ("/usr/bin/python3.11", false),
        ] {
            assert_eq!(is_tool(path), expected, "{path}");
        }
    }
}
