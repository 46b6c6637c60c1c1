//! A title or a summary as one line of plain text.

use crate::text;

/// The length limit of a title or a summary, in characters.
const MAX_TEXT: usize = 2000;
/// No more HTML than this is read for one of them.
const MAX_HTML: usize = 32 << 10;
/// The tags that HTML in feeds often leaves unclosed.
const UNCLOSED_TAGS: &[&str] = &["br", "hr", "img", "li", "p"];

pub fn of_plain(plain: &str) -> String {
    text::excerpt(plain, MAX_TEXT)
}

pub fn of_html(html: &str) -> String {
    let html = &html[..html.floor_char_boundary(MAX_HTML)];
    let plain = html2text::config::with_decorator(html2text::render::TrivialDecorator::new())
        .raw_mode(true)
        .allow_width_overflow();
    of_plain(
        &plain
            .string_from_read(html.as_bytes(), MAX_HTML)
            .unwrap_or_else(|_| html.into()),
    )
}

/// Puts a space before each block that html2text would join to the text before it.
pub fn with_blocks_apart(html: &str) -> String {
    let blocks = [
        "<article", "<aside", "<fig", "<footer", "<header", "<section",
    ];
    blocks.iter().fold(html.into(), |html: String, tag| {
        html.replace(tag, &format!(" {tag}"))
    })
}

/// Whether a tag is opened and closed, has an attribute, or needs no closing. `Vec<String>` and
/// `a<b` are therefore text. A title has no paragraphs, so a lone `<p>` there is text too.
pub fn has_markup(text: &str, is_a_title: bool) -> bool {
    let text = text[..text.floor_char_boundary(MAX_HTML)].to_lowercase();
    text.split('<').skip(1).any(|rest| {
        let Some((tag, _)) = rest.split_once('>') else {
            return false;
        };
        let name = tag.split(['/', ' ', '\n', '\t']).next().unwrap_or_default();
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && ((UNCLOSED_TAGS.contains(&name) && !is_a_title)
                || tag.contains("=\"")
                || tag.contains("='")
                || text.contains(&format!("</{name}>")))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_text_is_html_only_if_it_has_markup() {
        for (text, expected) in [
            ("Why <em>rye</em> keeps", true),
            ("One<br>two", true),
            ("<a href=\"/x\">Cut off", true),
            ("Use Vec<String> if a<b holds", false),
            ("Closing </div> twice", false),
        ] {
            assert_eq!(super::has_markup(text, false), expected, "{text}");
        }
    }
}
