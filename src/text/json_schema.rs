//! JSON Schema checks, for drafts and for tool arguments.

use serde_json::Value;

/// For a value of up to this many bytes, several mismatches are reported. A larger one gets only
/// the first.
pub const SMALL: usize = 64 << 10;
/// Under a schema with references, each level may double the work of explaining a mismatch.
const MAX_EXPLAINED_DEPTH: usize = 8;

pub struct Validator {
    compiled: jsonschema::Validator,
    has_references: bool,
    has_alternatives: bool,
}

fn has_key(value: &Value, keys: &[&str]) -> bool {
    match value {
        Value::Object(map) => map
            .iter()
            .any(|(key, inner)| keys.contains(&&**key) || has_key(inner, keys)),
        Value::Array(items) => items.iter().any(|item| has_key(item, keys)),
        _ => false,
    }
}

pub fn has_references(schema: &Value) -> bool {
    has_key(schema, &["$ref", "$dynamicRef", "$recursiveRef"])
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

impl Validator {
    /// Compiles a schema. A `$ref` to another document is an error, since nothing is fetched.
    pub fn new(schema: &Value) -> Result<Self, String> {
        let built = jsonschema::options()
            .should_validate_formats(true)
            .build(schema);
        built
            .map(|compiled| Self {
                compiled,
                has_references: has_references(schema),
                has_alternatives: has_key(schema, &["anyOf", "oneOf"]),
            })
            .map_err(|error| format!("this is not a usable JSON Schema: {}", describe(&error)))
    }

    /// Returns the first few mismatches, one per line, or `None` if the value is valid. `bytes` is
    /// the length of the value's text.
    pub fn mismatch(&self, value: &Value, bytes: usize) -> Option<String> {
        if self.compiled.is_valid(value) {
            return None;
        }
        // An `anyOf` error holds every error of every alternative, so building it can be very
        // costly.
        let is_deep = self.has_references && depth(value) > MAX_EXPLAINED_DEPTH;
        if self.has_alternatives && (is_deep || bytes > SMALL) {
            return Some("it is too large or too deeply nested to say where it is wrong".into());
        }
        let errors: Vec<_> = match bytes {
            ..=SMALL => self.compiled.iter_errors(value).take(10).collect(),
            _ => self.compiled.validate(value).err().into_iter().collect(),
        };
        Some(errors.iter().map(describe).collect::<Vec<_>>().join("\n"))
    }
}

fn describe(error: &jsonschema::ValidationError) -> String {
    // Shorten the middle: the message starts with the value, which may be huge, and ends with the
    // rule.
    let mut message = error.to_string();
    if message.len() > 300 {
        message.replace_range(
            message.floor_char_boundary(100)..message.floor_char_boundary(message.len() - 150),
            "…",
        );
    }
    match error.instance_path().to_string() {
        path if path.is_empty() => message,
        path => format!("at {path}: {message}"),
    }
}
