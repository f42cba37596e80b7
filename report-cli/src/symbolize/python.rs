//! The Python frames of a dump's stacks, and which native code is the interpreter's.

use super::{Object, Symbol};
use crate::os::file::open_regular;
use leakshim_schema::python::{PythonFrame, is_installed};
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub struct Interpreter {
    object: Rc<Object>,
    /// The program, if it is only a `python` that calls the library.
    launcher: Option<String>,
    /// The `lib` folder of its installation, where conda and pyenv put other libraries too.
    libraries: Option<String>,
    /// What pip has installed in each folder that has been looked at.
    recorded: RefCell<HashMap<PathBuf, HashSet<OsString>>>,
}

impl Interpreter {
    pub(super) fn new(object: Rc<Object>, executable: &str) -> Self {
        let prefix = Path::new(&object.path).parent();
        let prefix = prefix.filter(|it| it.ends_with("lib") || it.ends_with("bin"));
        let prefix = prefix.and_then(Path::parent).and_then(Path::to_str);
        let name = executable.rsplit('/').next().unwrap_or_default();
        Self {
            launcher: name.contains("python").then(|| executable.to_owned()),
            libraries: prefix.map(|prefix| format!("{prefix}/lib/")),
            object,
            recorded: RefCell::default(),
        }
    }

    /// The standard library's extensions count, and so does libffi, through which `ctypes` calls.
    pub fn owns(&self, object: &Object) -> bool {
        object.id == self.object.id
            || self.launcher.as_ref() == Some(&object.path)
            || object.path.contains("/lib-dynload/")
            || object.file_name().starts_with("libffi")
    }

    /// Whether `pip install --target` has put the file where it is. Such a folder can have any name.
    pub fn is_in_target_folder(&self, path: &str) -> bool {
        let mut recorded = self.recorded.borrow_mut();
        let mut places = Path::new(path)
            .ancestors()
            .filter_map(|it| it.parent().zip(it.file_name()));
        places.any(|(folder, name)| {
            let known = recorded.entry(folder.to_owned());
            known.or_insert_with(|| recorded_in(folder)).contains(name)
        })
    }

    /// Whether a binary or a source file came with the interpreter or with a package.
    pub fn has_installed(&self, path: &str) -> bool {
        let is_beside = |folder: &String| path.starts_with(folder);
        is_installed(path)
            || path.contains("/include/python3")
            || self.libraries.iter().any(is_beside)
    }
}

/// The packages and modules that pip's records in `folder` list.
fn recorded_in(folder: &Path) -> HashSet<OsString> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let records = entries
        .map(|it| it.path())
        .filter(|it| it.extension() == Some("dist-info".as_ref()));
    let texts =
        records.filter_map(|it| io::read_to_string(open_regular(&it.join("RECORD")).ok()?).ok());
    let names = |text: String| {
        Vec::from_iter(
            text.lines()
                .filter_map(|it| it.split(['/', ',']).next())
                .map(OsString::from),
        )
    };
    texts.flat_map(names).collect()
}

pub(super) fn symbol(frame: &PythonFrame) -> Symbol {
    let name: Rc<str> = frame.function.as_str().into();
    Symbol {
        mangled: Some(name.clone()),
        // `<module>` is no list of template arguments.
        plain_name: Some(name.clone()).into(),
        function: Some(name),
        path: Some(frame.file.as_str().into()),
        line: Some(frame.line),
        is_python: true,
        ..Symbol::default()
    }
}
