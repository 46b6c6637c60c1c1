//! Tables of keys. One table supplies a map's known keys, bounds and defaults, the suggestions for
//! a misspelt key, and the JSON Schema for editors.

use serde_json::{Map, Value, json};

pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub if_absent: IfAbsent,
    /// The text that editors show for the key.
    description: Option<&'static str>,
}

pub enum IfAbsent {
    Nothing,
    /// A missing key is read as if the user had written this value.
    Default(&'static str),
    /// A missing key is an error, which shows this example of a value.
    Required(&'static str),
}

/// What a value looks like.
pub enum Shape {
    Text,
    /// Text that YAML may also read as a number or a boolean, such as a chat's id.
    Scalar,
    Flag,
    Duration,
    /// A number that is not negative.
    Amount,
    /// A whole number between these inclusive bounds.
    Whole(u64, u64),
    Word(&'static [&'static str]),
    /// A list, or its one item without the dash.
    List(&'static Shape),
    /// A map with the keys of these tables.
    Map(&'static [&'static [Key]]),
    /// A map with just one of these keys.
    Choice(&'static [Key]),
    /// A map with these keys, or its short form: a value of the given JSON type.
    MapOrShort(&'static [Key], &'static str),
    /// A map whose keys the user chooses.
    MapOf(&'static Shape),
    AnyOf(&'static [Shape]),
    Anything,
    /// A shape that the schema defines once, under this name, and refers to with `$ref`.
    Named(&'static str, &'static Shape),
}

impl Key {
    pub const fn new(name: &'static str, shape: Shape) -> Self {
        Self {
            name,
            shape,
            if_absent: IfAbsent::Nothing,
            description: None,
        }
    }

    pub const fn default(self, value: &'static str) -> Self {
        Self {
            if_absent: IfAbsent::Default(value),
            ..self
        }
    }

    pub const fn required(self, example: &'static str) -> Self {
        Self {
            if_absent: IfAbsent::Required(example),
            ..self
        }
    }

    pub const fn about(self, description: &'static str) -> Self {
        Self {
            description: Some(description),
            ..self
        }
    }
}

/// The JSON Schema of a file with these keys.
pub fn json_schema(title: &str, keys: &'static [Key]) -> Value {
    let mut writer = SchemaWriter::default();
    let mut schema = writer.map(&[keys]);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = title.into();
    schema["definitions"] = writer.definitions.into();
    schema
}

#[derive(Default)]
struct SchemaWriter {
    definitions: Map<String, Value>,
}

impl SchemaWriter {
    fn shape(&mut self, shape: &Shape) -> Value {
        match shape {
            Shape::Text => json!({ "type": "string" }),
            Shape::Scalar => json!({ "type": ["string", "number", "boolean"] }),
            Shape::Flag => json!({ "type": "boolean" }),
            Shape::Duration => json!({
                "type": "string",
                "pattern": "^([0-9.]+ *[A-Za-z]+ *)+$",
                "examples": ["30s", "5m", "1h30m", "7d"],
            }),
            Shape::Amount => json!({ "type": "number", "minimum": 0 }),
            Shape::Whole(least, most) => {
                json!({ "type": "integer", "minimum": least, "maximum": most })
            }
            Shape::Word(words) => json!({ "enum": words }),
            Shape::List(item) => {
                let item = self.shape(item);
                json!({ "anyOf": [item, { "type": "array", "items": item }] })
            }
            Shape::Map(tables) => self.map(tables),
            Shape::Choice(keys) => {
                let mut schema = self.map(&[keys]);
                schema["minProperties"] = 1.into();
                schema["maxProperties"] = 1.into();
                schema
            }
            Shape::MapOrShort(keys, short) => {
                let mut schema = self.map(&[keys]);
                schema["type"] = json!([short, "object"]);
                schema
            }
            Shape::MapOf(value) => {
                json!({ "type": "object", "additionalProperties": self.shape(value) })
            }
            Shape::AnyOf(shapes) => {
                json!({ "anyOf": Value::from_iter(shapes.iter().map(|shape| self.shape(shape))) })
            }
            Shape::Anything => json!({}),
            Shape::Named(name, shape) => {
                let definition = self.shape(shape);
                self.definitions.insert((*name).into(), definition);
                json!({ "$ref": format!("#/definitions/{name}") })
            }
        }
    }

    fn map(&mut self, tables: &[&[Key]]) -> Value {
        let mut schema = json!({ "type": "object", "additionalProperties": false });
        // If there are several tables, only some apply to any one file, so no key is always
        // required.
        if let [keys] = tables {
            let required = keys
                .iter()
                .filter(|key| matches!(key.if_absent, IfAbsent::Required(_)));
            schema["required"] = required.map(|key| key.name).collect();
        }
        for key in tables.iter().copied().flatten() {
            schema["properties"][key.name] = self.key(key);
        }
        schema
    }

    fn key(&mut self, key: &Key) -> Value {
        let mut schema = self.shape(&key.shape);
        if let Some(description) = key.description {
            schema["description"] = description.into();
        }
        if let IfAbsent::Default(value) = key.if_absent {
            schema["default"] = serde_json::from_str(value).unwrap_or_else(|_| value.into());
        }
        schema
    }
}
