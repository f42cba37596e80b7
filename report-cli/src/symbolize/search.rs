//! Finds a binary and its debug files. A file is used only if it is shown to be the right one.

use super::elf::{Elf, hex};
use super::identity::Identity;
use crate::escape::complain;
use object::Object;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Once;

const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Symbols")]
pub struct SearchPaths {
    /// Look for binaries and debug files under DIR first
    #[arg(long, value_name = "DIR", value_parser = directory)]
    pub sysroot: Option<PathBuf>,
    /// Look for debug files and unstripped binaries in DIR too (repeatable)
    #[arg(long = "debug-dir", value_name = "DIR", value_parser = directory)]
    pub debug_dirs: Vec<PathBuf>,
    /// Fetch missing debug files with debuginfod-find, from $DEBUGINFOD_URLS
    #[arg(long)]
    pub debuginfod: bool,
}

pub fn directory(text: &str) -> Result<PathBuf, &'static str> {
    let path = Some(PathBuf::from(text));
    path.filter(|path| path.is_dir()).ok_or("not a directory")
}

fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

fn first_match(paths: Vec<PathBuf>, accept: impl Fn(&Elf) -> bool) -> Option<Elf> {
    paths.iter().flat_map(|path| Elf::open(path)).find(accept)
}

impl SearchPaths {
    /// The places that a path of the checked machine may stand for.
    pub(super) fn rooted(&self, path: &Path) -> Vec<PathBuf> {
        let in_sysroot = self.sysroot.iter().map(|root| under(root, path));
        in_sysroot.chain([path.to_owned()]).collect()
    }

    /// The files of this one's name in each `--debug-dir`.
    pub(super) fn in_debug_dirs(&self, path: &Path) -> Vec<PathBuf> {
        let name = path.file_name().unwrap_or_default();
        self.debug_dirs.iter().map(|dir| dir.join(name)).collect()
    }

    fn debug_roots(&self) -> Vec<PathBuf> {
        [
            self.debug_dirs.clone(),
            self.rooted(SYSTEM_DEBUG_DIR.as_ref()),
        ]
        .concat()
    }

    fn by_build_id(&self, id: &str) -> Vec<PathBuf> {
        let (folder, name) = id.split_at(id.len().min(2));
        let path = format!(".build-id/{folder}/{name}.debug");
        self.debug_roots()
            .iter()
            .map(|root| root.join(&path))
            .collect()
    }

    /// The file that ran. The error completes a sentence that begins with its path.
    pub(super) fn binary(&self, identity: &Identity) -> Result<Elf, String> {
        let mut cause = None;
        for path in [
            self.rooted(&identity.path),
            self.in_debug_dirs(&identity.path),
        ]
        .concat()
        {
            let this_cause = match Elf::open(&path) {
                Ok(elf) if identity.describes(&elf) => return Ok(elf),
                Ok(_) if identity.build_id.is_some() => {
                    "was rebuilt or replaced since the dump (its build id differs)".to_owned()
                }
                Ok(_) if identity.size_and_mtime.is_some() => {
                    "was rebuilt or replaced since the dump (its size or time differs)".to_owned()
                }
                Ok(_) => "cannot be shown to be the file that ran".to_owned(),
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) => format!("cannot be read ({error})"),
            };
            cause.get_or_insert(this_cause);
        }
        Err(cause.unwrap_or_else(|| "is missing".to_owned()))
    }

    /// A separate debug file. With a build id it can be found even when the binary is gone.
    pub(super) fn debug_file(&self, identity: &Identity, binary: Option<&Elf>) -> Option<Elf> {
        let by_id = |id: &str| {
            let mut suffixed = identity.path.clone().into_os_string();
            suffixed.push(".debug");
            let by_name = [&identity.path, Path::new(&suffixed)].map(|p| self.in_debug_dirs(p));
            let paths = [self.by_build_id(id), by_name.concat()].concat();
            first_match(paths, |elf| identity.describes(elf) && elf.has_dwarf())
        };
        let id = identity.build_id.as_deref();
        id.and_then(by_id)
            .or_else(|| self.by_debuglink(identity, binary?))
            .or_else(|| self.download(id?))
    }

    fn by_debuglink(&self, identity: &Identity, binary: &Elf) -> Option<Elf> {
        let (name, checksum) = binary.file.gnu_debuglink().ok()??;
        let name = Path::new(OsStr::from_bytes(name));
        let real_path = binary.path.canonicalize().ok()?;
        let mut paths = self.in_debug_dirs(name);
        for folder in [
            binary.path.parent()?,
            real_path.parent()?,
            identity.path.parent()?,
        ] {
            paths.extend([folder.join(name), folder.join(".debug").join(name)]);
            let roots = self.debug_roots();
            paths.extend(roots.iter().map(|root| under(root, folder).join(name)));
        }
        first_match(paths, |elf| match (&identity.build_id, elf.build_id()) {
            _ if elf.path == binary.path => false,
            (Some(wanted), Some(found)) => *wanted == found,
            _ => crc32fast::hash(elf.bytes) == checksum,
        })
    }

    /// The file into which `dwz` moved what several debug files share.
    pub(super) fn supplement(&self, debug_file: &Elf) -> Option<Elf> {
        let (name, id) = debug_file.file.gnu_debugaltlink().ok()??;
        let (name, id) = (Path::new(OsStr::from_bytes(name)), hex(id));
        let beside = debug_file.path.canonicalize().ok()?.with_file_name(name);
        let mut paths = [
            self.rooted(&beside),
            self.by_build_id(&id),
            self.in_debug_dirs(name),
        ]
        .concat();
        if let Ok(inner) = name.strip_prefix(SYSTEM_DEBUG_DIR) {
            paths.extend(self.debug_dirs.iter().map(|dir| dir.join(inner)));
        }
        first_match(paths, |elf| elf.build_id().as_ref() == Some(&id))
            .or_else(|| self.download(&id))
    }

    fn download(&self, id: &str) -> Option<Elf> {
        static WARNING: Once = Once::new();
        if !self.debuginfod {
            return None;
        }
        let mut command = Command::new("debuginfod-find");
        let output = command
            .args(["debuginfo", id])
            .stdin(Stdio::null())
            .output();
        let output = output.inspect_err(|error| {
            WARNING.call_once(|| complain(format!("warning: cannot run debuginfod-find: {error}")));
        });
        let path = OsStr::from_bytes(output.as_ref().ok()?.stdout.trim_ascii_end());
        first_match(vec![path.into()], |elf| {
            elf.build_id().as_deref() == Some(id)
        })
    }
}
