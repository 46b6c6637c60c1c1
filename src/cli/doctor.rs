//! `apx doctor`: prints the findings of `check::doctor`.

use super::{Code, Context};
use crate::check::doctor::{self, Level};
use crate::error::Result;
use crate::service::Service;
use crate::sys::term::{Tint, say};
use crate::text;

pub async fn run(context: &Context) -> Result<Code> {
    let home = &context.home;
    // The error can be ignored: `examine` reports unreadable settings or an unreadable store.
    let shared = context.shared_view().await.unwrap_or_default();
    let findings = doctor::examine(home, context.narrowed()?, &shared, |settings| {
        Service::facts(home, settings)
    });
    context.report(serde_json::json!(findings), || {
        for finding in &findings {
            let tint = match finding.level {
                Level::Ok => Tint::Good,
                Level::Warning => Tint::Warn,
                Level::Problem => Tint::Bad,
            };
            say!(
                "{} {}",
                tint.on(&format!("{:8}", finding.level)),
                text::printable(&format!("{}: {}", finding.subject, finding.message))
            );
        }
    })?;
    Ok(findings
        .iter()
        .any(|finding| finding.level == Level::Problem)
        .into())
}
