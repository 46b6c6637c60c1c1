//! A secret in an output: masked wherever it is kept or shown, and exact for the user's commands.

use crate::support::*;

const DUMP: &str = "ALTER TABLE t OWNER TO postgres; -- not [secret:PASSWORD]";

fn world(yaml: &str) -> World {
    let world = World::with(yaml);
    world.secrets("PASSWORD=postgres").file("source", DUMP);
    world
}

#[track_caller]
fn assert_not_in_the_record(world: &World) {
    let found = world.sh("grep -rl --exclude-dir bin postgres $APX_HOME/state");
    assert_eq!(found.stdout, "");
}

#[test]
fn later_commands_get_the_exact_bytes_even_after_an_approval() {
    for handler in [
        "kind: shell\nspec: { command: 'cat $APX_PRE_OUTPUT_FILE' }",
        "spec: { message: '{{pre_output}}' }",
    ] {
        for padding in [0, 100_000] {
            let world = world(&format!(
                "{handler}\npre_commands: cat source\napproval: true\npost_commands:\n- cat > \
                 stdin\n- cp $APX_LLM_OUTPUT_FILE file\n- printf %s \"$APX_LLM_OUTPUT\" > variable"
            ));
            let dump = format!("{DUMP}{}{DUMP}", " ".repeat(padding));
            let run = world.file("source", &dump).run("waiting");
            contains(&run["output"], "OWNER TO [secret:PASSWORD];");
            assert_not_in_the_record(&world);
            world.ends("run approve 1", "ok");
            for copy in ["stdin", "file", "variable"] {
                assert!(world.read(copy) == dump, "{copy} of {handler}");
            }
            assert_not_in_the_record(&world);
            world.apx("audit verify").code(0);
        }
    }
}

#[test]
fn a_follower_gets_the_exact_bytes() {
    let world = world("kind: shell\nspec: { command: cat source }");
    world
        .routine(
            "next",
            "triggers: { after: job }\npost_commands: cp $APX_TRIGGER_PAYLOAD_FILE got",
        )
        .run("ok");
    let _daemon = world.daemon();
    world.await_runs("next", "ok", 1);
    assert_eq!(world.read("got"), DUMP);
}

#[test]
fn a_secret_that_has_changed_is_not_put_in_the_place_of_the_old_one() {
    let world = world(
        "kind: shell\nspec: { command: cat source }\napproval: true\npost_commands: cat > got",
    );
    world.run("waiting");
    let run = world
        .secrets("PASSWORD=rotated-since")
        .ends("run approve 1", "error");
    contains(&run["error"], "held the secret PASSWORD");
    assert!(!world.has("got"));
}

const GATHERS: &str = "secrets: PASSWORD\npre_commands: cat source\n";

fn with_a_password_in_its_source() -> World {
    let mut world = World::new();
    // Only the routine says that this variable is a secret.
    world.set("PASSWORD", "postgres").file("source", DUMP);
    world
}

#[test]
fn a_secret_is_masked_in_a_prompt() {
    let model = Server::script([reply("hi")]);
    let world = with_a_password_in_its_source().model(&model);
    world
        .routine(
            "job",
            &format!("{GATHERS}kind: exec_agent\nspec: {{ prompt: '{{{{pre_output}}}}' }}"),
        )
        .run("ok");
    contains(model.prompt(0), "OWNER TO [secret:PASSWORD]");
}

#[test]
fn a_message_that_holds_a_secret_is_not_sent() {
    let telegram = Server::telegram();
    let world = with_a_password_in_its_source().telegram(&telegram);
    for delivery in [
        "spec: { message: '{{pre_output}}' }\npost_commands: apx send",
        "kind: telegram\nspec: { text: '{{pre_output}}' }",
    ] {
        world.routine("job", &format!("{GATHERS}{delivery}"));
        contains(
            &world.run("error")["error"],
            "holds the value of the secret PASSWORD",
        );
    }
    assert_eq!(telegram.count(), 0);
}

#[test]
fn an_alert_goes_out_with_the_secret_masked() {
    let telegram = Server::telegram();
    let world = with_a_password_in_its_source().telegram(&telegram);
    world
        .routine(
            "job",
            &format!("{GATHERS}post_commands: 'false'\non_failure: apx send \"$APX_PRE_OUTPUT\""),
        )
        .run("error");
    contains(&telegram.texts()[0], "OWNER TO [secret:PASSWORD]");
}

#[test]
fn a_secret_that_comes_or_goes_makes_nothing_new() {
    for keys in [
        "items: { from: cat source }",
        "pre_commands: cat source\nskip_prompt_on: unchanged",
    ] {
        for secrets in [
            ["", "PASSWORD=postgres", ""],
            ["PASSWORD=postgres", "", "OTHER=postgres"],
        ] {
            let world = world(keys);
            for (secrets, status) in secrets.into_iter().zip(["ok", "skipped", "skipped"]) {
                world.secrets(secrets).run(status);
            }
        }
    }
}

#[test]
fn an_item_that_waits_keeps_its_secret_out_of_the_record() {
    let world = world(
        "items: { from: cat source, run: each, limit: 1 }\npost_commands: echo \"$APX_ITEM_KEY \
         $APX_ITEM\" >> log",
    );
    world.file("source", "a-postgres\nb-postgres\n").run("ok");
    assert_not_in_the_record(&world);
    world.file("source", "").run("ok");
    assert_eq!(
        world.read("log"),
        "a-postgres a-postgres\nb-postgres b-postgres\n"
    );
}

#[test]
fn a_crash_leaves_no_copy_of_a_secret() {
    for after_the_kill in ["true", "until test -e go; do sleep 0.05; done"] {
        let world = world(&format!(
            "kind: shell\nspec: {{ command: cat source }}\npost_commands: kill -9 $PPID; \
             {after_the_kill}"
        ));
        world.apx("routine run job");
        world.apx("run show 1").says("unknown");
        world.file("go", "");
        eventually("the copies to be removed", || {
            world.apx("status");
            let found = world.sh("grep -rl --exclude-dir bin postgres $APX_HOME/state");
            found.stdout.is_empty()
        });
    }
}

#[test]
fn a_secret_is_masked_where_json_has_escaped_its_slash() {
    let world = World::with("kind: shell\nspec: { command: cat source }");
    world
        .secrets("KEY=made/up/key")
        .file("source", r"made\/up\/key");
    assert_eq!(world.run("ok")["output"], "[secret:KEY]");
}

#[test]
fn a_secret_in_a_file_of_its_own_reaches_its_command_and_is_masked() {
    for way in ["the environment", "secrets.env", "a credential"] {
        let mut world = World::with(
            "kind: shell\nsecrets: [BLOG]\nspec: { command: printf %s \"$BLOG\" | tee got }",
        );
        let folder = world.dir.path().join("credentials");
        let file = folder.join("BLOG");
        world.file(&file, "made-up-value\r\n");
        match way {
            "the environment" => _ = world.set("BLOG_FILE", file.display()),
            "secrets.env" => _ = world.secrets(&format!("BLOG_FILE={}", file.display())),
            _ => _ = world.set("CREDENTIALS_DIRECTORY", folder.display()),
        }
        assert_eq!(world.run("ok")["output"], "[secret:BLOG]", "{way}");
        assert_eq!(world.read("got"), "made-up-value");
        world.file(&file, "\n");
        contains(&world.run("error")["error"], "credentials/BLOG is empty");
    }
}

#[test]
fn the_daemon_follows_a_models_key_as_its_file_changes() {
    let model = Server::script([reply("hi")]);
    let mut world =
        World::with("kind: exec_agent\nschedule: every:1s\nspec: { prompt: hi }").model(&model);
    let file = world.dir.path().join("key");
    world
        .set("OPENAI_API_KEY", "")
        .set("OPENAI_API_KEY_FILE", file.display());
    let _daemon = world.file(&file, "made-up-first").daemon();
    for key in ["made-up-first", "made-up-the-second"] {
        world.file(&file, key);
        let has_it = |seen: &Seen| seen.head.contains(&format!("bearer {key}"));
        eventually(key, || model.seen().iter().any(has_it));
    }
}

#[test]
fn a_send_refuses_a_listed_secret_wherever_it_comes_from() {
    for variable in ["DB_URL", "DB_URL_FILE"] {
        let telegram = Server::telegram();
        let mut world = World::with("secrets: [DB_URL]\npost_commands: apx send \"it is $DB_URL\"")
            .telegram(&telegram);
        let file = world.dir.path().join("url").display().to_string();
        world.file(&file, "made-up-value");
        world.set(
            variable,
            if variable == "DB_URL" {
                "made-up-value"
            } else {
                &file
            },
        );
        let run = world.run("error");
        assert!(telegram.texts().is_empty() && !run.to_string().contains("made-up-value"));
    }
}

#[test]
fn a_secrets_file_is_masked_in_a_routine_that_does_not_list_it() {
    let mut world = World::with("kind: shell\nspec: { command: echo $(cat a); cat b }");
    let [a, b] = ["a", "b"].map(|name| world.project.join(name).display().to_string());
    world
        .file(&a, "made-up-first \n")
        .file(&b, "made-up-second");
    world
        .set("API_TOKEN_FILE", b)
        .secrets(&format!("DB_URL_FILE={a}"));
    assert_eq!(
        world.run("ok")["output"],
        "[secret:DB_URL]\n[secret:API_TOKEN]"
    );
}

#[test]
fn a_send_refuses_a_secret_that_was_replaced_during_its_run() {
    let telegram = Server::telegram();
    let world = World::with(
        "kind: shell\npre_commands: { run: echo $TOK; apx secret set TOK made-up-new, secrets: \
         [TOK] }\n\
         spec: { command: echo $APX_PRE_OUTPUT }\npost_commands: apx send",
    );
    let world = world.telegram(&telegram);
    contains(
        &world.secrets("TOK=made-up-old").run("error")["error"],
        "TOK",
    );
    assert!(telegram.texts().is_empty());
}
