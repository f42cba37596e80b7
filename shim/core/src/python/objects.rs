//! Reads Python objects from memory, without the interpreter's help. Safe code; may run wherever the
//! [`Memory`] and the private heap may.
#![forbid(unsafe_code)]

use super::interpreter::{self, Interpreter};
use super::layout::{LENGTH, TYPE, TYPE_BASE, TYPE_DEALLOC, TYPE_FLAGS, TYPE_NAME};
use crate::glibc::loader;
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD};

/// Longer names are cut to so many characters.
const LONGEST_TEXT: usize = 1024;
/// A larger dictionary is taken for a damaged one.
const MOST_ENTRIES: usize = 1 << 20;

/// The collector's two links, which lie just before an object that it may track.
const GC_HEADER: usize = 16;
/// Before those may lie the pointers to a managed `__dict__`, and the header of the debug allocator.
const LAST_OFFSET: usize = 48;
/// The low bits of the collector's links are flags, as are those of the evaluator's references.
const TAG: usize = 3;

const MOST_BASES: usize = 32;

const HEAP_TYPE: usize = 1 << 9;
const HAVE_GC: usize = 1 << 14;
const UNICODE_SUBCLASS: usize = 1 << 28;
const DICT_SUBCLASS: usize = 1 << 29;
const TYPE_SUBCLASS: usize = 1 << 31;

#[derive(Clone, Copy)]
pub struct Object {
    pub address: usize,
    references: usize,
    pub of_type: usize,
}

impl Object {
    /// `None` for one that is immortal.
    pub fn references(&self) -> Option<usize> {
        Some(self.references).filter(|&count| count < 1 << 29)
    }
}

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub memory: &'a dyn Memory,
    pub interpreter: &'static Interpreter,
}

impl<'a> Objects<'a> {
    /// `None` if the process has no interpreter.
    pub fn new(memory: &'a dyn Memory) -> Option<Self> {
        let interpreter = interpreter::get()?;
        Some(Self {
            memory,
            interpreter,
        })
    }

    fn field(&self, object: usize, offset: usize) -> Option<usize> {
        (object != 0 && object.is_multiple_of(WORD)).then_some(())?;
        self.memory.word(object.checked_add(offset)?)
    }

    fn has_flag(&self, of_type: usize, flag: usize) -> bool {
        self.field(of_type, TYPE_FLAGS).unwrap_or(0) & flag != 0
    }

    fn is_instance(&self, object: usize, flag: usize) -> bool {
        self.field(object, TYPE)
            .is_some_and(|of_type| self.has_flag(of_type, flag))
    }

    /// A type's type is `type` or a metaclass, whose own type is `type` or a metaclass again.
    fn is_type(&self, address: usize) -> bool {
        let types = std::iter::successors(Some(address), |&it| self.field(it, TYPE));
        let mut types = types.skip(1).take(3);
        types.any(|it| it == self.interpreter.type_type) && self.is_instance(address, TYPE_SUBCLASS)
    }

    /// The object that a block from Python's allocator has, unless it is plain storage.
    pub fn in_block(&self, block: Span) -> Option<Object> {
        let starts = (block.start..=block.start + LAST_OFFSET).step_by(GC_HEADER);
        let mut starts = starts.take_while(|start| start + 2 * WORD <= block.end);
        starts.find_map(|address| {
            let [references, of_type] = self.memory.words(address)?;
            // In an array of references, a type comes after another reference.
            let is_count =
                references < 1 << 22 || (references as u32 >= 1 << 30 && references >> 33 == 0);
            (is_count && self.is_type(of_type)).then_some(Object {
                address,
                references,
                of_type,
            })
        })
    }

    /// Whether `word` points to the header by which the collector lists an object in `block`. Every
    /// container is on those lists, so they hold nothing.
    pub fn is_collectors_link(&self, word: usize, block: Span) -> bool {
        let header = word & !TAG;
        let offset = header.wrapping_sub(block.start);
        let is_listed = || {
            let [next, _, _, of_type] = self.memory.words(header)?;
            let back = self.field(next & !TAG, WORD)?;
            Some(back & !TAG == header && self.has_flag(of_type, HAVE_GC))
        };
        offset < LAST_OFFSET
            && offset.is_multiple_of(GC_HEADER)
            && header + GC_HEADER + 2 * WORD <= block.end
            && is_listed() == Some(true)
    }

    /// Whether the collector will free the object if only other garbage refers to it.
    pub fn is_tracked(&self, object: &Object) -> bool {
        self.has_flag(object.of_type, HAVE_GC)
            && self.field(object.address - GC_HEADER, 0).unwrap_or(0) != 0
    }

    /// Whether it is immortal, or is dead and waits on one of the interpreter's free lists.
    pub fn is_interpreters(&self, object: &Object) -> bool {
        let is_built_in = || {
            let destructor = self.field(object.of_type, TYPE_DEALLOC).unwrap_or(0);
            !self.has_flag(object.of_type, HEAP_TYPE)
                && (self.interpreter.module.contains(destructor)
                    || loader::shim_span().contains(&destructor))
        };
        object
            .references()
            .is_none_or(|count| count == 0 && is_built_in())
    }

    /// The type and those that it derives from.
    fn bases(&self, of_type: usize) -> impl Iterator<Item = usize> {
        let bases = std::iter::successors(Some(of_type), |&it| self.field(it, TYPE_BASE));
        bases.take(MOST_BASES)
    }

    /// If `block` has a weak reference, where that keeps its referent.
    pub fn referent_slot(&self, block: Span) -> Option<usize> {
        (72..=128).contains(&block.len()).then_some(())?;
        let words: [usize; 6] = self.memory.words(block.start)?;
        let is_weak = |offset: &usize| {
            let mut bases = self.bases(words[offset / WORD + 1]).take(2);
            words[offset / WORD] < 1 << 22
                && bases.any(|it| self.interpreter.weak_types.contains(&it))
        };
        let offset = [GC_HEADER, 2 * GC_HEADER].into_iter().find(is_weak)?;
        // A tuple's first item may be such a type too.
        let object = self.in_block(block.clone())?.address;
        (object == block.start + offset).then_some(object + 2 * WORD)
    }

    /// Whether `object` is an instance by which pybind11 wraps the C++ object at `value`.
    pub fn is_pybind11_instance(&self, object: usize, value: usize) -> bool {
        let is_root = |of_type| {
            self.name_of(of_type)
                .is_some_and(|it| it == "pybind11_object")
        };
        value != 0
            && self.field(object, 2 * WORD) == Some(value)
            && self
                .field(object, TYPE)
                .is_some_and(|it| self.is_type(it) && self.bases(it).any(is_root))
    }

    pub fn references_to_itself(&self, object: &Object, block: Span) -> usize {
        let mut words = [0; 128];
        let wanted = words.len().min(block.len() / WORD);
        let count = self.memory.read(block.start, &mut words[..wanted]);
        words[..count]
            .iter()
            .filter(|&&word| word == object.address)
            .count()
    }

    /// Before 3.11, each function keeps its last frame for reuse, with stale references in it.
    pub fn is_spare_frame(&self, block: Span) -> bool {
        let is_at = |offset: &usize| {
            self.memory.words(block.start + offset) == Some([0, self.interpreter.frame_type])
        };
        self.interpreter.layout.minor <= 10
            && block.len() > 20 * GC_HEADER
            && [GC_HEADER, 2 * GC_HEADER].iter().any(is_at)
    }

    /// The value of the `int` in `block`, if it is as large as an address. That is how `ctypes` and
    /// CUDA's bindings keep pointers.
    pub fn address_in_int(&self, block: Span) -> Option<usize> {
        (28..=48).contains(&block.len()).then_some(())?;
        let [_, of_type, size, digits] = self.memory.words(block.start)?;
        let (low, high) = (digits as u32 as usize, digits >> 32);
        let (count, is_int) = match self.interpreter.layout.minor {
            ..=11 => (size, of_type == self.interpreter.int_type),
            _ => (
                size >> 3,
                of_type == self.interpreter.int_type && size & 3 == 0,
            ),
        };
        match count {
            1 if is_int => Some(low),
            2 if is_int => Some(low | high << 30),
            _ => None,
        }
    }

    fn bytes(&self, address: usize, length: usize) -> Vec<u8> {
        let skipped = address % WORD;
        let mut words = vec![0; (skipped + length).div_ceil(WORD)];
        let count = self.memory.read(address - skipped, &mut words);
        let bytes = words[..count].iter().flat_map(|word| word.to_ne_bytes());
        bytes.skip(skipped).take(length).collect()
    }

    pub fn type_name(&self, object: &Object) -> Option<String> {
        self.name_of(object.of_type)
    }

    fn name_of(&self, of_type: usize) -> Option<String> {
        let name = self.bytes(self.field(of_type, TYPE_NAME)?, 200);
        let name = name.split(|&byte| byte == 0).next()?;
        (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned())
    }

    /// The value of a `str`.
    pub fn text(&self, object: usize) -> Option<String> {
        self.is_instance(object, UNICODE_SUBCLASS).then_some(())?;
        let layout = &self.interpreter.layout;
        let [length, _, state] = self.memory.words(object + LENGTH)?;
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 32 != 0, state & 64 != 0);
        [1, 2, 4].contains(&width).then_some(())?;
        let start = match (is_compact, is_ascii) {
            (true, true) => object + layout.ascii_text,
            (true, false) => object + layout.wide_text,
            (false, _) => self.field(object, layout.wide_text)?,
        };
        let bytes = self.bytes(start, length.min(LONGEST_TEXT) * width);
        let number = |unit: &[u8]| {
            unit.iter()
                .rfold(0, |high, &low| high << 8 | u32::from(low))
        };
        let characters = bytes.chunks(width).map(number).map(char::from_u32);
        Some(String::from_iter(
            characters.map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER)),
        ))
    }

    /// Where a `dict` keeps its values, each in the word after its key. The dictionaries of
    /// instances, which share their keys, give none.
    pub fn value_slots(&self, dict: usize) -> impl Iterator<Item = usize> + use<> {
        let table = || {
            self.is_instance(dict, DICT_SUBCLASS).then_some(())?;
            let [keys, 0] = self.memory.words(dict + 4 * WORD)? else {
                return None;
            };
            let [_, size, _, fourth, fifth] = self.memory.words(keys)?;
            if self.interpreter.layout.minor >= 11 {
                let [_, log_of_index_bytes, kind, ..] = size.to_ne_bytes();
                let first = keys + 4 * WORD + (1 << log_of_index_bytes.min(40));
                // Where all keys are strings, an entry has no hash.
                return Some((first, if kind == 0 { 3 } else { 2 }, fourth));
            }
            let index_width = [0xff, 0xffff].iter().filter(|&&most| size > most).count();
            let index_bytes = size.min(8 * MOST_ENTRIES) << index_width;
            Some((keys + 5 * WORD + index_bytes, 3, fifth))
        };
        let table = table().filter(|&(.., count)| count <= MOST_ENTRIES);
        let (first, words, count) = table.unwrap_or_default();
        (1..=count).map(move |number| first + (number * words - 1) * WORD)
    }

    /// The key of one of [`Self::value_slots`], if that is a `str`.
    pub fn key_of(&self, slot: usize) -> Option<String> {
        self.text(self.memory.word(slot - WORD)?)
    }

    /// The dictionary of a module's variables.
    pub fn globals(&self, module: usize) -> Option<usize> {
        self.field(module, 2 * WORD)
    }
}
