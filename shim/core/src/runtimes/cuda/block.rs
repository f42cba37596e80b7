//! One thing that the driver handed out, and the rules for each kind. May run anywhere.

use super::padding::Padding;
use crate::events::watchers::Allocation;
use crate::ledger::{Counts, Tracked};
use crate::sys::Span;
use crate::threads::thread;
use crate::unwind::SiteId;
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

/// Where the bytes of a pool or of `cuMemCreate` are. Every other resource implies that by its kind.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub enum Residence {
    #[default]
    Device,
    Host,
    Managed,
}

/// Where a block was made.
#[derive(Clone, Copy, Default)]
pub struct Place {
    /// The context's number, or zero.
    pub context: u32,
    pub device: Option<u16>,
    pub residence: Residence,
}

impl Place {
    /// The section for such a resource, if it is made here.
    pub fn space(&self, resource: Resource) -> Space {
        match space_of(resource) {
            Space::Device if self.residence == Residence::Host => Space::Pinned,
            space => space,
        }
    }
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
    pub site: SiteId,
    pub place: Place,
    /// The dependents of physical memory and multicast objects are their mappings, those of arrays too.
    pub counts: Counts,
    /// All zero, except under `--guard` or `--poison`.
    pub padding: Padding,
    /// The program has asked not to be told if it is lost.
    pub is_ignored: bool,
}

/// All memory with an address shares one space. Each kind of handle has its own.
pub type Key = (Resource, usize);

pub fn key(resource: Resource, value: usize) -> Key {
    let space = match resource {
        _ if is_memory_address(resource) => Resource::Plain,
        // The same functions map and release both.
        Resource::Multicast => Resource::Physical,
        _ => resource,
    };
    (space, value)
}

/// Whether the handle is an index into a table of its context's, and so a small integer.
pub fn is_index(resource: Resource) -> bool {
    matches!(resource, Resource::TextureObject | Resource::SurfaceObject)
}

/// Two contexts give out the same indexes, so the context's number goes into the upper half.
pub fn index_key(resource: Resource, value: usize, place: Place) -> Key {
    (resource, value ^ (place.context as usize) << 32)
}

fn is_memory_address(resource: Resource) -> bool {
    use Resource::*;
    space_of(resource) != Space::Handles && !matches!(resource, Physical | Array | MipmappedArray)
}

impl Block {
    pub fn new(resource: Resource, value: usize, size: usize, site: SiteId, place: Place) -> Self {
        Self {
            value,
            size,
            backing: 0,
            resource,
            site,
            place,
            counts: Counts {
                references: 1,
                dependents: 0,
            },
            padding: Padding::default(),
            is_ignored: thread::is_ignoring(),
        }
    }

    pub fn space(&self) -> Space {
        self.place.space(self.resource)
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
        use Resource::*;
        match self.resource {
            Pinned | Managed => true,
            Async | GraphMemory | Mapping => self.place.residence != Residence::Device,
            _ => false,
        }
    }

    /// The address as the driver knows it.
    pub fn base(&self) -> usize {
        self.value - usize::from(self.padding.header)
    }

    pub fn has_guards(&self) -> bool {
        self.padding.is_filled && self.padding.footer != 0
    }

    pub fn awaits_check(&self) -> bool {
        self.has_guards() && !self.padding.is_settled
    }

    pub fn ends_with_its_context(&self) -> bool {
        use Resource::*;
        let is_memory = matches!(
            self.resource,
            Plain | Pitched | Managed | Ipc | Array | MipmappedArray | Pinned | Registered
        );
        let is_handle = matches!(
            self.resource,
            Module
                | Stream
                | Event
                | ExternalMemory
                | ExternalSemaphore
                | TextureObject
                | SurfaceObject
                | LinkState
                | GraphicsResource
        );
        is_memory || is_handle
    }
}

impl Tracked for Block {
    type Key = Key;

    #[inline]
    fn key(&self) -> Key {
        match is_index(self.resource) {
            true => index_key(self.resource, self.value, self.place),
            false => key(self.resource, self.value),
        }
    }

    #[inline]
    fn allocation(&self) -> Allocation {
        Allocation {
            space: self.space(),
            address: self.value,
            size: self.bytes(),
            site: self.site,
        }
    }

    fn counts(&mut self) -> &mut Counts {
        &mut self.counts
    }

    fn is_counted(&self) -> bool {
        use Resource::*;
        matches!(self.resource, Ipc | Physical | Multicast | PrimaryContext)
    }

    /// A graph's memory keeps its address from one launch to the next.
    fn may_be_replaced(&self) -> bool {
        self.resource == Resource::GraphMemory
    }
}
