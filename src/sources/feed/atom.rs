//! Rewrites any version of RSS or Atom as Atom 1.0, with only the elements that apx reads.
//!
//! feed-rs passes over what is in an older namespace, ends a text at its first tag, and panics on
//! some odd authors and durations. In the rewritten feed it meets none of these.

use super::xml::Element;
use super::{dates, words};
use base64::Engine;
use quick_xml::escape::escape;

/// An entry lies at most this far below the root: in a channel, and there in a list.
const MAX_DEPTH: usize = 3;

#[derive(Default)]
pub struct Atom {
    pub xml: String,
    pub entries: usize,
    is_from_rss: bool,
}

/// The children of a feed or an entry.
struct Fields<'a> {
    /// The parent's own prefix. A child with another one belongs to a module, such as `dc:date`.
    prefix: &'a str,
    children: Vec<Element<'a>>,
}

impl<'a> Fields<'a> {
    fn of(parent: &'a Element) -> Result<Self, String> {
        let mut children = parent.children()?;
        // Media RSS may gather its fields in a group, and describe a file inside its element.
        let mut nested = Vec::new();
        for child in &children {
            if matches!(child.name(), "media:group" | "media:content") {
                nested.extend(child.children()?);
            }
        }
        children.extend(nested);
        Ok(Self {
            prefix: parent.prefix(),
            children,
        })
    }

    fn all(&self, name: &'a str) -> impl Iterator<Item = &Element<'a>> {
        self.children
            .iter()
            .filter(move |child| child.local_name().eq_ignore_ascii_case(name))
    }

    /// Returns the first of these fields that is not empty, leaving out those of modules.
    fn own(&self, names: &[&'a str]) -> Option<&Element<'a>> {
        let mut found = names.iter().flat_map(|name| self.all(name));
        found.find(|child| child.prefix() == self.prefix && !child.inner.trim().is_empty())
    }

    /// Like `own`, but then also takes a module's field of such a name.
    fn any(&self, names: &[&'a str]) -> Option<&Element<'a>> {
        let mut found = names.iter().flat_map(|name| self.all(name));
        self.own(names)
            .or_else(|| found.find(|child| !child.inner.trim().is_empty()))
    }
}

impl Atom {
    pub fn of(root: &Element) -> Result<Self, String> {
        let mut atom = Self {
            is_from_rss: matches!(root.local_name(), "rss" | "RDF"),
            ..Self::default()
        };
        let children = root.children()?;
        let channel = children
            .iter()
            .find(|child| child.local_name() == "channel");
        let head = channel.unwrap_or(root);
        let base = Some(base_of(head)).filter(|base| !base.is_empty());
        atom.xml = format!("<feed{}>", base.unwrap_or_else(|| base_of(root)));
        if root.local_name() == "entry" {
            atom.add_entry(root)?;
        } else {
            atom.add_text("title", Fields::of(head)?.any(&["title"]))?;
            atom.add_entries_in(&children, 1)?;
        }
        // A server may report an error inside a feed's root.
        let fields = Fields::of(head)?;
        let has_head = ["title", "id", "link", "updated"]
            .iter()
            .any(|name| fields.all(name).next().is_some());
        let is_bare = head.inner.trim().is_empty() && (channel.is_some() || !atom.is_from_rss);
        if atom.entries == 0 && !has_head && !is_bare {
            let said = crate::text::excerpt(&root.content()?.text, 100);
            return Err(format!("it has neither a title nor entries: {said}"));
        }
        atom.xml += "</feed>";
        Ok(atom)
    }

    fn add_entries_in(&mut self, elements: &[Element], depth: usize) -> Result<(), String> {
        for element in elements {
            if matches!(&*element.local_name().to_lowercase(), "item" | "entry") {
                self.add_entry(element)?;
            } else if depth < MAX_DEPTH {
                self.add_entries_in(&element.children()?, depth + 1)?;
            }
        }
        Ok(())
    }

    fn add_entry(&mut self, entry: &Element) -> Result<(), String> {
        let fields = Fields::of(entry)?;
        self.entries += 1;
        self.xml += &format!("<entry{}>", base_of(entry));
        if let Some(id) = fields.own(&[if self.is_from_rss { "guid" } else { "id" }]) {
            self.xml += &format!("<id>{}</id>", escape(id.content()?.text));
        }
        self.add_text("title", fields.any(&["title"]))?;
        let summary = fields.own(&["description", "summary"]);
        self.add_text("summary", summary)?;
        let of_modules = ["encoded", "description", "summary", "body"];
        let of_module = of_modules
            .iter()
            .flat_map(|name| fields.all(name))
            .find(|field| field.prefix() != fields.prefix && !field.inner.trim().is_empty());
        self.add_text(
            "content",
            fields.own(&["content", "body", "fullitem"]).or(of_module),
        )?;
        for (name, given) in [
            ("published", &["pubDate", "published", "issued", "date"][..]),
            ("updated", &["updated", "modified", "created"]),
        ] {
            if let Some(date) = fields.any(given) {
                let date = dates::in_a_common_form(&date.content()?.text);
                self.xml += &format!("<{name}>{}</{name}>", escape(date));
            }
        }
        self.add_links(&fields)?;
        self.xml += "</entry>";
        Ok(())
    }

    /// Adds the entry's pages, and then its files. The address of its comments is left out.
    fn add_links(&mut self, fields: &Fields) -> Result<(), String> {
        let mut links = Vec::new();
        if let Some(link) = fields
            .own(&["link"])
            .filter(|link| link.attribute("href").is_none())
        {
            links.push((
                link,
                "alternate".into(),
                escape(link.content()?.text.trim()).into(),
            ));
        }
        for link in fields.all("link") {
            let relation = link.attribute("rel").unwrap_or("alternate".into());
            links.extend(
                link.attribute("href")
                    .map(|address| (link, relation, address)),
            );
        }
        for file in fields.all("enclosure").chain(fields.all("content")) {
            links.extend(
                file.attribute("url")
                    .map(|address| (file, "enclosure".into(), address)),
            );
        }
        for (element, relation, address) in links {
            let (relation, address) = (quoted(&relation), quoted(&address));
            self.xml += &format!("<link{} rel={relation} href={address}/>", base_of(element));
        }
        Ok(())
    }

    /// Adds a text with no elements inside it, as one of the two types `text` and `html`.
    fn add_text(&mut self, name: &str, field: Option<&Element>) -> Result<(), String> {
        let Some(field) = field else {
            return Ok(());
        };
        let kind = field.attribute("type").unwrap_or_default();
        let mode = field.attribute("mode").unwrap_or_default();
        let is_words = ["text", "html", "xml", "plain"]
            .iter()
            .any(|word| kind.contains(word));
        let mut content = field.content()?;
        if mode == "base64" {
            let packed: String = content.text.split_whitespace().collect();
            let bytes = base64::engine::general_purpose::STANDARD.decode(packed);
            content.text = String::from_utf8(bytes.unwrap_or_default()).unwrap_or_default();
        } else if kind.contains('/') && !is_words {
            return Ok(());
        }
        let is_escaped_html =
            kind.contains("html") && (!kind.contains("xhtml") || !mode.is_empty());
        // RSS and its modules do not say whether a text is HTML.
        let is_untyped =
            kind.is_empty() && (self.is_from_rss || field.name() == "media:description");
        let (kind, text) = if content.has_elements {
            ("html", content.html)
        } else if is_escaped_html
            || (is_untyped && words::has_markup(&content.text, name == "title"))
        {
            ("html", content.text)
        } else if is_untyped {
            (
                "text",
                html_escape::decode_html_entities(&content.text).into(),
            )
        } else {
            ("text", content.text)
        };
        let text: String = text.chars().map(as_windows_1252).collect();
        self.xml += &format!("<{name} type=\"{kind}\">{}</{name}>", escape(text));
        Ok(())
    }
}

/// Reads `&#146;` as a browser does: as the quotation mark that Windows has at that number.
fn as_windows_1252(character: char) -> char {
    let place = (character as usize).wrapping_sub(0x80);
    html5ever::data::C1_REPLACEMENTS
        .get(place)
        .copied()
        .flatten()
        .unwrap_or(character)
}

/// Returns the element's `xml:base` as an attribute, which relative links start from.
fn base_of(element: &Element) -> String {
    let base = element.attribute("xml:base");
    base.map(|base| format!(" xml:base={}", quoted(&base)))
        .unwrap_or_default()
}

/// Quotes an attribute's value whose ampersands are escaped already.
fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('"', "&quot;").replace('<', "&lt;"))
}
