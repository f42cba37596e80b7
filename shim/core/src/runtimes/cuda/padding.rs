//! The guard bytes around a device buffer, under `--guard` and `--poison`. May run anywhere.

use crate::config;
use leakshim_schema::settings::Guards;

/// The driver promises an alignment of 256 bytes, but gives 512, which textures need.
pub const HEADER: usize = 512;
pub const FOOTER: usize = 256;

/// How a buffer lies in what the driver allocated for it.
#[derive(Clone, Copy, Default)]
pub struct Padding {
    pub allocated: usize,
    pub header: u16,
    pub footer: u16,
    /// The patterns are this process's, and are in place.
    pub is_filled: bool,
    /// They were left to a stream, which is worth nothing if the driver proves to ignore such work.
    pub(super) was_queued: bool,
    /// It was allocated with no context current, so it can be freed with none.
    pub(super) needs_no_context: bool,
    /// Its guards have had their last check, in case it is never freed.
    pub(super) is_settled: bool,
    /// Whether damage to the header, and to the footer, has been reported.
    pub(super) reported: [bool; 2],
}

impl Padding {
    /// What the settings ask for.
    pub fn wanted(may_have_header: bool) -> Self {
        let (header, footer) = match config::get().guards {
            Guards::Off => (0, 0),
            Guards::Both if may_have_header => (HEADER, FOOTER),
            _ => (0, FOOTER),
        };
        Self {
            header: header as u16,
            footer: footer as u16,
            ..Self::default()
        }
    }

    pub fn bytes(&self) -> usize {
        usize::from(self.header + self.footer)
    }
}
