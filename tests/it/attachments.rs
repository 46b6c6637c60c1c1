//! `attachments`: pictures and PDFs for a model.

use crate::support::*;
use base64::Engine;
use serde_json::{Value, json};
use sha2::Digest;

/// The start of a PNG of one pixel, which is all that apx reads of it.
pub const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x02\0\0\0";
pub const PDF: &[u8] = b"%PDF-1.4\n1 0 obj << /Type /Page >> endobj\n";

pub fn in_base64(bytes: &[u8]) -> String {
    base64::engine::general_purpose::STANDARD.encode(bytes)
}

fn attaching(server: &Server, patterns: &str, more: &str) -> World {
    let yaml = format!("kind: exec_agent\nspec: {{ prompt: hi, attachments: {patterns} }}\n{more}");
    let world = World::with(&yaml).model(server);
    world.file("a.png", PNG).file("b.pdf", PDF);
    world
}

fn speaking(api: &str, server: &Server, patterns: &str) -> World {
    let mut world = attaching(server, patterns, "");
    world.set("APX_MODEL", "p:m").config(&format!(
        "providers:\n  p: {{ api: {api}, base_url: '{}' }}",
        server.url
    ));
    world
}

fn pictures(server: &Server, number: usize) -> usize {
    server.seen()[number].text.matches(&in_base64(PNG)).count()
}

#[test]
fn each_protocol_gets_its_own_form_and_a_refusal_is_not_tried_again_without() {
    let (png, pdf) = (in_base64(PNG), in_base64(PDF));
    let (png_url, pdf_url) = (
        format!("data:image/png;base64,{png}"),
        format!("data:application/pdf;base64,{pdf}"),
    );
    let text = "hi\n\nAttached, in this order: a.png, b.pdf";
    let source =
        |kind: &str, data: &str| json!({ "type": "base64", "media_type": kind, "data": data });
    let inline =
        |kind: &str, data: &str| json!({ "inlineData": { "mimeType": kind, "data": data } });
    let cases: [(&str, &str, Value); 5] = [
        (
            "openai",
            "/messages/1/content",
            json!([
                { "type": "image_url", "image_url": { "url": png_url } },
                { "type": "file", "file": { "filename": "b.pdf", "file_data": pdf_url } },
                { "type": "text", "text": text },
            ]),
        ),
        (
            "responses",
            "/input/0/content",
            json!([
                { "type": "input_image", "image_url": png_url, "detail": "auto" },
                { "type": "input_file", "filename": "b.pdf", "file_data": pdf_url },
                { "type": "input_text", "text": text },
            ]),
        ),
        (
            "anthropic",
            "/messages/0/content",
            json!([
                { "type": "image", "source": source("image/png", &png) },
                { "type": "document", "source": source("application/pdf", &pdf) },
                { "type": "text", "text": text },
            ]),
        ),
        (
            "gemini",
            "/contents/0/parts",
            json!([inline("image/png", &png), inline("application/pdf", &pdf), { "text": text }]),
        ),
        (
            "ollama",
            "/messages/1",
            json!({ "role": "user", "content": "hi", "images": [png] }),
        ),
    ];
    for (api, place, expected) in cases {
        let server = Server::script([answer(
            400,
            json!({ "error": { "message": "this model takes no images" } }),
        )]);
        let patterns = if api == "ollama" {
            "a.png"
        } else {
            "[a.png, '*.pdf', '*.png']"
        };
        contains(
            &speaking(api, &server, patterns).run("error")["error"],
            "takes no images",
        );
        assert_eq!(
            (server.count(), server.seen()[0].body.pointer(place)),
            (1, Some(&expected)),
            "{api}"
        );
    }
}

#[test]
fn a_model_that_cannot_take_them_is_not_asked() {
    let server = Server::script([reply("made up")]);
    let world = speaking("ollama", &server, "b.pdf");
    contains(&world.run("error")["error"], "no PDF");
    world.config("providers:\n  p: { command: touch asked }");
    world.apx("routine check").says("takes no attachments");
    contains(&world.run("error")["error"], "takes no attachments");
    assert!(server.count() == 0 && !world.has("asked"));
    world.routine(
        "job",
        "kind: super_agent\nspec: { prompt: hi, runtime: codex, attachments: a.png }",
    );
    world
        .apx("routine run job")
        .code(2)
        .says("name them in the prompt");
}

#[test]
fn the_record_and_a_dry_run_have_the_digest_and_a_redraft_has_the_picture() {
    let server = Server::script([reply("bad"), reply("good")]);
    let world = attaching(&server, "a.png, attempts: 2", "verify: [grep -q good]");
    let described = format!(
        "a.png (image/png, 29 bytes, sha256 {})",
        hex::encode(sha2::Sha256::digest(PNG))
    );
    world
        .apx("routine run job --dry-run --reply good")
        .code(0)
        .says(&described);
    contains(&world.run("ok")["steps"][0]["notes"], &described);
    assert_eq!((pictures(&server, 0), pictures(&server, 1)), (1, 1));
}

#[test]
fn they_count_against_the_budget_before_the_call() {
    let server = Server::script([reply("done")]);
    let world = attaching(&server, "b.pdf", "budget: { run_tokens: 5000 }");
    world.run("ok");
    world.file("b.pdf", PDF.repeat(2));
    contains(&world.run("error")["error"], "the budget is spent");
    assert_eq!(server.count(), 1);
}

#[test]
fn a_placeholder_names_files_in_the_project_or_the_runs_folder_and_no_others() {
    let server = Server::script([reply("done")]);
    let outside = "leads out of";
    for (pattern, command, expected) in [
        ("{{pre_output}}", "cp a.png 'c [1].png'; ls *.png", Ok(2)),
        (
            "{{pre_output}}",
            "cp a.png $APX_RUN_DIR/c; echo $APX_RUN_DIR/c",
            Ok(1),
        ),
        (
            "$APX_RUN_DIR/*",
            "cp a.png $APX_RUN_DIR/c; touch $APX_RUN_DIR/.hidden",
            Ok(1),
        ),
        ("{{pre_output}}", "echo '[\"a.png\"]'", Ok(1)),
        ("{{pre_output}}", "echo []", Ok(0)),
        ("../c.png", "cp a.png ../c.png", Ok(1)),
        (
            "{{pre_output}}",
            "cp a.png ../c.png; echo ../c.png",
            Err(outside),
        ),
        (
            "{{pre_output}}/*.png",
            "cp a.png ../c.png; echo ..",
            Err(outside),
        ),
        (
            "{{pre_output}}",
            "cp a.png ../c.png; ln -s ../c.png c; echo c",
            Err(outside),
        ),
        ("c*", "cp a.png ../c.png; ln -s ../c.png c", Err(outside)),
        ("{{pre_output}}.p*", "echo '*'", Err("matches no file")),
        ("{{pre_output}}*.png", "true", Err("is empty")),
        (
            "in/{{pre_output}}",
            "mkdir in; cp a.png in/c; cp a.png in/d; ls in",
            Ok(2),
        ),
        ("in/{{pre_output}}", "mkdir in; echo ../a.png", Err(outside)),
        ("c", "cp a.png ../c.png; ln -s ../c.png c", Err(outside)),
        ("in/*.png", "cp a.png ../c.png; ln -s .. in", Err(outside)),
        (
            "$APX_RUN_DIR/c",
            "ln -s $PWD/a.png $APX_RUN_DIR/c",
            Err(outside),
        ),
        ("gone.png", "true", Err("gone.png")),
        ("c.png", "echo words > c.png", Err("c.png is no PNG")),
        (
            "c.png",
            "truncate -s 21M c.png",
            Err("the limits are 100 and 20 MiB"),
        ),
    ] {
        let asked = server.count();
        let world = attaching(
            &server,
            &format!("'{pattern}'"),
            &format!("pre_commands: [{}]", json!(command)),
        );
        match expected {
            Ok(count) => {
                world.run("ok");
                assert_eq!(pictures(&server, asked), count, "{command}");
            }
            Err(words) => {
                contains(&world.run("error")["error"], words);
                assert_eq!(server.count(), asked);
            }
        }
    }
}

#[test]
fn bytes_that_are_no_text_never_enter_a_prompt() {
    let server = Server::script([reply("done")]);
    let world = World::with(
        "kind: exec_agent\npre_commands: [echo a, cat f]\nspec: { prompt: '{{pre_output}}' }",
    )
    .model(&server);
    for bytes in [PNG, PDF, b"\xd0\xee\xe6\xfc 3.10"] {
        contains(
            &world.file("f", bytes).run("error")["error"],
            "the output of pre-2 is no UTF-8 text",
        );
    }
    assert_eq!(server.count(), 0);
    for text in [&b"caf\xe9 \x1b[1m"[..], b"one\0two\0"] {
        world.file("f", text).run("ok");
    }
}

#[test]
fn nor_do_they_come_back_from_a_tool() {
    let server = Server::script([calls(&[("show", json!({}))]), reply("I saw it")]);
    let world = World::with(
        "kind: super_agent\nspec: { prompt: hi, tools: { name: show, run: \
         cat a.png, writes: false } }",
    )
    .model(&server);
    world.file("a.png", PNG).run("error");
    contains(server.prompt(1), "bytes that are no text");
}

#[test]
fn a_personal_routine_must_say_in_which_folder_a_placeholder_names_files() {
    let server = Server::script([reply("done")]);
    let world = World::new().model(&server);
    world.file("../user/Scans/a.png", PNG);
    for (entry, payload, status) in [
        ("{{trigger.payload}}", "Scans/a.png", "error"),
        ("~/{{trigger.payload}}", "Scans/a.png", "error"),
        ("Scans/{{trigger.payload}}", "a.png", "ok"),
    ] {
        let yaml = format!(
            "kind: exec_agent\nschedule: manual\nspec: {{ prompt: hi, attachments: '{entry}' }}"
        );
        world.file(world.home.join("routines/job.yaml"), yaml);
        world.ends(
            &format!("routine run job --project personal --payload {payload}"),
            status,
        );
    }
    assert_eq!(server.count(), 1);
}

#[test]
fn a_file_triggers_paths_start_at_the_project_whatever_the_cwd() {
    let server = Server::script([reply("done")]);
    let world = attaching(
        &server,
        "'{{trigger.payload}}'",
        "cwd: sub\ntriggers: [file: 'in/*']",
    );
    world.file("sub/in/a", PDF);
    let _daemon = world.daemon();
    world.await_watch();
    world.file("in/a", PNG).await_runs("job", "ok", 1);
    assert_eq!(pictures(&server, 0), 1);
    world.sh("ln -s ../a.png in/link").code(0);
    contains(
        &world.await_runs("job", "error", 1)[0]["error"],
        "leads out of",
    );
}

#[test]
fn an_item_that_cannot_be_attached_is_set_aside_and_one_with_a_secret_is_not_sent() {
    let server = Server::script([reply("done")]);
    let world = attaching(
        &server,
        "'{{item}}'",
        "items: { from: echo b.pdf, run: each }",
    );
    world
        .secrets("KEY=made-up-value")
        .file("b.pdf", [PDF, b"made-up-value"].concat());
    for _ in 0..3 {
        contains(
            &world.run("error")["error"],
            "holds the value of the secret KEY",
        );
    }
    world.run("skipped");
    assert_eq!(server.count(), 0);
}

#[test]
fn a_replay_attaches_what_its_run_left() {
    let server = Server::script([reply("done")]);
    let world = attaching(
        &server,
        "$APX_RUN_DIR/c",
        "pre_commands: [mv a.png $APX_RUN_DIR/c]",
    );
    world.run("ok");
    world.ends("routine run job --dry-run --from 1", "ok");
    assert_eq!(pictures(&server, 1), 1);
}

#[test]
fn stages_that_are_all_coding_agents_take_no_attachments_and_no_search() {
    for key in ["attachments: a.png", "web_search: true"] {
        let stages = "stages: [{ id: a, prompt: hi, runtime: codex }]";
        let world = World::with(&format!("kind: super_agent\nspec: {{ {key}, {stages} }}"));
        world
            .apx("routine run job")
            .code(2)
            .says("every stage is a coding agent");
    }
}
