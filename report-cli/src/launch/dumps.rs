//! Where a run's dumps go, and which of the files there are this run's.

use crate::load;
use anyhow::{Context, Result, anyhow, ensure};
use leakshim_schema::Process;
use leakshim_schema::settings::{PathPiece, parse_path};
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, path};
use tempfile::TempDir;

/// Stands for any text in a pattern. No path can contain it.
const ANY: u8 = 0;
/// How far a process's idea of its own start may lie before the truth.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

pub struct Dumps {
    template: OsString,
    /// An absolute path that matches every name that the shim may derive from the template.
    pattern: Vec<u8>,
    earlier: HashSet<Version>,
    started: SystemTime,
    private_folder: Option<TempDir>,
}

/// Changes whenever a file is written or replaced.
type Version = (PathBuf, u64, i64, i64);

fn version(path: &Path) -> Option<Version> {
    let file = path.metadata().ok()?;
    Some((path.to_owned(), file.ino(), file.mtime(), file.mtime_nsec()))
}

impl Dumps {
    pub fn prepare(out: Option<&OsStr>) -> Result<Self> {
        let (template, private_folder) = match out {
            Some(out) => (naming_a_file(anchored(out)?)?, None),
            None => {
                let folder = private_folder()?;
                (under(folder.path(), "dump.%p.json".as_ref()), Some(folder))
            }
        };
        let path = expand(&template)?;
        check_place(Path::new(OsStr::from_bytes(&path)))?;
        let pattern = with_room_for_pid(path);
        Ok(Self {
            earlier: matching(&pattern)
                .iter()
                .filter_map(|path| version(path))
                .collect(),
            template,
            pattern,
            started: SystemTime::now(),
            private_folder,
        })
    }

    /// The value of `LEAKSHIM_OUT`.
    pub fn template(&self) -> &OsStr {
        &self.template
    }

    /// The dumps that have appeared or changed since [`Self::prepare`].
    pub fn written(&self) -> Vec<PathBuf> {
        let mut paths = matching(&self.pattern);
        paths.retain(|path| version(path).is_some_and(|found| !self.earlier.contains(&found)));
        // The user's folder may have gained files of the program's own that match as well.
        paths.retain(|path| self.private_folder.is_some() || load::is_dump(path));
        paths
    }

    /// A daemon of an earlier run may end, and write its dump, during this one.
    pub fn may_be_ours(&self, process: &Process) -> bool {
        let started = UNIX_EPOCH + Duration::from_millis(process.started_unix_ms);
        self.private_folder.is_some() || started + CLOCK_SLACK >= self.started
    }
}

fn private_folder() -> Result<TempDir> {
    let make = |parent: &Path| TempDir::with_prefix_in("leakshim-run-", path::absolute(parent)?);
    make(&env::temp_dir())
        .or_else(|error| {
            make("/tmp".as_ref())
                .or(make("/dev/shm".as_ref()))
                .or(Err(error))
        })
        .context("cannot make a temporary folder for the dumps; name a file with --out")
}

fn under(folder: &Path, template: &OsStr) -> OsString {
    let parts: Vec<_> = folder
        .as_os_str()
        .as_bytes()
        .split(|&byte| byte == b'%')
        .collect();
    Path::new(&OsString::from_vec(parts.join(&b"%%"[..])))
        .join(template)
        .into()
}

/// Makes the template absolute, so that descendants that change directory write beside the rest.
fn anchored(template: &OsStr) -> Result<OsString> {
    if expand(template)?.starts_with(b"/") {
        return Ok(template.to_owned());
    }
    let folder = env::current_dir().context("cannot find the current directory")?;
    Ok(under(&folder, template))
}

/// As for the shim, a folder means the default name in it.
fn naming_a_file(template: OsString) -> Result<OsString> {
    let path = expand(&template)?;
    let is_folder = path.ends_with(b"/") || Path::new(OsStr::from_bytes(&path)).is_dir();
    Ok(match is_folder {
        true => Path::new(&template).join("dump.json").into(),
        false => template,
    })
}

/// Leaves [`ANY`] for what each process fills in itself. A launcher such as `mpirun` may set a
/// variable for each, so a variable is taken from here only where it names a folder.
fn expand(template: &OsStr) -> Result<Vec<u8>> {
    let pieces =
        parse_path(template.as_bytes()).map_err(|accepted| anyhow!("--out must be {accepted}"))?;
    let expanded = pieces.into_iter().flat_map(|piece| match piece {
        PathPiece::Literal(bytes) => bytes,
        PathPiece::Pid => vec![ANY],
        PathPiece::Variable(name) => {
            let value = env::var_os(OsStr::from_bytes(&name)).map(OsString::into_vec);
            value
                .filter(|value| value.contains(&b'/') || value.starts_with(b"."))
                .unwrap_or(vec![ANY])
        }
    });
    Ok(expanded.collect())
}

/// Finds out before a long run, rather than after it, that its dump has nowhere to go.
fn check_place(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let is_known = !folder.as_os_str().as_bytes().contains(&ANY);
    ensure!(
        !is_known || folder.is_dir(),
        "--out: there is no directory {}",
        folder.display()
    );
    Ok(())
}

/// Descendants, and a process whose name is taken, put their pid before the extension.
fn with_room_for_pid(mut path: Vec<u8>) -> Vec<u8> {
    path.insert(leakshim_schema::settings::label_position(&path), ANY);
    path
}

fn matching(pattern: &[u8]) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::from("/")];
    for component in pattern
        .split(|&byte| byte == b'/')
        .filter(|part| !part.is_empty())
    {
        if component.contains(&ANY) {
            let entries = paths
                .iter()
                .flat_map(|folder| folder.read_dir())
                .flatten()
                .flatten();
            let entries = entries.filter(|entry| matches(component, entry.file_name().as_bytes()));
            paths = entries.map(|entry| entry.path()).collect();
        } else {
            paths
                .iter_mut()
                .for_each(|path| path.push(OsStr::from_bytes(component)));
        }
    }
    paths.sort();
    paths
}

fn matches(pattern: &[u8], name: &[u8]) -> bool {
    let mut parts = pattern.split(|&byte| byte == ANY);
    let (first, last) = (
        parts.next().unwrap_or_default(),
        parts.next_back().unwrap_or_default(),
    );
    let middle = name
        .strip_prefix(first)
        .and_then(|rest| rest.strip_suffix(last));
    let after = |rest: &'_ [u8], part: &[u8]| Some(memchr::memmem::find(rest, part)? + part.len());
    let rest = middle
        .and_then(|middle| parts.try_fold(middle, |rest, part| Some(&rest[after(rest, part)?..])));
    rest.is_some()
}
