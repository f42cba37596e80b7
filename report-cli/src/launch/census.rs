//! Works out from the marks which processes a run had, and how far each of them got.

use leakshim_schema::marks::{Event, Mark, PidSpace, SEPARATOR};
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Two marks cut a long script at different places, but both keep this much of it.
const COMPARED_CHARACTERS: usize = 100;

/// What a mark says besides its name.
#[derive(Clone, Debug, Default)]
pub struct Words {
    pub host: String,
    /// A program, or a dump.
    pub path: PathBuf,
    pub arguments: Vec<String>,
    /// Who left the mark, unless that is the folder's owner.
    pub user: Option<u32>,
}

impl Words {
    fn parse(target: &[u8], user: Option<u32>) -> Self {
        let text = |word| String::from_utf8_lossy(word).into_owned();
        let whole = target.strip_suffix(&[SEPARATOR]);
        let mut words = whole.unwrap_or(target).split(|&byte| byte == SEPARATOR);
        let host = text(words.next().unwrap_or_default());
        let path: &Path = OsStr::from_bytes(words.next().unwrap_or_default()).as_ref();
        let mut arguments: Vec<String> = words.map(text).collect();
        if let (None, Some(cut)) = (whole, arguments.last_mut()) {
            cut.push_str("...");
        }
        Self {
            host,
            path: path.components().collect(),
            arguments,
            user,
        }
    }

    fn has_script_of(&self, other: &Self) -> bool {
        let script = |words: &Self| -> Option<String> {
            let last = words.arguments.last()?;
            Some(last.chars().take(COMPARED_CHARACTERS).collect())
        };
        script(self) == script(other)
    }
}

/// One process, through all the programs that it became.
#[derive(Clone, Debug)]
pub struct Lifetime {
    /// For a shell that was never heard from, this is its parent's mark.
    pub last: Mark,
    pub program: Words,
    pub dump: Option<Words>,
}

impl Lifetime {
    pub fn is_accounted_for(&self) -> bool {
        matches!(self.last.event, Event::Dumped | Event::VforkExit)
    }

    pub fn has_known_pid(&self) -> bool {
        self.last.event != Event::Shell
    }

    /// Whether a mark with this process's pid is its own, rather than a later holder's of the pid.
    fn goes_on_with(&self, mark: &Mark) -> bool {
        use Event::{Exec, VforkExec, WillFork, WillSpawn};
        let (last, has_same_parent) = (self.last.event, self.last.parent == mark.parent);
        match mark.event {
            _ if self.is_accounted_for() => false,
            WillFork | WillSpawn | Event::Shell => false,
            Event::Forked => last == WillFork,
            VforkExec | Event::VforkExit => last == VforkExec && has_same_parent,
            Event::Started => matches!(last, WillSpawn | Exec | VforkExec) || has_same_parent,
            Exec | Event::Dumped => true,
        }
    }
}

#[derive(Default)]
pub struct Census {
    marks: BTreeMap<Mark, Words>,
}

impl Census {
    pub fn add(&mut self, mark: Mark, words: Words) {
        self.marks.insert(mark, words);
    }

    /// Reads the marks that are new in `folder`, and says whether there were any.
    pub fn update(&mut self, folder: &Path) -> io::Result<bool> {
        let before = self.marks.len();
        let owner = folder.metadata()?.uid();
        for entry in folder.read_dir()? {
            let entry = entry?;
            let mark = entry.file_name().to_str().and_then(Mark::parse);
            if let Some(mark) = mark.filter(|mark| !self.marks.contains_key(mark)) {
                let target = entry.path().read_link()?.into_os_string().into_vec();
                let user = Some(entry.metadata()?.uid()).filter(|&user| user != owner);
                self.add(mark, Words::parse(&target, user));
            }
        }
        Ok(self.marks.len() > before)
    }

    pub fn lifetimes(&self) -> Vec<Lifetime> {
        let mut lifetimes: Vec<Lifetime> = Vec::new();
        let mut holders: HashMap<(PidSpace, u32), usize> = HashMap::new();
        let mut expected: Vec<Lifetime> = Vec::new();
        for (&mark, words) in &self.marks {
            let new = || Lifetime {
                last: mark,
                program: words.clone(),
                dump: None,
            };
            if mark.event == Event::Shell {
                expected.push(new());
                continue;
            }
            let holder = holders.get(&(mark.space, mark.pid)).copied();
            let holder = holder.filter(|&index| lifetimes[index].goes_on_with(&mark));
            let index = holder.unwrap_or_else(|| {
                meet_expectation(&mut expected, &mark, words);
                holders.insert((mark.space, mark.pid), lifetimes.len());
                lifetimes.push(new());
                lifetimes.len() - 1
            });
            let lifetime = &mut lifetimes[index];
            lifetime.last = mark;
            match mark.event {
                Event::Dumped => lifetime.dump = Some(words.clone()),
                _ => lifetime.program = words.clone(),
            }
        }
        lifetimes.extend(expected);
        lifetimes
    }
}

/// Strikes off the shell that a process which nobody announced turns out to be.
fn meet_expectation(expected: &mut Vec<Lifetime>, first: &Mark, words: &Words) {
    let is_child = |lifetime: &Lifetime| lifetime.last.pid == first.parent;
    // The caller of `popen` may have ended before its shell has started.
    let fits = |lifetime: &Lifetime| {
        first.event == Event::Started
            && lifetime.last.space.machine == first.space.machine
            && lifetime.program.has_script_of(words)
    };
    let best = expected
        .iter()
        .position(|lifetime| fits(lifetime) && is_child(lifetime));
    if let Some(index) = best.or_else(|| expected.iter().position(fits)) {
        expected.remove(index);
    }
}

#[cfg(test)]
mod tests {
    use super::Event::*;
    use super::*;

    /// The last event of each process that is not accounted for, given one pid's marks.
    fn unaccounted(events: &[Event]) -> Vec<Event> {
        let mut census = Census::default();
        for (&event, time) in events.iter().zip(0..) {
            let mark = Mark {
                space: PidSpace::default(),
                time,
                event,
                pid: 7,
                parent: 1,
            };
            census.add(mark, Words::default());
        }
        let lifetimes = census.lifetimes().into_iter();
        let open = lifetimes.filter(|lifetime| !lifetime.is_accounted_for());
        open.map(|lifetime| lifetime.last.event).collect()
    }

    #[test]
    fn a_later_holder_of_a_pid_does_not_vouch_for_an_earlier_one() {
        let checked = [WillFork, Forked, Exec, Started, Dumped];
        assert_eq!(unaccounted(&[checked, checked].concat()), []);
        for length in 1..checked.len() {
            let events = [&checked[..length], &checked].concat();
            assert_eq!(unaccounted(&events), [checked[length - 1]]);
        }
        assert_eq!(
            unaccounted(&[WillSpawn, Started, VforkExec, VforkExit]),
            [Started]
        );
    }
}
