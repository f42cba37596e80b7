//! The paths by which blocks are held, named only when they are asked for.

use super::attribution::Place;
use super::{Amount, LossRecord, Policy, Space, labels};
use crate::symbolize::{Frame, Object, Stack, StackKey, Stacks, Storage, authorship};
use leakshim_schema::{Dump, HeldFrom, Holder, HolderIndex, Kind, ThreadName};
use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

#[derive(Default)]
pub struct Holders {
    nodes: Vec<Node>,
    /// The chief holders of what was live at the check.
    by_site: HashMap<StackKey, Vec<HolderIndex>>,
    compared_frames: usize,
    pid: u32,
}

struct Node {
    holder: Holder,
    stack: Stack,
    /// For a root in a module's data.
    place: Option<(Rc<Object>, u64)>,
    /// For the first step of a path.
    root: OnceCell<Rc<Root>>,
}

/// What a path starts from.
#[derive(Eq)]
pub struct Root {
    /// `static GEMM()::kernels`, or `the stack of the main thread`.
    pub name: String,
    /// The variable's whole name, if it is one.
    pub variable: Option<String>,
    /// Equal for one variable in every thread and process. Roots without a name, such as locals, are
    /// told apart by the code that allocated the block that they point to.
    pub identity: String,
    /// It is a variable of a Python module.
    pub is_python: bool,
}

impl PartialEq for Root {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Hash for Root {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}

/// One way from a root to some of a site's blocks.
pub struct Path {
    pub root: Rc<Root>,
    /// The blocks in between, from the root on.
    pub steps: Vec<Step>,
    /// The site's own blocks that are held in this way.
    pub end: Step,
}

pub struct Step {
    pub space: Space,
    pub live: Amount,
    /// `map node`, `Kernel`, or else `40-byte block`.
    pub label: String,
    /// Some are reached only through others of these.
    pub repeats: bool,
    /// Steps before this one have been left out.
    pub skips: bool,
    pub stack: Stack,
}

impl Step {
    pub fn allocated_in(&self) -> Option<Frame<'_>> {
        authorship::own_frames(&self.stack).next()
    }

    /// The size of each block, as far as their sum can tell.
    pub fn each(&self) -> Option<u64> {
        let Amount { bytes, blocks } = self.live;
        bytes
            .checked_div(blocks)
            .filter(|each| each * blocks == bytes)
    }

    /// The label says more than the size.
    pub fn is_named(&self) -> bool {
        self.label != "block" && !self.label.ends_with("-byte block")
    }

    /// Equal for steps that a reader could not tell apart.
    fn key(&self) -> impl PartialEq {
        let place = self.allocated_in().map(|frame| {
            // The compiler may inline one insertion into a container twice, once for its first node.
            let line = frame.symbol.line.filter(|_| self.is_named());
            line.map(|line| (frame.symbol.mangled.clone(), line))
                .ok_or_else(|| frame.site.key())
        });
        (self.space, place, self.is_named().then_some(&self.label))
    }
}

impl Holders {
    pub(super) fn new(dump: &Dump, stacks: &Stacks, policy: &Policy) -> Self {
        let node = |holder: &Holder| Node {
            holder: holder.clone(),
            stack: stacks.get(holder.site.stack).clone(),
            place: match holder.from {
                HeldFrom::Global(frame) | HeldFrom::ThreadLocal(_, frame) => {
                    let leakshim_schema::Frame(module, address) = dump.frames[frame as usize];
                    module.map(|module| (stacks.objects[module as usize].clone(), address))
                }
                _ => None,
            },
            root: OnceCell::new(),
        };
        let mut holders = Self {
            nodes: dump.holders.iter().map(node).collect(),
            by_site: HashMap::new(),
            compared_frames: policy.compared_frames(policy.leak_resolution),
            pid: dump.process.pid,
        };
        for &index in &dump.held_by {
            let key = holders.nodes[index as usize]
                .stack
                .cut(holders.compared_frames)
                .key();
            holders.by_site.entry(key).or_default().push(index);
        }
        holders
    }

    /// Empty unless the record is still reachable, and the dump has holders.
    pub fn of_record(&self, record: &LossRecord) -> Vec<Path> {
        if record.kind != Kind::Reachable || self.by_site.is_empty() {
            return Vec::new();
        }
        let indices = self
            .by_site
            .get(&record.stack.cut(self.compared_frames).key());
        self.paths(indices.map_or(&[], Vec::as_slice))
    }

    /// Largest first, and merged where they read alike.
    pub fn paths(&self, indices: &[HolderIndex]) -> Vec<Path> {
        let mut paths: Vec<Path> = Vec::new();
        for path in indices.iter().map(|&index| self.path(index)) {
            let is_alike = |other: &&mut Path| {
                let mut pairs = other.steps.iter().zip(&path.steps);
                other.root.name == path.root.name
                    && other.steps.len() == path.steps.len()
                    && pairs.all(|(one, other)| {
                        one.is_named() && one.label == other.label || one.key() == other.key()
                    })
            };
            match paths.iter_mut().find(is_alike) {
                Some(other) => {
                    other.end.live += path.end.live;
                    other.end.repeats |= path.end.repeats;
                }
                None => paths.push(path),
            }
        }
        paths.sort_by_key(|path| Reverse((path.end.live.bytes, path.end.live.blocks)));
        paths
    }

    fn path(&self, index: HolderIndex) -> Path {
        let mut node = &self.nodes[index as usize];
        let mut steps = vec![step(node, &[])];
        while let HeldFrom::Blocks(parent) = node.holder.from {
            node = &self.nodes[parent as usize];
            // Python's user knows a list, and not the array of its items.
            if node.holder.is_object_storage && !node.holder.skips {
                continue;
            }
            let mut outer = step(node, &steps);
            // Such a container leads to its parts both directly and through its table.
            if let Some(inner) = steps.last_mut()
                && labels::is_table_of(&outer.label, &inner.label)
            {
                inner.skips |= outer.skips;
                continue;
            }
            // The nodes of one container may come from many stacks.
            if let Some(inner) = steps.pop_if(|inner| inner.key() == outer.key()) {
                outer = Step {
                    repeats: true,
                    skips: outer.skips,
                    ..inner
                };
            }
            steps.push(outer);
        }
        steps.reverse();
        if matches!(node.holder.from, HeldFrom::Python(_)) {
            steps = without_unnamed(steps);
        }
        let end = steps.pop().expect("a path has its own site");
        Path {
            root: self.root_of(index),
            steps,
            end,
        }
    }

    /// How much of its site is held in this way.
    pub fn amount(&self, index: HolderIndex) -> Amount {
        self.nodes[index as usize].holder.site.live
    }

    pub fn root_of(&self, index: HolderIndex) -> Rc<Root> {
        let mut node = &self.nodes[index as usize];
        while let HeldFrom::Blocks(parent) = node.holder.from {
            node = &self.nodes[parent as usize];
        }
        node.root.get_or_init(|| Rc::new(self.root(node))).clone()
    }

    fn root(&self, node: &Node) -> Root {
        if let HeldFrom::Python(name) = &node.holder.from {
            return Root {
                name: name.clone(),
                variable: Some(name.clone()),
                identity: name.clone(),
                is_python: true,
            };
        }
        let storage = match node.holder.from {
            HeldFrom::ThreadLocal(..) => Storage::ThreadLocal,
            _ => Storage::Static,
        };
        let place = node.place.as_ref();
        let variable = place.and_then(|(object, address)| object.variable_at(storage, *address));
        let name = match (&variable, place) {
            (Some(variable), _) => short_name(&variable.name),
            (None, Some((object, address))) => {
                format!("data at {}+0x{address:x}", object.file_name())
            }
            (None, None) => "data".to_owned(),
        };
        let is_global = variable
            .as_ref()
            .is_some_and(|variable| variable.is_global && !name.contains(")::"));
        let root = match &node.holder.from {
            HeldFrom::Global(_) | HeldFrom::Blocks(_) if is_global => format!("global {name}"),
            HeldFrom::Global(_) | HeldFrom::Blocks(_) => format!("static {name}"),
            HeldFrom::ThreadLocal(thread, _) => {
                format!("thread-local {name} of {}", self.thread(thread))
            }
            HeldFrom::ThreadData(thread) => format!("thread-local data of {}", self.thread(thread)),
            HeldFrom::Stack(thread) => format!("the stack of {}", self.thread(thread)),
            HeldFrom::Python(name) => name.clone(),
            HeldFrom::Mapping(start, name) if name.is_empty() => {
                format!("the mapping at 0x{start:x}")
            }
            HeldFrom::Mapping(_, name) => format!("the mapping of {name}"),
        };
        let binary = place.map(|(object, _)| object.build_id().unwrap_or(&object.path));
        let kind = std::mem::discriminant(&node.holder.from);
        let code = variable
            .is_none()
            .then(|| node.stack.frames().nth(1).map(Place::from));
        let address = variable.as_ref().map(|variable| variable.address);
        Root {
            name: root,
            identity: format!("{kind:?} {binary:?} {address:?} {code:?}"),
            variable: variable.map(|variable| variable.name),
            is_python: false,
        }
    }

    fn thread(&self, ThreadName { tid, name }: &ThreadName) -> String {
        match *tid {
            0 => "a thread".to_owned(),
            tid if tid == self.pid => "the main thread".to_owned(),
            tid if name.is_empty() => format!("thread {tid}"),
            tid => format!("thread {tid} ({name})"),
        }
    }
}

/// Leaves out the native blocks inside Python objects, but for the last step.
fn without_unnamed(steps: Vec<Step>) -> Vec<Step> {
    let (last, mut has_skipped) = (steps.len() - 1, false);
    let keep = |(index, mut step): (usize, Step)| {
        let is_kept = index == last || step.is_named();
        step.skips |= std::mem::replace(&mut has_skipped, !is_kept);
        is_kept.then_some(step)
    };
    steps.into_iter().enumerate().filter_map(keep).collect()
}

/// Without the parameters of the function that the variable is in.
fn short_name(name: &str) -> String {
    labels::without(
        &name
            .replace("(anonymous namespace)::", "")
            .replace("[abi:cxx11]", ""),
        '(',
        ')',
    )
}

/// `held` are the steps that come after it, the nearest last.
fn step(node: &Node, held: &[Step]) -> Step {
    let Holder {
        site,
        repeats,
        skips,
        ..
    } = node.holder;
    let mut step = Step {
        space: site.space,
        live: site.live,
        label: String::new(),
        repeats,
        skips,
        stack: node.stack.clone(),
    };
    let by_stack = || labels::of(&node.stack, held.iter().rev().map(|inner| &inner.stack));
    let label = node.holder.object_type.clone().or_else(by_stack);
    step.label = label.unwrap_or_else(|| {
        step.each()
            .map_or("block".to_owned(), |size| format!("{size}-byte block"))
    });
    step
}
