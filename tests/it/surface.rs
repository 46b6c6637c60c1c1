//! What scripts and routines can depend on. The released list may only grow.

use crate::support::*;
use serde_json::{Value, json};
use std::collections::BTreeSet;

const RELEASED: &str = "tests/data/released-surface.txt";

/// Other names of commands. `--help` shows only some of them.
const ALIASES: &str = "projects, project ls, project rm, routines, routine new, routine ls, \
                       routine show, routine rm, routine hist, routine mem, runs, run ls, run \
                       get, run log, logs, secrets, secret ls, secret rm";

/// Commands whose JSON is read, in an order in which each has something to say.
const REPORTS: &str = "init, project add, project list, secret set NAME made-up, secret list, secret remove NAME, \
     routine add new --kind heartbeat --schedule every:1h, routine list, routine get new, routine \
     check, routine disable new, routine enable new, routine memory add new note, routine memory \
     show new, routine remove new, routine run job, status, run approve 1, run show 1, run logs \
     1, run list, routine history job, routine run job --dry-run, routine run job, run reject 2, \
     routine run job, run cancel 3, usage, doctor, audit head, audit verify, telegram send hi, \
     import crontab crontab, daemon start, daemon status, daemon reload, log, daemon stop, daemon \
     install-service --print, daemon service-status, project remove project";

/// A routine with every kind of command, each of which lists its variables.
const EVERY_COMMAND: &str = "\
kind: super_agent
triggers: { after: alive }
pre_commands: { id: notes, run: env > pre.env }
spec:
  prompt: hi
  tools: { name: look, run: env > $HOME/tool.env, parameters: { type: object }, writes: false }
verify: env > verify.env
approval: { notify: env > notify.env }
post_commands:
  - { run: env > post.env; apx telegram send hi, confirm: env > confirm.env }
  - 'false'
on_failure: env > on_failure.env";

type Surface = BTreeSet<String>;

fn add_commands(world: &World, command: &str, surface: &mut Surface) {
    let help = world.sh(&format!("{command} --help")).stdout;
    surface.insert(format!("command {command}"));
    let section = |title: &str| {
        let rest = help.split(title).nth(1).unwrap_or_default();
        rest.split("\n\n").next().unwrap().lines()
    };
    for line in section("Options:\n") {
        let names = line.trim().split("  ").next().unwrap().split([' ', ',']);
        let flags = names.filter(|name| name.starts_with('-') && !line.starts_with("        "));
        surface.extend(flags.map(|flag| format!("flag {command} {flag}")));
    }
    for line in section("Commands:\n").filter(|line| !line.starts_with("   ")) {
        let name = line.split_whitespace().next().unwrap();
        if name != "help" {
            add_commands(world, &format!("{command} {name}"), surface);
        }
    }
}

/// The keys of a JSON Schema, and the fixed words that they take.
fn add_keys(root: &Value, schema: &Value, path: &str, surface: &mut Surface) {
    if let Some(target) = schema["$ref"].as_str() {
        add_keys(root, root.pointer(&target[1..]).unwrap(), path, surface);
    }
    for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
        surface.insert(format!("key {path}.{key}"));
        add_keys(root, inner, &format!("{path}.{key}"), surface);
    }
    for word in schema["enum"].as_array().into_iter().flatten() {
        surface.insert(format!("word {path} {word}"));
    }
    if schema["type"] == "boolean" {
        surface.extend([true, false].map(|word| format!("word {path} {word}")));
    }
    for inner in schema["anyOf"].as_array().into_iter().flatten() {
        add_keys(root, inner, path, surface);
    }
}

/// The known words of config.yaml and of placeholders, which an unknown one is answered with.
fn add_suggested(world: &World, surface: &mut Surface) {
    let known = |refusal: String| {
        let (_, words) = refusal.trim().split_once("use one of: ").unwrap();
        words.split(", ").map(str::to_owned).collect::<Vec<_>>()
    };
    for path in [
        "",
        "budget",
        "retention",
        "telegram",
        "telegram.channels.NAME",
        "providers.NAME",
        "prices.NAME",
    ] {
        let keys = path.rsplit('.').filter(|key| !key.is_empty());
        let config = keys.fold(json!({ "zzzz": 1 }), |inner, key| json!({ key: inner }));
        let refusal = world.config(&config.to_string()).apx("routine list").stderr;
        surface.extend(
            known(refusal)
                .iter()
                .map(|key| format!("setting {path}.{key}")),
        );
    }
    world
        .config("")
        .routine("job", "spec: { message: '{{zzzz}}' }");
    let names = known(world.apx("routine run job").stderr);
    surface.extend(names.iter().map(|name| format!("placeholder {name}")));
}

fn add_json(value: &Value, path: &str, surface: &mut Surface) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        surface.insert(format!("json {path}.{key}"));
        add_json(inner, &format!("{path}.{key}"), surface);
    }
    for inner in value.as_array().into_iter().flatten() {
        add_json(inner, &format!("{path}[]"), surface);
    }
}

fn surface_of(binary: std::path::PathBuf) -> Surface {
    let model = Server::new(|request, _| match request.text.contains("tool_call_id") {
        true => reply("draft"),
        false => calls(&[("look", json!({ "query": "x" }))]),
    });
    let telegram = Server::telegram();
    let mut world = World::new().model(&model).telegram(&telegram);
    world.binary = binary;
    let mut surface = Surface::new();

    add_commands(&world, "apx", &mut surface);
    for alias in ALIASES.split(", ") {
        if world.apx(&format!("{alias} --help")).code == 0 {
            surface.insert(format!("command apx {alias}"));
        }
    }
    let schema = world.json("schema");
    add_keys(&schema, &schema, "", &mut surface);
    world.file("crontab", "0 9 * * * backup\n");
    for line in REPORTS.split(", ") {
        add_json(&world.json(line), &format!("{line}: "), &mut surface);
        world.routine("job", EVERY_COMMAND);
    }
    for step in [
        "pre",
        "../user/tool",
        "verify",
        "notify",
        "post",
        "confirm",
        "on_failure",
    ] {
        let listed = world.read(format!("{step}.env"));
        let names = listed
            .lines()
            .filter_map(|line| Some(line.split_once('=')?.0));
        let ours = names.filter(|name| name.starts_with("APX_") && !name.contains("INTERNAL"));
        let step = step.trim_start_matches("../user/");
        surface.extend(ours.map(|name| format!("variable {step} {name}")));
    }
    add_suggested(&world, &mut surface);
    surface
}

#[test]
fn every_released_command_flag_key_variable_and_json_key_is_still_there() {
    let released = std::fs::read_to_string(repository(RELEASED)).unwrap();
    let surface = surface_of(APX.into());
    let gone: Vec<&str> = released
        .lines()
        .filter(|line| !surface.contains(*line))
        .collect();
    assert_eq!(gone, [""; 0]);
}

#[test]
#[ignore = "writes the list with the binary of 0.1.0; tests/data/README.md has its command"]
fn write_the_released_surface() {
    let lines: String = surface_of(released_binary())
        .iter()
        .map(|line| format!("{line}\n"))
        .collect();
    std::fs::write(repository(RELEASED), lines).unwrap();
}
