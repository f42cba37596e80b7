//! Writes indented XML through `quick-xml`, for Valgrind's format and JUnit's.
//!
//! The line breaks are placed here, not by `quick-xml`'s indenter, because both formats have
//! elements whose text is laid out in lines of its own.

use crate::escape::Escaped;
use quick_xml::events::{BytesDecl, BytesEnd, BytesStart, BytesText, Event};
use std::fmt::Display;
use std::io::{self, Write};

pub type Attributes<'a> = [(&'a str, String)];

pub struct XmlWriter<'a> {
    writer: quick_xml::Writer<&'a mut dyn Write>,
    open_tags: Vec<&'static str>,
    /// How many of the outermost elements do not indent their children.
    flat_levels: usize,
}

/// XML cannot hold most control characters, U+FFFE or U+FFFF, even as character references. So they
/// are spelled out, as in `\x1b`. `quick-xml` then escapes the markup characters.
fn escaped(text: &str) -> String {
    let text = Escaped(text).to_string();
    text.replace('\u{fffe}', r"\u{fffe}")
        .replace('\u{ffff}', r"\u{ffff}")
}

impl<'a> XmlWriter<'a> {
    /// Writes the XML declaration.
    pub fn new(
        out: &'a mut dyn Write,
        encoding: Option<&str>,
        flat_levels: usize,
    ) -> io::Result<Self> {
        let mut xml = Self {
            flat_levels,
            ..Self::fragment(out)
        };
        xml.writer
            .write_event(Event::Decl(BytesDecl::new("1.0", encoding, None)))?;
        xml.newline()?;
        Ok(xml)
    }

    /// For children of the root, which [`Self::insert`] later puts in a document.
    pub fn fragment(out: &'a mut dyn Write) -> Self {
        Self {
            writer: quick_xml::Writer::new(out),
            open_tags: Vec::new(),
            flat_levels: 0,
        }
    }

    pub fn insert(&mut self, fragment: &[u8]) -> io::Result<()> {
        self.writer.get_mut().write_all(fragment)
    }

    /// Opens an element whose children follow on lines of their own, until [`Self::end`].
    pub fn start(&mut self, tag: &'static str) -> io::Result<()> {
        self.start_with(tag, &[])
    }

    pub fn start_with(&mut self, tag: &'static str, attributes: &Attributes<'_>) -> io::Result<()> {
        self.indent()?;
        self.start_tag(tag, attributes)?;
        self.open_tags.push(tag);
        self.newline()
    }

    pub fn end(&mut self) -> io::Result<()> {
        let tag = self.open_tags.pop().expect("an element is open");
        self.indent()?;
        self.end_tag(tag)?;
        self.newline()
    }

    /// `<tag>text</tag>`
    pub fn leaf(&mut self, tag: &str, text: impl Display) -> io::Result<()> {
        self.nested_leaf(&[tag], text)
    }

    pub fn leaf_if(&mut self, tag: &str, text: Option<impl Display>) -> io::Result<()> {
        text.map_or(Ok(()), |text| self.leaf(tag, text))
    }

    /// `<outer><inner>text</inner></outer>`, on one line.
    pub fn nested_leaf(&mut self, tags: &[&str], text: impl Display) -> io::Result<()> {
        self.indent()?;
        tags.iter().try_for_each(|tag| self.start_tag(tag, &[]))?;
        self.text(&text.to_string())?;
        tags.iter().rev().try_for_each(|tag| self.end_tag(tag))?;
        self.newline()
    }

    /// An element that holds these lines, and no other white space.
    pub fn leaf_of_lines(
        &mut self,
        tag: &str,
        attributes: &Attributes<'_>,
        lines: &[String],
    ) -> io::Result<()> {
        self.indent()?;
        self.start_tag(tag, attributes)?;
        lines.iter().try_for_each(|line| self.text_line(line))?;
        self.end_tag(tag)?;
        self.newline()
    }

    /// A line of text in the open element. It is not indented.
    pub fn text_line(&mut self, line: &str) -> io::Result<()> {
        self.text(line)?;
        self.newline()
    }

    fn start_tag(&mut self, tag: &str, attributes: &Attributes<'_>) -> io::Result<()> {
        let mut start = BytesStart::new(tag);
        for (name, value) in attributes {
            start.push_attribute((*name, escaped(value).as_str()));
        }
        self.writer.write_event(Event::Start(start))
    }

    fn end_tag(&mut self, tag: &str) -> io::Result<()> {
        self.writer.write_event(Event::End(BytesEnd::new(tag)))
    }

    fn text(&mut self, text: &str) -> io::Result<()> {
        self.writer
            .write_event(Event::Text(BytesText::new(&escaped(text))))
    }

    fn indent(&mut self) -> io::Result<()> {
        let width = 2 * self.open_tags.len().saturating_sub(self.flat_levels);
        write!(self.writer.get_mut(), "{:width$}", "")
    }

    fn newline(&mut self) -> io::Result<()> {
        writeln!(self.writer.get_mut())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_text_is_read_back_as_text(
            text in r#"([<>&"'\]\x00-\x1f\u{fffe}\u{ffff}]|]]>|&amp;|\PC){0,20}"#,
        ) {
            let mut bytes = Vec::new();
            let mut xml = XmlWriter::new(&mut bytes, None, 0).unwrap();
            xml.start_with("root", &[("name", text.clone())]).unwrap();
            xml.leaf("leaf", &text).unwrap();
            xml.end().unwrap();

            let written = String::from_utf8(bytes).unwrap();
            let document = roxmltree::Document::parse(&written).unwrap();
            let (root, expected) = (document.root_element(), escaped(&text));
            prop_assert_eq!(root.descendants().filter(|it| it.is_element()).count(), 2);
            prop_assert_eq!(root.attribute("name").unwrap(), &expected);
            let leaf = root.first_element_child().unwrap();
            prop_assert_eq!(leaf.text().unwrap_or_default(), &expected);
        }
    }
}
