//! Checks that the channels that a routine sends to are set up.

use super::Findings;
use crate::delivery::telegram::{Chat, DEFAULT_CHAT};
use crate::delivery::{Target, send_options};
use crate::routine::{Handler, Routine, TriggerSpec};
use crate::settings::Settings;
use crate::text::shell;

pub fn check(routine: &Routine, settings: &Settings, found: &mut Findings) {
    if let Handler::Send {
        channel, chat_id, ..
    } = &routine.handler
    {
        found.errors.extend(
            Target::named(channel)
                .at(chat_id.as_deref(), None)
                .open(settings)
                .err(),
        );
    }
    if let Some(target) = Target::for_approvals(routine, settings) {
        let fix = |why| format!("{why}. To answer only with `apx run approve`, write `via: none`");
        found.errors.extend(target.inbox(settings).err().map(fix));
    }
    let is_a_command = |trigger: &TriggerSpec| matches!(trigger, TriggerSpec::Telegram(_));
    if routine.triggers.iter().any(is_a_command) {
        found.errors.extend(Chat::default_one(settings, None).err());
    }
    found.errors.extend(split_at_a_comma(routine, settings));
    found
        .errors
        .extend(routine.shell_lines().into_iter().flat_map(refused_options));
    let chooses_its_chat = routine
        .env
        .iter()
        .any(|(name, _)| name.starts_with("TELEGRAM_"));
    for target in routine
        .shell_lines()
        .into_iter()
        .flat_map(|line| targets(line, settings))
    {
        match target {
            Ok(target)
                if target.name.contains('$') || (target.is_implicit() && chooses_its_chat) => {}
            Ok(target) if target.is_implicit() => found.missing.extend(target.open(settings).err()),
            Ok(target) => found.errors.extend(target.open(settings).err()),
            Err(why) => found.missing.push(why),
        }
    }
}

/// Detects `[apx send --to team,mail]`, in which YAML makes `mail` a command of its own.
fn split_at_a_comma(routine: &Routine, settings: &Settings) -> Option<String> {
    let channels = Target::all(settings);
    routine.post_commands.windows(2).find_map(|pair| {
        let [send, next] = pair else { return None };
        let word = next.run.split(' ').next()?;
        let ends_with_channel = send.run.rsplit(' ').nth(1) == Some("--to");
        let is_channel = channels.iter().any(|channel| channel.name == word);
        (send.line == next.line && ends_with_channel && is_channel).then(|| {
            format!(
                "line {}: within `[…]` the comma ends the command, so `{word}` would run as a \
                 program; put the whole command in quotes",
                send.line
            )
        })
    })
}

/// Returns an error for each `apx send` in this shell line that a run would refuse.
pub fn refused_options(line: &str) -> Vec<String> {
    let calls = shell::calls_of("apx", line);
    calls
        .iter()
        .filter_map(|words| send_options::refusal(words, &[]))
        .collect()
}

/// Guesses the targets that a shell line sends to.
pub fn targets(line: &str, settings: &Settings) -> Vec<Result<Target, String>> {
    let mut targets = Vec::new();
    for words in shell::calls_of("apx", line) {
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let values = |flag: &'static str| {
            words
                .windows(2)
                .filter(move |pair| pair[0] == flag)
                .map(|pair| pair[1])
        };
        match words[..] {
            ["telegram", "send", ..] => targets.push(Ok(Target::named(
                values("--channel").next().unwrap_or(DEFAULT_CHAT.name),
            )
            .at(values("--chat").next(), None))),
            ["send", ..] if values("--to").next().is_none() => targets.push(Target::only(settings)),
            ["send", ..] => targets.extend(
                values("--to")
                    .flat_map(|names| names.split(','))
                    .map(|name| Ok(Target::named(name))),
            ),
            _ => {}
        }
    }
    targets
}
