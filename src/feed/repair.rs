//! Repairs two common mistakes that would make the parser reject a whole feed: numeric ids in JSON,
//! and unescaped ampersands in XML.

use serde_json::Value;

/// No XML entity has a longer name than this.
const MAX_ENTITY: usize = 32;

pub fn fixed(feed: &str) -> String {
    match serde_json::from_str(feed) {
        Ok(json) => with_ids_as_text(json).to_string(),
        Err(_) => with_ampersands_escaped(feed),
    }
}

fn with_ids_as_text(mut feed: Value) -> Value {
    let items = feed
        .get_mut("items")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten();
    for id in items
        .filter_map(|item| item.get_mut("id"))
        .filter(|id| id.is_number())
    {
        *id = id.to_string().into();
    }
    feed
}

fn with_ampersands_escaped(xml: &str) -> String {
    let mut fixed = String::with_capacity(xml.len());
    let mut is_literal = false;
    for (at, character) in xml.char_indices() {
        let rest = &xml[at..];
        is_literal = if is_literal {
            !rest.starts_with("]]>")
        } else {
            rest.starts_with("<![CDATA[")
        };
        fixed.push(character);
        if character == '&' && !is_literal && !starts_with_entity(&rest[1..]) {
            fixed.push_str("amp;");
        }
    }
    fixed
}

fn starts_with_entity(text: &str) -> bool {
    let is_of_a_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'#';
    let length = text
        .bytes()
        .take(MAX_ENTITY)
        .take_while(is_of_a_name)
        .count();
    length > 0 && text[length..].starts_with(';')
}
