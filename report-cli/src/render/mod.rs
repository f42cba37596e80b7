//! Writes reports and verdicts. `format` lists the formats, each of which has its own module.

mod colour;
mod destination;
pub mod diff;
mod document;
mod emit;
mod format;
mod json;
mod options;
mod picture;
mod source;
mod text;
pub mod verdict;
pub mod xml;
mod xml_summaries;
mod xml_writer;

pub use colour::{Colour, Output};
pub use destination::{BlockingWriter, LogFile, Stream, to_file, to_stream};
pub use document::Document;
pub use emit::{OutputOptions, emit, emit_with, print_annotations, print_verdict, save_verdict};
pub use format::{Format, WriteVerdict};
pub use options::{Earlier, Invocation};
pub use text::interim;
pub use verdict::Presentation;
