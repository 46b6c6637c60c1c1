use super::{Code, Context};
use crate::check::doctor;
use crate::check::doctor::Level;
use crate::error::Result;
use crate::sys::term::{Tint, say};
use crate::text;

pub async fn run(context: &Context) -> Result<Code> {
    let findings = doctor::examine(&context.home, context.narrowed().await?.as_deref());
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
