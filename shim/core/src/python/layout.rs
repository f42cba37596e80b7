//! Where each version of CPython keeps what the shim reads, as offsets in bytes on a 64-bit system.
//! Plain data. `tests/scenes/python/frames.py` compares the frames that these give with the interpreter's own.

/// The minor versions of Python 3 that have a layout.
pub const VERSIONS: std::ops::RangeInclusive<u32> = 9..=14;

/// Of every object.
pub const TYPE: usize = 8;
/// Of an object with a length.
pub const LENGTH: usize = 16;
pub const TYPE_NAME: usize = 24;
pub const TYPE_DEALLOC: usize = 48;
pub const TYPE_FLAGS: usize = 168;
pub const TYPE_BASE: usize = 256;
pub const TYPE_FREE: usize = 320;
/// The part of a type that all versions have.
pub const TYPE_SIZE: usize = 408;

pub struct Layout {
    pub minor: u32,
    /// In a thread's state, the innermost frame.
    pub state_frame: usize,
    /// In 3.11 and 3.12 that word points to a structure, which has the frame here.
    pub indirect_frame: Option<usize>,
    pub frame_previous: usize,
    pub frame_code: usize,
    /// Of the last instruction: a 32-bit number before 3.11, and since then an address.
    pub frame_position: usize,
    /// The byte that tells which frames the evaluator was entered for. 3.11 has a flag in those, and
    /// later versions put a frame with another owner above them.
    pub frame_entry: usize,
    pub code_instructions: usize,
    pub code_file: usize,
    pub code_name: usize,
    /// In a `str`, the characters if all are ASCII, and otherwise.
    pub ascii_text: usize,
    pub wide_text: usize,
}

impl Layout {
    pub fn of(minor: u32) -> Option<Self> {
        let index = VERSIONS.clone().position(|known| known == minor)?;
        let pick = |by_version: [usize; 6]| by_version[index];
        Some(Self {
            minor,
            state_frame: pick([24, 24, 56, 56, 72, 72]),
            indirect_frame: [None, None, Some(8), Some(0), None, None][index],
            frame_previous: pick([24, 24, 48, 8, 8, 8]),
            frame_code: pick([32, 32, 32, 0, 0, 0]),
            frame_position: pick([104, 96, 56, 56, 56, 56]),
            frame_entry: pick([0, 0, 68, 70, 70, 74]),
            code_instructions: pick([0, 0, 184, 192, 200, 208]),
            code_file: pick([104, 104, 112, 112, 112, 112]),
            code_name: pick([112, 112, 120, 120, 120, 120]),
            ascii_text: pick([48, 48, 48, 40, 40, 40]),
            wide_text: pick([72, 72, 72, 56, 56, 56]),
        })
    }

    /// What `PyCode_Addr2Line` takes for a frame's position.
    pub fn instruction_offset(&self, code: usize, position: usize) -> i32 {
        match self.minor {
            ..=9 => position as i32,
            10 => (position as i32).saturating_mul(2),
            _ => position.wrapping_sub(code + self.code_instructions) as i32,
        }
    }
}
