//! Writes the files that `routine add` and the importers create.

use serde_json::Value;

pub fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    write(value, 0, &mut out);
    out
}

fn write(value: &Value, indent: usize, out: &mut String) {
    let pad = " ".repeat(indent);
    let nested = |value: &Value| {
        value.as_object().is_some_and(|map| !map.is_empty())
            || value.as_array().is_some_and(|list| !list.is_empty())
    };
    match value {
        Value::Object(map) => {
            for (key, value) in map {
                if nested(value) {
                    *out += &format!("{pad}{}:\n", line(key));
                    write(value, indent + 2, out);
                } else {
                    *out += &format!("{pad}{}: {}\n", line(key), scalar(value, &pad));
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                let mut inner = String::new();
                if nested(item) {
                    write(item, indent + 2, &mut inner);
                    *out += &format!("{pad}- {}", inner.trim_start());
                } else {
                    *out += &format!("{pad}- {}\n", scalar(item, &pad));
                }
            }
        }
        other => *out += &scalar(other, &pad),
    }
}

fn scalar(value: &Value, pad: &str) -> String {
    let Value::String(text) = value else {
        return value.to_string();
    };
    let body = text.strip_suffix('\n').unwrap_or(text);
    let block = body.contains('\n')
        && body.trim() == body
        && !body.chars().any(|c| c != '\n' && needs_escape(c));
    if !block {
        return line(text);
    }
    let lines = body.lines().map(|line| {
        if line.is_empty() {
            "\n".into()
        } else {
            format!("\n{pad}  {line}")
        }
    });
    format!(
        "|{}{}",
        if body.len() < text.len() { "" } else { "-" },
        lines.collect::<String>()
    )
}

fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
}

fn line(text: &str) -> String {
    let keyword = [
        "true", "false", "yes", "no", "on", "off", "null", "y", "n", ".inf", ".nan",
    ];
    let plain = text.starts_with(|c: char| c.is_alphabetic() || "./$_".contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !keyword.contains(&text.to_lowercase().as_str());
    if text.chars().any(needs_escape) {
        let escape = |c: char| {
            if needs_escape(c) {
                format!("\\u{:04x}", c as u32)
            } else {
                c.to_string()
            }
        };
        Value::from(text).to_string().chars().map(escape).collect()
    } else if plain {
        text.to_owned()
    } else if text.contains(['"', '\\']) {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        format!("\"{text}\"")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn any_text_reads_back_as_written() {
        let pieces = [
            "a", " ", "\n", ": ", " #", "'", "\"", "\\", "{{", "*", "!", "- ", "\t", "é", "\u{85}",
            "1", "null", "\r",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let text: String = (0..random.usize(0..6))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let value = json!({ "key": text, "list": [text, { "run": text, "n": 1 }] });
            let yaml = super::to_yaml(&value);
            assert_eq!(
                crate::text::yaml::parse(&yaml).unwrap().to_json(),
                value,
                "{yaml}"
            );
        }
    }
}
