//! From text to parts that Telegram will take: each within its length, each with tags that balance.

use crate::text::words;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use std::ops::Range;

/// In UTF-16 units, after tags are removed.
const MAX_PART: usize = 4096;

words!(Format { Plain = "plain", Markdown = "markdown", Html = "html" });

#[derive(Debug, PartialEq)]
pub struct Part {
    pub plain: String,
    pub html: Option<String>,
}

/// Text, and the opening tags in force over each stretch of it.
#[derive(Default)]
struct Styled {
    text: String,
    stretches: Vec<(Range<usize>, Vec<String>)>,
    open: Vec<String>,
}

pub fn parts(text: &str, format: Format) -> Vec<Part> {
    let styled = match format {
        Format::Plain => None,
        Format::Markdown => Some(markdown(text)),
        Format::Html => Some(html(text)),
    };
    match styled.filter(|styled| !styled.text.trim().is_empty()) {
        Some(styled) => {
            let part = |range: Range<usize>| Part {
                plain: styled.text[range.clone()].into(),
                html: Some(styled.render(&range)),
            };
            split(styled.text.trim_end()).map(part).collect()
        }
        None => split(text)
            .map(|range| Part {
                plain: text[range].into(),
                html: None,
            })
            .collect(),
    }
}

/// Cuts after a paragraph, a line, a sentence or a word, whichever is the best that leaves a part
/// half full.
fn split(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    let next = move || {
        let rest = text.get(start..).filter(|rest| !rest.is_empty())?;
        let mut units = 0;
        let overflow = rest.char_indices().find(|(_, c)| {
            units += c.len_utf16();
            units > MAX_PART
        });
        let length = overflow.map_or(rest.len(), |(limit, _)| {
            let after = |mark: &&str| {
                rest[..limit]
                    .rfind(mark)
                    .map(|at| at + mark.len())
                    .filter(|end| *end > limit / 2)
            };
            ["\n\n", "\n", ". ", "。", " "]
                .iter()
                .find_map(after)
                .unwrap_or(limit)
        });
        start += length;
        Some(start - length..start)
    };
    // Telegram refuses a message that is only white space.
    std::iter::from_fn(next).filter(|range| !text[range.clone()].trim().is_empty())
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

fn tag_name(tag: &str) -> &str {
    tag.trim_start_matches(['<', '/'])
        .split([' ', '>'])
        .next()
        .unwrap_or_default()
}

impl Styled {
    fn push(&mut self, text: &str) {
        let range = self.text.len()..self.text.len() + text.len();
        self.stretches.push((
            range,
            self.open
                .iter()
                .filter(|tag| !tag.is_empty())
                .take(8)
                .cloned()
                .collect(),
        ));
        self.text += text;
    }

    fn break_lines(&mut self, wanted: usize) {
        let present = self.text.len() - self.text.trim_end_matches('\n').len();
        if !self.text.is_empty() {
            self.push(&"\n".repeat(wanted.saturating_sub(present)));
        }
    }

    fn render(&self, part: &Range<usize>) -> String {
        let close = |tags: &[String]| {
            tags.iter()
                .rev()
                .map(|tag| format!("</{}>", tag_name(tag)))
                .collect::<String>()
        };
        let (mut out, mut open): (String, &[String]) = (String::new(), &[]);
        for (range, tags) in &self.stretches {
            let Some(text) = self
                .text
                .get(range.start.max(part.start)..range.end.min(part.end))
                .filter(|text| !text.is_empty())
            else {
                continue;
            };
            let shared = open.iter().zip(tags).take_while(|(a, b)| a == b).count();
            out += &(close(&open[shared..]) + &tags[shared..].concat() + &escape(text));
            open = tags;
        }
        out + &close(open)
    }
}

fn markdown(source: &str) -> Styled {
    let mut out = Styled::default();
    let mut lists: Vec<Option<u64>> = Vec::new();
    let mut after_marker = false;
    for event in Parser::new_ext(source, Options::ENABLE_STRIKETHROUGH) {
        let starts_item = matches!(event, Event::Start(Tag::Item));
        match event {
            Event::Start(tag) => {
                let opening = match &tag {
                    Tag::Strong | Tag::Heading { .. } => "<b>".into(),
                    Tag::Emphasis => "<i>".into(),
                    Tag::Strikethrough => "<s>".into(),
                    Tag::CodeBlock(_) => "<pre>".into(),
                    Tag::BlockQuote(_) if !out.open.iter().any(|tag| tag == "<blockquote>") => {
                        "<blockquote>".into()
                    }
                    Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }
                        if dest_url.starts_with("http://") || dest_url.starts_with("https://") =>
                    {
                        format!("<a href=\"{}\">", escape(dest_url).replace('"', "&quot;"))
                    }
                    _ => String::new(),
                };
                match tag {
                    Tag::Item => {
                        out.break_lines(1);
                        let indent = "  ".repeat(lists.len().clamp(1, 8) - 1);
                        let number = lists.last_mut().and_then(|next| next.replace((*next)? + 1));
                        out.push(&number.map_or(format!("{indent}• "), |number| {
                            format!("{indent}{number}. ")
                        }));
                    }
                    Tag::List(first) => {
                        out.break_lines(if lists.is_empty() { 2 } else { 1 });
                        lists.push(first);
                    }
                    Tag::Paragraph
                    | Tag::Heading { .. }
                    | Tag::CodeBlock(_)
                    | Tag::BlockQuote(_)
                    | Tag::HtmlBlock
                        if !after_marker =>
                    {
                        out.break_lines(2)
                    }
                    _ => {}
                }
                out.open.push(opening);
            }
            Event::End(end) => {
                out.open.pop();
                if matches!(end, TagEnd::List(_)) {
                    lists.pop();
                }
            }
            Event::Code(code) => {
                out.open.push("<code>".into());
                out.push(&code);
                out.open.pop();
            }
            // A model's HTML is text.
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => out.push(&text),
            Event::SoftBreak | Event::HardBreak => out.push("\n"),
            Event::Rule => {
                out.break_lines(2);
                out.push("———");
            }
            _ => {}
        }
        after_marker = starts_item;
    }
    out
}

/// Reads the tags that Telegram knows, so that they can be closed and opened again at a cut. The
/// rest is text.
fn html(mut source: &str) -> Styled {
    const KNOWN: &[&str] = &[
        "b",
        "strong",
        "i",
        "em",
        "u",
        "ins",
        "s",
        "strike",
        "del",
        "a",
        "code",
        "pre",
        "blockquote",
        "span",
        "tg-spoiler",
        "tg-emoji",
    ];
    let mut out = Styled::default();
    while let Some(start) = source.find(['<', '&']) {
        out.push(&source[..start]);
        source = &source[start..];
        let end = if source.starts_with('<') { '>' } else { ';' };
        let token = source[..source.floor_char_boundary(2048)]
            .find(end)
            .map_or("", |at| &source[..=at]);
        let decoded = match token.trim_end_matches(';') {
            "&lt" => Some('<'),
            "&gt" => Some('>'),
            "&amp" => Some('&'),
            "&quot" => Some('"'),
            other => other.strip_prefix("&#").and_then(|number| {
                char::from_u32(
                    number
                        .strip_prefix('x')
                        .map_or(number.parse(), |hex| u32::from_str_radix(hex, 16))
                        .ok()?,
                )
            }),
        };
        let is_tag = token.starts_with('<') && KNOWN.contains(&tag_name(token));
        match decoded {
            Some(c) => out.push(c.encode_utf8(&mut [0; 4])),
            None if is_tag && !token.starts_with("</") => out.open.push(token.into()),
            None if is_tag
                && out
                    .open
                    .last()
                    .is_some_and(|tag| tag_name(tag) == tag_name(token)) =>
            {
                drop(out.open.pop())
            }
            None => {
                out.push(&source[..1]);
                source = &source[1..];
                continue;
            }
        }
        source = &source[token.len()..];
    }
    out.push(source);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(text: &str, format: Format) -> Vec<String> {
        parts(text, format)
            .into_iter()
            .filter_map(|part| part.html)
            .collect()
    }

    #[test]
    fn markdown_becomes_safe_html() {
        let text = "# Hi\n\n**a *b*** <script> a_b_c `x<y` [ok](https://a.example/?a&b) \
                    [no](javascript:x)\n\n1. one\n2. two\n   - deep";
        let html = "<b>Hi</b>\n\n<b>a <i>b</i></b> &lt;script&gt; a_b_c <code>x&lt;y</code> \
                    <a href=\"https://a.example/?a&amp;b\">ok</a> no\n\n1. one\n2. two\n  • deep";
        assert_eq!(rendered(text, Format::Markdown), [html]);
    }

    #[test]
    fn tags_are_closed_and_opened_again_at_a_cut() {
        for (text, format) in [
            (format!("**{}x**", "word ".repeat(1000)), Format::Markdown),
            (format!("<b>{}</b>", "a&amp;b ".repeat(1300)), Format::Html),
        ] {
            let parts = rendered(&text, format);
            assert_eq!(parts.len(), 2);
            assert!(
                parts
                    .iter()
                    .all(|part| part.starts_with("<b>") && part.ends_with("</b>"))
            );
        }
    }

    #[test]
    fn parts_fit_and_lose_nothing() {
        let pieces = [
            "word ",
            "😀",
            "\n",
            "\n\n",
            "é",
            ". ",
            "xxxxxxxxxxxxxxxxxxxx",
            "*",
            "<b>",
            "&",
            "`",
        ];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..40 {
            let choices = random.usize(2..=pieces.len());
            let text: String = (0..random.usize(1..6000))
                .map(|_| pieces[random.usize(..choices)])
                .chain(["end"])
                .collect();
            assert_eq!(
                parts(&text, Format::Plain)
                    .iter()
                    .map(|part| &*part.plain)
                    .collect::<String>(),
                text
            );
            for format in [Format::Plain, Format::Markdown, Format::Html] {
                assert!(
                    parts(&text, format)
                        .iter()
                        .all(|part| part.plain.encode_utf16().count() <= MAX_PART)
                );
            }
        }
    }
}
