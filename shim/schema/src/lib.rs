//! All that the shim and `report-cli` share: the dump's types and the syntax of the settings.
//!
//! `docs/dump-format.md` describes the same format for readers in other languages. A field
//! added later must have a default, so that older dumps still open.
#![forbid(unsafe_code)]

mod cuda;
mod defaults;
mod dump;
mod error;
mod growth;
mod heap;
mod history;
mod holders;
pub mod marks;
mod process;
pub mod python;
pub mod requests;
mod resident;
pub mod settings;
mod space;
mod stack;
mod system;

pub use cuda::{BadFree, CudaDetails, Damage, Nvidia, Origin, Resource, UncheckedBuffers};
use defaults::is_default;
pub use dump::{Dump, FORMAT_KEY, FORMAT_VERSION, PLAIN_FORMAT_VERSION, Verification};
pub use error::{BadPointer, Error, Fault};
pub use growth::{GrowingSite, Growth, Pressure, PressureEvent, State};
pub use heap::{Amount, Heap, Heuristic, Kind, Record, SiteAmount};
pub use history::{Clocks, Course, Histories, History, Moment};
pub use holders::{Cycle, HeldFrom, Holder, HolderIndex, Loss, ThreadName};
pub use process::{Ending, Process, Reason, Snapshot};
pub use resident::{Pin, Resident, ResidentFigures, ResidentParts};
pub use space::{Space, SpaceInfo, Unit};
pub use stack::{Frame, Module, Stack, StackIndex};
pub use system::{Descriptor, Opener, ThreadStacks};
