//! Chooses a routine name for a cron job.

use crate::text::shell;

/// Programs that say nothing of what a job is for.
const PLUMBING: &str =
    "date sleep cat sh bash python python3 perl php node ruby logger tee mail true";
/// A comment with more words than this is a description, and makes a poor name.
const MAX_WORDS: usize = 4;

/// Derives a name from the job's script, else a short comment, else its program, else the start of
/// a long comment.
pub fn stem(command: &str, comment: &str) -> String {
    let command = command.replace("\\%", "");
    let command = match command.split_once('%') {
        Some((before, _)) if !before.contains(['(', '`']) => before,
        _ => &command,
    };
    let programs = shell::programs(command).into_iter().map(Into::into);
    let named = |path: std::path::PathBuf| {
        let name = slug(&path.file_stem()?.to_string_lossy());
        let is_telling = name.chars().filter(|c| c.is_alphabetic()).count() >= 2
            && !PLUMBING.split(' ').any(|word| word == name);
        is_telling.then_some(name)
    };
    let words: Vec<&str> = comment.split_whitespace().collect();
    let start = Some(slug(&words[..words.len().min(MAX_WORDS)].join(" ")))
        .filter(|name| name.starts_with(char::is_alphabetic));
    // For `date +%F > log` or `cat notes | mail`, only a generic program's name is available.
    let last_resort = || {
        shell::programs(command)
            .first()
            .map(|program| slug(program))
            .filter(|name| !name.is_empty())
    };
    shell::scripts(command)
        .into_iter()
        .find_map(named)
        .or(if words.len() <= MAX_WORDS {
            start.clone()
        } else {
            None
        })
        .or(programs.into_iter().find_map(named))
        .or(start)
        .or_else(last_resort)
        .unwrap_or("job".into())
}

fn slug(text: &str) -> String {
    let text: String = text.to_lowercase().chars().take(40).collect();
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-")
}
