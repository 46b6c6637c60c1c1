//! Warns if a prompt asks the model to send something and no post command delivers it.
//! `routine add`, `routine check` and `routine run` print the warning.

use crate::routine::Routine;
use crate::settings::project::Project;
use crate::settings::sources::Sources;

const VERBS: [&str; 6] = ["send", "post", "notify", "message", "tell", "deliver"];
const PLACES: [&str; 7] = [
    "telegram", "slack", "discord", "email", "e-mail", "ntfy", "whatsapp",
];

pub fn warning(project: &Project, routine: &Routine) -> Option<String> {
    let spec = routine.model()?;
    let has_own_tools = routine.agents().any(|agent| !agent.own.is_empty());
    if has_own_tools || !routine.post_commands.is_empty() {
        return None;
    }
    let sources = Sources::load(project, routine, spec).ok()?;
    asks_to_send(&sources.prompt).then(|| {
        "its prompt asks the model to send, but no model can, and nothing delivers; add \
         `post_commands: [apx send]`"
            .into()
    })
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
