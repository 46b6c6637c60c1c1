//! The elements of a feed's XML, each with what lies between its tags.

use crate::sources::fetch::line_at;
use quick_xml::Reader;
use quick_xml::escape::partial_escape;
use quick_xml::events::{BytesStart, Event};

const NO_FEED: &str = "it is not RSS, Atom or JSON Feed";
/// No entity has a longer name than this.
const MAX_ENTITY: usize = 32;

pub struct Element<'a> {
    pub start: BytesStart<'a>,
    /// The XML between its tags.
    pub inner: &'a str,
}

/// What lies between an element's tags, with its entities resolved.
#[derive(Default)]
pub struct Content {
    pub text: String,
    /// The text together with the elements around it.
    pub html: String,
    pub has_elements: bool,
}

/// Finds the feed's root, and checks its XML. A server's warning may stand before it.
pub fn root(text: &str) -> Result<Element<'_>, String> {
    let mut reader = reader(text);
    loop {
        let start = match reader.read_event() {
            Ok(Event::Start(start)) => start,
            Ok(Event::Eof) | Err(_) => return Err(NO_FEED.into()),
            Ok(_) => continue,
        };
        match start.local_name().into_inner() {
            "rss" | "RDF" | "feed" | "entry" => {}
            "html" => return Err(format!("{NO_FEED}, but a web page")),
            _ => continue,
        }
        return Element::read(text, &mut reader, start).map_err(|error| {
            let line = line_at(text.trim_end(), reader.buffer_position() as usize);
            format!("its XML is broken at line {line}: {error}")
        });
    }
}

fn reader(text: &str) -> Reader<&[u8]> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    reader
}

impl<'a> Element<'a> {
    /// Reads on to the end of the element that `start` has begun.
    fn read(
        text: &'a str,
        reader: &mut Reader<&'a [u8]>,
        start: BytesStart<'a>,
    ) -> quick_xml::Result<Self> {
        let span = reader.read_to_end(start.name())?;
        let inner = text
            .get(span.start as usize..span.end as usize)
            .unwrap_or_default();
        Ok(Self { start, inner })
    }

    pub fn name(&self) -> &str {
        self.start.name().into_inner()
    }

    pub fn prefix(&self) -> &str {
        self.name().split_once(':').map_or("", |(prefix, _)| prefix)
    }

    pub fn local_name(&self) -> &str {
        self.start.local_name().into_inner()
    }

    /// Returns an attribute's value as it is written, with its entities.
    pub fn attribute(&self, name: &str) -> Option<String> {
        Some(self.start.try_get_attribute(name).ok()??.value.into())
    }

    pub fn children(&self) -> Result<Vec<Element<'a>>, String> {
        let inner = self.for_reading();
        let mut reader = reader(inner);
        let mut children = Vec::new();
        loop {
            match reader.read_event().map_err(broken)? {
                Event::Start(start) => {
                    children.push(Element::read(inner, &mut reader, start).map_err(broken)?)
                }
                Event::Eof => return Ok(children),
                _ => {}
            }
        }
    }

    pub fn content(&self) -> Result<Content, String> {
        let mut reader = reader(self.for_reading());
        let mut content = Content::default();
        loop {
            match reader.read_event().map_err(broken)? {
                Event::Start(start) => {
                    content.has_elements = true;
                    content.html += &format!("<{}>", start.local_name().into_inner());
                }
                Event::End(end) => content.html += &format!("</{}>", end.local_name().into_inner()),
                Event::Text(text) => content.add(&text),
                Event::CData(text) => content.add(&text),
                // Feeds use HTML's names, such as `&eacute;`, though XML knows only five.
                Event::GeneralRef(name) => {
                    content.add(&html_escape::decode_html_entities(&format!("&{};", &*name)));
                }
                Event::Eof => return Ok(content),
                _ => {}
            }
        }
    }

    /// The reader would pass over a byte order mark without counting it in its positions.
    fn for_reading(&self) -> &'a str {
        self.inner.trim_start_matches('\u{feff}')
    }
}

impl Content {
    fn add(&mut self, text: &str) {
        self.text += text;
        self.html += &partial_escape(text);
    }
}

fn broken(error: quick_xml::Error) -> String {
    format!("its XML is broken: {error}")
}

pub fn with_ampersands_escaped(xml: &str) -> String {
    let xml = xml.trim_start_matches('\u{feff}');
    let mut fixed = String::with_capacity(xml.len());
    let mut is_literal = false;
    for (at, character) in xml.char_indices() {
        let rest = &xml[at..];
        is_literal = if is_literal {
            !rest.starts_with("]]>")
        } else {
            rest.starts_with("<![CDATA[")
        };
        fixed.push(character);
        if character == '&' && !is_literal && !starts_with_entity(&rest[1..]) {
            fixed.push_str("amp;");
        }
    }
    fixed
}

fn starts_with_entity(text: &str) -> bool {
    let is_of_a_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'#';
    let length = text
        .bytes()
        .take(MAX_ENTITY)
        .take_while(is_of_a_name)
        .count();
    length > 0 && text[length..].starts_with(';')
}
