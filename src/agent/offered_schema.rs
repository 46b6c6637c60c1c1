//! Simplifies a tool's schema so that every provider accepts it. Calls are still validated against
//! the original.

use serde_json::{Map, Value, json};

/// Providers refuse the whole request for any of these at the top of a tool's schema.
const NOT_AT_THE_TOP: &[&str] = &[
    "anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref", "$schema",
];

pub fn offered_schema(real: &Value) -> Value {
    let resolve = |schema: &'_ Value| {
        let pointer = schema["$ref"]
            .as_str()
            .and_then(|target| target.strip_prefix('#'));
        pointer
            .and_then(|pointer| real.pointer(pointer))
            .unwrap_or(schema)
            .clone()
    };
    let mut parts = vec![resolve(real)];
    for key in ["anyOf", "oneOf", "allOf"] {
        parts.extend(real[key].as_array().into_iter().flatten().map(resolve));
    }
    let mut properties = Map::new();
    for (name, schema) in parts
        .iter()
        .filter_map(|part| part["properties"].as_object())
        .flatten()
    {
        match properties.get_mut(name) {
            Some(earlier) if earlier == schema => {}
            Some(earlier) => *earlier = json!({ "anyOf": [earlier.take(), schema] }),
            None => _ = properties.insert(name.clone(), schema.clone()),
        }
    }
    let mut offered = real.as_object().cloned().unwrap_or_default();
    offered.retain(|key, _| !NOT_AT_THE_TOP.contains(&&**key));
    offered.insert("type".into(), "object".into());
    offered.insert("properties".into(), properties.into());
    let mut offered = offered.into();
    give_arrays_items(&mut offered);
    offered
}

/// Adds `items` to every array schema that lacks it, because OpenAI requires it.
fn give_arrays_items(schema: &mut Value) {
    match schema {
        Value::Object(map) => {
            map.values_mut().for_each(give_arrays_items);
            if map.get("type").is_some_and(|kind| kind == "array") {
                map.entry("items").or_insert(json!({}));
            }
        }
        Value::Array(items) => items.iter_mut().for_each(give_arrays_items),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alternatives_at_the_top_become_one_object() {
        let real = json!({ "anyOf": [
            { "properties": { "id": { "type": "string" } }, "required": ["id"] },
            { "properties": { "ids": { "type": "array" } } },
        ] });
        let properties =
            json!({ "id": { "type": "string" }, "ids": { "type": "array", "items": {} } });
        assert_eq!(
            offered_schema(&real),
            json!({ "type": "object", "properties": properties })
        );
    }
}
