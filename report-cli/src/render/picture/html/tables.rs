//! The texts, frames and calls of a page. Each is held once and named by its index, which keeps a
//! page of 50,000 stacks small and lets the search look at each text once.

use crate::escape::Escaped;
use crate::findings::is_framework;
use crate::render::picture::folded;
use crate::render::source::SourceLines;
use crate::symbolize::{Frame, Stack, Symbol, authorship, names};
use serde::Serialize;
use std::collections::HashMap;

pub type Index = usize;

#[derive(Default, Serialize)]
pub struct Tables {
    texts: Vec<String>,
    frames: Vec<PageFrame>,
    /// The call outside this one, which comes earlier, and this one's frame.
    calls: Vec<(Option<Index>, Index)>,
    #[serde(skip)]
    interned: Interned,
}

#[derive(Default)]
struct Interned {
    texts: HashMap<String, Index>,
    frames: HashMap<*const Symbol, Index>,
    calls: HashMap<(Option<Index>, Index), Index>,
    sources: SourceLines,
}

#[derive(Serialize)]
struct PageFrame {
    name: Index,
    /// The name without its parameters and template arguments.
    label: Index,
    /// The source file, or else the binary.
    path: Index,
    line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<Index>,
}

#[derive(Serialize)]
pub struct PageStack {
    call: Index,
    /// The depths of the user's own frames.
    own: Vec<usize>,
}

pub fn escaped(text: impl AsRef<str>) -> String {
    Escaped(text.as_ref()).to_string()
}

impl Tables {
    pub fn text(&mut self, text: &str) -> Index {
        if let Some(&index) = self.interned.texts.get(text) {
            return index;
        }
        self.interned
            .texts
            .insert(text.to_owned(), self.texts.len());
        self.texts.push(escaped(text));
        self.texts.len() - 1
    }

    pub fn frame(&mut self, frame: Frame<'_>) -> Index {
        let symbol = frame.symbol;
        if let Some(&index) = self.interned.frames.get(&std::ptr::from_ref(symbol)) {
            return index;
        }
        let name = folded::function(frame);
        let label = names::plain(symbol).filter(|_| !symbol.is_below_main());
        let new = PageFrame {
            name: self.text(&name),
            label: self.text(&label.map_or(name, str::to_owned)),
            path: self.text(
                symbol
                    .path
                    .as_deref()
                    .or(frame.object())
                    .unwrap_or_default(),
            ),
            line: symbol.line,
            code: None,
        };
        self.interned.frames.insert(symbol, self.frames.len());
        self.frames.push(new);
        self.frames.len() - 1
    }

    pub fn call<'a>(&mut self, frames: impl DoubleEndedIterator<Item = Frame<'a>>) -> Index {
        let mut outer = None;
        for frame in frames.rev() {
            let call = (outer, self.frame(frame));
            outer = Some(*self.interned.calls.entry(call).or_insert_with(|| {
                self.calls.push(call);
                self.calls.len() - 1
            }));
        }
        outer.unwrap_or_default()
    }

    pub fn stack(&mut self, stack: &Stack) -> PageStack {
        let (frames, mut own) = (authorship::frames(stack), Vec::new());
        for (depth, &(frame, is_own)) in frames.iter().enumerate() {
            if is_own && !is_framework(frame) {
                own.push(depth);
                self.quote(frame);
            }
        }
        let call = self.call(frames.into_iter().map(|(frame, _)| frame));
        PageStack { call, own }
    }

    fn quote(&mut self, frame: Frame<'_>) {
        let index = self.frame(frame);
        if self.frames[index].code.is_none()
            && let Some((path, line)) = frame.symbol.path.as_deref().zip(frame.symbol.line)
            && let Some(code) = self.interned.sources.line(path, line).map(str::to_owned)
        {
            self.frames[index].code = Some(self.text(&code));
        }
    }
}
