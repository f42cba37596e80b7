//! The dump's tables of stacks, frames and modules, each holding only what is used, and that once.
//! Safe code; runs in a check.

use crate::glibc::loader;
use crate::python::context::Context;
use crate::python::interpreter;
use crate::scan::sites::Sites;
use crate::sys::procfs::{self, Mapping};
use crate::unwind::modules::{self, Module};
use crate::unwind::{SiteId, depot, recursion, scopes};
use leakshim_schema::python::{Python, PythonFrame, Splice};
use leakshim_schema::{self as schema, Dump, Frame, Stack, StackIndex};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::hash::Hash;

/// Numbers distinct values in the order in which they first come.
struct Numbering<T>(FxHashMap<T, u32>);

impl<T: Eq + Hash> Numbering<T> {
    fn new() -> Self {
        Self(FxHashMap::default())
    }

    fn number(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }

    fn into_list(self) -> Vec<T> {
        let mut pairs: Vec<_> = self.0.into_iter().collect();
        pairs.sort_unstable_by_key(|(_, number)| *number);
        pairs.into_iter().map(|(value, _)| value).collect()
    }
}

pub struct StackTable<'a> {
    sites: &'a Sites,
    mappings: &'a [Mapping],
    stacks: Numbering<Stack>,
    frames: Numbering<Frame>,
    modules: Numbering<schema::Module>,
    /// By file, function and line.
    python: Numbering<(&'static str, &'static str, u32)>,
    /// By the address of the shim's own description.
    module_numbers: FxHashMap<usize, u32>,
    /// The groups of recursive calls that the stacks name.
    groups: BTreeSet<usize>,
}

impl<'a> StackTable<'a> {
    pub fn new(sites: &'a Sites, mappings: &'a [Mapping]) -> Self {
        Self {
            sites,
            mappings,
            stacks: Numbering::new(),
            frames: Numbering::new(),
            modules: Numbering::new(),
            python: Numbering::new(),
            module_numbers: FxHashMap::default(),
            groups: BTreeSet::new(),
        }
    }

    pub fn index_of(&mut self, id: SiteId) -> StackIndex {
        let node = self.sites.node(id);
        let function = node.map_or(c"malloc", |node| node.function.0);
        let export = loader::shim()
            .find(function)
            // An export may have been withdrawn since. The frame takes its name from the stack.
            .map_or(describe as *const () as usize, |export| export.span().start);
        let callers = node.map(|node| node.return_addresses()).unwrap_or_default();
        self.groups.extend(
            callers
                .iter()
                .filter(|&&address| address < recursion::GROUPS),
        );
        let calls = callers.into_iter().map(|address| address - 1);
        // A frame of ours, such as the one around `main`, would make a stack differ by the settings.
        let shim = loader::shim_span();
        let addresses = std::iter::once(export).chain(calls.filter(|call| !shim.contains(call)));
        let python = self.splices(node.and_then(Context::of), addresses.clone());
        // The shim was loaded before any stack was stored, and the unknown stack has no age.
        let age = id.max(SiteId::of_stack(1));
        let frames = addresses.map(|address| self.frame(address, age)).collect();
        let function = function.to_string_lossy().into_owned();
        self.stacks.number(Stack {
            function,
            frames,
            scope: id.1.index(),
            python,
            object_type: self.sites.type_of(id),
        })
    }

    /// Puts Python frames above the evaluator's native frame that runs them. Those for which the
    /// native stack is too short go at its end.
    fn splices(
        &mut self,
        context: Option<&'static Context>,
        native: impl Iterator<Item = usize> + Clone,
    ) -> Vec<Splice> {
        let Some((context, interpreter)) = context.zip(interpreter::get()) else {
            return Vec::new();
        };
        let length = native.clone().count() as u32;
        let evaluators = native
            .zip(0..)
            .filter(|(it, _)| interpreter.evaluator.contains(it));
        let mut positions = evaluators.map(|(_, position)| position);
        let mut position = positions.next().unwrap_or(length);
        let splice = |frame: &Context| {
            let (file, function) = (frame.function.file, frame.function.name);
            let splice = Splice(position, self.python.number((file, function, frame.line)));
            if frame.is_entry {
                position = positions.next().unwrap_or(length);
            }
            splice
        };
        context.frames().map(splice).collect()
    }

    /// For the interrupted instruction and its callers, unless there are none.
    pub fn index_of_signal(&mut self, addresses: &[usize]) -> Option<StackIndex> {
        let (&interrupted, calls) = addresses.split_first()?;
        let shim = loader::shim_span();
        let calls = calls.iter().copied().filter(|call| !shim.contains(call));
        let placeholder = describe as *const () as usize;
        // No stored stack need have passed through these modules, so the loader's list is asked.
        let mut modules = FxHashMap::default();
        let frame = |address: usize| {
            let frame = loader::locate(address).map_or(Frame(None, address as u64), |object| {
                let number = modules.entry(object.link_map).or_insert_with(|| {
                    let module = Module::describe(object);
                    self.modules.number(describe(&module, self.mappings))
                });
                Frame(Some(*number), address.wrapping_sub(object.bias) as u64)
            });
            self.frames.number(frame)
        };
        let addresses = [placeholder, interrupted].into_iter().chain(calls);
        let frames = addresses.map(frame).collect();
        Some(self.stacks.number(Stack {
            function: "(signal)".into(),
            frames,
            scope: scopes::current().index(),
            ..Stack::default()
        }))
    }

    fn frame(&mut self, address: usize, stack: SiteId) -> u32 {
        let frame = match self.sites.module_at(address, stack) {
            Some(module) => Frame(
                Some(self.module_number(module)),
                address.wrapping_sub(module.bias) as u64,
            ),
            None => Frame(None, address as u64),
        };
        self.frames.number(frame)
    }

    /// The index of a frame that stands for data rather than for a call.
    pub fn place_in(&mut self, module: &Module, address: usize) -> u32 {
        let frame = Frame(Some(self.module_number(module)), address as u64);
        self.frames.number(frame)
    }

    fn module_number(&mut self, module: &Module) -> u32 {
        let number = self
            .module_numbers
            .entry(std::ptr::from_ref(module) as usize);
        *number.or_insert_with(|| self.modules.number(describe(module, self.mappings)))
    }

    /// A tail call from a module's private `operator delete` leaves no frame, and the reader
    /// needs that module to tell such a call from a mismatched one.
    pub fn add_all_loaded_modules(&mut self) {
        for module in modules::describe_all_loaded().filter(|module| module.path.starts_with(b"/"))
        {
            self.modules.number(describe(&module, self.mappings));
        }
    }

    pub fn move_into(mut self, dump: &mut Dump) {
        for group in std::mem::take(&mut self.groups) {
            let mut members = Vec::from_iter(recursion::members(group));
            members.sort_unstable();
            let frames = members
                .into_iter()
                .map(|address| self.frame(address - 1, depot::next_id()));
            dump.recursions.insert(group as u64 - 1, frames.collect());
        }
        if let Some(interpreter) = interpreter::get() {
            let module = self.module_number(interpreter.module);
            let frames = self.python.into_list().into_iter();
            let frames = frames.map(|(file, function, line)| PythonFrame {
                file: file.into(),
                function: function.into(),
                line,
            });
            let frames = frames.collect();
            dump.python = Some(Python { module, frames });
        }
        dump.scopes = scopes::names();
        dump.notes.extend(scopes::note());
        dump.stacks = self.stacks.into_list();
        dump.frames = self.frames.into_list();
        dump.modules = self.modules.into_list();
    }
}

fn describe(module: &Module, mappings: &[Mapping]) -> schema::Module {
    // The kernel's name has no symbolic links, which may point elsewhere by the time it is read.
    let mapped = procfs::mapping_at(mappings, module.span.start).filter(|mapping| {
        let is_plain = !mapping.name.starts_with(b"/memfd:") && !mapping.name.contains(&b'\\');
        // gVisor does not escape a line break in the name, and so cuts it short.
        let is_whole = !module.path.contains(&b'\n');
        module.is_loaded() && mapping.is_file() && is_plain && is_whole
    });
    let path = mapped.map_or(&module.path, |mapping| &mapping.name);
    let hex = |bytes: &Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    schema::Module {
        path: String::from_utf8_lossy(path).into_owned(),
        path_bytes: str::from_utf8(path).is_err().then(|| path.clone()),
        base: module.bias as u64,
        build_id: module.build_id.as_ref().map(hex),
        size_and_mtime: module
            .file
            .map(|file| (file.size, file.modified.as_nanos() as u64)),
    }
}
