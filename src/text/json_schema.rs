//! JSON Schema checks, for drafts and for tool arguments.

use serde_json::Value;

pub struct Validator(jsonschema::Validator);

impl Validator {
    /// A `$ref` to another document is an error: nothing is fetched.
    pub fn new(schema: &Value) -> Result<Self, String> {
        let built = jsonschema::options()
            .should_validate_formats(true)
            .build(schema);
        built
            .map(Self)
            .map_err(|error| format!("this is not a usable JSON Schema: {}", describe(&error)))
    }

    /// The first few mismatches, a line each.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let problems: Vec<String> = self
            .0
            .iter_errors(value)
            .take(10)
            .map(|error| describe(&error))
            .collect();
        if problems.is_empty() {
            Ok(())
        } else {
            Err(problems.join("\n"))
        }
    }
}

fn describe(error: &jsonschema::ValidationError) -> String {
    // The message opens with the value, which may be a whole article, and ends with the rule.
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
