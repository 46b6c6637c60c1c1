//! Lays two texts out in two columns, with the marks of `diff -y` between them.

use imara_diff::{Algorithm, Diff, InternedInput};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const COLUMN: usize = 46;
/// How many equal lines are shown before and after a difference.
const CONTEXT: usize = 3;
const MAX_ROWS: usize = 200;

pub fn side_by_side(left: &str, right: &str) -> Vec<String> {
    let clean = |text: &str| super::printable(text.trim_end()).replace('\t', "    ") + "\n";
    let (left, right) = (clean(left), clean(right));
    let diff = Diff::compute(Algorithm::Myers, &InternedInput::new(&*left, &*right));
    let (left, right) = (Vec::from_iter(left.lines()), Vec::from_iter(right.lines()));
    let mut rows = Vec::new();
    let mut shown = 0;
    for hunk in diff.hunks() {
        let gone = &left[hunk.before.start as usize..hunk.before.end as usize];
        let new = &right[hunk.after.start as usize..hunk.after.end as usize];
        rows.extend(equal_rows(&left[shown..hunk.before.start as usize]));
        for place in 0..gone.len().max(new.len()) {
            rows.extend(match (gone.get(place), new.get(place)) {
                (Some(gone), Some(new)) => wrapped_rows(gone, '|', new),
                (Some(gone), None) => wrapped_rows(gone, '<', ""),
                (None, new) => wrapped_rows("", '>', new.unwrap_or(&"")),
            });
        }
        shown = hunk.before.end as usize;
    }
    rows.extend(equal_rows(&left[shown..]));
    if rows.len() > MAX_ROWS {
        let more = super::count(rows.len() - MAX_ROWS, "more row");
        rows.truncate(MAX_ROWS);
        rows.push(format!("… {more}; --json has all"));
    }
    rows
}

fn equal_rows(lines: &[&str]) -> Vec<String> {
    let mut lines = lines.to_vec();
    if lines.len() > 2 * CONTEXT + 1 {
        lines.splice(CONTEXT..lines.len() - CONTEXT, ["…"]);
    }
    lines
        .iter()
        .flat_map(|line| wrapped_rows(line, ' ', line))
        .collect()
}

fn wrapped_rows(left: &str, mark: char, right: &str) -> Vec<String> {
    let (left, right) = (wrap(left), wrap(right));
    let piece = |pieces: &[String], place: usize| pieces.get(place).cloned().unwrap_or_default();
    let places = 0..left.len().max(right.len());
    places
        .map(|place| row(&piece(&left, place), mark, &piece(&right, place)))
        .collect()
}

pub fn row(left: &str, mark: char, right: &str) -> String {
    let padding = " ".repeat(COLUMN.saturating_sub(left.width()));
    format!("{left}{padding} {mark} {right}").trim_end().into()
}

fn wrap(line: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    let mut piece = String::new();
    let mut width = 0;
    for c in line.chars() {
        let own = c.width().unwrap_or(0);
        if width + own > COLUMN {
            pieces.push(std::mem::take(&mut piece));
            width = 0;
        }
        piece.push(c);
        width += own;
    }
    pieces.push(piece);
    pieces
}

#[cfg(test)]
mod tests {
    use super::{row, side_by_side};

    #[test]
    fn equal_lines_stand_beside_each_other_and_long_ones_wrap() {
        let wide = "麦".repeat(24);
        assert_eq!(
            side_by_side(&format!("a\nb\nc\n{wide}"), "new\na\nc\nd\n"),
            [
                row("", '>', "new"),
                row("a", ' ', "a"),
                row("b", '<', ""),
                row("c", ' ', "c"),
                row(&"麦".repeat(23), '|', "d"),
                row("麦", '|', ""),
            ]
        );
    }
}
