//! One ELF file in memory.

use super::decompress;
use crate::escape::complain;
use crate::os::file;
use object::{CompressionFormat, Object, ObjectSection};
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

    /// A section's contents, decompressed. It is empty if it is absent, damaged or too large.
    pub fn section(&self, name: &str) -> &'static [u8] {
        let section = self.file.section_by_name(name);
        match section.and_then(|section| section.compressed_data().ok()) {
            Some(plain) if plain.format == CompressionFormat::None => plain.data,
            Some(packed) => self.kept(name, decompress::section(packed, self.limit(packed.data))),
            None => &[],
        }
    }

    /// The compressed symbol table that some distributions leave in stripped files.
    pub fn mini_debug_info(&self) -> Option<object::File<'static>> {
        const NAME: &str = ".gnu_debugdata";
        // Not through `section`: compressing it twice would square the limit.
        let packed = self.file.section_by_name(NAME)?.data().ok();
        let packed = packed.filter(|bytes| !bytes.is_empty())?;
        object::File::parse(self.kept(NAME, decompress::xz(packed, self.limit(packed)))).ok()
    }

    fn limit(&self, packed: &[u8]) -> u64 {
        decompress::limit(packed.len(), self.bytes.len())
    }

    fn kept(&self, name: &str, unpacked: Result<Vec<u8>, String>) -> &'static [u8] {
        match unpacked {
            Ok(bytes) => Box::leak(bytes.into_boxed_slice()),
            Err(cause) => {
                let path = self.path.display();
                complain(format_args!(
                    "warning: {path}: {name} {cause}, so it is not used"
                ));
                &[]
            }
        }
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
