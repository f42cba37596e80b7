//! Finds the row of `.eh_frame` that covers an address. Uses the private heap, so it may run
//! wherever that may: inside malloc and in a check.

use crate::sys::elf::Object;
use crate::sys::{Span, WORD};
use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, NativeEndian, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow,
};

pub type Bytes = EndianSlice<'static, NativeEndian>;
pub type Row = UnwindTableRow<usize, SmallStorage>;

/// gimli's own rows are 6 KB each, and are copied on the stack.
pub struct SmallStorage;

impl UnwindContextStorage<usize> for SmallStorage {
    type Rules = [(Register, RegisterRule<usize>); 32];
    type Stack = Box<[Row; 4]>;
}

/// An `.eh_frame` section in memory.
pub struct Section {
    pub frames: EhFrame<Bytes>,
    pub bases: BaseAddresses,
}

/// # Safety
/// The memory must stay mapped, as far as it is read, while the result is in use.
unsafe fn bytes(span: Span) -> &'static [u8] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(span.start as *const u8, span.len()) }
}

impl Section {
    /// # Safety
    /// The section must stay mapped while the result is in use.
    pub unsafe fn new(span: Span) -> Self {
        Self {
            bases: BaseAddresses::default().set_eh_frame(span.start as u64),
            // SAFETY: the caller's promise.
            frames: EhFrame::new(unsafe { bytes(span) }, NativeEndian),
        }
    }
}

/// The description of one function.
pub struct Entry {
    pub section: Section,
    pub description: FrameDescriptionEntry<Bytes>,
}

impl Entry {
    /// `address` must be in code that is running, and `module` the object that it lies in.
    pub fn in_module(address: usize, module: &Object) -> Option<Self> {
        let header_start = module.segment(libc::PT_GNU_EH_FRAME)?.start;
        // Neither table states its size. Offsets in them have 32 bits.
        let unbounded = |start: usize| start..start + (1 << 31);
        let bases = BaseAddresses::default().set_eh_frame_hdr(header_start as u64);
        // SAFETY: code that is running stays loaded, and the entries' own lengths bound the reads.
        let header = EhFrameHdr::new(unsafe { bytes(unbounded(header_start)) }, NativeEndian);
        let header = header.parse(&bases, WORD as u8).ok()?;
        let start = header.eh_frame_ptr().direct().ok()? as usize;
        // SAFETY: as above.
        let section = unsafe { Section::new(unbounded(start)) };
        let (frames, bases) = (&section.frames, bases.set_eh_frame(start as u64));
        let table = header.table()?;
        let description =
            table.fde_for_address(frames, &bases, address as u64, EhFrame::cie_from_offset);
        let description = description.ok()?;
        Some(Self {
            section,
            description,
        })
    }

    #[inline(never)]
    pub fn with_row<T>(&self, address: usize, read: impl FnOnce(&Row) -> T) -> Option<T> {
        let mut context = UnwindContext::<usize, SmallStorage>::new_in();
        let Section { frames, bases } = &self.section;
        let row =
            self.description
                .unwind_info_for_address(frames, bases, &mut context, address as u64);
        row.ok().map(read)
    }

    /// Whether this is the code that a signal handler returns to.
    pub fn is_signal_frame(&self) -> bool {
        self.description.is_signal_trampoline()
    }
}
