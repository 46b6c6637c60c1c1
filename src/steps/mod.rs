//! One executor for each kind of step. Each takes an owned request, and returns what it observed.
//!
//! No executor knows the run's state or judges its own result: `pipeline::classify` does that.

pub mod changes;
pub mod command;
pub mod dry;
pub mod links;
pub mod model;
pub mod model_step;
pub mod outputs;
pub mod placeholders;
pub mod question;
pub mod schema;
pub mod send;
pub mod workspace;

use crate::agent::recorder::StepRecorder;
use crate::agent::sandbox::{Limits, Sandbox};
use crate::model::answer::SKIP_MARKERS;
use crate::pipeline::{Cause, CauseKind, Halt, Observation, RawResult};
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::sys::process::Launch;
use crate::sys::process::{GRACE, ProcessScope};
use crate::sys::{clock, files};
use crate::text::mask::Mask;
use crate::text::time::{MILLISECOND, SECOND};
use jiff::SignedDuration;
use placeholders::Template;
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use tokio::time::Instant;

/// Extra time after the deadline for a step that may already have ended to report its result.
const OVERTIME: SignedDuration = SignedDuration::from_secs(2);

pub struct StepRequest {
    pub context: StepContext,
    pub executor: Executor,
}

/// What every kind of step is given.
pub struct StepContext {
    pub recorder: StepRecorder,
    /// The run's own folder.
    pub folder: PathBuf,
    pub settings: Rc<Settings>,
    pub mask: Rc<Mask>,
    pub timeout: SignedDuration,
    pub home: Home,
    /// The sandbox's limits, if the step runs an agent's commands or its code.
    pub sandbox: Option<Limits>,
    pub workspace: Option<workspace::Preparation>,
    pub dry: Option<dry::DryRunStep>,
    /// The running binary.
    pub apx: PathBuf,
    pub shows_output: bool,

    /// Tells the host why the step has not started.
    pub say_waiting: Box<dyn Fn(&str)>,
}

pub enum Executor {
    Command(command::ShellRequest),
    Text(Template),
    Model(Box<model::ModelRequest>),
    ModelStep(Box<model_step::ModelStepRequest>),
    Send(send::SendRequest),
    Schema(schema::SchemaRequest),
    Links(links::LinksRequest),
    Question(Box<question::QuestionRequest>),
    Workspace(Box<workspace::WorkspaceRequest>),
    Apply(Box<workspace::Application>),
    /// The output that a dry run uses in place of running a command.
    StandIn {
        output: String,
        code: i32,
    },
    /// The runner already knows that the step cannot start.
    Refused(RawResult),
}

/// A step in progress, as its executor sees it.
struct RunningStep {
    context: StepContext,
    scope: ProcessScope,
    deadline: Instant,
    /// The sandbox, which is opened when it is first needed.
    sandbox: OnceCell<Box<Sandbox>>,
    /// The paths that an agent's file tools have written. They are kept here to survive a time-out.
    written: RefCell<BTreeSet<PathBuf>>,
}

/// What an executor learns as it works. It is kept outside the future, to survive a time-out.
#[derive(Default)]
struct StepNotes {
    model: Option<String>,
    /// The files in a diff, and the commit that it starts from.
    changed: Vec<String>,
    commit: Option<String>,
    notes: Vec<String>,
}

/// Does the step, unless its time runs out or `halted` resolves first.
pub async fn execute(request: StepRequest, halted: impl Future<Output = Halt>) -> Observation {
    let StepRequest {
        mut context,
        mut executor,
    } = request;
    let mut notes = Vec::new();
    if let Some(preparation) = context.workspace.take() {
        match crate::sys::task::off_thread(move || preparation.carry_out()).await {
            Ok(note) => notes.extend(note),
            Err(error) => {
                executor = Executor::Refused(RawResult::Failed(
                    Cause::from(error).after("could not start: "),
                ))
            }
        }
    }
    let mut step = RunningStep {
        scope: ProcessScope::new(
            context.folder.clone(),
            context.recorder.attempt(),
            context.mask.clone(),
        ),
        deadline: Instant::now(),
        sandbox: OnceCell::new(),
        written: RefCell::default(),
        context,
    };
    if step.context.shows_output {
        step.scope.output.echo();
        step.scope.log.echo();
    }
    let (seen, findings) = step.attend(&executor, halted).await;
    let mask = step.context.mask.clone();
    let sandbox = step.sandbox.take();
    if let Some(sandbox) = &sandbox
        && !matches!(seen, RawResult::Done)
    {
        step.stop_sandbox(sandbox).await;
    }
    let left_processes = !executor.end_processes(&step.scope, &seen).await;
    let last_words = step.scope.log.last_lines();
    let mut observed = step.observe(seen, findings).await;
    observed.left_processes = left_processes;
    observed.notes.extend(notes);
    if let Some(sandbox) = sandbox {
        let printed = [&observed.output, &observed.log].into_iter().flatten();
        for bytes in printed.filter_map(|blob| blob.inline.as_ref()) {
            sandbox.note_denials(&String::from_utf8_lossy(bytes));
        }
        sandbox.note_denials(&last_words.unwrap_or_default());
        let notes = Box::pin(sandbox.close()).await;
        let notes: Vec<String> = notes.iter().map(|note| mask.text(note)).collect();
        if let Some(first) = notes.first() {
            observed.seen.add_hint(first);
        }
        observed.notes.extend(notes);
    }
    observed
}

impl Executor {
    async fn perform(
        &self,
        step: &RunningStep,
        findings: &mut StepNotes,
    ) -> Result<RawResult, Cause> {
        files::private_dir(&step.context.folder.join("work")).map_err(command::could_not_start)?;
        match self {
            Self::Command(request) => request.perform(step, findings).await,
            Self::Text(template) => {
                step.scope.output.write(template.fill().await?.as_bytes());
                Ok(RawResult::Done)
            }
            // Box these large futures, so that a shell step's future stays small.
            Self::Model(request) => Box::pin(request.perform(step, findings)).await,
            Self::ModelStep(request) => Box::pin(request.perform(step, findings)).await,
            Self::Send(request) => Box::pin(request.perform(step)).await,
            Self::Question(request) => Box::pin(request.perform(step)).await,
            Self::Workspace(request) => Box::pin(request.perform(step, findings)).await,
            Self::Apply(request) => Box::pin(request.perform(step, findings)).await,
            Self::Schema(request) => request.perform(step).await,
            Self::Links(request) => request.perform(step).await,
            Self::StandIn { output, code } => {
                step.scope.output.write(output.as_bytes());
                findings.notes.push("a given output stood in for it".into());
                // In a test, later steps must treat the command as one that ran.
                if step.is_a_test() {
                    Ok(RawResult::Exited {
                        code: *code,
                        said: None,
                    })
                } else {
                    Ok(RawResult::Previewed)
                }
            }
            Self::Refused(seen) => Ok(seen.clone()),
        }
    }

    /// Ends the step's processes where needed. Returns false if any are left that count as orphans.
    async fn end_processes(&self, scope: &ProcessScope, seen: &RawResult) -> bool {
        match self {
            _ if seen.is_cut_short() => scope.end(GRACE).await,
            // A command that ended by itself may leave a background child.
            Self::Command(request) => !request.awaits_children || scope.is_over(),
            // No process that a model started may outlive its step.
            _ => scope.end(SECOND * 2).await,
        }
    }
}

impl RunningStep {
    /// Runs the executor until it ends, times out or is halted. A step that cannot start for lack
    /// of disk space, file descriptors or processes waits, and then gets its full time-out.
    async fn attend(
        &mut self,
        executor: &Executor,
        halted: impl Future<Output = Halt>,
    ) -> (RawResult, StepNotes) {
        let mut halted = std::pin::pin!(halted);
        let mut has_said = false;
        loop {
            self.deadline = Instant::now() + clock::std(self.context.timeout);
            let mut findings = StepNotes::default();
            let seen = tokio::select! {
                biased;
                result = executor.perform(self, &mut findings) => {
                    result.unwrap_or_else(RawResult::Failed)
                }
                halt = &mut halted => return (RawResult::Halted(halt), findings),
                () = self.time_is_up() => RawResult::TimedOut { limit: self.context.timeout },
            };
            let RawResult::Failed(Cause {
                kind: CauseKind::Shortage,
                text,
            }) = &seen
            else {
                // On a full disk, wait for space, so that output that may have been paid for is not
                // lost.
                if seen == RawResult::Done {
                    tokio::select! {
                        () = self.scope.output.await_room() => {}
                        _ = &mut halted => {}
                    }
                }
                return (seen, findings);
            };
            if !std::mem::replace(&mut has_said, true) {
                (self.context.say_waiting)(text);
            }
            tokio::select! {
                () = clock::sleep(SECOND) => {}
                halt = &mut halted => return (RawResult::HaltedBeforeStart(halt), findings),
            }
        }
    }

    /// Resolves at the step's deadline. The step may have ended in time while this process was
    /// suspended or busy, so in that case it gets `OVERTIME` to report its result.
    async fn time_is_up(&self) {
        tokio::time::sleep_until(self.deadline).await;
        let woke_late = clock::signed(self.deadline.elapsed()) > MILLISECOND * 50;
        if woke_late || self.scope.has_exited() {
            clock::sleep(OVERTIME).await;
        }
    }

    /// Returns the step's sandbox, if it has one, opening it on first use. `launch` is how its
    /// commands start.
    async fn sandbox(&self, launch: &Launch) -> crate::error::Result<Option<&Sandbox>> {
        if let (Some(limits), None) = (&self.context.sandbox, self.sandbox.get()) {
            let opened = Box::pin(Sandbox::open(limits.clone(), launch)).await?;
            return Ok(Some(self.sandbox.get_or_init(|| Box::new(opened))));
        }
        Ok(self.sandbox.get().map(|sandbox| &**sandbox))
    }

    /// Asks the sandboxed processes to stop, and waits for the grace period. A signal to bubblewrap
    /// itself would kill them all at once.
    async fn stop_sandbox(&self, sandbox: &Sandbox) {
        let has_ended = async {
            while self.scope.is_last_running() {
                clock::sleep(MILLISECOND * 10).await;
            }
        };
        if sandbox.ask_to_stop() {
            clock::timeout(GRACE, has_ended).await;
        }
    }

    fn is_previewed(&self) -> bool {
        self.context.dry.as_ref().is_some_and(|dry| dry.is_preview)
    }

    fn is_a_test(&self) -> bool {
        self.context.dry.as_ref().is_some_and(|dry| dry.is_a_test)
    }

    fn preview(&self, preview: dry::Preview) {
        if let Some(dry) = &self.context.dry {
            let _ = dry.previews.send(preview);
        }
    }

    /// Fails if `text` holds a secret. `what` names the text in the error, as in "the reply".
    fn refuse_secrets(&self, text: &str, what: &str) -> Result<(), Cause> {
        match self.context.mask.found_in(text) {
            Some(name) => Err(crate::text::mask::not_delivered(what, name).into()),
            None => Ok(()),
        }
    }

    async fn observe(self, mut seen: RawResult, mut findings: StepNotes) -> Observation {
        let ProcessScope { output, log, .. } = &self.scope;
        let written = self.written.take();
        findings.changed.extend(
            written
                .iter()
                .map(|path| self.context.mask.text(&path.to_string_lossy())),
        );
        let printed = output.close().await;
        let logged = log.close().await;
        let masked = |name| {
            format!(
                "its output held the value of {name}, which the record and prompts have as \
                 [secret:{name}]"
            )
        };
        findings.notes.extend(output.masked_secret().map(masked));
        let went_well = matches!(
            seen,
            RawResult::Done | RawResult::Previewed | RawResult::Exited { code: 0, .. }
        );
        if went_well && let Some(fault) = output.fault().or(log.fault()) {
            seen = RawResult::OutputLost(fault);
        }
        if let RawResult::Failed(Cause { text, .. }) | RawResult::AnswerLost(text) = &mut seen {
            *text = self.context.mask.text(text);
        }
        Observation {
            asks_to_skip: printed.inline.as_deref().is_some_and(is_skip_marker),
            saw_changes: self.context.folder.join(changes::FILE).exists(),
            stopped_early: log.explanation().is_some_and(|why| why.is_early),
            output: Some(printed),
            log: Some(logged),
            model: findings.model,
            changed: findings.changed,
            commit: findings.commit,
            notes: findings.notes,

            ..Observation::new(seen)
        }
    }
}

/// Whether the whole output is a skip marker. A marker within gathered text must not skip a run.
fn is_skip_marker(printed: &[u8]) -> bool {
    let printed = String::from_utf8_lossy(printed);
    SKIP_MARKERS.contains(&printed.trim_start_matches('\u{feff}').trim())
}
