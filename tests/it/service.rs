//! The service's files, `start` and `stop` with no manager, and `doctor`.

use crate::support::*;

fn with_secrets_in_the_shell() -> World {
    let mut world = World::with("secrets: BLOG_TOKEN");
    world.apx("project add").code(0);
    world
        .set("PATH", "/usr/bin:/bin:/opt/100% \"a\" & <b>/$bin")
        .set("OPENAI_API_KEY", "made-up-key")
        .set("BLOG_TOKEN", "made-up-too")
        .set("CODEX_HOME", "/srv/codex")
        .set("GROQ_BASE_URL", "http://127.0.0.1:1")
        .set("BLOG_BASE_URL", "http://127.0.0.1:1")
        .set("https_proxy", "http://me:made-up@127.0.0.1:1");
    world
}

#[test]
fn install_service_names_what_is_set_only_in_this_shell() {
    let world = with_secrets_in_the_shell();
    let unit = world.apx("daemon install-service --print --manager systemd");
    unit.code(0)
        .says("OPENAI_API_KEY is set only in this shell")
        .says("BLOG_TOKEN is set only in this shell");
    unit.says("https_proxy holds a password");
    unit.says("apx secret set GROQ_BASE_URL")
        .says("put it under that routine's `env`");
    assert!(
        !unit.stderr.contains("apx secret set BLOG_BASE_URL"),
        "a stored name reaches no command that omits it"
    );
}

#[test]
fn the_systemd_unit_keeps_the_path_and_holds_no_secret() {
    let world = with_secrets_in_the_shell();
    let unit = world.apx("daemon install-service --print --manager systemd");
    for line in [
        "Type=notify",
        "WatchdogSec=",
        "KillMode=mixed",
        "CODEX_HOME=/srv/codex",
        "TimeoutStopSec=50",
        r#"Environment="PATH=/usr/bin:/bin:/opt/100%% \"a\" & <b>/$bin""#,
    ] {
        contains(&unit.stdout, line);
    }
    assert!(!unit.stdout.contains("made-up") && !world.has("../user/.config"));
}

#[test]
fn the_launchd_agent_keeps_the_path_and_holds_no_secret() {
    let world = with_secrets_in_the_shell();
    let agent = world
        .apx("daemon install-service --print --manager launchd")
        .stdout;
    let parsed = plist::Value::from_reader_xml(agent.as_bytes())
        .unwrap()
        .into_dictionary()
        .unwrap();
    assert_eq!(
        parsed["ProgramArguments"].as_array().unwrap()[0].as_string(),
        Some(APX)
    );
    assert_eq!(
        parsed["EnvironmentVariables"].as_dictionary().unwrap()["PATH"].as_string(),
        Some("/usr/bin:/bin:/opt/100% \"a\" & <b>/$bin")
    );
    assert!(!agent.contains("made-up") && !world.has("../user/.config"));
}

/// Stops a daemon that `daemon start` has detached, even if the test fails.
struct Stopper<'a>(&'a World);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.apx("daemon stop");
    }
}

#[test]
fn start_restart_and_stop_work_without_a_service_manager() {
    let world = World::with("schedule: every:1s");
    let _stopper = Stopper(&world);
    world.apx("project add").code(0);
    let first = world.json("daemon start")["pid"].clone();
    assert_eq!(world.json("daemon start")["pid"], first);
    world.await_runs("job", "ok", 1);
    assert_ne!(
        world.apx("daemon restart --json").code(0).json()["pid"],
        first
    );
    world.apx("daemon stop").code(0).says("has stopped");
    world.apx("daemon logs").says("stopped");
    world.apx("daemon reload").code(1);
}

#[test]
fn start_fails_if_the_address_is_taken() {
    let world = World::new();
    let _stopper = Stopper(&world);
    let taken = Server::telegram();
    world
        .config(&format!(
            "listen: {}",
            taken.url.trim_start_matches("http://")
        ))
        .apx("daemon start")
        .code(1)
        .says("cannot listen on");
}

#[test]
#[cfg(target_os = "linux")]
fn doctor_says_how_to_register_a_project_and_install_the_service() {
    let world = World::with("");
    world
        .apx("doctor")
        .says("is not registered")
        .says("apx daemon install-service");
}

#[test]
#[cfg(target_os = "linux")]
fn doctor_sees_the_machine_as_the_service_does() {
    let mut world = World::with(
        "kind: exec_agent\nspec: { prompt: hi, model: 'groq:m' }\npre_commands: \
         my-tool\npost_commands: apx telegram send -",
    );
    world.apx("project add").code(0);
    world.file(
        "../user/.config/systemd/user/apx.service",
        world.apx("daemon install-service --print").stdout,
    );
    world
        .file("../bin/my-tool", "#!/bin/sh")
        .file("../bin/systemctl", "#!/bin/sh\nexit 3")
        .file("../bin/loginctl", "#!/bin/sh\necho no");
    world
        .set(
            "PATH",
            format!("{}/bin:/usr/bin:/bin", world.dir.path().display()),
        )
        .set("GROQ_API_KEY", "made-up-key");
    world
        .secrets(&format!("TELEGRAM_BOT_TOKEN={TOKEN}"))
        .apx("routine check")
        .code(0);
    let out = world
        .routine("broken", "kind: x")
        .sh("chmod 644 \"$APX_HOME/secrets.env\"; apx doctor");
    for fix in [
        "apx daemon start",
        "enable-linger",
        "chmod 600",
        "broken.yaml:1",
        "`my-tool` is not on PATH",
        "GROQ_API_KEY is not set",
        "no Telegram chat is set",
        "installed but not running",
    ] {
        out.code(1).says(fix);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn install_service_turns_lingering_on_and_fails_if_it_cannot() {
    for (enable, code) in [
        ("touch $HOME/lingers", 0),
        ("echo Access denied >&2; exit 1", 1),
    ] {
        let mut world = World::new();
        let systemctl = format!(
            "#!/bin/sh\ncase $2 in start) {APX} daemon run > /dev/null 2>&1 & echo $! > \
             $HOME/pid;; esac"
        );
        let loginctl = format!(
            "#!/bin/sh\ncase $1 in enable-linger) {enable};; *) test -e $HOME/lingers && echo yes \
             || echo no;; esac"
        );
        world
            .file("../bin/systemctl", systemctl)
            .file("../bin/loginctl", loginctl);
        world.set(
            "PATH",
            format!("{}/bin:/usr/bin:/bin", world.dir.path().display()),
        );
        let out = world.apx("daemon install-service");
        world.sh("kill $(cat $HOME/pid)").code(0);
        out.code(code).says(if code == 0 {
            "nobody will be told"
        } else {
            "sudo loginctl enable-linger"
        });
        assert_eq!(world.has("../user/lingers"), code == 0);
    }
}
