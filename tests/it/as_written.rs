//! Files and commands as people write them: each is read as meant, or refused with its cause.

use crate::support::*;
use serde_json::{Value, json};

fn import(crontab: &str, flags: &str) -> (World, Value) {
    let world = World::new();
    let report = world
        .file("crontab", crontab)
        .json(&format!("import crontab crontab{flags}"));
    (world, report)
}

fn definition(world: &World, name: &str) -> Value {
    world.json(&format!("routine get {name} --project personal"))["definition"].take()
}

#[test]
fn a_crontabs_user_field_is_never_taken_for_its_command() {
    let me = World::new()
        .sh("id -un || echo tester")
        .stdout
        .trim()
        .to_owned();
    let crontab = format!(
        "15 3 * * *\t{me}\ttest -e /etc/passwd || ./guarded.sh\n*/10 * * * * www-data \
         /srv/tick.sh\n"
    );
    let (world, report) = import(&crontab, "");
    assert_eq!(
        definition(&world, "guarded")["spec"]["command"],
        "test -e /etc/passwd || ./guarded.sh"
    );
    assert_eq!(report["routines"][1]["status"], "left");
    contains(&report["routines"][1], "names the user `www-data`");
}

#[test]
fn a_crontab_line_that_seems_to_have_a_further_field_is_not_imported() {
    for (line, cause) in [
        ("0 3 * * * alice /srv/tick.sh", "--user-field"),
        ("0 3 * * * john.doe ~/tick.sh", "--user-field"),
        ("0 0 3 * * * /srv/tick.sh", "further time field"),
        ("0 0 3 * * ? 2027 /srv/tick.sh", "further time field"),
    ] {
        let (_, report) = import(line, "");
        assert_eq!(report["routines"][0]["status"], "left", "{line}");
        contains(report, cause);
    }
}

#[test]
fn what_crons_read_differently_gets_a_note() {
    let (world, report) = import(
        "CRON_TZ=Asia/Tokyo\n0 3 * * * tar czf notes-$(date +%F).tgz notes\n*/90 * * * * \
         ./poll.sh\n",
        "",
    );
    for note in [
        "Debian's cron ignores it",
        "the `%` was kept",
        "is not every 90 minutes",
    ] {
        contains(&report, note);
    }
    assert_eq!(
        definition(&world, "tar")["spec"]["command"],
        "tar czf notes-$(date +%F).tgz notes"
    );
}

fn next_three(world: &World, schedule: &str) -> Out {
    world.args(&[
        "routine",
        "next",
        "--schedule",
        schedule,
        "--after",
        "2027-01-01T22:30",
        "-n",
        "3",
        "--json",
    ])
}

#[test]
fn a_cron_range_may_wrap_around() {
    let world = World::new();
    assert_eq!(
        next_three(&world, "0 22-1 * * *").json(),
        json!([
            "2027-01-01T23:00:00Z",
            "2027-01-02T00:00:00Z",
            "2027-01-02T01:00:00Z"
        ])
    );
    assert_eq!(
        next_three(&world, "0 9 * nov-feb sat-mon").json()[2],
        "2027-01-04T09:00:00Z"
    );
}

#[test]
fn a_cron_day_may_be_named_in_full() {
    let world = World::new();
    assert_eq!(
        next_three(&world, "0 9 * * Sunday").json()[0],
        "2027-01-03T09:00:00Z"
    );
}

#[test]
fn a_schedule_with_a_random_minute_is_pointed_to_jitter() {
    let world = World::new();
    next_three(&world, "15~45 * * * *").code(2).says("jitter");
}

#[test]
fn an_import_picks_a_random_minute_within_its_range() {
    let (world, _) = import("15~45 * * * * /srv/poll.sh", "");
    let schedule = definition(&world, "poll")["schedule"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(
        (15..=45).contains(&schedule[..2].parse::<u8>().unwrap()),
        "{schedule}"
    );
}

fn imported_with_a_password() -> World {
    let crontab = "PGPASSWORD=made-up-word\n# Nightly dump\n0 1 * * * echo $PGPASSWORD | rev > \
                   dump\n0 2 * * * python3 /srv/send_report.py\n";
    import(crontab, "").0
}

#[test]
fn imported_jobs_are_named_after_their_comment_or_script() {
    let world = imported_with_a_password();
    let enabled = world.json("routine enable --all --project personal");
    let names: Vec<_> = array(&enabled)
        .iter()
        .map(|row| (row["name"].as_str(), row["state"].as_str()))
        .collect();
    assert_eq!(
        names,
        [
            (Some("nightly-dump"), Some("active")),
            (Some("send-report"), Some("active"))
        ]
    );
}

#[test]
fn an_imported_password_is_kept_in_one_place() {
    let world = imported_with_a_password();
    world.json("routine enable --all --project personal");
    assert_eq!(
        world
            .sh("grep -rl made-up-word $APX_HOME --include='*.yaml' --include='*.env' | wc -l")
            .stdout
            .trim(),
        "1"
    );
    world.ends("routine run nightly-dump --project personal", "ok");
    assert_eq!(world.read("../user/dump"), "drow-pu-edam\n");
}

#[test]
fn a_lone_tilde_as_cwd_is_the_home_folder() {
    let world = World::with("kind: shell\nspec: { command: pwd }\ncwd: ~");
    assert!(
        world.run("ok")["output"]
            .as_str()
            .unwrap()
            .trim()
            .ends_with("/user")
    );
}

#[test]
fn yaml_merge_keys_are_applied() {
    let world = World::with(
        "kind: shell\nspec: { command: echo $A$B }\nenv: { <<: [{ A: 1 }, { A: 2, B: 3 }] }",
    );
    assert_eq!(world.run("ok")["output"].as_str().unwrap().trim(), "13");
}

#[test]
fn yaml_that_would_be_misread_is_refused_with_its_cause() {
    let world = World::new();
    for (yaml, cause) in [
        ("env: { DIR: ~ }", "a lone `~`"),
        ("env: { <<: text }", "`<<` merges maps"),
        ("env: { A: !!binary aGk= }", "!"),
        (
            "kind: shell\nspec:\n  command: \"grep -cP \\d+ notes.txt\"",
            "use single quotes",
        ),
        ("spec: { message: 'as {{title}}' }", "{{literal.title}}"),
    ] {
        world
            .routine("job", yaml)
            .apx("routine check job")
            .code(2)
            .says(cause);
    }
}

#[test]
fn a_literal_placeholder_keeps_its_braces() {
    let world = World::new();
    assert_eq!(
        world
            .routine("job", "spec: { message: 'as {{literal.title}}' }")
            .run("ok")["output"],
        "as {{title}}"
    );
}

#[test]
fn secrets_are_read_as_dotenv_readers_do_and_a_bad_line_fails_only_what_needs_it() {
    let world =
        World::with("secrets: [PEM, A]\npost_commands: printf '%s|%s' \"$PEM\" \"$A\" > got");
    world
        .secrets(
            "PEM=\"-----BEGIN-----\nAAAA\n-----END-----\"\nA=\"made-up\" # the \"a\" \
             key\nBAD='never closed\n",
        )
        .run("ok");
    assert_eq!(
        world.read("got"),
        "-----BEGIN-----\nAAAA\n-----END-----|made-up"
    );
    let run = world
        .routine("job", "secrets: [BAD]\npost_commands: 'true'")
        .run("error");
    contains(&run["error"], "secrets.env:5");
}

#[test]
fn an_ordinary_word_among_the_secrets_is_warned_of() {
    let world = World::with("kind: shell\nspec: { command: echo /backups/production }");
    for command in ["secret set APP_ENV production", "routine check", "doctor"] {
        world.apx(command).says("looks like ordinary text");
    }
    contains(
        &world.run("ok")["steps"][0]["notes"],
        "held the value of APP_ENV",
    );
}

#[test]
fn mcp_settings_are_read_in_the_forms_that_other_tools_write() {
    let model = Server::script([reply("hi")]);
    let world = World::with("kind: super_agent\nspec: { prompt: hi }\nallowed_tools: [notes__*]")
        .model(&model);
    let server = json!({
        "command": "sh",
        "args": ["-c", "echo $KEY > started"],
        "cwd": "sub",
        "env": { "KEY": "${input:notes-key}" },
    });
    world.file("sub/keep", "");
    for (number, settings) in [
        json!({ "notes": server }),
        json!({ "servers": { "notes": server } }),
    ]
    .iter()
    .enumerate()
    {
        world.file(".mcp.json", settings.to_string()).secrets("");
        world.apx("routine check").says("apx secret set NOTES_KEY");
        world
            .secrets(&format!("NOTES_KEY=made-up-{number}"))
            .run("error");
        assert_eq!(world.read("sub/started"), format!("made-up-{number}\n"));
    }
}

#[test]
fn another_tools_name_for_a_model_means_the_default_model() {
    let model = Server::script([reply("hi")]);
    let world = World::with("kind: exec_agent\nspec: { prompt: hi, agent: helper }").model(&model);
    world.file(
        ".apc/agents/helper.md",
        "---\nmodel: sonnet\n---\nBe brief.",
    );
    world
        .apx("routine check")
        .code(0)
        .says("the default model is used");
    assert_eq!(world.run("ok")["model"], "openai:mock");
}

#[test]
fn add_check_and_run_all_warn_of_a_prompt_that_asks_the_model_to_send() {
    let model = Server::script([reply("hi")]);
    let world = World::new().model(&model);
    world
        .sh("apx routine add job --schedule manual --prompt 'Send me a summary via Telegram.'")
        .code(0)
        .says("nothing delivers");
    world.apx("routine check job").says("nothing delivers");
    world.apx("routine run job").says("nothing delivers");
}

#[test]
fn add_takes_a_schedule_in_words_and_a_timeout() {
    let world = World::new();
    world
        .sh(
            "apx routine add backup --schedule 'weekdays at 9am' --timeout 2h --command 'echo \
             done'",
        )
        .code(0)
        .says("0 9 * * 1-5");
    assert_eq!(
        world.json("routine get backup")["definition"]["timeout"],
        "2h"
    );
}

#[test]
fn a_routines_name_in_place_of_a_run_works_or_points_to_what_does() {
    let world = World::new();
    world.routine("backup", "kind: shell\nspec: { command: echo done }");
    world
        .apx("run backup")
        .code(2)
        .says("apx routine run backup");
    world.apx("run logs backup").code(2).says("has not run yet");
    world.apx("routine run backup").code(0);
    world.apx("run logs backup").code(0).says("done");
}

#[test]
fn a_model_set_without_its_provider_gets_a_suggestion() {
    let world = World::new();
    world
        .apx("secret set APX_MODEL gpt-4o")
        .says("openai:gpt-4o");
}

#[test]
fn the_help_of_add_explains_the_kinds() {
    let world = World::new();
    world.apx("routine add --help").says("asks a model once");
}

#[test]
fn a_schedule_in_plain_words_is_read_as_cron() {
    let world = World::new();
    for (words, cron) in [
        ("every day at 8:30", "30 8 * * *"),
        ("mondays 09:00", "0 9 * * 1"),
    ] {
        world
            .args(&["routine", "next", "--schedule", words])
            .code(0)
            .says(cron);
    }
}

#[test]
fn a_schedule_in_doubtful_words_is_refused() {
    let world = World::new();
    for doubtful in [
        "every morning",
        "every day at 12am",
        "at 8",
        "every other monday at 9",
    ] {
        world
            .args(&["routine", "next", "--schedule", doubtful])
            .code(2);
    }
}

#[test]
fn a_verbose_run_shows_the_output_of_its_steps() {
    let world = World::with("pre_commands: echo gathering >&2\napproval: true");
    contains(
        &world.apx("routine run job -v").code(3).stderr,
        "\ngathering\n",
    );
}

#[test]
fn a_wait_for_a_person_is_no_working_time() {
    let world = World::with("approval: true");
    world.run("waiting");
    let an_hour_earlier = "UPDATE runs SET started_at = started_at - 3600000, state_detail = \
                           json_set(state_detail, '$.waiting_since', state_detail ->> \
                           '$.waiting_since' - 3600000)";
    world.database().execute(an_hour_earlier, []).unwrap();
    world.ends("run approve 1", "ok");
    let metrics = world.apx("status --prometheus").stdout;
    let line = metrics
        .lines()
        .find(|line| line.starts_with("apx_routine_last_run_duration"))
        .unwrap();
    assert!(
        line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() < 1800.0,
        "{line}"
    );
}

#[test]
fn an_empty_value_is_no_tilde() {
    let world = World::with("kind: shell\nspec: { command: pwd }\ncwd:\nenv:\n  A:");
    assert!(
        world.run("ok")["output"]
            .as_str()
            .unwrap()
            .trim()
            .ends_with("/project")
    );
}
