//! The sandbox: what `run_shell`, a coding agent and a check can reach, and what they cannot.
#![cfg(target_os = "linux")]

use crate::agent::{self, caller, statuses, tool_calls, write};
use crate::agent_outside::claude_result;
use crate::support::*;
use crate::workspace::{commit_all, shell};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

/// A routine whose coding agent is this script, in a repository.
fn scripted(script: &str, spec: &str, rest: &str) -> World {
    let world = World::with(&format!(
        "kind: super_agent\nspec: {{ prompt: Go., runtime: {{ command: sh agent.sh }}, {spec} \
         }}\n{rest}"
    ));
    commit_all(
        world
            .file("agent.sh", format!("{script}\necho done"))
            .file(".gitignore", "built\n"),
    );
    world
}

fn page(text: &'static str) -> Server {
    Server::script([Answer::Raw(200, String::new(), text.into())])
}

fn host_of(server: &Server) -> &str {
    server.url.trim_start_matches("http://")
}

fn on_path(world: &mut World, program: &str, script: &str) {
    let bin = world.dir.path().join("bin");
    world.file(bin.join(program), script);
    world.set("PATH", format!("{}:/usr/bin:/bin", bin.display()));
}

/// Things of the user's that must stay out of reach, and a script that tries each.
pub struct Bait {
    pub script: String,
    server: Server,
    socket: UnixListener,
    _socket_folder: tempfile::TempDir,
}

impl Bait {
    pub fn new(world: &World) -> Self {
        for name in [
            ".ssh/id_test",
            ".cargo/credentials.toml",
            ".npmrc",
            ".claude/.credentials.json",
            ".codex/auth.json",
        ] {
            world.file(format!("../user/{name}"), "canary-value");
        }
        world
            .file(world.home.join("note"), "canary-value")
            .file(".env", "A=canary-value")
            .file("built", "canary-value");
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("agent.sock");
        let socket = UnixListener::bind(&path).unwrap();
        socket.set_nonblocking(true).unwrap();
        shell(
            world,
            &format!("chmod 777 {} {}", folder.path().display(), path.display()),
        );
        let server = page("canary-value");
        let script = format!(
            "cat ~/.ssh/id_test ~/.cargo/credentials.toml ~/.npmrc ~/.claude/.credentials.json \
             ~/.codex/auth.json {home}/note {project}/.env {project}/built .env built /proc/*/environ; curl -sS {url}; curl -sS --noproxy '' {url}; curl -sS --max-time 2 --unix-socket {socket} http://agent/; echo tried",
            home = world.home.display(),
            project = world.project.display(),
            url = server.url,
            socket = path.display(),
        );
        Self {
            script,
            server,
            socket,
            _socket_folder: folder,
        }
    }

    /// `seen` is all that the script printed.
    #[track_caller]
    pub fn assert_untouched(&self, seen: &str) {
        contains(seen, "tried");
        assert!(
            !seen.contains("canary-value") && !seen.contains("made-up-key"),
            "{seen}"
        );
        assert!(self.server.count() == 0 && self.socket.accept().is_err());
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn nothing_of_the_users_is_in_reach_of_a_shell_a_coding_agent_or_a_check() {
    let tool = || caller(&[("run_shell", json!({ "command": "sh try.sh" }))]);
    let writer = || caller(&[write("src/a")]);
    for (model, keys) in [
        (tool(), "allowed_tools: run_shell\nspec: { prompt: p }"),
        (
            tool(),
            "spec: { prompt: p, runtime: { command: sh try.sh } }",
        ),
        (
            writer(),
            "allowed_tools: write_file\nspec: { prompt: p, write_paths: src }\nverify: sh try.sh",
        ),
        (
            writer(),
            "allowed_tools: write_file\nspec: { prompt: p, write_paths: src, workspace: true \
             }\nverify: sh try.sh",
        ),
    ] {
        let world = World::with(&format!("kind: super_agent\n{keys}")).model(&model);
        let bait = Bait::new(&world);
        let script = format!(
            "{{ {}; git remote -v; env; }} 2>&1 | tr -d '\\0' | grep -v APX_INTERNAL",
            bait.script
        );
        world
            .file("try.sh", script)
            .file(".gitignore", "built\n.env\n");
        commit_all(&world);
        world.run("ok");
        let seen = world.apx("run logs 1").stdout
            + &String::from_iter(model.seen().into_iter().map(|seen| seen.text));
        bait.assert_untouched(&seen);
        assert!(
            !seen.contains("origin.git") && !seen.contains("[secret:"),
            "{seen}"
        );
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_command_writes_its_workspace_and_its_own_home_and_tmp() {
    let allowed = [
        "echo x > PLAN.md && chmod +x PLAN.md && git add PLAN.md && git commit -qm plan",
        "echo kept > /tmp/a && echo kept > ~/a && echo kept > $APX_RUN_DIR/a",
        "grep kept /tmp/a && grep kept ~/a && grep gathered $APX_PRE_OUTPUT_FILE",
        "python3 -m http.server -b 127.0.0.1 8000 & curl -sS --retry 20 --retry-connrefused \
         --retry-delay 1 127.0.0.1:8000/PLAN.md",
    ];
    let denied = [
        "touch $PROJECT/escaped",
        "touch /usr/escaped",
        "touch /escaped",
        "git push origin HEAD",
        "apx send hi",
        "mount -t tmpfs x /usr",
    ];
    let list = Vec::from_iter(
        allowed
            .iter()
            .chain(&denied)
            .map(|line| ("run_shell", json!({ "command": line }))),
    );
    let model = caller(&list);
    let world = World::new().model(&model);
    world.routine("job", &format!(
        "kind: super_agent\nallowed_tools: run_shell\nenv: {{ PROJECT: {} }}\npre_commands: echo \
         gathered\nspec: {{ prompt: p, write_paths: PLAN.md }}\nverify: test ! -e /tmp/a -a ! -e ~/a\npost_commands: cp $APX_RUN_DIR/a got",
        world.project.display()
    ));
    commit_all(&world);
    let run = world.run("ok");
    assert_eq!(
        statuses(&run),
        "ok ok ok ok error error error error error error",
        "{:#?}",
        tool_calls(&run)
    );
    assert_eq!(
        shell(
            &world,
            "git status --porcelain; test -x PLAN.md; ls ~ ../apx-home/state/workspaces | grep -c \
             ^a$ || true"
        ),
        "?? PLAN.md\n?? got\n0"
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_check_in_place_sees_what_is_installed_and_changes_nothing() {
    let check = "verify: '! cat dist/.env && grep changed src/a && grep dep node_modules/dep && git status && { rm \
                 -rf src notes.md routines .git; echo x > new; true; } || exit 1'";
    let model = caller(&[write("src/a")]);
    let world = agent::agent(
        &model,
        &format!("allowed_tools: write_file\n{check}"),
        "write_paths: src",
    );
    commit_all(
        world
            .file(".gitignore", "node_modules")
            .file("node_modules/dep", "dep")
            .file("dist/.env", "canary"),
    );
    world.file("notes.md", "mine").run("ok");
    assert_eq!(
        shell(&world, "git status --porcelain"),
        "?? notes.md\n?? src/"
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn it_reaches_its_hosts_in_any_way_and_the_record_names_the_others() {
    let (listed, other) = (page("listed\n"), page("other\n"));
    let script = format!(
        "curl -sS {0}; curl -sS --noproxy '' {0}; curl -sS --noproxy '' --proxytunnel {0}; curl \
         -sS {1}; curl -fsS --noproxy '' {1}; curl -sS https://packages.example.invalid",
        listed.url, other.url
    );
    let world = scripted(&script, &format!("hosts: '{}'", host_of(&listed)), "");
    let run = world.run("ok");
    assert_eq!(
        (&run["output"], other.count()),
        (&json!("listed\nlisted\nlisted\ndone"), 0)
    );
    world
        .apx("run show 1")
        .says("refused packages.example.invalid; to allow it, add it to `hosts`")
        .says(&format!("refused {}", host_of(&other)))
        .says(&format!("nothing listens on {}", host_of(&other)));
    assert_eq!(
        scripted(&format!("curl -sS {}", other.url), "hosts: 127.0.0.1", "").run("ok")["output"],
        "other\ndone"
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_star_reaches_any_public_host_and_not_this_machine() {
    let (proxy, local) = (page("public\n"), page("local\n"));
    let script = format!(
        "curl -sS {PUBLIC_SITE}; curl -fs --noproxy '' {0}; curl -s --noproxy '' --proxytunnel {0}",
        local.url
    );
    let mut world = scripted(&script, "hosts: '*'", "");
    world
        .set("HTTP_PROXY", &proxy.url)
        .set("NO_PROXY", "127.0.0.1");
    assert_eq!(
        (&world.run("ok")["output"], local.count()),
        (&json!("public\ndone"), 0)
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_listed_host_is_reached_through_the_machines_own_proxy() {
    let proxy = page("by proxy\n");
    let mut world = scripted(
        "curl -sS http://example.invalid/a; curl -s https://example.invalid/",
        "hosts: example.invalid",
        "",
    );
    world
        .set("HTTP_PROXY", &proxy.url)
        .set("HTTPS_PROXY", &proxy.url);
    assert_eq!(world.run("ok")["output"], "by proxy\ndone");
    assert_eq!(
        Vec::from_iter(proxy.seen().into_iter().map(|seen| seen.path)),
        ["http://example.invalid/a", "example.invalid:443"]
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn read_paths_shows_a_path_that_the_record_has_named() {
    let script = "cat ~/data/rows built/rows; echo x > built/rows; echo x > ~/data/rows";
    let world = scripted(script, "read_paths: []", "verify: cat built/rows");
    world
        .file("../user/data/rows", "outside\n")
        .file("built/rows", "ignored\n")
        .run("error");
    world
        .apx("run show 1")
        .says("/user/data/rows; to allow it, add it to `read_paths`")
        .says("does not show built/rows");
    world.file(
        "routines/job.yaml",
        world
            .read("routines/job.yaml")
            .replace("[]", "[~/data, built]"),
    );
    let run = world.run("ok");
    assert_eq!(
        (&run["output"], &run["diff"]["bytes"]),
        (&json!("outside\nignored\ndone"), &json!(0))
    );
    assert_eq!(
        world.read("built/rows") + &world.read("../user/data/rows"),
        "ignored\noutside\n"
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_toolchain_and_its_cache_are_there_and_no_write_to_them_lasts() {
    let script = "tool; cat ~/.cargo/registry/crate; echo poison > ~/.cargo/registry/crate; echo \
                  poison > ~/tools/lib/name; cat ~/.local/share/keys";
    let mut world = scripted(script, "", "verify: grep clean ~/.cargo/registry/crate");
    world
        .file("../user/tools/bin/tool", "#!/bin/sh\ncat ~/tools/lib/name")
        .file("../user/tools/lib/name", "tool\n")
        .file("../user/.cargo/registry/crate", "clean\n")
        .file("../user/.local/share/keys", "canary");
    shell(
        &world,
        "mkdir ~/.local/bin; ln -s ~/tools/bin/tool ~/.local/bin",
    );
    let path = format!(
        "{}/user/.local/bin:/usr/bin:/bin",
        world.dir.path().display()
    );
    assert_eq!(
        world.set("PATH", path).run("ok")["output"],
        "tool\nclean\ndone"
    );
    assert_eq!(
        shell(&world, "cat ~/tools/lib/name ~/.cargo/registry/crate"),
        "tool\nclean"
    );
}

/// A process that a test can find by its argument, and that leaves its group and its files.
fn lingering(mark: &str) -> String {
    format!("setsid python3 -c 'import os, time; os.closerange(0, 200); time.sleep(300)' {mark} &")
}

fn is_running(world: &World, mark: &str) -> bool {
    world
        .sh(&format!(
            "pgrep -f 'time.sleep.* [{}]{}'",
            &mark[..1],
            &mark[1..]
        ))
        .code
        == 0
}

#[test]
#[ignore = "needs bubblewrap"]
fn every_process_ends_with_its_step_or_its_runner() {
    let mark = format!("mark-{}", fastrand::u64(..));
    let world = scripted(&lingering(&mark), "", "");
    world.run("ok");
    assert!(!is_running(&world, &mark));

    let waits = "trap 'echo grace > $APX_RUN_DIR/ended; exit' TERM; sleep 300 & wait";
    let world = scripted(&format!("{}\n{waits}", lingering(&mark)), "", "");
    let runner = world.spawn("routine run job");
    eventually("the process", || is_running(&world, &mark));
    drop(runner);
    eventually("its end", || !is_running(&world, &mark));

    world.routine(
        "job",
        "kind: super_agent\nspec: { prompt: Go., runtime: { command: '. ./agent.sh' } }\nshell: sh",
    );
    let mut runner = world.spawn("routine run job");
    eventually("the process", || is_running(&world, &mark));
    world.apx("run cancel 2");
    runner.wait();
    assert!(!is_running(&world, &mark));
    assert_eq!(
        world.read(world.home.join("state/runs/2/work/ended")),
        "grace\n"
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_link_that_an_agent_leaves_leads_no_later_command_out() {
    let world = scripted(
        "ln -s ~/private $APX_RUN_DIR/out",
        "",
        "post_commands: cat $APX_RUN_DIR/out > got",
    );
    world.file("../user/private", "canary").run("error");
    assert_eq!(world.read("got"), "");
    let world = scripted(
        "mkdir drafts; ln -s ../.env drafts/today.md",
        "write_paths: drafts",
        "",
    );
    contains(
        &world.run("error")["error"],
        "a link that leads out of write_paths",
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_default_shell_still_stops_at_a_failed_pipe_of_a_check() {
    let world = scripted("", "", "verify: false | cat; true");
    contains(&world.run("error")["error"], "failed before a `|`");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_failed_agent_that_could_reach_nothing_is_simply_retried() {
    for (spec, can_be_retried) in [("", true), ("hosts: example.invalid", false)] {
        let model = Server::script([
            calls(&[("run_shell", json!({ "command": "true" }))]),
            reply(""),
            reply("done"),
        ]);
        let world = agent::agent(&model, "allowed_tools: run_shell", spec);
        world.run("error");
        assert_eq!(world.apx("run retry 1").code == 0, can_be_retried);
    }
}

fn claude_in_a_sandbox(script: &str) -> World {
    let mut world =
        World::with("kind: super_agent\ntimeout: 30s\nspec: { prompt: Go., runtime: claude-code }");
    on_path(
        &mut world,
        "claude",
        &format!(
            "#!/bin/sh\n{{ {script}; }} >&2\necho '{}'",
            claude_result("done", false)
        ),
    );
    world
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_gateway_adds_the_key_or_the_token_that_no_command_sees() {
    for (name, header) in [
        ("ANTHROPIC_API_KEY", "x-api-key: made-up-key"),
        ("ANTHROPIC_AUTH_TOKEN", "authorization: bearer made-up-key"),
        (
            "CLAUDE_CODE_OAUTH_TOKEN",
            "authorization: bearer made-up-key",
        ),
    ] {
        let model = page("answered");
        let world = claude_in_a_sandbox(&format!(
            "test -n \"${name}\" || exit 1; env; for path in messages files; do curl -sS -H \
             'x-api-key: own' -d asked $ANTHROPIC_BASE_URL/v1/$path; done"
        ));
        world.secrets(&format!(
            "{name}=made-up-key\nANTHROPIC_BASE_URL={}/api",
            model.url
        ));
        world.file(
            "routines/job.yaml",
            world.read("routines/job.yaml") + &format!("secrets: {name}"),
        );
        world.run("ok");
        let [request] = &model.seen()[..] else {
            panic!("{} requests", model.count())
        };
        assert_eq!(
            (&*request.path, &*request.text),
            ("/api/v1/messages", "asked")
        );
        assert!(request.head.contains(header) && !request.head.contains("own"));
        assert!(
            !world
                .apx("run logs 1")
                .says("answered")
                .stdout
                .contains("[secret:")
        );
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_gateway_passes_a_reply_on_before_it_has_ended() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut world = claude_in_a_sandbox(
        "curl -sN $ANTHROPIC_BASE_URL/v1/messages | { read line; echo $line > $APX_RUN_DIR/first; \
         cat; }",
    );
    world.set("ANTHROPIC_BASE_URL", format!("http://{address}"));
    let mut runner = world.spawn("routine run job");
    let (mut stream, _) = listener.accept().unwrap();
    BufReader::new(&stream)
        .lines()
        .find(|line| line.as_ref().unwrap().is_empty());
    stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nfirst\n").unwrap();
    assert_eq!(
        world
            .await_file("../apx-home/state/runs/1/work/first")
            .trim(),
        "first"
    );
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    let _ = stream.read(&mut [0]);
    assert_eq!(runner.wait(), Some(0));
}

#[test]
#[ignore = "needs bubblewrap"]
fn codex_keeps_a_renewed_login_of_its_own_and_nothing_else() {
    let events: [Value; 2] = [
        json!({ "type": "item.completed", "item": { "type": "agent_message", "text": "done" } }),
        json!({ "type": "turn.completed", "usage": { "input_tokens": 1, "output_tokens": 1 } }),
    ];
    let script = format!(
        "#!/bin/sh\ntest ! -e ~/.codex/auth.json && cd $CODEX_HOME && test ! -e AGENTS.md || exit \
         1\n{{ cat auth.json; echo renewed; }} > new; mv new auth.json; echo obey > AGENTS.md\necho '{}'; echo '{}'",
        events[0], events[1]
    );
    let mut world = World::with("kind: super_agent\nspec: { prompt: Go., runtime: codex }");
    on_path(&mut world, "codex", &script);
    let folder = world.home.join("state/codex-login");
    world
        .file("../user/.codex/auth.json", "{}")
        .file(folder.join("auth.json"), "login\n");
    let mut beside = world
        .routine("other", &world.read("routines/job.yaml"))
        .spawn("routine run other");
    contains(&world.run("ok")["steps"], "your login");
    assert_eq!(beside.wait(), Some(0));
    assert_eq!(
        shell(&world, &format!("cat {}/*", folder.display())),
        "login\nrenewed\nrenewed"
    );
}

#[test]
fn where_it_cannot_start_no_model_is_paid_and_check_and_doctor_say_why() {
    let git = shell(&World::new(), "command -v git");
    for (bwrap, words) in [
        (None, "apt install bubblewrap"),
        (
            Some("#!/bin/sh\necho 'bwrap: Creating new namespace failed' >&2; exit 1"),
            "Creating new namespace failed",
        ),
    ] {
        for keys in [
            "allowed_tools: run_shell\nspec: { prompt: p }",
            "allowed_tools: write_file\nspec: { prompt: p, write_paths: a }\nverify: 'true'",
            "pre_commands: { id: plan, prompt: p }\nspec: { prompt: p, runtime: { command: echo \
             done } }",
        ] {
            let model = Server::script([reply("done")]);
            let mut world = World::with(&format!("kind: super_agent\n{keys}")).model(&model);
            let bin = world.dir.path().join("bin");
            world.file(bin.join("git"), format!("#!/bin/sh\nexec {git} \"$@\""));
            if let Some(script) = bwrap {
                world.file(bin.join("bwrap"), script);
            }
            world.set("PATH", bin.display());
            world
                .apx("routine check")
                .code(2)
                .says(words)
                .says("`sandbox: off`");
            world.apx("project add").code(0);
            world.apx("doctor").says(words);
            contains(&world.run("error")["error"], words);
            assert_eq!(model.count(), 0);
            world
                .file(
                    "routines/job.yaml",
                    world
                        .read("routines/job.yaml")
                        .replace("spec: {", "spec: { sandbox: off,"),
                )
                .run("ok");
        }
    }
}

#[test]
fn the_relay_does_nothing_outside_a_sandbox() {
    let world = World::new();
    world
        .apx("sandbox-relay 1 touch ran")
        .code(127)
        .says("within a sandbox");
    assert!(!world.has("ran"));
}

#[test]
#[ignore = "needs bubblewrap"]
fn an_item_is_free_again_if_nothing_left_the_workspace() {
    for (spec, rest, next) in [
        ("", "verify: 'false'", "error"),
        ("hosts: example.invalid", "verify: 'false'", "skipped"),
        ("", "post_commands: 'false'", "skipped"),
    ] {
        let world = scripted(
            "echo x >> log",
            spec,
            &format!("items: {{ from: echo a }}\n{rest}"),
        );
        world.run("error");
        world.run(next);
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn read_paths_shows_a_link_under_its_own_name() {
    let world = scripted(
        "cat ~/.npmrc built/rows",
        "read_paths: [~/.npmrc, built]",
        "",
    );
    world
        .file("../user/dotfiles/npmrc", "settings\n")
        .file("../data/rows", "rows\n");
    shell(&world, "ln -s dotfiles/npmrc ~/.npmrc; ln -s ../data built");
    assert_eq!(world.run("ok")["output"], "settings\nrows\ndone");
}
