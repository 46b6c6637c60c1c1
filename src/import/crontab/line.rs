//! One line of a crontab, in the dialects of Debian's cron, cronie, BusyBox and supercronic.

use crate::schedule::Schedule;
use crate::text;

/// A job's line, split into its schedule and the rest.
pub struct CronJob<'a> {
    pub schedule: String,
    pub rest: &'a str,
    pub notes: Vec<String>,
}

pub fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line
        .split_once('=')
        .map(|(name, value)| (name.trim(), value.trim()))
        .filter(|(name, _)| text::is_variable_name(name))?;
    Some((
        name,
        ['"', '\'']
            .into_iter()
            .find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote))
            .unwrap_or(value),
    ))
}

pub fn split_word(text: &str) -> Option<(&str, &str)> {
    text.split_once([' ', '\t'])
        .map(|(word, rest)| (word, rest.trim_start()))
}

impl<'a> CronJob<'a> {
    pub fn split(line: &'a str) -> Option<Self> {
        // In cronie, a leading `-` only keeps the job out of the system's log.
        let mut rest = line.strip_prefix('-').unwrap_or(line);
        let count = match rest.chars().next()? {
            '@' if rest.starts_with("@every") => 2,
            '@' => 1,
            '*' | '~' | '0'..='9' => 5,
            _ => return None,
        };
        let mut job = Self {
            schedule: String::new(),
            rest,
            notes: Vec::new(),
        };
        let mut fields = Vec::new();
        for place in 0..count {
            let (field, after) = split_word(rest)?;
            fields.push(job.without_randomness(field, place, line));
            rest = after;
        }
        job.schedule = fields.join(" ");
        job.rest = rest;
        Some(job)
    }

    /// Replaces a random range such as `15~45` with one value, as cronie does when it loads the
    /// file. The value comes from a hash of the line, so every import picks the same one.
    fn without_randomness(&mut self, field: &str, place: usize, line: &str) -> String {
        let (least, most) = [(0, 59), (0, 23), (1, 28), (1, 12), (0, 6)][place];
        let bound = |text: &str, open| {
            if text.is_empty() {
                Some(open)
            } else {
                text.parse::<u32>().ok()
            }
        };
        let range = field
            .split_once('~')
            .and_then(|(from, to)| bound(from, least).zip(bound(to, most)));
        let Some((from, to)) = range.filter(|(from, to)| from <= to && *to < 60) else {
            return field.into();
        };
        let chance = u32::from_str_radix(&text::sha256(line)[place * 4..][..4], 16).unwrap_or(0);
        let value = from + chance % (to - from + 1);
        self.notes.push(format!(
            "`{field}` stands for a random value, and became {value}"
        ));
        value.to_string()
    }

    /// Removes cron's options from between the schedule and the command. Fails on an extra time
    /// field or an option that has no equivalent.
    pub fn take_options(&mut self) -> Result<(), String> {
        while let Some((word, rest)) = split_word(self.rest) {
            if is_time_field(word) {
                return Err(format!(
                    "`{word}` looks like a further time field, such as supercronic's seconds or \
                     year; write five fields"
                ));
            } else if word.starts_with("AFTER=") || word.starts_with("FREQ=") {
                return Err(format!(
                    "dcron's `{word}` has no equivalent; see the `after` trigger"
                ));
            } else if !["-n", "-q", "-s"].contains(&word) {
                break;
            }
            self.notes
                .push(format!("cron's option `{word}` was left out"));
            self.rest = rest;
        }
        Ok(())
    }

    /// Converts the command to a shell line, taking cron's special `%` into account.
    pub fn command(&mut self) -> String {
        let command = with_input(self.rest);
        let literal = self.rest.replace("\\%", "%");
        let escaped = self.rest.replace("\\%", "");
        let Some((before, _)) = escaped.split_once('%') else {
            return command;
        };
        let is_cut = text::shell::has_open_quote(before)
            || before.matches('(').count() > before.matches(')').count()
            || before.matches('`').count() % 2 == 1;
        if is_cut {
            self.notes.push(
                "Debian's cron and cronie end its command at the `%`, so it cannot have run \
                 there; the `%` was kept, as BusyBox and supercronic keep it"
                    .into(),
            );
            return literal;
        }
        self.notes.push(
            "what follows its `%` became its standard input, as in Debian's cron; if the `%` \
             belongs to the command, edit the routine"
                .into(),
        );
        command
    }

    pub fn is_valid(&self) -> bool {
        Schedule::parse(&self.schedule).is_ok()
    }
}

fn is_time_field(word: &str) -> bool {
    let mut rest = word.to_lowercase();
    for name in "sun mon tue wed thu fri sat".split(' ') {
        rest = rest.replace(name, "1");
    }
    rest.starts_with(|c: char| c.is_ascii_digit() || "*?".contains(c))
        && rest
            .chars()
            .all(|c| c.is_ascii_digit() || "*?/,-#l".contains(c))
}

/// Translates cron's `%` to shell. The text after the first `%` is the command's standard input, in
/// which each further `%` is a line break. `\%` is a literal `%`.
fn with_input(command: &str) -> String {
    let mut parts = vec![String::new()];
    let mut chars = command.chars();
    while let Some(c) = chars.next() {
        let Some(part) = parts.last_mut() else { break };
        match (c, if c == '\\' { chars.next() } else { None }) {
            ('%', _) => parts.push(String::new()),
            (_, Some('%')) => part.push('%'),
            (_, escaped) => part.extend([c].into_iter().chain(escaped)),
        }
    }
    let command = parts.remove(0);
    let input = parts.join("\n");
    match input.strip_suffix('\n').unwrap_or(&input) {
        _ if input.is_empty() => command,
        input => format!(
            "printf '%s\\n' {} | {{\n{}\n}}",
            text::shell_quote(input),
            command.trim_end()
        ),
    }
}
