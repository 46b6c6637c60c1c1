//! Warnings that a routine will not deliver as its author thinks. `add`, `check` and `run` give
//! them.

use crate::routine::{Command, Routine};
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
    let is_blind = |post: &&Command| {
        let minds_status = ["APX_STATUS", "APX_ERROR", "apx send", "apx telegram send"]
            .iter()
            .any(|word| post.run.contains(word));
        post.when.is_none() && !routine.has_gates() && routine.items.is_none() && !minds_status
    };
    for post in routine.post_commands.iter().filter(is_blind) {
        warnings.push(format!(
            "line {}: `{}` also runs after a failed model call, with an empty output; add `when: \
             ok` if it delivers",
            post.line,
            text::excerpt(&mask.text(&post.run), 50)
        ));
    }
    warnings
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
