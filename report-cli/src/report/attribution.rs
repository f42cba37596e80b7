//! Decides which frame of a stack is responsible for a block.
//!
//! Say `read_header` calls `new_buffer`, which calls `xmalloc`, which calls `malloc`. The last two
//! only allocate for their callers, so a lost block is `read_header`'s fault: that is the *owner*.
//! `new_buffer` chose the size, and so says what kind of block it is: that is the *maker*.

use crate::symbolize::flow::{self, Fate, Route, Value};
use crate::symbolize::{Callee, Frame, Returns, Stack, authorship, names};
use crate::wildcard::glob;

/// Outside CUDA, the allocation functions that write the block's address to their first argument.
const WRITE_TO_AN_ARGUMENT: [&str; 5] = [
    "posix_memalign",
    "asprintf",
    "vasprintf",
    "getline",
    "getdelim",
];
/// How many uses of a block are looked up to see whether it leaves an inlined function.
const MAX_USES: usize = 16;

/// A stack's frames, and the positions among them of those that matter.
pub struct Attribution<'a> {
    /// Each with whether it is the user's own.
    pub frames: Vec<(Frame<'a>, bool)>,
    /// The innermost of the user's frames.
    pub first: usize,
    pub maker: usize,
    pub owner: usize,
    /// The caller that was given the block releases it on every path.
    pub was_released: bool,
    pub stack: &'a Stack,
}

impl<'a> Attribution<'a> {
    /// All three positions are that of the user's innermost frame, or of the first one beyond the
    /// functions that `wrappers` name.
    pub fn innermost(stack: &'a Stack, wrappers: &[String]) -> Self {
        let frames = authorship::frames(stack);
        let first = frames.iter().position(|(_, is_own)| *is_own).unwrap_or(0);
        let is_named = |(frame, _): &(Frame<'_>, bool)| {
            let fits = |name: &str| wrappers.iter().any(|pattern| glob(pattern, name));
            names::plain(frame.symbol).is_some_and(|it| fits(it) || fits(names::unscoped(it)))
        };
        // The outermost of the user's frames has no caller to take the blame.
        let last = frames.iter().rposition(|(_, is_own)| *is_own).unwrap_or(0);
        let named = (!wrappers.is_empty()).then(|| frames[..last].iter().rposition(is_named));
        let caller = named
            .flatten()
            .and_then(|at| (at + 1..=last).find(|&at| frames[at].1));
        let owner = caller.unwrap_or(first);
        Self {
            frames,
            first,
            maker: owner,
            was_released: false,
            stack,
            owner,
        }
    }

    pub fn of_allocation(stack: &'a Stack, wrappers: &[String]) -> Self {
        let mut it = Self::innermost(stack, wrappers);
        // The function that announces a block to Valgrind is its pool's allocator.
        if stack.is_of_request() && it.owner == 1 && it.is_own(2) && it.may_allocate(1) {
            (it.first, it.maker, it.owner) = (2, 2, 2);
        }
        // A container or a smart pointer frees its own blocks, so no caller can have forgotten to.
        let is_native = !it.frame(it.owner).symbol.is_python;
        if is_native && it.owner > 0 && (it.owner > it.first || !it.is_managed()) {
            it.find_maker();
            it.find_owner();
            it.maker = it.maker.min(it.owner);
        }
        it
    }

    /// The owner is the first frame that does not merely pass its argument on to `free`.
    pub fn of_release(stack: &'a Stack, wrappers: &[String]) -> Self {
        let mut it = Self::innermost(stack, wrappers);
        // `delete` names a type, so a function that calls it is no general wrapper.
        if stack.function().starts_with("_Zd") {
            return it;
        }
        let mut number = 0;
        while it.is_own(it.owner + 1) && flow::releases(it.name(it.owner)) {
            let frame = it.frame(it.owner);
            match frame.site.argument(number) {
                _ if frame.symbol.inlined => {}
                Value::Parameter(outer, _) => number = outer,
                _ => break,
            }
            it.owner += 1;
        }
        it
    }

    /// The user's innermost line; or the function which that calls, if a tail call hid its frame.
    /// A destructor mostly ends by freeing its object, and so is seldom on the stack.
    pub fn innermost_place(&self) -> Place<'a> {
        let (entry, frame) = (self.frame(0).symbol, self.frame(self.first));
        let is_direct = self
            .frames
            .get(1)
            .is_some_and(|(it, _)| std::ptr::eq(it.site, frame.site));
        match frame.site.callee() {
            Callee::Named(name) if is_direct && Some(name) != entry.mangled.as_deref() => {
                Place::Function(name)
            }
            _ => frame.into(),
        }
    }

    /// The position of the user's Python line that is the owner, or that called it.
    pub fn python_line(&self) -> Option<usize> {
        let is_it = |&at: &usize| self.is_own(at) && self.frame(at).symbol.is_python;
        (self.owner..self.frames.len()).find(is_it)
    }

    pub fn frame(&self, position: usize) -> Frame<'a> {
        self.frames[position].0
    }

    pub fn name(&self, position: usize) -> &'a str {
        names::plain(self.frame(position).symbol).unwrap_or_default()
    }

    fn is_own(&self, position: usize) -> bool {
        self.frames.get(position).is_some_and(|(_, is_own)| *is_own)
    }

    /// Whether the standard library of C++ or Rust allocated it on the user's behalf.
    pub fn is_managed(&self) -> bool {
        let starts = |name: &str| ["std::", "alloc::"].iter().any(|it| name.starts_with(it));
        (1..self.first).any(|position| starts(self.name(position)))
    }

    /// The frame of the function that `position` was inlined into, or `position` itself.
    fn outermost_at(&self, position: usize) -> usize {
        let is_real = |&at: &usize| !self.frame(at).symbol.inlined;
        (position..self.frames.len())
            .find(is_real)
            .unwrap_or(position)
    }

    fn returns_address(&self, position: usize) -> bool {
        self.frame(position).symbol.returns >= Returns::Address
    }

    /// Without debug information its result is not known.
    fn may_allocate(&self, position: usize) -> bool {
        self.returns_address(position) || self.frame(position).symbol.line.is_none()
    }

    /// For a function whose code cannot be followed.
    fn is_named_like_a_wrapper(&self, position: usize) -> bool {
        let name = names::unscoped(self.name(position)).to_ascii_lowercase();
        self.returns_address(position)
            && (name.contains("alloc") || name.ends_with("dup"))
            && self.is_own(position + 1)
    }

    /// Steps over the functions that pass one of their parameters on as the size.
    fn find_maker(&mut self) {
        let mut numbers = match self.name(self.maker - 1) {
            "malloc" | "operator new" => vec![0],
            "calloc" => vec![0, 1],
            _ => vec![1],
        };
        loop {
            let frame = self.frame(self.maker);
            let passed_on = |&number: &u8| match frame.site.argument(number) {
                Value::Parameter(outer, _) => Some(outer),
                _ => None,
            };
            let is_wrapper = match frame.symbol.inlined {
                true => {
                    frame.symbol.returns == Returns::VoidPointer
                        || self.is_named_like_a_wrapper(self.maker)
                }
                false => {
                    numbers = numbers.iter().filter_map(passed_on).collect();
                    !numbers.is_empty()
                }
            };
            if !is_wrapper || !self.is_own(self.maker + 1) {
                return;
            }
            self.maker += 1;
        }
    }

    /// Follows the block outwards for as long as each function hands it to its caller.
    fn find_owner(&mut self) {
        let (start, called) = (
            self.owner,
            self.name(self.owner - 1).trim_start_matches('_'),
        );
        let is_cuda = called.starts_with("cu") && !called.starts_with("curl");
        let writes = WRITE_TO_AN_ARGUMENT.contains(&called.trim_end_matches("_chk"));
        let mut route = match start == self.first && (is_cuda || writes) {
            true => Route::Stored(0, 0),
            false => Route::Returned,
        };
        // A function without a result may happen to leave the block in the result's register.
        let (mut position, mut is_a_result) = (start, true);
        loop {
            let (site, real) = (self.frame(position).site, self.outermost_at(position));
            let fate = site.fate(route);
            let takes_it = position == start
                || match route {
                    Route::Returned => is_a_result || fate.as_ref().is_some_and(|it| it.is_read),
                    // A field of an object that was merely passed on is the concern of its type.
                    Route::Stored(number, _) => !matches!(
                        site.argument(number),
                        Value::Unknown | Value::Parameter(_, 0)
                    ),
                };
            if position > start && fate.as_ref().is_some_and(|fate| fate.is_released) {
                // This caller did its part, so the fault lies with the type's own functions.
                (self.owner, self.was_released) = (self.owner.min(self.maker), true);
                return;
            }
            if takes_it {
                let is_local = |number| matches!(site.argument(number), Value::Local(_));
                let is_local = matches!(route, Route::Stored(number, _) if is_local(number));
                self.owner = self.outside_inlined(position, fate.as_deref(), is_local);
            }
            route = match fate.map(|fate| fate.handed_on) {
                // This is how a method fills its own object, whose destructor is then at fault.
                Some(Some(Route::Stored(0, _))) if self.may_be_method(real) => return,
                Some(Some(route)) => route,
                None if self.owner == real && self.is_named_like_a_wrapper(real) => Route::Returned,
                _ => return,
            };
            if !self.is_own(real + 1) {
                // What an extension returns is in the hands of the Python line that called it.
                if route == Route::Returned && self.returns_address(real) {
                    self.owner = self.python_line().unwrap_or(self.owner);
                }
                return;
            }
            (position, is_a_result) = (real + 1, self.returns_address(real));
        }
    }

    fn may_be_method(&self, position: usize) -> bool {
        let name = self.name(position);
        name.contains("::") && !names::unscoped(name).to_ascii_lowercase().contains("alloc")
    }

    /// Steps over the inlined functions at one call whose result is the block. If the block
    /// `is_local`, it was written to a variable, which any of them may have got from its caller.
    fn outside_inlined(&self, mut position: usize, fate: Option<&Fate>, is_local: bool) -> usize {
        let real = self.outermost_at(position);
        while position < real && self.is_own(position + 1) {
            let leaves = |fate: &Fate| {
                let mut uses = fate.uses.iter().take(MAX_USES);
                fate.uses.is_empty()
                    || fate.handed_on == Some(Route::Returned)
                    || uses.any(|&address| !self.is_inside(address, position, real))
            };
            let is_used = is_local && fate.is_some_and(|fate| !fate.uses.is_empty());
            let is_result = (self.returns_address(position) || is_used) && fate.is_some_and(leaves);
            if !is_result && !self.is_named_like_a_wrapper(position) {
                break;
            }
            position += 1;
        }
        position
    }

    /// Whether an instruction belongs to the inlined call whose frame is at `position`.
    fn is_inside(&self, address: u64, position: usize, real: usize) -> bool {
        let other = self.frame(position).site.elsewhere(address);
        let theirs = Vec::from_iter(other.frames());
        let mut theirs = theirs.iter().rev();
        (position..=real).rev().all(|at| {
            let ours = self.frame(at).symbol;
            theirs.next().is_some_and(|Frame { symbol, .. }| {
                symbol.mangled == ours.mangled && (at == position || symbol.line == ours.line)
            })
        })
    }
}

/// A line of source, whose copies by inlining and unrolling are all the same, in any process.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Place<'a> {
    /// The file, the line and the function's own name.
    Line(&'a str, u32, &'a str),
    /// Where there is no line: the build id, or else the path, and the offset.
    Address(&'a str, u64),
    /// Somewhere in the function with this symbol.
    Function(&'a str),
}

impl<'a> From<Frame<'a>> for Place<'a> {
    fn from(Frame { site, symbol }: Frame<'a>) -> Self {
        let function = names::unscoped(names::plain(symbol).unwrap_or_default());
        match (symbol.normalized_path(), symbol.line, &site.object) {
            (Some(path), Some(line @ 1..), _) => Self::Line(path, line, function),
            (.., Some(object)) => {
                Self::Address(object.build_id().unwrap_or(&object.path), site.offset)
            }
            // Generated code lies elsewhere in every process.
            (.., None) => Self::Address("", 0),
        }
    }
}
