//! Writes a tree of HTML as Markdown.

use dom_query::{Document, NodeRef};

/// The elements that hold no text for a reader.
pub const UNSEEN: &[&str] = &["head", "script", "style", "svg", "template"];
/// The blocks that dom_query would join to their neighbours.
const BLOCKS: &str = "address, article, aside, center, dd, details, dialog, dt, fieldset, \
     figcaption, \
                      figure, footer, form, header, legend, main, nav, summary";

/// Marks a caption that was moved before its table, since dom_query drops one inside.
const CAPTION: &str = "data-apx-caption";

/// Changes the tree so that its Markdown says what a browser shows. Otherwise the cells 3 and 10 of
/// an uneven table would read 310, and an old price that is struck out would read as today's.
pub fn prepare(page: &Document) {
    let text = |text: &str| page.tree.new_text(text);
    for caption in page.select("table > caption").nodes() {
        caption.rename("p");
        caption.set_attr(CAPTION, "");
        if let Some(table) = caption.parent() {
            table.insert_before(caption);
        }
    }
    page.select(BLOCKS).rename("div");
    for (selector, replacement) in [("pre br", "\n"), ("a br", " ")] {
        for line_break in page.select(selector).nodes() {
            line_break.replace_with(&text(replacement));
        }
    }
    for icon in page.select("svg[aria-label]").nodes() {
        icon.replace_with(&text(&format!(" {} ", icon.attr_or("aria-label", ""))));
    }
    for (selector, before, after) in [
        ("td, th, button, option, label", "", " "),
        (
            "a p, a div, a h1, a h2, a h3, a h4, a h5, a h6, a li",
            "",
            " ",
        ),
        ("pre > div, pre > code > div", "", "\n"),
        ("s, del, strike", "(struck out: ", ")"),
        ("sup", "^", ""),
    ] {
        for node in page.select(selector).nodes() {
            if node.first_child().is_some() {
                node.prepend_child(&text(before));
                node.append_child(&text(after));
            }
        }
    }
    keep_numbers_apart(page);
}

/// Digits in two elements are two numbers, such as a price and its cents that a style sets apart.
fn keep_numbers_apart(page: &Document) {
    let texts = Vec::from_iter(page.root().descendants_it().filter(NodeRef::is_text));
    let mut follows_a_digit = false;
    for node in texts {
        let text = node.text();
        // A search marks its word even within a number.
        let is_marked = node.parent().is_some_and(|parent| parent.has_name("mark"));
        if follows_a_digit && !is_marked && text.starts_with(|c: char| c.is_ascii_digit()) {
            node.insert_before(&page.tree.new_text(" "));
        }
        if let Some(last) = text.chars().next_back() {
            follows_a_digit = last.is_ascii_digit() && !is_marked;
        }
    }
}

/// Returns a node of a prepared page as Markdown.
pub fn of(node: &NodeRef) -> String {
    // dom_query converts only what is inside a node, and these need their own element.
    let mut outer = *node;
    if node.is("a, img, ol, pre, table, ul") {
        outer = node.tree.new_element("div");
        if let Some(caption) = node
            .prev_sibling()
            .filter(|before| before.has_attr(CAPTION))
        {
            outer.append_child(&caption);
        }
        outer.append_child(node);
    }
    outer.md(Some(UNSEEN)).trim().into()
}
