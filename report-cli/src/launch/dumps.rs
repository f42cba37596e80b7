//! Where a run's dumps go, and which of the files there are this run's.

use super::run_folder::{self, RunFolder};
use super::spool;
use crate::escape::complain;
use crate::load;
use anyhow::{Context, Result, anyhow, ensure};
use leakshim_schema::Process;
use leakshim_schema::settings::{PathPiece, parse_path};
use nix::unistd::geteuid;
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, io};

/// Stands for any text in a pattern. No path can contain it.
const ANY: u8 = 0;
/// A process's recorded start time is rounded, and can be this much earlier than the true one.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

pub struct Dumps {
    template: OsString,
    /// An absolute path that matches every name that the shim may derive from the template.
    pattern: Vec<u8>,
    earlier: HashSet<Version>,
    started: SystemTime,
    /// `--out` placed them.
    are_kept: bool,
    /// Without `--out`, the temporary folder of all the dumps. With `--out`, only root has one: it
    /// is the spool, where a process that has changed its user writes its dump for us to copy.
    folder: Option<RunFolder>,
    /// For each file of the spool that has been dealt with, where it is to be read.
    delivered: HashMap<PathBuf, PathBuf>,
}

/// Changes whenever a file is written or replaced.
type Version = (PathBuf, u64, i64, i64);

fn version(path: &Path) -> Option<Version> {
    let file = path.metadata().ok()?;
    Some((path.to_owned(), file.ino(), file.mtime(), file.mtime_nsec()))
}

impl Dumps {
    pub fn prepare(out: Option<&OsStr>) -> Result<Self> {
        let (template, folder) = match out {
            Some(out) => {
                let spool = run_folder::may_change_user().then(temporary_folder);
                let spool = spool.and_then(Result::ok).filter(RunFolder::is_shared);
                (naming_a_file(anchored(out)?)?, spool)
            }
            None => {
                let folder = temporary_folder()?;
                (under(folder.path(), "dump.%p.json".as_ref()), Some(folder))
            }
        };
        let path = expand(&template)?;
        validate_destination(Path::new(OsStr::from_bytes(&path)))?;
        let pattern = with_room_for_pid(path);
        Ok(Self {
            earlier: matching(&pattern)
                .iter()
                .filter_map(|path| version(path))
                .collect(),
            template,
            pattern,
            started: SystemTime::now(),
            are_kept: out.is_some(),
            folder,
            delivered: HashMap::new(),
        })
    }

    /// The value of `LEAKSHIM_OUT`.
    pub fn template(&self) -> &OsStr {
        &self.template
    }

    /// The value of `LEAKSHIM_SPOOL`.
    pub fn spool(&self) -> Option<&Path> {
        let shared = self.folder.as_ref().filter(|folder| folder.is_shared());
        shared.map(RunFolder::path)
    }

    pub fn has_deliveries(&self) -> bool {
        self.are_kept && self.spool().is_some()
    }

    /// The other dumps wait for the end, so that the first process can take the plain name.
    pub fn deliver_snapshots(&mut self) {
        self.deliver(|name| name.to_string_lossy().contains(".snapshot-"));
    }

    /// Copies the spool's new files whose names `is_due` accepts to where `--out` says.
    fn deliver(&mut self, is_due: fn(&OsStr) -> bool) {
        let Some(spool) = self.spool().filter(|_| self.are_kept) else {
            return;
        };
        for dump in spool::finished(spool) {
            if dump.file_name().is_some_and(is_due) && !self.delivered.contains_key(&dump) {
                let kept = self.keep(&dump).unwrap_or_else(|error| {
                    let name = dump.file_name().unwrap_or_default().display();
                    complain(format_args!("warning: cannot keep {name}: {error}"));
                    dump.clone()
                });
                self.delivered.insert(dump, kept);
            }
        }
    }

    fn keep(&self, dump: &Path) -> io::Result<PathBuf> {
        let pattern = Path::new(OsStr::from_bytes(&self.pattern));
        let [name, allowed] = [dump, pattern].map(|path| path.file_name().unwrap_or_default());
        let wanted = pattern.with_file_name(name);
        if !matches(allowed.as_bytes(), name.as_bytes()) {
            return Err(io::Error::other("--out gives no such name"));
        }
        if wanted.as_os_str().as_bytes().contains(&ANY) {
            return Err(io::Error::other(
                "its process was no longer root, and --out gives each process its own folder",
            ));
        }
        let is_earlier = version(&wanted).is_some_and(|found| self.earlier.contains(&found));
        spool::deliver(dump, &wanted, is_earlier && load::is_dump(&wanted))
    }

    /// Takes no more dumps from other users. Gives a sentence for each file that is refused.
    pub fn close(&mut self) -> Vec<String> {
        self.folder.iter().for_each(RunFolder::seal);
        let refused = self.spool().map(spool::sweep).unwrap_or_default();
        self.deliver(|_| true);
        let sentence = |name: OsString| {
            format!(
                "{}, among the run's dumps, is not a plain file",
                name.display()
            )
        };
        refused.into_iter().map(sentence).collect()
    }

    /// Whether a process wrote its dump as another user.
    pub fn has_other_users(&self) -> bool {
        let mut dumps = self.spool().into_iter().flat_map(spool::finished);
        dumps.any(|dump| dump.metadata().is_ok_and(|file| file.uid() != 0))
    }

    /// The dumps that have appeared or changed since [`Self::prepare`].
    pub fn written(&self) -> Vec<PathBuf> {
        let mut paths = matching(&self.pattern);
        paths.retain(|path| version(path).is_some_and(|found| !self.earlier.contains(&found)));
        if self.are_kept {
            // The user's folder may have gained files of the program's own that match as well.
            paths.retain(|path| load::is_dump(path));
            for path in paths.extract_if(.., |path| is_another_users(path)) {
                let path = path.display();
                complain(format_args!(
                    "warning: passing over {path}, which is another user's"
                ));
            }
            let not_kept = self.delivered.iter().filter(|(from, to)| from == to);
            paths.extend(not_kept.map(|(path, _)| path.clone()));
        }
        paths
    }

    /// Where to read the dump that a mark names, or `None` if it cannot be that process's. `user`
    /// is the mark's owner, unless that is this user.
    pub fn named_by_mark(&self, path: &Path, user: Option<u32>) -> Option<PathBuf> {
        if self.folder.as_ref().map(RunFolder::path) == path.parent() {
            return Some(self.delivered.get(path).map_or(path, Path::new).to_owned());
        }
        let is_genuine = match (user, path.symlink_metadata()) {
            (Some(user), Ok(file)) => file.is_file() && file.uid() == user,
            _ => !is_another_users(path),
        };
        is_genuine.then(|| path.to_owned())
    }

    /// A daemon of an earlier run may end, and write its dump, during this one.
    pub fn may_be_ours(&self, process: &Process) -> bool {
        let started = UNIX_EPOCH + Duration::from_millis(process.started_unix_ms);
        !self.are_kept || started + CLOCK_SLACK >= self.started
    }
}

/// Others can put files in a folder such as `/tmp`, under names that match ours.
fn is_another_users(path: &Path) -> bool {
    // A network disk may record this user's files under another owner, as NFS does for root.
    let owner_there = || tempfile::tempfile_in(path.parent()?).ok()?.metadata().ok();
    path.symlink_metadata().is_ok_and(|file| {
        ![0, geteuid().as_raw()].contains(&file.uid())
            && owner_there().is_none_or(|ours| ours.uid() != file.uid())
    })
}

fn temporary_folder() -> Result<RunFolder> {
    run_folder::in_temporary_place(|parent| RunFolder::new(parent, "leakshim-run-"))
        .context("cannot make a temporary folder for the dumps; name a file with --out")
}

pub fn under(folder: &Path, template: &OsStr) -> OsString {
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
fn validate_destination(path: &Path) -> Result<()> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::seeded;
    use crate::wildcard::glob;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_dumps_name_matches_as_a_glob_does(
            pattern in r"[ab]{0,2}(\*[ab]{0,2}){1,3}",
            name in "[ab]{0,8}",
        ) {
            let ours = pattern.replace('*', &char::from(ANY).to_string());
            prop_assert_eq!(matches(ours.as_bytes(), name.as_bytes()), glob(&pattern, &name));
        }
    }
}
