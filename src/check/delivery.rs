//! Warnings that a routine will not deliver as its author thinks. `add`, `check` and `run` give
//! them.

use crate::routine::{Command, Handler, Routine, has_words_of_its_own};
use crate::settings::project::Project;
use crate::settings::sources::Sources;
use crate::text;
use crate::text::mask::Mask;

const VERBS: [&str; 6] = ["send", "post", "notify", "message", "tell", "deliver"];
const PLACES: [&str; 7] = [
    "telegram", "slack", "discord", "email", "e-mail", "ntfy", "whatsapp",
];

pub fn warnings(project: &Project, routine: &Routine, mask: &Mask) -> Vec<String> {
    let mut warnings = routine.surprises.clone();
    warnings.extend(sends_after_a_failure(routine, mask));
    let Some(spec) = routine.model() else {
        return warnings;
    };
    let has_own_tools = routine.agents().any(|agent| !agent.own.is_empty());
    if routine.post_commands.is_empty()
        && !has_own_tools
        && Sources::load(project, routine, spec).is_ok_and(|sources| asks_to_send(&sources.prompt))
    {
        warnings.push(
            "its prompt asks the model to send, but no model can, and nothing delivers; add \
             `post_commands: [apx send]`"
                .into(),
        );
    }
    for post in blind_posts(routine).filter(|post| !is_a_send(post)) {
        warnings.push(format!(
            "line {}: `{}` also runs after a failed model call, with an empty output; add `when: \
             ok` if it delivers",
            post.line,
            text::excerpt(&mask.text(&post.run), 50)
        ));
    }
    warnings
}

/// The post commands that run after a failure too, with no sign that their author knows it.
fn blind_posts(routine: &Routine) -> impl Iterator<Item = &Command> {
    let waits_for_success = routine.has_gates() || routine.items.is_some();
    routine.post_commands.iter().filter(move |post| {
        let minds_status = post.run.contains("APX_STATUS") || post.run.contains("APX_ERROR");
        post.when.is_none() && !waits_for_success && !minds_status
    })
}

fn is_a_send(post: &Command) -> bool {
    post.run.contains("apx send") || post.run.contains("apx telegram send")
}

/// A send of the output is quiet after a failure, but one that says "Backup finished" is not.
fn sends_after_a_failure(routine: &Routine, mask: &Mask) -> Vec<String> {
    if matches!(routine.handler, Handler::Heartbeat { .. }) && routine.pre_commands.is_empty() {
        return Vec::new();
    }
    let warning = |post: &Command| {
        format!(
            "line {}: `{}` also goes out when the run has failed or was skipped; add `when: ok`, \
             or `when: always` if that is meant",
            post.line,
            text::excerpt(&mask.text(&post.run), 50)
        )
    };
    blind_posts(routine)
        .filter(|post| has_words_of_its_own(&post.run))
        .map(warning)
        .collect()
}

fn asks_to_send(prompt: &str) -> bool {
    prompt.to_lowercase().split(['.', '\n']).any(|sentence| {
        let words: Vec<&str> = sentence
            .split(|c: char| !c.is_alphanumeric() && c != '-')
            .collect();
        let verb = words.iter().position(|word| VERBS.contains(word));
        let says_it_first = words
            .windows(2)
            .any(|pair| PLACES.contains(&pair[0]) && pair[1] == "me");
        says_it_first
            || verb.is_some_and(|verb| words[verb..].iter().any(|word| PLACES.contains(word)))
    })
}
