//! A first routine: the guide's recipes, the errors that teach, and the short ways to add one.

use crate::support::*;
use serde_json::json;

/// A project with each file that the guide shows. Returns their paths too.
fn with_the_guides_files() -> (World, Vec<String>) {
    let world = World::new();
    let mut paths = Vec::new();
    for block in world.apx("guide").stdout.split("```yaml\n# ").skip(1) {
        let (path, source) = block.split("```").next().unwrap().split_once('\n').unwrap();
        let source = source.replace("http://example.org", PUBLIC_SITE);
        world.file(path, source.replace("https://wttr.in", PUBLIC_SITE));
        paths.push(path.to_owned());
    }
    (world, paths)
}

#[test]
fn the_guide_is_a_short_skill() {
    let guide = World::new().apx("guide").stdout;
    assert!(guide.starts_with("---\nname: apx\ndescription: "));
    let description = guide.lines().nth(2).unwrap().split_once(": ").unwrap().1;
    assert!(description.len() <= 1024 && !description.contains(": "));
    assert!(guide.split_whitespace().count() < 2000);
}

#[test]
fn each_recipe_of_the_guide_does_its_job() {
    let site = Server::new(|seen, _| match seen.path.rsplit('/').next().unwrap() {
        "feed.xml" => {
            html("<rss><channel><item><link>http://a.example/1</link></item></channel></rss>")
        }
        _ => html("<main>Rye 3.10</main>"),
    });
    let model = Server::script([
        reply("Sunny."),
        reply("See http://a.example/1"),
        reply("Dear Ada"),
        reply("{\"score\": 1}"),
        reply("{\"score\": 2}"),
        calls(&[(
            "write_file",
            json!({ "path": "drafts/week.md", "content": "A week" }),
        )]),
        reply("Done."),
    ]);
    let telegram = Server::telegram();
    let (world, paths) = with_the_guides_files();
    let mut world = world.model(&model).telegram(&telegram);
    world
        .set("http_proxy", &site.url)
        .set("no_proxy", "127.0.0.1");
    world
        .file("clients/acme.md", "a")
        .file("clients/globex.md", "g");
    world.file("inbox/a.txt", "Hello");
    world
        .file("test.sh", "#!/bin/sh\ntest -e mended")
        .sh("chmod +x test.sh");
    // A script stands in for the coding agent.
    let mend = world.read("routines/mend.yaml");
    let agent = "runtime: { command: touch mended; echo done }\n  sandbox: off";
    world.file(
        "routines/mend.yaml",
        mend.replace("runtime: claude-code", agent),
    );

    let runs = [
        ("weather", "ok"),
        ("disks", "ok"),
        ("digest", "ok"),
        ("prices", "ok"),
        ("replies --payload inbox/a.txt", "waiting"),
        ("rate", "ok"),
        ("summary", "ok"),
        ("mend", "ok"),
        ("uptime", "ok"),
    ];
    for (arguments, status) in runs {
        world.ends(&format!("routine run {arguments}"), status);
    }
    world.ends("run approve 5", "ok");
    world.apx("routine test").code(0).says("1 passed");
    assert_eq!(paths.len(), runs.len() + 1, "a recipe is not run here");
    for (text, part) in
        telegram.texts()[..4]
            .iter()
            .zip(["Sunny.", "Disks", "a.example/1", "+Rye 3.10"])
    {
        contains(text, part);
    }
    let made = world.sh("cat inbox/a.txt.reply clients/globex.json drafts/week.md mended");
    assert_eq!(made.code(0).stdout, "Dear Ada{\"score\": 2}A week");
}

#[test]
fn a_check_gives_all_errors_and_the_lines_that_were_meant() {
    let world =
        World::with("feeds: [a]\nonly_if_changed: true\ntimeout: 5\npost_commands: echo {{date}}");
    let errors = world.json("routine check")[0]["errors"].take();
    let expected = [
        "1: unknown key `feeds`; write `items: { from:",
        "2: ",
        "3: timeout",
        "4: post_commands",
    ];
    assert_eq!(array(&errors).len(), expected.len(), "{errors}");
    for (error, start) in array(&errors).iter().zip(expected) {
        contains(error, &format!("job.yaml:{start}"));
    }
    assert!(!errors.to_string().contains("catch_up"));
    world.apx("routine check").code(2).says("job: invalid");
}

#[test]
fn a_file_takes_a_schedule_in_words_but_no_time_from_now() {
    let world = World::with("schedule: friday to monday at 9am\ntimezone: UTC");
    assert_eq!(
        world.json("routine next job --after 2027-01-04T10:00 -n 1"),
        json!(["2027-01-08T09:00:00Z"])
    );
    world.routine("job", "schedule: in 20 minutes");
    world.apx("routine check").code(2).says("apx routine add");
}

#[test]
fn a_reminder_goes_to_its_user_once() {
    let telegram = Server::telegram();
    let add = "apx routine add tea --schedule 'in 2 seconds' --message 'The tea is ready'";
    World::new().sh(add).code(2).says("--deliver-to");
    let world = World::new().telegram(&telegram);
    let _daemon = world.daemon();
    world.sh(add).code(0);
    world.await_runs("tea", "ok", 1);
    assert_eq!(telegram.texts(), ["The tea is ready"]);
    assert_eq!(world.json("routine next tea"), json!([]));
}

#[test]
fn an_example_takes_flags_and_replaces_no_file_of_the_users() {
    let world = World::new();
    let add = "apx routine add sun --from daily-weather --schedule 'mondays at 8' --model ollama:x";
    world
        .file("weather.sh", "mine")
        .sh(add)
        .code(2)
        .says("weather.sh differs");
    assert_eq!(world.sh("cat weather.sh; ls routines").stdout, "mine");
    world
        .sh(&format!("rm weather.sh; {add} && test -x weather.sh"))
        .code(0);
    let routine = world.json("routine get sun")["definition"].take();
    assert_eq!(
        (&routine["schedule"], &routine["spec"]["model"]),
        (&json!("0 8 * * 1"), &json!("ollama:x"))
    );
    world
        .apx("routine add x --from feed-digets")
        .code(2)
        .says("`feed-digest`?");
    world
        .apx("routine add x --from daily-weather --project personal")
        .code(2)
        .says("apx init");
}

#[test]
fn no_starter_fires_more_than_once_an_hour() {
    let world = World::new();
    world.apx("init").code(0);
    for name in column(array(&world.json("routine list")), "name") {
        let next = world.json(&format!("routine next {name}"));
        let at = |place: usize| {
            next[place]
                .as_str()
                .unwrap()
                .parse::<jiff::Timestamp>()
                .unwrap()
        };
        assert!(at(1).duration_since(at(0)).as_secs() >= 3600, "{name}");
    }
}
