//! A model's word is not the result: `APX_FAIL`, failed sources and `check_links`.

use crate::agent::agent;
use crate::support::*;
use serde_json::json;

const DELIVERS: &str = "post_commands: { run: cat >> sent, when: always }";

#[test]
fn a_model_is_told_that_it_may_fail_and_then_nothing_is_delivered() {
    for keys in [
        "kind: exec_agent\nspec: { prompt: p, attempts: 2, output_schema: {} }",
        "kind: super_agent\nspec: { prompt: p }",
        "pre_commands: { id: plan, prompt: p }",
    ] {
        let model = Server::script([reply("APX_FAIL: the calendar is down")]);
        let world = World::with(&format!("{keys}\n{DELIVERS}")).model(&model);
        contains(
            &world.run("error")["error"],
            "APX_FAIL: the calendar is down",
        );
        contains(
            &model.seen()[0].body["messages"][0],
            "reply APX_FAIL and the reason",
        );
        assert_eq!((&*world.read("sent"), model.count()), ("", 1));
    }
}

fn site() -> Server {
    Server::new(|seen, _| match &*seen.path {
        "/page" => Answer::Raw(
            200,
            String::new(),
            format!(
                "{} <a href=\"https://example.org/deep?a=1&amp;b=2\">",
                "filler ".repeat(2000)
            ),
        ),
        path => Answer::Raw(503, String::new(), format!("no https://example.org{path}")),
    })
}

fn get(site: &Server, path: &str) -> (&'static str, serde_json::Value) {
    ("http_get", json!({ "url": format!("{}{path}", site.url) }))
}

fn reader(model: &Server, spec: &str) -> World {
    agent(
        model,
        &format!("allowed_tools: [http_get, remember_routine]\n{DELIVERS}"),
        &format!("hosts: 127.0.0.1\n{spec}"),
    )
}

#[test]
fn an_agent_none_of_whose_calls_worked_fails_whatever_it_replies() {
    let site = site();
    let note = ("remember_routine", json!({ "note": "it was down" }));
    for (used, text, status) in [
        (vec![get(&site, "/down")], "You meet the auditors.", "error"),
        (
            vec![get(&site, "/down"), note],
            "You meet the auditors.",
            "error",
        ),
        (vec![get(&site, "/down")], "APX_SKIP", "error"),
        (
            vec![get(&site, "/down"), get(&site, "/page")],
            "One page.",
            "ok",
        ),
    ] {
        let world = reader(&Server::script([calls(&used), reply(text)]), "");
        world.run(status);
        assert_eq!(world.read("sent").is_empty(), status == "error");
        world.apx("run logs 1").says(text);
    }
}

fn checking_links(model: &Server) -> World {
    let yaml = format!(
        "kind: exec_agent\npre_commands: echo https://example.org/real\nspec: {{ prompt: \
         '{{{{pre_output}}}}', check_links: true, attempts: 3 }}\n{DELIVERS}"
    );
    World::with(&yaml).model(model)
}

fn made_up_link() -> Answer {
    reply("See https://example.org/made-up.")
}

#[test]
fn a_made_up_link_goes_back_to_the_writer() {
    let model = Server::script([
        made_up_link(),
        made_up_link(),
        reply("See [it](https://example.org/real)."),
    ]);
    let world = checking_links(&model);
    assert_eq!(world.run("ok")["verified"], true);
    contains(model.prompt(1), "no source:\nhttps://example.org/made-up");
    assert_eq!(world.read("sent"), "See [it](https://example.org/real).");
}

#[test]
fn a_link_that_stays_made_up_is_not_delivered_even_by_a_retry() {
    let model = Server::script([made_up_link()]);
    let world = checking_links(&model);
    contains(
        &world.run("error")["error"],
        "1 link in the draft that no source had",
    );
    world.ends("run retry 1", "error");
    assert_eq!(world.read("sent"), "");
}

#[test]
fn a_link_counts_from_anywhere_in_a_tools_result_and_not_from_its_failure() {
    let site = site();
    for (link, status) in [
        ("https://example.org/deep?a=1&b=2".to_owned(), "ok"),
        (format!("{}/page", site.url), "ok"),
        ("https://example.org/guess".to_owned(), "error"),
        (format!("{}/guess", site.url), "error"),
    ] {
        let model = Server::script([
            calls(&[get(&site, "/page"), get(&site, "/guess")]),
            reply(&link),
        ]);
        reader(&model, "check_links: true").run(status);
    }
}

#[test]
fn an_earlier_stage_cannot_make_a_link_up_for_the_last() {
    let stages = "[{ id: find, prompt: 'See https://example.org/real' }, { id: write, prompt: \
                  '{{steps.find}}' }]";
    for (link, status) in [
        ("https://example.org/real", "ok"),
        ("https://example.org/made-up", "error"),
    ] {
        let world = World::with(&format!(
            "kind: super_agent\nspec: {{ check_links: true, stages: {stages} }}"
        ));
        world.model(&Server::script([reply(link)])).run(status);
    }
}

#[test]
fn what_an_agent_said_between_its_calls_is_in_the_record() {
    let function = json!({ "name": "list_files", "arguments": "{}" });
    let call = json!({ "id": "1", "type": "function", "function": function });
    let first = completion(
        json!({ "content": "I will look first.", "tool_calls": [call] }),
        "tool_calls",
    );
    let world = agent(&Server::script([first, reply("done")]), "", "");
    assert_eq!(world.run("ok")["output"], "done");
    world.apx("run logs 1").says("I will look first.");
}

#[test]
fn a_tool_that_gives_an_address_back_is_no_source_for_it() {
    let link = "https://example.org/made-up";
    let model = Server::script([calls(&[("echo", json!({ "text": link }))]), reply(link)]);
    let world = agent(
        &model,
        "",
        "check_links: true\ntools: { name: echo, run: cat }",
    );
    contains(&world.run("error")["error"], "no source had");
}
