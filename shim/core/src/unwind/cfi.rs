//! Finds the row of `.eh_frame` that covers an address. Uses the private heap, so it may run
//! wherever that may: inside malloc and in a check.

use crate::sys::arch::{DWARF_VENDOR, HAS_LINK_REGISTER, RETURN_COLUMN};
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
        let bases = BaseAddresses::default().set_eh_frame(span.start as u64);
        // SAFETY: the caller's promise.
        let mut frames = EhFrame::new(unsafe { bytes(span) }, NativeEndian);
        frames.set_vendor(DWARF_VENDOR);
        Self { frames, bases }
    }
}

/// The description of one function.
pub struct Fde {
    pub section: Section,
    pub description: FrameDescriptionEntry<Bytes>,
}

impl Fde {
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

    /// The column of the table that has the return address.
    pub fn return_column(&self) -> Register {
        match HAS_LINK_REGISTER {
            true => self.description.cie().return_address_register(),
            false => Register(RETURN_COLUMN as u16),
        }
    }

    /// Whether this is the code that a signal handler returns to.
    pub fn is_signal_frame(&self) -> bool {
        self.description.is_signal_trampoline()
    }
}

#[cfg(test)]
impl Fde {
    pub const TEST_FUNCTION: usize = 0x1000;

    /// For 256 bytes at [`Self::TEST_FUNCTION`], with these DWARF call frame instructions. On entry,
    /// `CFA = sp + 8` and the return address is at `CFA - 8`.
    pub fn with_instructions(instructions: &[u8]) -> Self {
        let record = |body: Vec<u8>| [&(body.len() as u32).to_le_bytes()[..], &body].concat();
        let [column, sp] = [RETURN_COLUMN, crate::sys::arch::SP].map(|number| number as u8);
        let common = record(vec![
            0,
            0,
            0,
            0,
            1,
            0,
            1,
            0x78,
            column,
            0x0c,
            sp,
            8,
            0x80 | column,
            1,
        ]);
        let back_to_common = (common.len() as u32 + 4).to_le_bytes();
        let range = [Self::TEST_FUNCTION, 256].map(usize::to_le_bytes).concat();
        let own = record([&back_to_common[..], &range, instructions].concat());
        let table = [&common[..], &own].concat().leak().as_ptr_range();
        // SAFETY: the table is never freed.
        let section = unsafe { Section::new(table.start as usize..table.end as usize) };
        let offset = gimli::EhFrameOffset(common.len());
        let description =
            section
                .frames
                .fde_from_offset(&section.bases, offset, EhFrame::cie_from_offset);
        Self {
            description: description.unwrap(),
            section,
        }
    }
}
