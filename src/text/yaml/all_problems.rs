//! Finds all of a document's problems with a reader that stops at the first. Each faulty value is
//! taken out of the tree, and the rest is read again.

use super::{MapEntry, Node, Parsed, Value, YamlProblem, YamlProblemKind, set};

/// How often a document is read at most, so that a large one with many faults is refused quickly.
const MAX_READINGS: usize = 50;

/// Returns the problems that `read` finds in `root`, in the order of its finding.
pub fn all_problems(mut root: Node, read: impl Fn(Node) -> Parsed<()>) -> Vec<YamlProblem> {
    let mut met: Vec<YamlProblem> = Vec::new();
    let mut found = Vec::new();
    for _ in 0..MAX_READINGS {
        let Err(mut problem) = read(root.clone()) else {
            break;
        };
        let can_go_on = work_around(&mut root, &problem.path, &problem);
        if !met.iter().any(|earlier| follows_from(&problem, earlier)) {
            found.push(problem.clone());
        }
        // If the fault's own key was not found, all under the first key of its path was taken out.
        let has_first_key = |entry: &MapEntry| problem.path.first() == Some(&entry.key);
        if !root.entries().unwrap_or_default().iter().any(has_first_key) {
            problem.path.truncate(1);
        }
        met.push(problem);
        if !can_go_on {
            break;
        }
    }
    found
}

/// Whether `problem` repeats `earlier`, or is there only because that one's value was taken out.
fn follows_from(problem: &YamlProblem, earlier: &YamlProblem) -> bool {
    let is_renamed = matches!(earlier.kind, YamlProblemKind::UnknownKey { meant: Some(_) });
    let was_missing = matches!(earlier.kind, YamlProblemKind::Missing { .. });
    let earlier_map = &earlier.path[..earlier.path.len().saturating_sub(1)];
    match problem.kind {
        _ if problem.line == earlier.line && problem.message == earlier.message => true,
        YamlProblemKind::Missing { .. } => !was_missing && problem.path.starts_with(&earlier.path),
        YamlProblemKind::Conflict => {
            let is_in_the_same_map = problem
                .path
                .split_last()
                .is_some_and(|(_, map)| map == earlier_map);
            let was_taken_out = !is_renamed && !matches!(earlier.kind, YamlProblemKind::Conflict);
            problem.message == earlier.message || (was_taken_out && is_in_the_same_map)
        }
        // A problem of the whole document may come from the example that stands in for a value.
        _ => was_missing && problem.path.is_empty(),
    }
}

/// Changes the tree so that it no longer has the problem, which lies at `path` below `node`.
/// Returns false if nothing was changed.
fn work_around(node: &mut Node, path: &[String], problem: &YamlProblem) -> bool {
    let Some((key, deeper)) = path.split_first() else {
        return remove_item(node, problem.line);
    };
    let entries = match &mut node.value {
        Value::Map(entries) => entries,
        Value::List(items) => {
            let item = item_at(items, problem.line).and_then(|place| items.get_mut(place));
            if !item.is_some_and(|item| work_around(item, path, problem)) {
                return remove_item(node, problem.line);
            }
            items.retain(|item| !matches!(&item.value, Value::Map(entries) if entries.is_empty()));
            return true;
        }
        _ => return false,
    };
    let place = entries.iter().position(|entry| entry.key == *key);
    if let Some(place) = place
        && !(deeper.is_empty() && problem.kind != YamlProblemKind::Value)
        && work_around(&mut entries[place].node, deeper, problem)
    {
        return true;
    }
    match (problem.kind, place) {
        (YamlProblemKind::Missing { example }, _) => add(entries, key, deeper, example),
        (YamlProblemKind::UnknownKey { meant: Some(meant) }, Some(place))
            if deeper.is_empty() && entries.iter().all(|entry| entry.key != meant) =>
        {
            entries[place].key = meant.into();
        }
        (_, Some(place)) => drop(entries.remove(place)),
        (_, None) => return false,
    }
    true
}

/// Sets `key`, or the keys `deeper` within it, to `text`.
fn add(entries: &mut Vec<MapEntry>, key: &str, deeper: &[String], text: &str) {
    set(entries, key, text);
    if let (Some((inner, rest)), Some(entry)) = (deeper.split_first(), entries.last_mut()) {
        let mut map = Vec::new();
        add(&mut map, inner, rest, text);
        entry.node.value = Value::Map(map);
    }
}

/// Removes a list's item that holds this line, unless it is the only one.
fn remove_item(node: &mut Node, line: usize) -> bool {
    let Value::List(items) = &mut node.value else {
        return false;
    };
    match item_at(items, line) {
        Some(place) if items.len() > 1 => drop(items.remove(place)),
        _ => return false,
    }
    true
}

fn item_at(items: &[Node], line: usize) -> Option<usize> {
    let on_the_line = items.iter().position(|item| item.line == line);
    on_the_line.or_else(|| items.iter().rposition(|item| item.line < line))
}
