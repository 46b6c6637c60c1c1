//! The first page of `apx --help`, which lists the commands in groups.

const GROUPS: &[(&str, &[&str])] = &[
    ("Every day", &["status", "routine", "run", "sent", "board"]),
    (
        "Getting started",
        &[
            "guide", "init", "channel", "telegram", "secret", "daemon", "import",
        ],
    ),
    (
        "Within a routine",
        &["send", "page", "feed", "mail", "calendar"],
    ),
    (
        "Looking after it",
        &[
            "doctor", "log", "usage", "pause", "resume", "backup", "restore", "project", "audit",
        ],
    ),
    (
        "More",
        &["sessions", "cluster", "completions", "man", "schema"],
    ),
];

/// Gives the top command a help page with `GROUPS`. clap itself has only one list of subcommands.
pub fn in_groups(command: clap::Command) -> clap::Command {
    let heading = *command.get_styles().get_header();
    let literal = *command.get_styles().get_literal();
    let mut page = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        page += &format!("\n{heading}{title}:{heading:#}\n");
        for name in *names {
            let about = command
                .find_subcommand(name)
                .and_then(|found| found.get_about());
            let about = about.map(ToString::to_string).unwrap_or_default();
            page += &format!("  {literal}{name:12}{literal:#} {about}\n");
        }
    }
    page += &format!("\n{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    command.help_template(page)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_is_in_one_group() {
        let command = crate::cli::Cli::command();
        let shown = command.get_subcommands().filter(|one| !one.is_hide_set());
        let mut shown = Vec::from_iter(shown.map(clap::Command::get_name));
        let mut grouped = Vec::from_iter(super::GROUPS.iter().flat_map(|group| group.1).copied());
        shown.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, shown);
    }
}
