//! The kinds of resource that are tracked, each described once.
//!
//! To add one, give it a variant of [`Space`], a place in [`Space::ALL`], a row in [`Space::info`]
//! and a field of [`Dump`](crate::Dump). `report-cli` takes its sections, JSON keys, baseline
//! entries, budget options and web page from the row.

use serde::{Deserialize, Serialize};

/// A kind of resource. Each has its own [`Heap`](crate::Heap) in a dump and section in a report.
///
/// "Space" is the C API's word and the dump's. The JSON reports and `--memory` say "memory".
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Space {
    Host,
    Device,
    Pinned,
    Handles,
    Mappings,
    Threads,
    Descriptors,
}

/// What a kind of resource is called, and how it is measured.
#[derive(Clone, Copy, Debug)]
pub struct SpaceInfo {
    /// Its name in dumps, baselines, SARIF rules and options.
    pub key: &'static str,
    /// The key of its section in the JSON report. There `host` is already the machine's name.
    pub section_key: &'static str,
    /// The word in "total device usage" and "A device allocation failed".
    pub noun: &'static str,
    /// The words in "Leaked device memory".
    pub name: &'static str,
    /// A fuller name, for `--help`.
    pub description: &'static str,
    /// What stands over its usage in the text report.
    pub usage_heading: &'static str,
    /// What stands over its totals by leak kind.
    pub leak_heading: &'static str,
    /// What stands over it on the web page.
    pub page_heading: &'static str,
    pub unit: Unit,
    /// The CUDA driver hands it out. Records of every leak kind are then shown by default, and
    /// `--errors-for-device-leak-kinds` applies.
    pub is_cuda: bool,
    /// Where no pointer decides the verdict, what is said of those that were leaked.
    pub unreleased: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Unit {
    /// "4,096 bytes in 2 blocks"
    Bytes { plural: &'static str },
    /// "2 handles". An [`Amount`](crate::Amount) has the count in `blocks`, and no bytes.
    Count {
        singular: &'static str,
        plural: &'static str,
    },
}

impl Unit {
    const BLOCKS: Self = Self::Bytes { plural: "blocks" };
}

impl Space {
    /// In the order of the variants, which is that of a report's sections.
    pub const ALL: [Self; 7] = [
        Self::Host,
        Self::Device,
        Self::Pinned,
        Self::Handles,
        Self::Mappings,
        Self::Threads,
        Self::Descriptors,
    ];

    /// Those that the C API knows, by their numbers there.
    pub const IN_C_API: [Self; 4] = [Self::Host, Self::Device, Self::Pinned, Self::Handles];

    pub const fn info(self) -> SpaceInfo {
        match self {
            Self::Host => SpaceInfo {
                key: "host",
                section_key: "heap",
                noun: "heap",
                name: "host memory",
                description: "host memory",
                usage_heading: "HEAP SUMMARY",
                leak_heading: "LEAK SUMMARY",
                page_heading: "Host heap",
                unit: Unit::BLOCKS,
                is_cuda: false,
                unreleased: None,
            },
            Self::Device => SpaceInfo {
                key: "device",
                section_key: "device",
                noun: "device",
                name: "device memory",
                description: "device memory",
                usage_heading: "DEVICE SUMMARY",
                leak_heading: "DEVICE LEAK SUMMARY",
                page_heading: "Device",
                unit: Unit::BLOCKS,
                is_cuda: true,
                unreleased: None,
            },
            Self::Pinned => SpaceInfo {
                key: "pinned",
                section_key: "pinned",
                noun: "pinned",
                name: "pinned memory",
                description: "pinned host memory",
                usage_heading: "PINNED SUMMARY",
                leak_heading: "PINNED LEAK SUMMARY",
                page_heading: "Pinned",
                unit: Unit::BLOCKS,
                is_cuda: true,
                unreleased: None,
            },
            Self::Handles => SpaceInfo {
                key: "handles",
                section_key: "handles",
                noun: "handle",
                name: "handles",
                description: "streams, events, modules and other handles",
                usage_heading: "HANDLE SUMMARY",
                leak_heading: "HANDLE LEAK SUMMARY",
                page_heading: "Handles",
                unit: Unit::Count {
                    singular: "handle",
                    plural: "handles",
                },
                is_cuda: true,
                unreleased: None,
            },
            Self::Mappings => SpaceInfo {
                key: "mappings",
                section_key: "mappings",
                noun: "mapped memory",
                name: "mapped memory",
                description: "memory from mmap",
                usage_heading: "MAPPING SUMMARY",
                leak_heading: "MAPPING SUMMARY",
                page_heading: "Mappings",
                unit: Unit::Bytes { plural: "mappings" },
                is_cuda: false,
                unreleased: None,
            },
            Self::Threads => SpaceInfo {
                key: "threads",
                section_key: "threads",
                noun: "thread",
                name: "threads",
                description: "threads that were never joined",
                usage_heading: "THREAD SUMMARY",
                leak_heading: "THREAD SUMMARY",
                page_heading: "Threads",
                unit: Unit::Count {
                    singular: "thread",
                    plural: "threads",
                },
                is_cuda: false,
                unreleased: Some("ended and were never joined or detached"),
            },
            Self::Descriptors => SpaceInfo {
                key: "descriptors",
                section_key: "descriptors",
                noun: "descriptor",
                name: "descriptors",
                description: "file descriptors that were never closed",
                usage_heading: "FILE DESCRIPTORS",
                leak_heading: "FILE DESCRIPTORS",
                page_heading: "Descriptors",
                unit: Unit::Count {
                    singular: "descriptor",
                    plural: "descriptors",
                },
                is_cuda: false,
                unreleased: Some("were never closed"),
            },
        }
    }

    /// The operating system hands it out. Its leaks are notes unless `--fail-on` names it.
    pub const fn is_system(self) -> bool {
        matches!(self, Self::Mappings | Self::Threads | Self::Descriptors)
    }

    pub const fn key(self) -> &'static str {
        self.info().key
    }

    pub fn from_key(key: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|space| space.key() == key)
    }

    pub const fn has_bytes(self) -> bool {
        matches!(self.info().unit, Unit::Bytes { .. })
    }
}

#[cfg(test)]
mod tests {
    use super::Space;
    use serde::Deserialize;
    use serde::de::value::{Error, StrDeserializer, U32Deserializer};

    #[test]
    fn the_list_has_every_variant_in_order() {
        let variant = |index| Space::deserialize(U32Deserializer::<Error>::new(index)).ok();
        assert_eq!(Vec::from_iter((0..).map_while(variant)), Space::ALL);
    }

    #[test]
    fn a_key_is_the_name_in_dumps() {
        for space in Space::ALL {
            let in_dump = Space::deserialize(StrDeserializer::<Error>::new(space.key()));
            assert_eq!(in_dump, Ok(space));
            assert_eq!(Space::from_key(space.key()), Some(space));
        }
    }
}
