use crate::support::*;
use serde_json::json;

#[test]
fn the_node_apx_command_line_works_as_typed() {
    let (model, telegram) = (Server::script([reply("Lovely out.")]), Server::telegram());
    let world = World::new().model(&model).telegram(&telegram);
    let typed = r#"apx routine add daily-weather --kind exec_agent --schedule every:24h \
      --spec '{"agent":"default","prompt":"The weather is {{pre_output}}. One friendly line."}' \
      --pre-commands './weather.sh' --post-commands 'apx telegram send "$APX_LLM_OUTPUT"'"#;
    world
        .file("weather.sh", "#!/bin/sh\necho sunny")
        .sh(typed)
        .code(0)
        .says("routines/daily-weather.yaml")
        .says("next: ")
        .says("no daemon is running");
    world
        .apx("routine run daily-weather")
        .code(0)
        .says("post-1")
        .says("Lovely out.");
    assert_eq!(
        (&*model.prompt(0), telegram.texts()),
        (
            "The weather is sunny. One friendly line.",
            vec!["Lovely out.".to_owned()]
        )
    );
    world.sh(r#"apx routines new b --kind exec_agent --schedule manual --spec '{"prompt":"hi","no_tools":true}' --allowed-tools '' --deliver-to telegram && apx routine run b"#).code(0);
    assert_eq!(
        (telegram.count(), &world.json("project ls")[1]["name"]),
        (2, &json!("project"))
    );
}

const ADD: &str = r#"apx routine add job --kind heartbeat --schedule '*/5 * * * *' \
  --pre 'cut -d, -f1' --post-commands 'echo "a,b", echo c: d'"#;

#[test]
fn add_splits_commands_only_outside_quotes() {
    let world = World::new();
    world
        .sh(ADD)
        .code(0)
        .says("post command 1: echo \"a,b\"\npost command 2: echo c: d");
    assert_eq!(
        world.json("routine show job")["definition"]["pre_commands"],
        json!(["cut -d, -f1"])
    );
}

#[test]
fn add_replaces_a_file_edited_by_hand_only_with_force() {
    let world = World::new();
    world.sh(ADD).code(0);
    world.sh(ADD).code(0).says("replaced");
    let edited = world.read("routines/job.yaml") + "# mine\n";
    world
        .file("routines/job.yaml", &edited)
        .sh(ADD)
        .code(2)
        .says("--force");
    assert_eq!(world.read("routines/job.yaml"), edited);
    world.sh(&format!("{ADD} --force")).code(0);
}

#[test]
fn names_that_could_leave_the_folder_are_refused() {
    let world = World::new();
    for name in ["../x", "a/b", "/tmp/x", "..", ".hidden", "a\\b", "", "a\nb"] {
        world
            .args(&[
                "routine",
                "add",
                name,
                "--kind",
                "heartbeat",
                "--schedule",
                "manual",
            ])
            .code(2)
            .says("cannot be a name");
        world.args(&["routine", "remove", name]).code(2);
    }
    assert_eq!(world.sh("find . -type f").stdout, "");
}

#[test]
fn edit_saves_only_a_valid_file() {
    let mut world = World::with("description: mine");
    let before = world.read("routines/job.yaml");
    let said = world
        .set("EDITOR", "echo 'kynd: x' >>")
        .apx("routine edit job")
        .code(2)
        .says("nothing was changed")
        .stderr
        .clone();
    contains(
        world.read(said.trim().rsplit_once("is in ").unwrap().1),
        "kynd",
    );
    assert_eq!(world.read("routines/job.yaml"), before);
    world
        .set("EDITOR", "echo 'jitter: 1s' >>")
        .apx("routine edit job")
        .code(0);
    world.run("ok");
    contains(world.read("routines/job.yaml"), "jitter: 1s");
}

#[test]
fn remove_keeps_a_copy_of_the_file_and_its_history() {
    let world = World::with("jitter: 1s");
    world.run("ok");
    contains(
        world.read(world.json("routine rm job")["copy"].as_str().unwrap()),
        "jitter: 1s",
    );
    assert_eq!(
        (world.has("routines/job.yaml"), world.history("job").len()),
        (false, 1)
    );
}

#[test]
fn a_mistyped_routine_name_gets_a_suggestion() {
    let world = World::new();
    world
        .routine("report", "")
        .apx("routine run reprot")
        .code(2)
        .says("did you mean `report`?");
}

#[test]
fn projects_are_found_by_folder_or_name_and_two_with_one_name_stay_apart() {
    let world = World::with("spec: { message: first }");
    world.file(
        "../other/project/routines/job.yaml",
        "kind: heartbeat\nschedule: manual\nspec: { message: second }",
    );
    world.apx("project add").code(0);
    assert_eq!(
        world.json("project add ../other/project")["name"],
        "project-2"
    );
    assert_eq!(
        world
            .sh(
                "mkdir -p a/b && cd a/b && apx routine run job && apx routine run job --project \
                 project-2"
            )
            .code(0)
            .stdout,
        "first\nsecond\n"
    );
    world.apx("project rm project-2").code(0);
    assert_eq!(
        (
            array(&world.json("project list")).len(),
            array(&world.json("run list --all")).len(),
            world.history("job").len()
        ),
        (2, 2, 1)
    );
}

#[test]
fn without_apx_home_the_usual_folders_are_used_and_steps_stay_on_them() {
    let world = World::with("env: { HOME: /nonexistent }\npost_commands: apx run show $APX_RUN_ID");
    world.sh("unset APX_HOME; apx routine run job").code(0);
    assert!(!world.has("../user/.apx") && !world.home.join("state").exists());
    contains(world.sh("find ../user -name apx.db").stdout, "apx/apx.db");
}

#[test]
fn whatever_reports_prints_only_json_when_asked() {
    let world = World::with("schedule: every:1h");
    let run = world.run("ok");
    for key in [
        "id",
        "routine",
        "status",
        "trigger",
        "scheduled_for",
        "started_at",
        "finished_at",
        "output",
        "error",
        "verified",
        "usage",
        "steps",
    ] {
        assert!(run.get(key).is_some(), "{key}");
    }
    let lines = "init;project list;routine list;routine get job;routine check;routine next \
                 job;routine disable job;routine enable job;run list;run show 1;run logs 1;daemon \
                 status;daemon stop;status;usage;log;doctor;secret list;audit head;audit \
                 verify;schema;routine add b --kind heartbeat --schedule manual --pre-commands \
                 a,b;daemon install-service --print";
    for line in lines.split(';') {
        assert!(!world.json(line).is_null(), "{line}");
    }
}

#[test]
fn status_lists_what_needs_a_person_with_the_command_that_settles_it() {
    let world = World::with("");
    world.apx("project add").code(0);
    world.apx("status").code(0).says("Nothing needs you");
    world
        .routine("timed", "schedule: every:1h")
        .routine("broken", "kind: x");
    for (name, yaml) in [
        ("failing", "post_commands: test -e mended"),
        ("doubtful", "post_commands: kill -9 $$"),
        ("gated", "approval: true"),
    ] {
        world
            .routine(name, yaml)
            .apx(&format!("routine run {name}"));
    }
    let status = world.apx("status --json").code(3).json();
    let needs: Vec<_> = array(&status["needs_you"])
        .iter()
        .map(|need| format!("{} {}", need["kind"], need["commands"][0]).replace('"', ""))
        .collect();
    let expected = [
        "unknown apx run resolve 2 --done",
        "waiting apx run approve 3",
        "daemon apx daemon start",
        "failed apx run retry 1",
        "invalid apx routine edit broken --project project",
    ];
    assert_eq!(needs, expected);
    assert_eq!(
        (&status["today"]["runs"], &status["next"][0]["routine"]),
        (&json!(3), &json!("timed"))
    );
    assert_eq!(
        array(&world.json("status --project personal")["needs_you"]).len(),
        1
    );
    let _daemon = world.file("mended", "").routine("broken", "").daemon();
    world
        .sh("apx run resolve 2 --done && apx run approve 3 && apx run retry 1 && apx status")
        .code(0);
}

fn printing_escapes() -> World {
    World::with(
        "kind: shell\nspec: { command: 'printf \"\\033[31mred\\033]0;title\\007\\n\"; seq 100000' \
         }\npost_commands: touch posted",
    )
}

#[test]
fn a_closed_pipe_ends_the_output_quietly_and_not_the_run() {
    let world = printing_escapes();
    assert_eq!(
        world
            .sh(
                "apx routine run job 2>/dev/null | head -c 1 >/dev/null; apx run logs 1 | head -c \
                 1 >/dev/null"
            )
            .stderr,
        ""
    );
    assert!(world.has("posted"));
}

#[test]
fn a_steps_escape_codes_are_not_printed() {
    let world = printing_escapes();
    world.run("ok");
    assert!(
        !world
            .apx("run list")
            .says("red 1 2")
            .stdout
            .contains('\x1b')
    );
}

#[test]
fn completions_list_the_commands() {
    let world = World::new();
    world
        .apx("completions bash")
        .code(0)
        .says("install-service");
}

#[test]
fn man_prints_one_page_or_writes_them_all() {
    let world = World::new();
    world.apx("man").code(0).says(".TH apx 1");
    world.apx("man pages").code(0);
    contains(world.read("pages/apx-routine-run.1"), "dry");
}

#[cfg(target_os = "linux")]
#[test]
fn a_terminal_gets_colour_unless_no_color_is_set() {
    let world = World::with("");
    world.run("ok");
    let on_terminal = |prefix| {
        world
            .sh(&format!(
                "{prefix} TERM=xterm script -qec 'apx run list' /dev/null"
            ))
            .stdout
            .contains('\x1b')
    };
    assert!(on_terminal("") && !on_terminal("NO_COLOR=1"));
}
