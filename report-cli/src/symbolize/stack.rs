//! Stacks as the rest of the program sees them.

use super::flow::{Fate, Route, Value};
use super::python::{self, Interpreter};
use super::{Callee, Object, Symbol};
use leakshim_schema::python::{PythonFrame, Splice};
use leakshim_schema::{Dump, StackIndex};
use std::cell::OnceCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::rc::Rc;

/// One return address of a stack, or one Python frame. It stands for several frames where functions
/// were inlined.
pub struct CallSite {
    /// The address at run time.
    pub address: u64,
    /// The address in the object's file, which is the same in every run.
    pub offset: u64,
    pub object: Option<Rc<Object>>,
    symbols: OnceCell<Rc<[Symbol]>>,
    /// If this is the marker of a folded stack, the calls that it may stand for.
    pub recursion: Option<Rc<[Rc<CallSite>]>>,
}

impl CallSite {
    /// The name of the marker of a folded stack.
    pub const RECURSION: &str = "(recursion)";

    /// It has no address, and its `offset` is a hash of its place.
    fn of_python(frame: &PythonFrame) -> Self {
        let symbols: Rc<[Symbol]> = Rc::new([python::symbol(frame)]);
        Self {
            address: 0,
            offset: BuildHasherDefault::<DefaultHasher>::new().hash_one(frame),
            object: None,
            symbols: symbols.into(),
            recursion: None,
        }
    }

    /// Innermost first, and never empty.
    pub fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        let symbols = self.symbols.get_or_init(|| match &self.object {
            Some(object) => object.symbols_at(self.offset),
            None => Rc::new([Symbol::default()]),
        });
        symbols.iter().map(|symbol| Frame { site: self, symbol })
    }

    /// Equal for the same instruction of the same file, in any dump of one `Symbolizer`.
    pub fn key(&self) -> (Option<usize>, u64) {
        (self.object.as_ref().map(|object| object.id), self.offset)
    }

    /// What the call at this site named, which a tail call hides from the stack.
    pub fn callee(&self) -> Callee {
        let object = self.object.as_ref();
        object.map_or(Callee::Unknown, |object| object.callee(self.offset))
    }

    /// The entry of the function that the call names, if that lies in the same object.
    pub fn called_function(&self) -> Option<Self> {
        let offset = self.object.as_ref()?.called_function(self.offset)?;
        Some(self.elsewhere(offset))
    }

    /// Another instruction of the same object.
    pub fn elsewhere(&self, offset: u64) -> Self {
        Self {
            address: self.address.wrapping_sub(self.offset).wrapping_add(offset),
            offset,
            object: self.object.clone(),
            symbols: OnceCell::new(),
            recursion: None,
        }
    }

    /// What the call passes as its argument with this number.
    pub fn argument(&self, number: u8) -> Value {
        let object = self.object.as_ref();
        let known = object.and_then(|object| object.argument(self.offset, number));
        known.unwrap_or(Value::Unknown)
    }

    /// What the calling function does with a block that the call gives it by `route`.
    pub fn fate(&self, route: Route) -> Option<Rc<Fate>> {
        self.object.as_ref()?.fate(self.offset, route)
    }
}

/// One line of a stack trace.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub site: &'a CallSite,
    pub symbol: &'a Symbol,
}

impl<'a> Frame<'a> {
    /// The path of the executable or library.
    pub fn object(&self) -> Option<&'a str> {
        self.site.object.as_ref().map(|object| object.path.as_str())
    }
}

/// Compares the allocation function's name, and the [`CallSite::key`] of each caller.
#[derive(Clone)]
pub struct StackKey(Stack);

impl StackKey {
    fn callers(&self) -> impl Iterator<Item = (Option<usize>, u64)> {
        self.0.spliced_sites().skip(1).map(|site| site.key())
    }
}

impl PartialEq for StackKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.function() == other.0.function() && self.callers().eq(other.callers())
    }
}

impl Eq for StackKey {}

impl Hash for StackKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let offsets = self.callers().map(|(_, offset)| offset.to_le_bytes());
        state.write(Vec::from_iter(offsets).as_flattened());
        self.0.function().hash(state);
    }
}

/// What a stack has in a Python process.
struct PythonPart {
    interpreter: Rc<Interpreter>,
    /// Innermost first, each with the position of the native site that it goes before.
    frames: Vec<(usize, Rc<CallSite>)>,
    object_type: Option<String>,
}

/// A call into the shim and its callers. Cloning is cheap.
///
/// Its *sites* are the native ones. Python frames are spliced in where a method says so.
#[derive(Clone)]
pub struct Stack {
    /// Innermost first. The first lies in the shim, and was named from the dump alone.
    sites: Rc<[Rc<CallSite>]>,
    length: usize,
    /// The name that the program had given to the test that was running.
    pub scope: Option<Rc<str>>,
    python: Option<Rc<PythonPart>>,
}

impl Stack {
    pub fn without_callers(function: &str) -> Self {
        let symbols: Rc<[Symbol]> = Rc::new([Symbol::named(function)]);
        let site = CallSite {
            address: 0,
            offset: 0,
            object: None,
            symbols: symbols.into(),
            recursion: None,
        };
        Self {
            sites: Rc::new([Rc::new(site)]),
            length: 1,
            scope: None,
            python: None,
        }
    }

    /// The stack as it would be with `--python=off`.
    pub fn native(&self) -> Self {
        Self {
            python: None,
            ..self.clone()
        }
    }

    /// The stack with its Python frames as sites, if it has any.
    pub fn spliced(&self) -> Option<Self> {
        self.python_sites().next()?;
        let sites: Rc<[_]> = self.spliced_sites().cloned().collect();
        Some(Self {
            length: sites.len(),
            sites,
            ..self.native()
        })
    }

    pub fn interpreter(&self) -> Option<&Interpreter> {
        Some(&self.python.as_ref()?.interpreter)
    }

    /// The type of the Python objects from here that are lost.
    pub fn object_type(&self) -> Option<&str> {
        self.python.as_ref()?.object_type.as_deref()
    }

    /// Innermost first.
    pub fn python_sites(&self) -> impl Iterator<Item = &Rc<CallSite>> {
        let frames = self.python.iter().flat_map(|part| &part.frames);
        frames.map(|(_, site)| site)
    }

    /// A cut leaves out no Python frame. Those beyond it come last.
    fn spliced_sites(&self) -> impl Iterator<Item = &Rc<CallSite>> {
        let python = self.python.as_ref().map_or(&[][..], |part| &part.frames);
        let (mut python, mut native) = (python.iter().peekable(), self.sites().iter());
        std::iter::from_fn(move || {
            let given = self.length - native.len();
            let next = python.next_if(|(position, _)| given >= self.length.min(*position));
            next.map(|(_, site)| site).or_else(|| native.next())
        })
    }

    /// The mangled name of the function that the program called.
    pub fn function(&self) -> &str {
        let first = self.frames().next();
        let name = first.and_then(|frame| frame.symbol.mangled.as_deref());
        name.unwrap_or_default()
    }

    /// Whether a client request announced the block. Valgrind has no frame for a request.
    pub fn is_of_request(&self) -> bool {
        self.function()
            .starts_with(leakshim_schema::requests::FRAME_PREFIX)
    }

    /// The shim's own site, and then the callers'.
    pub fn sites(&self) -> &[Rc<CallSite>] {
        &self.sites[..self.length]
    }

    /// The same, with those that were cut off.
    pub(super) fn uncut_sites(&self) -> &[Rc<CallSite>] {
        &self.sites
    }

    pub fn callers(&self) -> &[Rc<CallSite>] {
        &self.sites()[1..]
    }

    /// The stack as `--num-callers` leaves it: the shim's frame counts, inlined frames do not.
    pub fn cut(&self, sites: usize) -> Self {
        Self {
            length: sites.clamp(1, self.length),
            ..self.clone()
        }
    }

    /// Every native frame, innermost first. Each is symbolized when the iterator reaches it.
    pub fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        self.sites().iter().flat_map(|site| site.frames())
    }

    /// The frames that a report shows, Python's included: those down to `main`, or else to
    /// `(below main)`.
    pub fn frames_to_main(&self) -> impl Iterator<Item = Frame<'_>> {
        let (mut frames, mut ended) = (self.spliced_sites().flat_map(|it| it.frames()), false);
        std::iter::from_fn(move || {
            // A Python frame comes after `main` if the evaluator's own was not recognised.
            let frame = frames.find(|frame| !ended || frame.symbol.is_python)?;
            ended |= frame.symbol.ends_the_stack();
            Some(frame)
        })
    }

    /// Equal for stacks of the same calls, in any dump of one `Symbolizer`. It needs no symbols.
    pub fn key(&self) -> StackKey {
        StackKey(self.clone())
    }
}

/// The stacks of one dump.
pub struct Stacks {
    /// In the order of the dump's modules.
    pub objects: Vec<Rc<Object>>,
    stacks: Vec<Stack>,
}

impl Stacks {
    pub(super) fn new(dump: &Dump, objects: Vec<Rc<Object>>) -> Self {
        let site = |&leakshim_schema::Frame(module, offset), symbols| {
            let module = module.map(|index| index as usize);
            let base = module.map_or(0, |index| dump.modules[index].base);
            Rc::new(CallSite {
                address: base.wrapping_add(offset),
                offset,
                object: module.map(|index| objects[index].clone()),
                symbols,
                recursion: None,
            })
        };
        let unnamed = |frame| site(frame, OnceCell::new());
        let mut sites: Vec<Rc<CallSite>> = dump.frames.iter().map(unnamed).collect();
        for index in (0..sites.len()).filter(|&index| dump.frames[index].0.is_none()) {
            if let Some(members) = dump.recursions.get(&sites[index].offset) {
                let members = members.iter().map(|&frame| sites[frame as usize].clone());
                let symbols: Rc<[Symbol]> = Rc::new([Symbol::named(CallSite::RECURSION)]);
                sites[index] = Rc::new(CallSite {
                    symbols: symbols.into(),
                    recursion: Some(members.filter(|it| it.recursion.is_none()).collect()),
                    ..sites[index].elsewhere(sites[index].offset)
                });
            }
        }

        let scopes: Vec<Rc<str>> = dump.scopes.iter().map(|it| it.as_str().into()).collect();
        let python = dump.python.as_ref().map(|python| {
            let object = objects[python.module as usize].clone();
            let sites = python
                .frames
                .iter()
                .map(|it| Rc::new(CallSite::of_python(it)));
            let interpreter = Interpreter::new(object, &dump.process.executable);
            (Rc::new(interpreter), Vec::from_iter(sites))
        });
        let mut entries = HashMap::new();
        let stacks = dump.stacks.iter().map(|stack| {
            let first = stack.frames.first();
            let entry = entries.entry((&stack.function, first)).or_insert_with(|| {
                let nowhere = &leakshim_schema::Frame(None, 0);
                let frame = first.map_or(nowhere, |&index| &dump.frames[index as usize]);
                let symbols: Rc<[Symbol]> = Rc::new([Symbol::named(&stack.function)]);
                site(frame, symbols.into())
            });
            let callers = stack.frames.iter().skip(1);
            let callers = callers.map(|&index| sites[index as usize].clone());
            let sites: Rc<[_]> = std::iter::once(entry.clone()).chain(callers).collect();
            let length = sites.len();
            let scope = stack.scope.map(|index| scopes[index as usize].clone());
            let python = python.as_ref().map(|(interpreter, sites)| {
                let place = |&Splice(position, frame): &Splice| {
                    (position.max(1) as usize, sites[frame as usize].clone())
                };
                Rc::new(PythonPart {
                    interpreter: interpreter.clone(),
                    frames: stack.python.iter().map(place).collect(),
                    object_type: stack.object_type.clone(),
                })
            });
            Stack {
                sites,
                length,
                scope,
                python,
            }
        });
        let stacks = stacks.collect();
        Self { objects, stacks }
    }

    /// The whole stack, as it was recorded.
    pub fn get(&self, index: StackIndex) -> &Stack {
        &self.stacks[index as usize]
    }
}
