//! Writes routine files, with a checksum comment that reveals a later edit by hand.

use crate::text::{self, yaml};
use serde_json::Value;

const MARK: &str = "# Written by `apx routine add`, checksum ";

/// Renders a routine as YAML, without top-level nulls, empty lists and empty maps. An empty
/// `allowed_tools` is kept, since it means no tools.
pub fn to_source(mut routine: Value) -> String {
    if let Value::Object(keys) = &mut routine {
        let is_empty = |value: &Value| {
            value.as_array().is_some_and(Vec::is_empty)
                || value.as_object().is_some_and(|map| map.is_empty())
        };
        keys.retain(|key, value| !value.is_null() && (key == "allowed_tools" || !is_empty(value)));
    }
    yaml::to_yaml(&routine)
}

pub fn marked(body: &str) -> String {
    format!("{MARK}{}\n{body}", &text::sha256(body)[..8])
}

pub fn is_untouched(source: &str) -> bool {
    source
        .split_once('\n')
        .is_some_and(|(_, body)| marked(body) == source)
}
