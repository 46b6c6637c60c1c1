//! `secrets.env`: `NAME=value` lines, with no expansion.

use crate::error::{At, Result, invalid};
use crate::sys::files;
use crate::text;
use crate::text::mask::Mask;
use std::collections::BTreeMap;
use std::path::Path;

/// Has no `Debug`, so that no value reaches a log by accident.
#[derive(Default)]
pub struct Secrets {
    stored: BTreeMap<String, String>,
    /// Stands in for this process's environment, to see what a service would see.
    pub environment: Option<BTreeMap<String, String>>,
}

impl Secrets {
    pub fn load(path: &Path) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (index, line) in files::read_optional(path)?
            .unwrap_or_default()
            .lines()
            .enumerate()
        {
            let wrong = |problem: &str| invalid!("{}:{}: {problem}", path.display(), index + 1);
            if let Some((name, value)) = parse_line(line).map_err(wrong)?
                && values
                    .insert(name.to_owned(), value.to_owned())
                    .is_some_and(|earlier| earlier != value)
            {
                return Err(wrong(&format!(
                    "{name} is set twice, to different values; keep one"
                )));
            }
        }
        Ok(Self {
            stored: values,
            environment: None,
        })
    }

    /// The process's own variable, else the file's.
    pub fn get(&self, name: &str) -> Option<String> {
        let set = |value: &String| !value.is_empty();
        self.environment
            .as_ref()
            .map_or_else(
                || std::env::var(name).ok(),
                |given| given.get(name).cloned(),
            )
            .filter(set)
            .or_else(|| self.stored.get(name).cloned().filter(set))
    }

    pub fn require(&self, name: &str) -> Result<String, String> {
        self.get(name)
            .ok_or_else(|| format!("{name} is not set; store it with `apx secret set {name}`"))
    }

    /// Fills `${env:NAME}`, `${NAME}` and `${NAME:-default}` in a header or in an MCP server's
    /// settings.
    pub fn expand(&self, mut text: &str) -> Result<String, String> {
        let mut out = String::new();
        while let Some((before, (inner, after))) = text
            .split_once("${")
            .and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
        {
            let inner = inner.trim_start_matches("env:");
            out += before;
            out += &match inner.split_once(":-") {
                Some((name, default)) => self.get(name).unwrap_or_else(|| default.into()),
                None => self.require(inner)?,
            };
            text = after;
        }
        Ok(out + text)
    }

    pub fn stored(&self) -> &BTreeMap<String, String> {
        &self.stored
    }

    /// Masks the file's values, and the process's values of those names and of `also`.
    pub fn mask<'a>(&'a self, also: impl IntoIterator<Item = &'a str>) -> Mask {
        let names = self.stored.keys().map(String::as_str).chain(also);
        let inherited = names.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
        Mask::new(
            self.stored
                .clone()
                .into_iter()
                .chain(inherited)
                .filter(|(name, _)| !is_setting(name)),
        )
    }
}

/// The names that `expand` would look up.
pub fn mentioned(text: &str) -> impl Iterator<Item = &str> {
    let names = text
        .split("${")
        .skip(1)
        .filter_map(|rest| rest.trim_start_matches("env:").split([':', '}']).next());
    names.filter(|name| !["HOME", "PWD", "USER", "PATH", "TMPDIR"].contains(name))
}

/// Settings that may stand in the file and are not secret. Masking a chat id would garble every
/// message about it.
pub fn is_setting(name: &str) -> bool {
    name.ends_with("_BASE_URL") || matches!(name, "TELEGRAM_CHAT_ID" | "OLLAMA_HOST" | "APX_MODEL")
}

/// Its errors never quote the line.
fn parse_line(line: &str) -> Result<Option<(&str, &str)>, &'static str> {
    let line = line.trim();
    if line.is_empty() || line.starts_with('#') {
        return Ok(None);
    }
    let line = line
        .strip_prefix("export")
        .filter(|rest| rest.starts_with([' ', '\t']))
        .unwrap_or(line);
    let (name, value) = line
        .split_once('=')
        .ok_or("this line has no `=`; write NAME=value")?;
    if !text::is_variable_name(name.trim()) {
        return Err("a name is letters, digits and `_`; write NAME=value");
    }
    let value = match value.trim_start().chars().next() {
        Some(quote @ ('"' | '\'')) => {
            let inner = &value.trim_start()[1..];
            let commented = || {
                inner
                    .split_once(quote)
                    .filter(|(_, rest)| rest.trim_start().starts_with('#'))
            };
            let whole = inner
                .strip_suffix(quote)
                .or_else(|| commented().map(|(value, _)| value));
            whole.ok_or("the quote is not closed; a value stands on one line")?
        }
        _ => value
            .find(" #")
            .or_else(|| value.find("\t#"))
            .map_or(value, |comment| &value[..comment])
            .trim(),
    };
    Ok(Some((name.trim(), value)))
}

/// Sets a name, or removes it, keeping every other line. Says whether the name was there.
pub fn store(path: &Path, name: &str, value: Option<&str>) -> Result<bool> {
    if !text::is_variable_name(name) {
        return Err(invalid!(
            "a secret's name is letters, digits and `_`, as in `apx secret set BLOG_TOKEN`"
        ));
    }
    if value.is_some_and(|value| value.is_empty() || value.contains(['\n', '\r', '\0'])) {
        return Err(invalid!(
            "a secret is one line of text and not empty; encode a longer one, with base64 for one"
        ));
    }
    let folder = path.parent().unwrap_or(Path::new("."));
    files::private_dir(folder)?;
    let lock = std::fs::File::open(folder).at("open", folder)?;
    lock.lock().at("lock", folder)?;
    let old = files::read_optional(path)?.unwrap_or_default();
    let is_other = |line: &&str| !matches!(parse_line(line), Ok(Some((found, _))) if found == name);
    let mut lines: Vec<String> = old
        .lines()
        .filter(is_other)
        .map(|line| format!("{line}\n"))
        .collect();
    let was_there = lines.len() < old.lines().count();
    lines.extend(value.map(|value| {
        match value.contains(|c: char| c.is_whitespace() || "\"'#$".contains(c)) {
            true => format!("{name}='{value}'\n"),
            false => format!("{name}={value}\n"),
        }
    }));
    files::write_atomic(path, lines.concat().as_bytes(), 0o600)?;
    Ok(was_there)
}
