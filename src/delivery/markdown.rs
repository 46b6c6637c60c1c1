//! Parses a model's Markdown. Raw HTML stays literal text, images become links, and only HTTP and
//! HTTPS links are kept.

use super::styled::{Mark, Styled};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

/// A longer URL might not fit in one part with its link text, so it is written out as plain text.
const MAX_ADDRESS: usize = 1500;

struct MarkdownReader<'a> {
    out: &'a mut Styled,
    /// What to do at the end of each open tag.
    open: Vec<Closing>,
    /// The next item number of each open list, or `None` for a bulleted list.
    lists: Vec<Option<u64>>,
    is_after_bullet: bool,
}

enum Closing {
    Nothing,
    EndMark,
    WriteAddress(String),
}

pub fn read(source: &str, out: &mut Styled) {
    let mut reader = MarkdownReader {
        out,
        open: Vec::new(),
        lists: Vec::new(),
        is_after_bullet: false,
    };
    for event in Parser::new_ext(source, Options::ENABLE_STRIKETHROUGH) {
        let starts_item = matches!(event, Event::Start(Tag::Item));
        reader.take(event);
        reader.is_after_bullet = starts_item;
    }
}

impl MarkdownReader<'_> {
    fn take(&mut self, event: Event) {
        match event {
            Event::Start(tag) => {
                self.make_room_for(&tag);
                let closing = self.begin(&tag);
                self.open.push(closing);
            }
            Event::End(end) => {
                match self.open.pop() {
                    Some(Closing::EndMark) => drop(self.out.marks.pop()),
                    Some(Closing::WriteAddress(address)) => self.out.push(&format!(" ({address})")),
                    Some(Closing::Nothing) | None => {}
                }
                if matches!(end, TagEnd::List(_)) {
                    self.lists.pop();
                }
            }
            Event::Code(code) => {
                self.out.marks.push(Mark::Code);
                self.out.push(&code);
                self.out.marks.pop();
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.out.push(&text),
            Event::SoftBreak | Event::HardBreak => self.out.push("\n"),
            Event::Rule => {
                self.out.break_lines(2);
                self.out.push("———");
            }
            _ => {}
        }
    }

    fn make_room_for(&mut self, tag: &Tag) {
        match tag {
            Tag::Item => {
                self.out.break_lines(1);
                let indent = "  ".repeat(self.lists.len().clamp(1, 8) - 1);
                let number = self
                    .lists
                    .last_mut()
                    .and_then(|next| next.replace((*next)? + 1));
                self.out
                    .push(&number.map_or(format!("{indent}• "), |number| {
                        format!("{indent}{number}. ")
                    }));
            }
            Tag::List(first) => {
                self.out
                    .break_lines(if self.lists.is_empty() { 2 } else { 1 });
                self.lists.push(*first);
            }
            Tag::Paragraph
            | Tag::Heading { .. }
            | Tag::CodeBlock(_)
            | Tag::BlockQuote(_)
            | Tag::HtmlBlock
                if !self.is_after_bullet =>
            {
                self.out.break_lines(2)
            }
            _ => {}
        }
    }

    fn begin(&mut self, tag: &Tag) -> Closing {
        let mark = match tag {
            Tag::Strong | Tag::Heading { .. } => Mark::Bold,
            Tag::Emphasis => Mark::Italic,
            Tag::Strikethrough => Mark::Strike,
            Tag::CodeBlock(_) => Mark::CodeBlock,
            Tag::BlockQuote(_) => Mark::Quote,
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }
                if dest_url.starts_with("http://") || dest_url.starts_with("https://") =>
            {
                let address = dest_url.replace(char::is_whitespace, "%20");
                if address.len() > MAX_ADDRESS {
                    return Closing::WriteAddress(address);
                }
                Mark::Link(address.into())
            }
            _ => return Closing::Nothing,
        };
        // No service supports a mark nested in another of the same kind.
        if self
            .out
            .marks
            .iter()
            .any(|open| std::mem::discriminant(open) == std::mem::discriminant(&mark))
        {
            return Closing::Nothing;
        }
        self.out.marks.push(mark);
        Closing::EndMark
    }
}
