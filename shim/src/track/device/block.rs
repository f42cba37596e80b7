//! One thing that the driver handed out, and the rules for each kind. May run anywhere.

use super::guards::Padding;
use crate::sys::Span;
use crate::unwind::StackId;
use leakshim_schema::{Resource, Space};

pub fn space_of(resource: Resource) -> Space {
    use Resource::*;
    match resource {
        Plain | Pitched | Managed | Async | GraphMemory | Imported | Ipc | Physical | Array
        | MipmappedArray => Space::Device,
        Pinned | Registered => Space::Pinned,
        _ => Space::Handles,
    }
}

/// Where a block was made.
#[derive(Clone, Copy, Default)]
pub struct Place {
    /// The context's number, or zero.
    pub context: u32,
    pub device: Option<u16>,
}

#[derive(Clone, Copy)]
pub struct Block {
    /// The address or the handle, as the program knows it.
    pub value: usize,
    /// As it was asked for. Zero for a handle that stands for no memory.
    pub size: usize,
    /// For a mapping, the handle of its physical memory.
    pub backing: usize,
    pub resource: Resource,
    pub stack: StackId,
    pub place: Place,
    /// How many releases the driver expects.
    pub references: u32,
    /// For physical memory, how many mappings keep it.
    pub mappings: u32,
    /// All zero, except under `--guard` or `--poison`.
    pub padding: Padding,
    /// The program has asked not to be told if it is lost.
    pub is_ignored: bool,
}

/// All memory with an address shares one space. Each kind of handle has its own.
pub type Key = (Resource, usize);

pub fn key(resource: Resource, value: usize) -> Key {
    let space = if is_memory_address(resource) {
        Resource::Plain
    } else {
        resource
    };
    (space, value)
}

fn is_memory_address(resource: Resource) -> bool {
    use Resource::*;
    space_of(resource) != Space::Handles && !matches!(resource, Physical | Array | MipmappedArray)
}

impl Block {
    pub fn new(
        resource: Resource,
        value: usize,
        size: usize,
        stack: StackId,
        place: Place,
    ) -> Self {
        Self {
            value,
            size,
            backing: 0,
            resource,
            stack,
            place,
            references: 1,
            mappings: 0,
            padding: Padding::default(),
            is_ignored: crate::track::ignored::is_in_scope(),
        }
    }

    pub fn key(&self) -> Key {
        key(self.resource, self.value)
    }

    pub fn space(&self) -> Space {
        space_of(self.resource)
    }

    /// What it adds to its section. The bytes behind a mapping count as physical memory.
    pub fn bytes(&self) -> usize {
        match self.space() {
            Space::Handles => 0,
            _ => self.size,
        }
    }

    /// The values that point to it or into it.
    pub fn span(&self) -> Span {
        let is_range = is_memory_address(self.resource)
            || matches!(self.resource, Resource::Reservation | Resource::Mapping);
        let length = if is_range { self.size.max(1) } else { 1 };
        self.value..self.value.saturating_add(length)
    }

    /// Whether it is the driver's memory and the host can keep pointers in it.
    pub fn is_host_readable(&self) -> bool {
        matches!(self.resource, Resource::Pinned | Resource::Managed)
    }

    /// Whether asking for it again gives the same value, with one more release to make.
    pub fn is_counted(&self) -> bool {
        use Resource::*;
        matches!(self.resource, Ipc | Physical | PrimaryContext)
    }

    pub fn ends_with_its_context(&self) -> bool {
        use Resource::*;
        match self.resource {
            Plain | Pitched | Managed | Ipc | Array | MipmappedArray | Pinned | Registered => true,
            other => matches!(other, Module | Stream | Event | ExternalMemory),
        }
    }
}
