//! One ELF file in memory.

use crate::os::file;
use object::{Object, ObjectSection};
use std::borrow::Cow;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

/// Files stay mapped until the process ends, which spares every parser above a lifetime.
pub struct Elf {
    pub path: PathBuf,
    pub metadata: Metadata,
    pub bytes: &'static [u8],
    pub file: object::File<'static>,
}

impl Elf {
    pub fn open(path: &Path) -> io::Result<Self> {
        let opened = file::open_regular(path)?;
        let bytes: &'static [u8] = Box::leak(Box::new(file::map(&opened)?));
        let file = object::File::parse(bytes).map_err(|_| io::Error::other("not an ELF file"))?;
        Ok(Self {
            path: path.to_owned(),
            metadata: opened.metadata()?,
            bytes,
            file,
        })
    }

    pub fn build_id(&self) -> Option<String> {
        self.file.build_id().ok()?.map(hex)
    }

    pub fn has_dwarf(&self) -> bool {
        let section = self.file.section_by_name(".debug_info");
        section.is_some_and(|section| section.file_range().is_some())
    }

    /// A section's contents, decompressed. It is empty if it is absent or damaged.
    pub fn section(&self, name: &str) -> &'static [u8] {
        let section = self.file.section_by_name(name);
        match section.and_then(|section| section.uncompressed_data().ok()) {
            Some(Cow::Borrowed(bytes)) => bytes,
            Some(Cow::Owned(bytes)) => bytes.leak(),
            None => &[],
        }
    }

    /// The compressed symbol table that some distributions leave in stripped files.
    pub fn mini_debug_info(&self) -> Option<object::File<'static>> {
        let mut bytes = Vec::new();
        lzma_rs::xz_decompress(&mut self.section(".gnu_debugdata"), &mut bytes).ok()?;
        object::File::parse(&*bytes.leak()).ok()
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
