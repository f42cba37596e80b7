//! What each of the driver's functions does. Plain data.

use crate::runtimes::cuda::contexts::Switch;
use leakshim_schema::Resource;

/// What a function does. One that gives something out writes it through its first argument, and
/// one that takes something back has it as its first argument.
#[derive(Clone, Copy)]
pub enum Action {
    Start,
    LookUp,
    /// Allocates with 32-bit sizes and addresses, which are not tracked.
    Obsolete,
    /// Gives a handle whose size, if it has one, is not known.
    Create(Resource),
    /// Gives memory whose size follows from the arguments.
    Allocate(Resource),
    /// Gives the address of memory that exists already.
    Import(Resource),
    Release(Resource),
    AllocateInOrder {
        from_pool: bool,
    },
    FreeInOrder,
    CreatePool,
    /// Gives a pool that need not be destroyed.
    FindPool,
    CreateArray(Shape),
    MapArray,
    CreateLinkState,
    CreateUserObject,
    RetainUserObject,
    ReleaseUserObject,
    AttachUserObject,
    Register,
    Map,
    Unmap,
    CreateContext {
        device_at: u8,
    },
    DestroyContext,
    SwitchContext(Switch),
    AttachContext,
    DetachContext,
    RetainPrimary,
    ReleasePrimary,
    ResetPrimary,
    BeginCapture {
        graph_at: Option<u8>,
    },
    Recapture,
    EndCapture,
    AddAllocationNode,
    AddFreeNode,
    AddNode {
        parameters_at: u8,
    },
    Instantiate,
    Update,
    Launch,
    /// Takes an address, which guards or the quarantine may have changed the meaning of.
    Ask(Question),
}

/// Which function creates the array.
#[derive(Clone, Copy)]
pub enum Shape {
    Flat,
    Solid,
    Mipmapped,
}

/// A function that takes an address inside a buffer.
#[derive(Clone, Copy)]
pub enum Question {
    Range,
    Attribute,
    Attributes,
    /// These two need the whole allocation.
    Export,
    Attach,
}
