//! Routine files that apx writes, marked so that a later edit by hand can be told.

use crate::text::{self, yaml};
use serde_json::Value;

const MARK: &str = "# Written by `apx routine add`, checksum ";

/// Leaves out nulls and empty lists, but for `allowed_tools`, where empty means no tools.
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
