//! Each provider's protocol, and how it fails.

use crate::support::*;
use serde_json::{Value, json};

const PROVIDERS: [&str; 4] = ["openai", "anthropic", "gemini", "ollama"];

fn world(provider: &str, server: &Server, spec: &str) -> World {
    let world = World::with(&format!(
        "kind: exec_agent\nspec: {{ prompt: hi, model: 'p:m-high', {spec} }}\npost_commands: cat \
         >> out"
    ));
    world
        .config(&format!(
            "providers:\n  p: {{ api: {provider}, base_url: '{}', api_key_env: KEY }}",
            server.url
        ))
        .secrets("KEY=made-up-key");
    world
}

fn native(provider: &str, text: &str, stop: Option<&str>) -> Answer {
    let body = match provider {
        "openai" => return completion(json!({ "content": text }), stop.unwrap_or("stop")),
        "anthropic" => json!({
            "content": [{ "type": "thinking", "thinking": "hm" }, { "type": "text", "text": text }],
            "stop_reason": stop.unwrap_or("end_turn"),
            "usage": { "input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 20 },
        }),
        "gemini" => json!({
            "candidates": [{
                "content": { "parts": [{ "text": "hm", "thought": true }, { "text": text }] },
                "finishReason": stop.unwrap_or("STOP"),
            }],
            "usageMetadata": {
                "promptTokenCount": 100,
                "candidatesTokenCount": 5,
                "thoughtsTokenCount": 15,
            },
        }),
        _ => {
            json!({
                "message": { "content": text, "thinking": "hm" },
                "done": true,
                "done_reason": stop.unwrap_or("stop"),
                "prompt_eval_count": 100,
                "eval_count": 20,
            })
        }
    };
    answer(200, body)
}

#[test]
fn each_provider_gets_one_request_in_its_own_protocol_with_no_tools() {
    for (provider, path, header, schema, limit) in [
        (
            "openai",
            "/chat/completions",
            "authorization: bearer made-up-key",
            "/response_format/json_schema/schema",
            "/max_tokens",
        ),
        (
            "anthropic",
            "/v1/messages",
            "x-api-key: made-up-key",
            "/output_config/format/schema",
            "/max_tokens",
        ),
        (
            "gemini",
            "/v1beta/models/m-high:generateContent",
            "x-goog-api-key: made-up-key",
            "/generationConfig/responseJsonSchema",
            "/generationConfig/maxOutputTokens",
        ),
        (
            "ollama",
            "/api/chat",
            "authorization: bearer made-up-key",
            "/format",
            "/options/num_predict",
        ),
    ] {
        let server = Server::script([native(provider, "<think>so</think>\n[1]", None)]);
        let world = world(
            provider,
            &server,
            "max_tokens: 77, output_schema: { type: array }",
        );
        let run = world.run("ok");
        assert_eq!(
            (
                &*world.read("out"),
                &run["model"],
                &run["usage"]["total_tokens"]
            ),
            ("[1]", &json!("p:m-high"), &json!(120)),
            "{provider}"
        );
        assert_eq!(run["usage"]["cost_usd"], Value::Null);
        let [seen] = &server.seen()[..] else {
            panic!("{provider} was asked more than once")
        };
        assert_eq!(
            (
                &*seen.path,
                seen.body.pointer(schema),
                seen.body.pointer(limit)
            ),
            (path, Some(&json!({ "type": "array" })), Some(&json!(77)))
        );
        assert!(seen.head.contains(header) && seen.body.get("tools").is_none());
        contains(
            &seen.text,
            r#"You are running the routine \"job\". The local time is"#,
        );
    }
}

#[test]
fn an_empty_cut_off_or_refused_reply_is_an_error_with_no_output_and_no_second_request() {
    let mut cases = vec![
        (
            "openai",
            native("openai", "half", Some("length")),
            "cut off",
        ),
        (
            "openai",
            native("openai", "half", Some("content_filter")),
            "refused",
        ),
        (
            "openai",
            completion(json!({ "content": null, "refusal": "I will not" }), "stop"),
            "I will not",
        ),
        (
            "openai",
            native("openai", "<think>never closed", None),
            "cut off",
        ),
        (
            "openai",
            answer(200, json!({ "error": { "message": "upstream said no" } })),
            "upstream said no",
        ),
        (
            "openai",
            answer(
                429,
                json!({ "error": { "message": "pay", "code": "insufficient_quota" } }),
            ),
            "quota is spent",
        ),
        (
            "openai",
            answer(
                400,
                json!({ "error": { "message": "long", "code": "context_length_exceeded" } }),
            ),
            "prompt is too long",
        ),
        ("openai", calls(&[("send_telegram", json!({}))]), "has none"),
        (
            "anthropic",
            native("anthropic", "half", Some("max_tokens")),
            "cut off",
        ),
        (
            "anthropic",
            native("anthropic", "half", Some("refusal")),
            "refused",
        ),
        (
            "anthropic",
            native("anthropic", "half", Some("schema_enforcement_failed")),
            "not finished",
        ),
        (
            "anthropic",
            native("anthropic", "half", Some("model_context_window_exceeded")),
            "too long",
        ),
        (
            "gemini",
            native("gemini", "half", Some("MAX_TOKENS")),
            "cut off",
        ),
        (
            "gemini",
            native("gemini", "half", Some("SAFETY")),
            "refused",
        ),
        (
            "gemini",
            answer(200, json!({ "promptFeedback": { "blockReason": "OTHER" } })),
            "blocked",
        ),
        (
            "ollama",
            native("ollama", "half", Some("length")),
            "cut off",
        ),
        (
            "ollama",
            answer(404, json!({ "error": "model not found" })),
            "model not found",
        ),
        (
            "ollama",
            answer(
                400,
                json!({ "error": "the input length exceeds the context length" }),
            ),
            "prompt is too long",
        ),
        ("ollama", Answer::Endless, "limit of 16 MiB"),
    ];
    for provider in PROVIDERS {
        cases.push((provider, native(provider, " \n", None), "empty"));
        cases.push((
            provider,
            answer(
                401,
                json!({ "error": { "message": "bad key made-up-key" } }),
            ),
            "bad key [secret:KEY]",
        ));
        cases.push((
            provider,
            Answer::Raw(200, String::new(), "<html>".into()),
            "<html>",
        ));
    }
    for (provider, answer, words) in cases {
        let server = Server::script([answer]);
        let world = world(provider, &server, "");
        let run = world.run("error");
        contains(&run["error"], words);
        assert_eq!(
            (server.count(), &*world.read("out"), &run["output"]),
            (1, "", &Value::Null),
            "{provider}: {words}"
        );
    }
}

fn busy(status: u16) -> Answer {
    Answer::Raw(status, "retry-after: 0\r\n".into(), "busy".into())
}

#[test]
fn a_passing_failure_is_retried() {
    let server = Server::script([busy(429), Answer::Drop, reply("third time")]);
    assert_eq!(
        world("openai", &server, "").run("ok")["output"],
        "third time"
    );
}

#[test]
fn the_fallback_answers_once_the_retries_are_spent() {
    let server = Server::new(|seen, _| {
        if seen.body["model"] == "spare" {
            reply("spare")
        } else {
            busy(529)
        }
    });
    let run = world("openai", &server, "fallback: ['groq:keyless', 'p:spare']").run("ok");
    assert_eq!(
        (&run["model"], server.count(), &run["usage"]["calls"]),
        (&json!("p:spare"), 4, &json!(1))
    );
}

fn only_the_spare_answers() -> (World, Server) {
    let server = Server::new(|seen, _| {
        if seen.body["model"] == "spare" {
            reply("spare")
        } else {
            Answer::Hang
        }
    });
    let world = world("openai", &server, "");
    world.config(
        &(world.read(world.home.join("config.yaml")) + "\nbudget: { daily_tokens: 12000 }"),
    );
    (world, server)
}

#[test]
fn a_model_that_hangs_leaves_time_for_the_fallback() {
    let (world, _server) = only_the_spare_answers();
    world
        .routine(
            "job",
            "kind: exec_agent\ntimeout: 4s\nspec: { prompt: hi, model: 'p:m', fallback: 'p:spare' \
             }",
        )
        .run("ok");
}

#[test]
fn a_model_that_hangs_with_no_fallback_times_out() {
    let (world, _server) = only_the_spare_answers();
    let run = world
        .routine(
            "job",
            "kind: exec_agent\ntimeout: 500ms\nspec: { prompt: hi, model: 'p:m' }",
        )
        .run("error");
    contains(&run["error"], "timed out");
    assert_eq!(run["usage"]["total_tokens"], Value::Null);
}

#[test]
fn a_server_that_wants_another_shape_gets_it() {
    let server = Server::new(|seen, _| {
        match (
            seen.body.get("max_tokens"),
            seen.body.get("response_format"),
        ) {
            (Some(_), _) => answer(
                400,
                json!({ "error": { "message": "Use 'max_completion_tokens' instead." } }),
            ),
            (_, Some(_)) => answer(
                400,
                json!({ "error": { "message": "response_format is not supported" } }),
            ),
            _ => reply("[]"),
        }
    });
    assert_eq!(
        world(
            "openai",
            &server,
            "max_tokens: 9, output_schema: { type: array }"
        )
        .run("ok")["verified"],
        true
    );
    assert_eq!(server.seen()[2].body["max_completion_tokens"], 9);
}

#[test]
fn ollama_is_told_not_to_cut_and_gets_a_context_that_fits() {
    let server = Server::script([native("ollama", "fine", None)]);
    let mut world = World::with(
        "kind: exec_agent\npre_commands: seq 5000\nspec: { prompt: '{{pre_output}}', model: \
         'ollama:m:1b' }",
    );
    world
        .set("OLLAMA_HOST", server.url.trim_start_matches("http://"))
        .run("ok");
    let body = &server.seen()[0].body;
    assert_eq!(
        (
            &body["model"],
            &body["truncate"],
            &body["options"]["num_ctx"]
        ),
        (&json!("m:1b"), &json!(false), &json!(16384))
    );
}

#[test]
fn tool_calls_go_round_in_every_protocol() {
    let signed = json!([{
        "functionCall": { "name": "read_file", "args": { "path": "a" } },
        "thoughtSignature": "sig",
    }]);
    for (provider, call, result, echo) in [
        (
            "openai",
            calls(&[("read_file", json!({ "path": "a" }))]),
            "/messages/3/content",
            ("/messages/3/tool_call_id", "c0"),
        ),
        (
            "anthropic",
            answer(
                200,
                json!({
                    "content": [{
                        "type": "tool_use",
                        "id": "t1",
                        "name": "read_file",
                        "input": { "path": "a" },
                    }],
                    "stop_reason": "tool_use",
                }),
            ),
            "/messages/2/content/0/content",
            ("/messages/2/content/0/tool_use_id", "t1"),
        ),
        (
            "gemini",
            answer(
                200,
                json!({
                    "candidates": [{ "content": { "parts": signed }, "finishReason": "STOP" }],
                }),
            ),
            "/contents/2/parts/0/functionResponse/response/output",
            ("/contents/1/parts/0/thoughtSignature", "sig"),
        ),
        (
            "ollama",
            answer(
                200,
                json!({
                    "message": {
                        "tool_calls": [{
                            "function": { "name": "read_file", "arguments": { "path": "a" } },
                        }],
                    },
                    "done": true,
                }),
            ),
            "/messages/3/content",
            ("/messages/3/tool_name", "read_file"),
        ),
    ] {
        let server = Server::script([call, native(provider, "done", None)]);
        let world = world(provider, &server, "");
        world
            .file("a", "the content")
            .routine(
                "job",
                "kind: super_agent\nspec: { prompt: hi, model: 'p:m' }",
            )
            .run("ok");
        let body = &server.seen()[1].body;
        assert_eq!(
            (body.pointer(result), body.pointer(echo.0)),
            (Some(&json!("the content")), Some(&json!(echo.1))),
            "{provider}"
        );
    }
}

#[test]
fn a_command_can_be_the_model_and_an_agent_file_can_choose_it() {
    let world = World::with(
        "kind: exec_agent\nspec: { prompt_file: ask.md, agent: writer, system: Be brief }",
    );
    world.config(
        "model: 'openai:unused'\nproviders:\n  cli: { command: 'cat > asked; echo \"said \
         $APX_MODEL_NAME\"' }",
    );
    world.file("ask.md", "About {{routine}}").file(
        ".apc/agents/writer.md",
        "---\nrole: a: b\nmodel: cli:big\n---\nYou write.\n",
    );
    let run = world.run("ok");
    assert_eq!(
        (&run["output"], &run["usage"]["total_tokens"]),
        (&json!("said big"), &Value::Null)
    );
    assert!(
        world
            .read("asked")
            .ends_with("You write.\n\nBe brief\n\nAbout job")
    );
}

#[test]
fn requests_go_through_the_proxy_that_curl_would_use() {
    let proxy = Server::script([reply("by proxy")]);
    let mut world = World::with("kind: exec_agent\nspec: { prompt: hi, model: 'openai:m' }");
    world
        .set("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
        .set("http_proxy", &proxy.url)
        .run("ok");
    assert_eq!(
        proxy.seen()[0].path,
        "http://127.0.0.1:1/v1/chat/completions"
    );
}

#[test]
fn a_private_certificate_authority_is_trusted_once_it_is_named() {
    let mut world = World::with("kind: exec_agent\nspec: { prompt: hi, model: 'openai:m' }");
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
    let leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -CA ca.pem \
                -CAkey ca.key";
    world
        .sh(&format!(
            "openssl req -x509 {key} -subj /CN=ca -keyout ca.key -out ca.pem && openssl req -x509 \
             {key} -subj /CN=leaf {leaf} -keyout leaf.key -out leaf.pem"
        ))
        .code(0);
    let serve = r#"
import http.server, ssl
class Model(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = b'{"choices": [{"message": {"content": "secure"}}]}'
        self.send_response(200); self.send_header("content-length", len(body)); self.end_headers(); self.wfile.write(body)
server, tls = http.server.HTTPServer(("127.0.0.1", 0), Model), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("leaf.pem", "leaf.key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
with open("port", "w") as file: file.write(str(server.server_port))
server.serve_forever()"#;
    let _server = Process(
        world
            .program("python3")
            .args(["-c", serve])
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap(),
    );
    let url = format!("https://127.0.0.1:{}/v1", world.await_file("port"));
    contains(
        &world.set("OPENAI_BASE_URL", url).run("error")["error"],
        "SSL_CERT_FILE",
    );
    assert_eq!(
        world.set("CURL_CA_BUNDLE", "ca.pem").run("ok")["output"],
        "secure"
    );
}

#[test]
fn check_names_what_would_fail_on_the_first_night() {
    let world = World::new();
    world
        .file("broken.json", "{\n\"type\": \"objekt\"}")
        .file("remote.json", r#"{"$ref": "http://127.0.0.1:1/s.json"}"#);
    for (spec, words) in [
        ("model: 'antropic:m' }", "did you mean `anthropic`"),
        ("model: 'anthropic:m' }", "apx secret set ANTHROPIC_API_KEY"),
        ("model: 'ollama:m', fallback: 'groq:m' }", "GROQ_API_KEY"),
        (
            "model: 'ollama:m', output_schema: broken.json }",
            "broken.json: this is not a usable JSON Schema",
        ),
        (
            "model: 'ollama:m', output_schema: remote.json }",
            "not a usable JSON Schema",
        ),
        ("model: 'ollama:m', agent: nobody }", "no agent `nobody`"),
        (
            "model: 'ollama:m' }\nbudget: { run_usd: 1 }",
            "needs a price",
        ),
    ] {
        world
            .routine(
                "job",
                &format!("kind: exec_agent\nspec: {{ prompt: hi, {spec}"),
            )
            .apx("routine check")
            .code(2)
            .says(words);
    }
}
