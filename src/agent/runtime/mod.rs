//! Runs an external coding agent instead of the built-in loop. Its result, usage and activity are
//! read from its event stream.

mod account;
mod claude;
mod client;
mod codex;
mod events;
mod logs;

use super::AgentContext;
use crate::model::budget::Billing;
use crate::model::meter::{DEFAULT_OUTPUT, Meter, Spent};
use crate::model::{ChatRequest, MAX_RESPONSE, ModelAnswer, Price, Tokens, meter};
use crate::pipeline::{Cause, CauseKind};
use crate::routine::{AgentSpec, Routine, Runtime};
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::sys::clock;
use crate::sys::process::Child;
use crate::text::time::SECOND;
use crate::{model, text};
use account::{Account, LoginSource};
use client::{Prepared, Start};
use events::Events;

/// Why a coding agent has no account to use.
pub enum NoAccount {
    /// A run would certainly fail.
    Refused(String),
    /// No account was found, but the client may have one that apx cannot see, such as a cloud role.
    NoneFound(String),
}

pub fn missing_account(
    agent: &AgentSpec,
    routine: &Routine,
    settings: &Settings,
    home: &Home,
) -> Option<NoAccount> {
    let runtime = agent.runtime.as_ref()?;
    let account = Account::of(runtime, agent.sandbox, routine, &settings.secrets, home)?;
    let provider = match runtime {
        Runtime::Codex => codex::provider_in_settings(&account, &settings.secrets),
        _ => claude::provider_in_settings(&account),
    };
    let words = format!("{}: {}", label(runtime, None), account.how_to_log_in(home));
    match (provider, account.source) {
        (Err(why), _) if agent.sandbox => Some(NoAccount::Refused(why)),
        (Ok(None), LoginSource::LoginOutOfReach) => Some(NoAccount::Refused(words)),
        (Ok(None), LoginSource::NoneFound) => Some(NoAccount::NoneFound(words)),
        _ => None,
    }
}

fn label(runtime: &Runtime, model: Option<&str>) -> String {
    let name = if matches!(runtime, Runtime::ClaudeCode) {
        "claude-code"
    } else {
        runtime.program().unwrap_or("command")
    };
    model.map_or(name.into(), |model| format!("{name}:{model}"))
}

/// Looks up a runtime's price by its label. A dollar budget (`in_dollars`) requires one, except for
/// Claude Code, which reports its own cost.
pub fn price(
    runtime: &Runtime,
    model: Option<&str>,
    settings: &Settings,
    in_dollars: bool,
) -> Result<Option<Price>, String> {
    let label = label(runtime, model);
    let listed = || match (runtime, model) {
        (Runtime::Codex, Some(model)) => Price::listed(&format!("openai:{model}")),
        (Runtime::Codex, None) => Price::listed(model::prices::CODEX_DEFAULT),
        _ => None,
    };
    match Price::of(&label, &settings.config).or_else(listed) {
        None if in_dollars && !matches!(runtime, Runtime::ClaudeCode) => {
            Err(model::no_price(&label))
        }
        price => Ok(price),
    }
}

pub async fn run(
    context: &AgentContext<'_>,
    meter: &Meter,
    runtime: &Runtime,
    model: Option<&str>,
    routine: &Routine,
    request: &ChatRequest,
    notes: &mut Vec<String>,
) -> Result<ModelAnswer, Cause> {
    let label = label(runtime, model);
    let prompt = model::as_one_text(request);
    let price = price(
        runtime,
        model,
        context.settings,
        meter.account.has_dollars(),
    )?;
    let input = meter::estimate(prompt.len());
    let account = Account::of(
        runtime,
        context.spec.sandbox,
        routine,
        &context.settings.secrets,
        context.home,
    );
    let billing = billing(account.as_ref(), runtime);
    if context.spec.is_confined() {
        context.begin_confined_work().await?;
    }
    let mut reservation = meter
        .reserve(Tokens::new(input, DEFAULT_OUTPUT), price, billing)
        .await?;
    let prepared = prepare(
        context,
        runtime,
        model,
        routine,
        account.as_ref(),
        reservation.left.dollars,
    );
    let started = prepared.and_then(|prepared| {
        if account.is_some() {
            notes.push(prepared.account_note);
        }
        let child = spawn(context, prepared.command, &prompt)?;
        Ok((child, Events::new(prepared.logs)))
    });
    let (mut child, mut events) = match started {
        Ok(started) => started,
        Err(cause) => {
            meter.finalize(reservation, Spent::Nothing).await;
            return Err(cause.after(&format!("{label} could not start: ")));
        }
    };
    let output = context.scope.scratch_sink();
    let stream = child.stdout.take_if(|_| runtime.program().is_some());
    let mut exited = std::pin::pin!(child.wait(&output));
    let (exit, read) = {
        let mut reading =
            std::pin::pin!(events.read(context, runtime, stream, meter, &mut reservation));
        tokio::select! {
            read = &mut reading => (if read.is_ok() { Some(exited.await) } else { None }, read),
            // A background process of the agent may keep the stream open.
            exit = &mut exited => {
                (Some(exit), clock::timeout(SECOND * 2, reading).await.unwrap_or(Ok(())))
            }
        }
    };
    let (printed, length) = output.take(MAX_RESPONSE);
    let spent = spending(&events, runtime, input, &printed);
    meter.finalize(reservation, spent).await;
    note_denied_tools(&events, notes);
    if let Some(sandbox) = context.sandbox {
        sandbox.note_denials(&printed);
    }
    read?;
    let failure = exit.and_then(|exit| exit.failure(&context.scope.log));
    let answer = events.answer(context);
    let reply = match (events.ended, failure) {
        (Some(Err(cause)), _) => Err(format!(
            "failed: {}",
            text::excerpt(&context.mask.text(&cause), 300)
        )),
        (_, Some(failure)) => Err(failure),
        _ if length > MAX_RESPONSE as u64 => Err(format!(
            "printed more than {}",
            text::size(MAX_RESPONSE as u64)
        )),
        (None, _) if runtime.program().is_some() => {
            Err("ended without saying that it had finished".into())
        }
        _ => output
            .taint()
            .map_or(Ok(answer.unwrap_or(printed)), |taint| {
                Err(format!("answered, but {taint}"))
            }),
    };
    match (reply, account) {
        (Ok(text), _) => Ok(ModelAnswer { text, model: label }),
        (Err(cause), Some(account))
            if account.source == LoginSource::NoneFound && context.spec.sandbox =>
        {
            Err(format!("{label} {cause}; {}", account.how_to_log_in(context.home)).into())
        }
        (Err(cause), _) => Err(format!("{label} {cause}").into()),
    }
}

fn prepare(
    context: &AgentContext,
    runtime: &Runtime,
    model: Option<&str>,
    routine: &Routine,
    account: Option<&Account>,
    dollars: Option<f64>,
) -> Result<Prepared, Cause> {
    let start = |account| Start {
        context,
        routine,
        account,
        model,
    };
    match (runtime, account) {
        (Runtime::Command(line), _) => prepare_command(context, line, routine),
        (Runtime::Codex, Some(account)) => codex::prepare(&start(account)),
        (Runtime::ClaudeCode, Some(account)) => claude::prepare(&start(account), dollars),
        (_, None) => Err("it has no account".into()),
    }
}

fn prepare_command(
    context: &AgentContext,
    line: &str,
    routine: &Routine,
) -> Result<Prepared, Cause> {
    let mut launch = context.launch.clone();
    let secrets = &context.settings.secrets;
    let for_the_network = client::network_variables()
        .filter_map(|name| Some((name.to_owned(), secrets.get(name)?.into())));
    launch.env.splice(0..0, for_the_network);
    for name in &routine.secrets {
        launch.set(name, secrets.require(name)?);
    }
    Ok(Prepared {
        command: launch.shell(line)?,
        logs: Default::default(),
        account_note: String::new(),
    })
}

fn spawn(
    context: &AgentContext,
    command: std::process::Command,
    prompt: &str,
) -> Result<Child, Cause> {
    let command = context.confine(command)?;
    let stdin = context.scope.input(prompt.as_bytes())?;
    let child = context.scope.spawn(command, stdin, &context.scope.log);
    child.map_err(|why| Cause::new(CauseKind::Blocked, why))
}

/// Returns what the call cost, as far as the client reported it. `input` is the estimated number of
/// tokens in the prompt.
fn spending(events: &Events, runtime: &Runtime, input: i64, printed: &str) -> Spent {
    match (events.has_total(), events.so_far()) {
        (true, Some(tokens)) => Spent::Reported(tokens, events.dollars),
        (false, Some(tokens)) => Spent::AtLeast(tokens),
        (_, None) if runtime.program().is_none() => {
            Spent::Guessed(Tokens::new(input, meter::estimate(printed.len())))
        }
        (_, None) => Spent::Unknown,
    }
}

fn billing(account: Option<&Account>, runtime: &Runtime) -> Billing {
    match (account.map(|account| account.source), runtime) {
        (Some(LoginSource::Login), _) => Billing::Subscription,
        (_, Runtime::ClaudeCode) => Billing::Reported,
        _ => Billing::ByPrice,
    }
}

fn note_denied_tools(events: &Events, notes: &mut Vec<String>) {
    if !events.denied.is_empty() {
        let tools = Vec::from_iter(events.denied.iter().cloned()).join(", ");
        notes.push(format!(
            "warning: Claude Code's settings denied its model the use of {tools}"
        ));
    }
}
