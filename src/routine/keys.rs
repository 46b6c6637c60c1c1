//! Every key of a routine file. The parser, the schema and the suggestions all read these tables.

use super::{Effort, Kind, Overlap, SkipOn, When};
use crate::text::yaml::Key;
use crate::text::yaml::Shape::{self, *};

const TRILLION: u64 = 1_000_000_000_000;
const TEXTS: Shape = List(&Text);
const COMMAND_SHAPE: Shape = Named("command", &MapOrShort(COMMAND, "string"));
const COMMANDS: Shape = List(&COMMAND_SHAPE);

const STEPS: Shape = List(&AnyOf(&[
    COMMAND_SHAPE,
    Named("model_step", &Map(&[MODEL_STEP])),
]));

pub const ROUTINE: &[Key] = &[
    Key::new("description", Text),
    Key::new("kind", Word(Kind::WORDS)).required("shell"),
    Key::new("schedule", Text)
        .required("every:1h")
        .about("every:5m, once:2027-01-31T09:00, manual, or cron"),
    Key::new("timezone", Text).about("An IANA name, such as Europe/Madrid"),
    Key::new("enabled", Flag).default("true"),
    Key::new("hosts", TEXTS).about("The machines that may schedule it"),
    Key::new("runs_on", Text).about("any, or a label: one machine of a cluster runs each slot"),
    Key::new("catch_up", AnyOf(&[Word(&["always", "never"]), Duration]))
        .about("By default as always, unless the next slot is near"),
    Key::new("overlap", Word(Overlap::WORDS)).default("skip"),
    Key::new("jitter", Duration).default("0s"),
    Key::new("triggers", List(&Named("trigger", &Choice(TRIGGER)))),
    Key::new("env", MapOf(&Scalar)),
    Key::new("secrets", TEXTS).about("Names in secrets.env"),
    Key::new("cwd", Text),
    Key::new("shell", Text).about("By default bash, which stops at a command or a pipe that fails"),
    Key::new("timeout", Duration)
        .default("10m")
        .about("For each step; without it, a shell handler has 24h"),
    Key::new("items", Map(&[ITEMS])).about("Works only on what is new, each item once"),
    Key::new("for_each", List(&AnyOf(&[Scalar, MapOf(&Anything)])))
        .about("A run for each of these values"),
    Key::new("pre_commands", STEPS).about("Gather. They must be safe to repeat."),
    Key::new("skip_prompt_on", Word(SkipOn::WORDS)).default("signal"),
    Key::new(
        "spec",
        Map(&[
            HEARTBEAT, SHELL, TELEGRAM, MODEL, EXEC_AGENT, AGENT_LOOP, AGENT,
        ]),
    ),
    Key::new("allowed_tools", TEXTS),
    Key::new("permission_mode", Word(&["total", "automatico", "permiso"])),
    Key::new("budget", Map(&[DAILY_BUDGET, RUN_BUDGET])),
    Key::new("verify", STEPS).about("Check the draft"),
    Key::new("approval", MapOrShort(APPROVAL, "boolean")),
    Key::new("post_commands", COMMANDS).about("Deliver"),
    ON_FAILURE,
    ON_RECOVERY,
    Key::new("expect_ok_within", Duration).about("Alerts when no run has gone well for this long"),
    PING,
    Key::new("pause_after", Whole(1, 1_000_000)),
];

// These three keys are also used in config.yaml.
pub const ON_FAILURE: Key = Key::new("on_failure", COMMANDS);
pub const ON_RECOVERY: Key = Key::new("on_recovery", COMMANDS);
pub const PING: Key =
    Key::new("ping", Text).about("A monitor's address, or the secret that holds it");

pub const COMMAND: &[Key] = &[
    Key::new("run", Text).required("./script.sh"),
    Key::new("id", Text),
    Key::new("when", Word(When::WORDS)),
    Key::new("timeout", Duration),
    Key::new("delay", Duration).default("0s"),
    Key::new("between", Text)
        .about("Holds a post command until this time of day, such as 08:00-22:00"),
    Key::new("retries", Whole(0, 100))
        .default("0")
        .about("Your word that repeating it is safe"),
    Key::new("secrets", TEXTS),
    Key::new("confirm", Text).about("Exits 0 if the effect happened, 100 if it did not"),
];

pub const MODEL_STEP: &[Key] = &[
    Key::new("prompt", Text).required("Is this true?"),
    Key::new("id", Text),
    Key::new("model", Text).about("provider:name"),
    Key::new("system", Text),
    Key::new("timeout", Duration),
];

pub const ITEMS: &[Key] = &[
    Key::new("from", COMMAND_SHAPE)
        .required("apx feed https://example.org/feed.xml")
        .about("Prints one item a line"),
    Key::new("key", Text).about("A field of each JSON item"),
    Key::new("run", Word(super::ItemGrouping::WORDS)).default("together"),
    Key::new("limit", Whole(1, 100_000))
        .default("100")
        .about("The rest wait for the next run"),
    Key::new("first_run", Word(super::FirstRun::WORDS)).default("run"),
    Key::new("when_empty", Word(super::WhenEmpty::WORDS))
        .default("skip")
        .about("With run, the routine also runs when no item is new"),
];

pub const FILE: &[Key] = &[
    Key::new("glob", Text).required("\"inbox/*.md\""),
    Key::new("ignore", TEXTS),
    Key::new("each", Flag).default("false"),
    Key::new("settle", Duration).default("0s"),
];

pub const APPROVAL: &[Key] = &[
    Key::new("expires", Duration).default("24h"),
    Key::new("via", Text)
        .about("The channel that asks, or none. By default, the one under `alerts`"),
    Key::new("show", COMMAND_SHAPE).about("Turns the draft into what the person reads"),
    Key::new("notify", COMMANDS),
];

pub const DAILY_BUDGET: &[Key] = &[
    Key::new("daily_tokens", Whole(0, TRILLION)),
    Key::new("daily_usd", Amount),
];

pub const RUN_BUDGET: &[Key] = &[
    Key::new("run_tokens", Whole(0, TRILLION)),
    Key::new("run_usd", Amount),
];

pub const TRIGGER: &[Key] = &[
    Key::new("webhook", Map(&[WEBHOOK])),
    Key::new("file", MapOrShort(FILE, "string")),
    Key::new("after", Text),
    Key::new("telegram", Text),
];

pub const WEBHOOK: &[Key] = &[Key::new("secret", Text).required("NAME")];

/// The keys of `spec` for each kind.
pub fn of_spec(kind: Kind) -> &'static [&'static [Key]] {
    match kind {
        Kind::Heartbeat => &[HEARTBEAT],
        Kind::Shell => &[SHELL],
        Kind::Telegram => &[TELEGRAM],
        Kind::ExecAgent => &[MODEL, EXEC_AGENT],
        Kind::SuperAgent => &[MODEL, AGENT_LOOP, AGENT],
    }
}

const HEARTBEAT: &[Key] = &[Key::new("message", Text)
    .default("alive")
    .about("heartbeat")];

const SHELL: &[Key] = &[
    Key::new("command", Text)
        .required("./script.sh")
        .about("shell"),
    Key::new("cmd", Text).about("Another name for command"),
    Key::new("timeout_ms", Whole(1, TRILLION)),
];

const TELEGRAM: &[Key] = &[
    Key::new("text", Text)
        .required("Good morning")
        .about("telegram"),
    Key::new("channel", Text),
    Key::new("chat_id", Scalar),
];

pub const MODEL: &[Key] = &[
    Key::new("prompt", Text).required("\"Summarise this: {{pre_output}}\""),
    Key::new("prompt_file", Text),
    Key::new("system", Text),
    Key::new("agent", Text).about("Reads .apc/agents/NAME.md"),
    Key::new("model", Text).about("provider:name"),
    Key::new("fallback", TEXTS),
    Key::new("max_tokens", Whole(1, 100_000_000)),
    Key::new("temperature", Amount),
    Key::new("effort", Word(Effort::WORDS)).about("How much the model thinks"),
    Key::new("output_schema", AnyOf(&[Text, MapOf(&Anything)]))
        .about("A JSON Schema, or the file that holds one"),
    Key::new("check_links", Flag)
        .default("false")
        .about("Refuses a draft with an address that no source had"),
    Key::new("attachments", TEXTS).about("Pictures and PDFs for the model, as paths or globs"),
    Key::new("web_search", Flag)
        .default("false")
        .about("Lets the model use its provider's search"),
    Key::new("attempts", Whole(1, 20)).default("1"),
];

const EXEC_AGENT: &[Key] = &[Key::new("no_tools", Flag).about("Always true")];

/// The keys of the built-in loop, which a `runtime` replaces.
pub const AGENT_LOOP: &[Key] = &[
    Key::new("max_steps", Whole(1, 1000)).default("20"),
    Key::new("max_tool_calls", Whole(0, 10_000)).default("50"),
    Key::new("tools", List(&Named("tool", &Map(&[TOOL])))),
];

pub const WORKSPACE: &[Key] = &[
    Key::new("setup", COMMAND_SHAPE).about("Prepares each new checkout"),
    Key::new("apply", Flag)
        .default("false")
        .about("Applies the checked change to the project, where the post commands then run"),
];

const RUNTIME_SHAPE: Shape = AnyOf(&[Word(&["claude-code", "codex"]), Map(&[RUNTIME])]);

pub const STAGE: &[Key] = &[
    Key::new("id", Text).required("plan"),
    Key::new("prompt", Text).required("Plan the fix in PLAN.md."),
    Key::new("write_paths", TEXTS).about("[] reads only"),
    Key::new("model", Text),
    Key::new("runtime", RUNTIME_SHAPE),
    Key::new("output_schema", AnyOf(&[Text, MapOf(&Anything)])),
    Key::new("attempts", Whole(1, 20)),
    Key::new("verify", STEPS).about("Must pass before the next stage begins"),
];

const AGENT: &[Key] = &[
    Key::new("workspace", MapOrShort(WORKSPACE, "boolean"))
        .about("Gives each run a checkout of its own"),
    Key::new("stages", List(&Named("stage", &Map(&[STAGE])))).about("In place of prompt"),
    Key::new("write_paths", TEXTS),
    Key::new("read_paths", TEXTS)
        .about("What it may read beyond the project, or although git ignores it"),
    Key::new("protect", TEXTS),
    Key::new("hosts", TEXTS).about("What http_get and the sandbox may reach"),
    Key::new("sandbox", AnyOf(&[Word(&["on", "off"]), Flag])).default("on"),
    Key::new("runtime", RUNTIME_SHAPE),
];

pub const RUNTIME: &[Key] = &[Key::new("command", Text).required("./agent.sh")];

pub const TOOL: &[Key] = &[
    Key::new("name", Text).required("search"),
    Key::new("description", Text),
    Key::new("parameters", MapOf(&Anything)),
    Key::new("run", Text).required("./script.sh"),
    Key::new("max_calls", Whole(0, 10_000)),
    Key::new("writes", Flag).default("true"),
    Key::new("secrets", TEXTS),
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routine::Routine;
    use serde_json::{Value, json};

    /// A table, a valid routine that uses it, and the pointer to its map in that routine.
    struct Case {
        name: &'static str,
        keys: &'static [Key],
        routine: Value,
        place: &'static str,
    }

    macro_rules! case {
        ($table:ident, $routine:expr, $place:literal) => {
            Case {
                name: stringify!($table),
                keys: $table,
                routine: $routine,
                place: $place,
            }
        };
    }

    fn with_spec(kind: &str, spec: Value) -> Value {
        json!({ "kind": kind, "schedule": "manual", "spec": spec })
    }

    fn agent(key: &str, value: Value) -> Value {
        let mut routine = with_spec("super_agent", json!({ "prompt": "x" }));
        routine[key] = value;
        routine
    }

    fn cases() -> Vec<Case> {
        let spec = |spec| with_spec("super_agent", spec);
        let plain = || spec(json!({ "prompt": "x" }));
        let trigger = |trigger| agent("triggers", trigger);
        let tools = json!({ "prompt": "x", "tools": { "name": "x", "run": "x" } });
        let runtime = json!({ "prompt": "x", "runtime": { "command": "x" } });
        let stages = json!({ "stages": { "id": "a", "prompt": "x" } });
        vec![
            case!(ROUTINE, plain(), ""),
            case!(
                COMMAND,
                agent("post_commands", json!({ "run": "x" })),
                "/post_commands"
            ),
            case!(
                MODEL_STEP,
                agent("verify", json!({ "prompt": "x" })),
                "/verify"
            ),
            case!(ITEMS, agent("items", json!({ "from": "x" })), "/items"),
            case!(APPROVAL, agent("approval", json!({})), "/approval"),
            case!(DAILY_BUDGET, agent("budget", json!({})), "/budget"),
            case!(RUN_BUDGET, agent("budget", json!({})), "/budget"),
            case!(TRIGGER, trigger(json!({ "after": "x" })), "/triggers"),
            case!(
                FILE,
                trigger(json!({ "file": { "glob": "x" } })),
                "/triggers/file"
            ),
            case!(
                WEBHOOK,
                trigger(json!({ "webhook": { "secret": "X" } })),
                "/triggers/webhook"
            ),
            case!(HEARTBEAT, with_spec("heartbeat", json!({})), "/spec"),
            case!(
                SHELL,
                with_spec("shell", json!({ "command": "x" })),
                "/spec"
            ),
            case!(
                TELEGRAM,
                with_spec("telegram", json!({ "text": "x" })),
                "/spec"
            ),
            case!(
                EXEC_AGENT,
                with_spec("exec_agent", json!({ "prompt": "x" })),
                "/spec"
            ),
            case!(MODEL, plain(), "/spec"),
            case!(AGENT_LOOP, plain(), "/spec"),
            case!(AGENT, plain(), "/spec"),
            case!(
                WORKSPACE,
                spec(json!({ "prompt": "x", "workspace": {} })),
                "/spec/workspace"
            ),
            case!(STAGE, spec(stages), "/spec/stages"),
            case!(RUNTIME, spec(runtime), "/spec/runtime"),
            case!(TOOL, spec(tools), "/spec/tools"),
        ]
    }

    #[test]
    fn every_table_has_a_case() {
        let lines = include_str!("keys.rs").lines();
        let mut tables: Vec<&str> = lines
            .filter_map(|line| line.split_once(": &[Key] = &[")?.0.rsplit(' ').next())
            .filter(|name| name.starts_with(char::is_uppercase))
            .collect();
        let mut covered: Vec<&str> = cases().iter().map(|case| case.name).collect();
        tables.sort_unstable();
        covered.sort_unstable();
        assert_eq!(tables, covered);
    }

    /// A key that is in a table but that no parser reads would be silently ignored.
    #[test]
    fn every_key_in_a_table_is_read() {
        for Case {
            name,
            keys,
            routine,
            place,
        } in cases()
        {
            Routine::parse(&routine.to_string()).unwrap();
            for key in keys {
                let mut damaged = routine.clone();
                let map = damaged.pointer_mut(place).unwrap();
                if name == "TRIGGER" {
                    // A trigger has one key, so a second would be refused without being read.
                    *map = json!({});
                }
                map[key.name] = json!([[["fits no key"]]]);
                assert!(
                    Routine::parse(&damaged.to_string()).is_err(),
                    "`{}` of {name} takes any value, so nothing reads it",
                    key.name
                );
            }
        }
    }
}
