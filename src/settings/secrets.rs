//! Looks secrets up: in the environment, in `secrets.env`, and in files of their own.

use super::secret_files::{self, CREDENTIALS, SecretFiles};
use crate::error::{At, Result, invalid};
use crate::sys::files;
use crate::text;
use crate::text::dotenv::{self, DotenvEntry};
use crate::text::mask::{MIN_MASKED, Mask};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The variable in which a step is told the names of its routine's secrets, for `apx send`.
pub const LISTED: &str = "APX_INTERNAL_SECRETS";

/// The start of the variables that hold the secrets in a step's inputs, as its run knew them. A
/// secret may have been changed since, and `apx send` must refuse its old value too.
pub const IN_INPUTS: &str = "APX_INTERNAL_SECRET_";

/// The contents of secrets.env. It has no `Debug`, so that no value reaches a log by accident.
#[derive(Default)]
pub struct Secrets {
    stored: BTreeMap<String, String>,
    /// The lines that could not be used. Each breaks only the lookup of its own name.
    bad_lines: Vec<BadLine>,
    /// If set, this replaces the process's environment, to find out what a service would see.
    pub environment: Option<BTreeMap<String, String>>,
    pub files: SecretFiles,
}

struct BadLine {
    name: String,
    /// The rest of the line. It may be a secret, so it is masked.
    value: String,
    /// The error message, with the file and the line number.
    problem: String,
}

impl BadLine {
    /// Returns the (name, value) to mask. Unless the line is a known setting, the name is
    /// `BAD_LINE`, since its first word may be a secret that was pasted alone.
    fn masked(&self) -> (String, String) {
        let name = if is_setting(&self.name) {
            &self.name
        } else {
            "BAD_LINE"
        };
        (name.into(), self.value.clone())
    }
}

impl Secrets {
    pub fn load(path: &Path) -> Result<Self> {
        let mut secrets = Self::default();
        let source = files::read_optional(path)?.unwrap_or_default();
        for entry in dotenv::entries(&source) {
            let DotenvEntry { name, value, .. } = entry;
            let is_set_twice = secrets
                .stored
                .get(name)
                .is_some_and(|earlier| earlier != value);
            let twice =
                is_set_twice.then(|| format!("{name} is set twice, to different values; keep one"));
            if let Some(problem) = entry.problem.map(Into::into).or(twice) {
                let problem = format!("{}:{}: {problem}", path.display(), entry.line);
                secrets.bad_lines.push(BadLine {
                    name: name.into(),
                    value: value.into(),
                    problem,
                });
            } else if !name.is_empty() {
                secrets.stored.insert(name.into(), value.into());
            }
        }
        Ok(secrets)
    }

    fn problem_of(&self, name: &str) -> Option<&String> {
        self.bad_lines
            .iter()
            .find(|line| line.name == name)
            .map(|line| &line.problem)
    }

    /// Like `get`, but fails if the name's line or file is bad, so that the caller does not
    /// silently use a default.
    pub fn optional(&self, name: &str) -> Result<Option<String>, String> {
        let unreadable = |problem: String| format!("{name} cannot be read: {problem}");
        match self.written(name).map_err(unreadable)? {
            Some(value) => Ok(Some(value)),
            None => self.in_own_file(name).map_err(unreadable),
        }
    }

    /// An empty value counts as unset.
    fn inherited(&self, name: &str) -> Option<String> {
        let value = match &self.environment {
            Some(given) => given.get(name).cloned(),
            None => std::env::var(name).ok(),
        };
        value.filter(|value| !value.is_empty())
    }

    /// Returns the value from the environment, or else from secrets.env.
    fn written(&self, name: &str) -> Result<Option<String>, String> {
        match (self.inherited(name), self.problem_of(name)) {
            (Some(value), _) => Ok(Some(value)),
            (None, Some(problem)) => Err(problem.clone()),
            (None, None) => Ok(self
                .stored
                .get(name)
                .filter(|value| !value.is_empty())
                .cloned()),
        }
    }

    /// Returns the value from the file that `NAME_FILE` names, or else from systemd's credentials.
    fn in_own_file(&self, name: &str) -> Result<Option<String>, String> {
        let path = match self.written(&format!("{name}_FILE"))? {
            Some(path) => {
                Some(full_path(&path).ok_or(format!("{name}_FILE must start with / or ~/"))?)
            }
            None => self
                .credentials()
                .map(|folder| folder.join(name))
                .filter(|path| path.exists()),
        };
        path.map(|path| self.files.value(&path)).transpose()
    }

    fn credentials(&self) -> Option<PathBuf> {
        self.inherited(CREDENTIALS).map(Into::into)
    }

    /// Whether the environment or a file of its own has a value for this name.
    pub fn is_given_elsewhere(&self, name: &str) -> bool {
        self.inherited(name).is_some() || self.in_own_file(name).is_ok_and(|value| value.is_some())
    }

    /// Returns a warning for each bad line, and for each value whose masking would garble ordinary
    /// text.
    pub fn warnings(&self) -> Vec<String> {
        let bad = self.bad_lines.iter().map(|line| line.problem.clone());
        bad.chain(
            self.stored
                .iter()
                .filter_map(|(name, value)| ordinary_value_warning(name, value)),
        )
        .collect()
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.optional(name).ok().flatten()
    }

    pub fn require(&self, name: &str) -> Result<String, String> {
        self.optional(name)?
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
            out += before;
            out += &match inner.split_once(":-") {
                Some((name, default)) => self
                    .optional(&variable(name))?
                    .unwrap_or_else(|| default.into()),
                None => self.require(&variable(inner))?,
            };
            text = after;
        }
        Ok(out + text)
    }

    /// Adds a value that is not in the file yet.
    pub fn add(&mut self, name: &str, value: &str) {
        self.stored.insert(name.into(), value.into());
    }

    pub fn stored(&self) -> &BTreeMap<String, String> {
        &self.stored
    }

    /// Builds a mask. It covers the values in secrets.env, the credentials, the other values of the
    /// same names and of `also`, and the extra (name, value) pairs in `values`.
    pub fn mask<'a>(
        &'a self,
        also: impl IntoIterator<Item = &'a str>,
        values: Vec<(String, String)>,
    ) -> Mask {
        let mut names = Vec::from_iter(self.stored.keys().cloned());
        names.extend(also.into_iter().map(String::from));
        names.extend(
            self.credentials()
                .iter()
                .flat_map(|folder| secret_files::names_in(folder)),
        );
        let in_files = self
            .stored
            .keys()
            .filter_map(|name| name.strip_suffix("_FILE"));
        names.extend(in_files.map(String::from));
        // The environment also has ordinary paths, such as SSL_CERT_FILE.
        let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let in_files = inherited.filter_map(|name| name.strip_suffix("_FILE").map(String::from));
        names.extend(
            in_files.filter(|name| is_named_like_a_secret(name) && !name.starts_with("APX_")),
        );
        let of_the_run = std::env::vars_os().filter_map(|(name, value)| {
            Some((
                name.to_str()?.strip_prefix(IN_INPUTS)?.to_owned(),
                value.into_string().ok()?,
            ))
        });
        let mut elsewhere = Vec::new();
        for name in names {
            let in_file = self.in_own_file(&name).ok().flatten();
            let trimmed = in_file.as_ref().map(|value| value.trim().to_owned());
            let found = [std::env::var(&name).ok(), in_file, trimmed];
            elsewhere.extend(
                found
                    .into_iter()
                    .flatten()
                    .map(|value| (name.clone(), value)),
            );
        }
        Mask::new(
            self.stored
                .clone()
                .into_iter()
                .chain(elsewhere)
                .chain(of_the_run)
                .chain(values)
                .chain(self.bad_lines.iter().map(BadLine::masked))
                .filter(|(name, value)| !is_setting(name) && !names_a_file(name, value)),
        )
    }
}

fn full_path(path: &str) -> Option<PathBuf> {
    match path.strip_prefix("~/") {
        Some(rest) => Some(std::env::home_dir()?.join(rest)),
        None => path.starts_with('/').then(|| path.into()),
    }
}

/// Whether a value is only the path of a secret's file, which errors must be able to show.
fn names_a_file(name: &str, value: &str) -> bool {
    name.ends_with("_FILE") && full_path(value).is_some()
}

/// Returns the variable that `${reference}` names. VS Code's `input:notes-key` means `NOTES_KEY`.
fn variable(reference: &str) -> String {
    match reference.strip_prefix("input:") {
        Some(input) => input
            .to_uppercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_"),
        None => reference.trim_start_matches("env:").into(),
    }
}

/// Returns the names that `expand` would look up, except ordinary variables such as `HOME`.
pub fn mentioned(text: &str) -> impl Iterator<Item = String> {
    let references = text
        .split("${")
        .skip(1)
        .filter_map(|rest| rest.split('}').next()?.split(":-").next());
    references
        .map(variable)
        .filter(|name| !["HOME", "PWD", "USER", "PATH", "TMPDIR"].contains(&&**name))
}

pub fn is_named_like_a_secret(name: &str) -> bool {
    let name = name.to_uppercase();
    ["TOKEN", "KEY", "SECRET", "PASS", "_PWD", "CREDENTIAL"]
        .iter()
        .any(|word| name.contains(word))
}

/// Returns a warning if the value is likely to occur in ordinary text, where it would be masked
/// too.
pub fn ordinary_value_warning(name: &str, value: &str) -> Option<String> {
    let is_word = value.len() <= 14
        && value.chars().skip(1).all(|c| c.is_ascii_lowercase())
        && value.starts_with(char::is_alphabetic);
    let is_place = value.starts_with('/') || value.parse::<std::net::IpAddr>().is_ok();
    if names_a_file(name, value) {
        return None;
    }
    let is_ordinary = is_word || (is_place && !is_named_like_a_secret(name));
    (is_ordinary && value.len() >= MIN_MASKED && !is_setting(name)).then(|| {
        format!(
            "{name} in secrets.env looks like ordinary text, which is then masked in every output \
             and blocks any reply that holds it; if it is no secret, move it to the routine's \
             `env`"
        )
    })
}

/// Whether the name is a setting that may be in secrets.env but is not secret. Masking a chat id
/// would garble every message about it.
pub fn is_setting(name: &str) -> bool {
    name.ends_with("_BASE_URL") || matches!(name, "TELEGRAM_CHAT_ID" | "OLLAMA_HOST" | "APX_MODEL")
}

/// Sets a name, or removes it if `value` is `None`, keeping every other line. Returns whether the
/// name was there before.
pub fn store(path: &Path, name: &str, value: Option<&str>) -> Result<bool> {
    if !text::is_variable_name(name) {
        return Err(invalid!(
            "a secret's name is letters, digits and `_`, as in `apx secret set BLOG_TOKEN`"
        ));
    }
    let lines_for = |value: &str| {
        let lines = if !value.is_empty() && !value.contains(['\r', '\0']) {
            dotenv::assignment(name, value)
        } else {
            None
        };
        lines.ok_or_else(|| {
            invalid!("this value cannot stand in secrets.env; encode it, with base64 for one")
        })
    };
    let assignment = value.map(lines_for).transpose()?;
    let folder = path.parent().unwrap_or(Path::new("."));
    files::private_dir(folder)?;
    let lock = std::fs::File::open(folder).at("open", folder)?;
    lock.lock().at("lock", folder)?;
    let old = files::read_optional(path)?.unwrap_or_default();
    let (replaced, kept): (Vec<_>, Vec<_>) = dotenv::entries(&old)
        .into_iter()
        .partition(|entry| entry.name == name);
    let mut new: String = kept
        .iter()
        .map(|entry| format!("{}\n", entry.source.trim_end_matches('\n')))
        .collect();
    new.extend(assignment);
    files::write_atomic(path, new.as_bytes(), 0o600)?;
    Ok(!replaced.is_empty())
}
