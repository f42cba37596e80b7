//! Stacks as every JSON format writes them.

use crate::symbolize::{Frame, Stack};
use serde::{Serialize, Serializer};

/// Addresses are strings, since many readers of JSON round large numbers.
pub struct Hex(pub u64);

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("0x{:x}", self.0))
    }
}

pub struct StackJson<'a>(pub &'a Stack);

impl Serialize for StackJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.frames_to_main().map(frame))
    }
}

#[derive(Serialize)]
struct FrameJson<'a> {
    address: Hex,
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    build_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mangled: Option<&'a str>,
    inlined: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    python: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    directory: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
}

fn frame(frame: Frame<'_>) -> FrameJson<'_> {
    let Frame { site, symbol } = frame;
    FrameJson {
        address: Hex(site.address),
        object: frame.object(),
        build_id: site.object.as_ref().and_then(|object| object.build_id()),
        offset: site.object.as_ref().map(|_| Hex(site.offset)),
        function: symbol.function.as_deref(),
        mangled: symbol.linkage_name.as_deref().or(symbol.mangled.as_deref()),
        inlined: symbol.inlined,
        python: symbol.is_python,
        directory: symbol.directory(),
        file: symbol.file(),
        line: symbol.line,
    }
}
