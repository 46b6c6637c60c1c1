//! A coding agent in place of the built-in loop. Its result, usage and activity are read from its
//! event stream.

pub mod account;
mod events;
mod sub_agents;

use super::AgentContext;
use crate::model::budget::{Billing, Left};
use crate::model::meter::{DEFAULT_OUTPUT, Meter, Spent};
use crate::model::{Answer, MAX_RESPONSE, Price, Request, Tokens, meter};
use crate::pipeline::Cause;
use crate::routine::{Routine, Runtime};
use crate::settings::Settings;
use crate::sys::clock;
use crate::sys::http::PROXY_VARIABLES;
use crate::text::time::SECOND;
use crate::{model, text};
use account::{Account, Source};
use events::Events;
use std::process::Command;

/// What a coding agent needs to trust its maker, beside the proxy's and its maker's own variables.
const CERTIFICATES: &[&str] = &["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"];

fn label(runtime: &Runtime, model: Option<&str>) -> String {
    let name = if matches!(runtime, Runtime::ClaudeCode) {
        "claude-code"
    } else {
        runtime.program().unwrap_or("command")
    };
    model.map_or(name.into(), |model| format!("{name}:{model}"))
}

/// Claude Code reports its cost. The others need a price under their label if there is a dollar
/// budget.
pub fn price(
    runtime: &Runtime,
    model: Option<&str>,
    settings: &Settings,
    in_dollars: bool,
) -> Result<Option<Price>, String> {
    let label = label(runtime, model);
    match Price::of(&label, &settings.config) {
        None if in_dollars && !matches!(runtime, Runtime::ClaudeCode) => {
            Err(model::no_price(&label))
        }
        price => Ok(price),
    }
}

pub fn denied_in_words<'a>(tools: impl Iterator<Item = &'a String>) -> String {
    let tools: Vec<&str> = tools.map(String::as_str).collect();
    let cure = match tools[..] {
        ["Bash"] => "`permission_mode: total` allows it",
        _ => "allow them in Claude Code's settings, or Bash with `permission_mode: total`",
    };
    format!(
        "Claude Code denied its model the use of {}; {cure}",
        tools.join(", ")
    )
}

pub async fn run(
    context: &AgentContext<'_>,
    meter: &Meter,
    runtime: &Runtime,
    model: Option<&str>,
    routine: &Routine,
    request: &Request,
    notes: &mut Vec<String>,
) -> Result<Answer, Cause> {
    let label = label(runtime, model);
    let prompt = model::as_one_text(request);
    let price = price(
        runtime,
        model,
        context.settings,
        meter.account.has_dollars(),
    )?;
    let input = meter::estimate(prompt.len());
    let account = Account::of(runtime, routine, &context.settings.secrets);
    let billing = match (account.as_ref().map(|account| account.source), runtime) {
        (Some(Source::Login), _) => Billing::Subscription,
        (_, Runtime::ClaudeCode) => Billing::Reported,
        _ => Billing::ByPrice,
    };
    let mut reservation = meter
        .reserve(Tokens::new(input, DEFAULT_OUTPUT), price, billing)
        .await?;
    let left = reservation.left;

    let start = || {
        let stdin = context
            .scope
            .input(prompt.as_bytes())
            .map_err(|error| error.to_string())?;
        context.scope.spawn(
            command(
                context,
                runtime,
                model,
                &routine.secrets,
                account.as_ref(),
                left,
            )?,
            stdin,
            &context.scope.log,
        )
    };
    let mut child = match start() {
        Ok(child) => child,
        Err(cause) => {
            meter.settle(reservation, Spent::Nothing).await;
            return Err(format!("{label} could not start: {cause}").into());
        }
    };
    let mut events = Events::new(
        account
            .as_ref()
            .map(|account| account.client_home.clone())
            .unwrap_or_default(),
    );
    let output = context.scope.scratch_sink();
    let stream = child.stdout.take_if(|_| runtime.program().is_some());
    let mut exited = std::pin::pin!(child.wait(&output));
    let (exit, read) = {
        let mut reading =
            std::pin::pin!(events.read(context, runtime, stream, meter, &mut reservation));
        tokio::select! {
            read = &mut reading => (if read.is_ok() { Some(exited.await) } else { None }, read),
            // Something that it left in the background may hold the stream open.
            exit = &mut exited => {
                (Some(exit), clock::timeout(SECOND * 2, reading).await.unwrap_or(Ok(())))
            }
        }
    };
    let (printed, length) = output.take(MAX_RESPONSE);
    let spent = match (events.total, events.so_far()) {
        (Some(tokens), _) => Spent::Seen(tokens, events.dollars),
        (None, Some(tokens)) => Spent::Guessed(tokens),
        (None, None) if runtime.program().is_none() => {
            Spent::Guessed(Tokens::new(input, meter::estimate(printed.len())))
        }
        (None, None) => Spent::Unknown,
    };
    meter.settle(reservation, spent).await;
    notes.extend(account.map(|account| match &events.key_source {
        Some(source) => format!(
            "{}; its own word for that is `{source}`",
            account.in_words()
        ),
        None => account.in_words(),
    }));
    if !events.denied.is_empty() {
        notes.push(format!(
            "warning: {}",
            denied_in_words(events.denied.iter())
        ));
    }
    read?;
    let failure = exit.and_then(|exit| exit.failure(&context.scope.log));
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
            .map_or(Ok(events.reply.unwrap_or(printed)), |taint| {
                Err(format!("answered, but {taint}"))
            }),
    };
    reply
        .map(|text| Answer {
            text,
            model: label.clone(),
        })
        .map_err(|cause| format!("{label} {cause}").into())
}

fn command(
    context: &AgentContext,
    runtime: &Runtime,
    model: Option<&str>,
    secrets: &[String],
    account: Option<&Account>,
    left: Left,
) -> Result<Command, String> {
    let mut launch = context.launch.clone();
    let (prefixes, arguments): (&[&str], &[&str]) = match runtime {
        Runtime::ClaudeCode => (
            &["ANTHROPIC_", "CLAUDE_"],
            &[
                "-p",
                "--output-format",
                "stream-json",
                "--verbose",
                "--include-partial-messages",
                "--permission-mode",
                "acceptEdits",
            ],
        ),
        Runtime::Codex => (
            &["OPENAI_", "CODEX_"],
            &[
                "exec",
                "--json",
                "--sandbox",
                "workspace-write",
                "--skip-git-repo-check",
            ],
        ),
        Runtime::Command(_) => (&[], &[]),
    };
    let known = std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .chain(context.settings.secrets.stored().keys().cloned());
    let is_its_own = |name: &String| {
        let is_the_key = account.is_some_and(|account| account.withholds(name));
        !is_the_key
            && (PROXY_VARIABLES.contains(&name.as_str())
                || CERTIFICATES.contains(&name.as_str())
                || prefixes.iter().any(|prefix| name.starts_with(prefix)))
    };
    launch.env.splice(
        0..0,
        known
            .filter(is_its_own)
            .filter_map(|name| Some((name.clone(), context.settings.secrets.get(&name)?.into()))),
    );
    for name in secrets {
        launch.set(name, context.settings.secrets.require(name)?);
    }
    if let Some(Account {
        keys,
        source: Source::Key(name),
        ..
    }) = account
    {
        let of_routine = launch
            .env
            .iter()
            .rfind(|(set, _)| set == name)
            .map(|(_, key)| key.clone());
        launch.set(
            keys[0],
            of_routine
                .or(context.settings.secrets.get(name).map(Into::into))
                .unwrap_or_default(),
        );
    }
    let mut command = match runtime {
        Runtime::Command(line) => return launch.shell(line),
        named => launch.program(named.program().unwrap_or_default())?,
    };
    command
        .args(arguments)
        .args(model.iter().flat_map(|model| ["--model", model]));
    if matches!(runtime, Runtime::Codex) {
        command.arg("-");
    } else {
        command.args(
            left.dollars
                .iter()
                .flat_map(|dollars| ["--max-budget-usd".into(), format!("{dollars:.6}")]),
        );
        command.args(
            context
                .spec
                .allows("run_shell")
                .then_some(["--allowedTools", "Bash"])
                .into_iter()
                .flatten(),
        );
    }
    Ok(command)
}
