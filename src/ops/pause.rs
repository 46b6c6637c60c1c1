//! Pausing and resuming. Neither touches `enabled`, nor what `pause_after` has done.

use crate::error::{Result, invalid};
use crate::pipeline::Pause;
use crate::settings::home::Home;
use crate::settings::project::Project;
use crate::settings::routine_files;
use crate::store::Tx;
use crate::store::{PauseScope, Reader, Store, presence};
use crate::sys::clock;
use jiff::Timestamp;

/// Returns one scope for each named routine. With no names the scope is the whole project, and with
/// no project it is the whole machine.
pub fn scopes(project: Option<&Project>, names: &[String]) -> Result<Vec<PauseScope>> {
    let all = PauseScope {
        project: project.map(|project| project.name.clone()),
        routine: None,
    };
    if names.is_empty() {
        return Ok(vec![all]);
    }
    let Some(project) = project else {
        return Ok(vec![all]);
    };
    let named = |name: &String| {
        routine_files::require(&project.routines(), name)?;
        Ok(PauseScope {
            routine: Some(name.clone()),
            ..all.clone()
        })
    };
    names.iter().map(named).collect()
}

pub async fn pause(
    home: &Home,
    store: &Store,
    scopes: Vec<PauseScope>,
    until: Option<Timestamp>,
) -> Result<()> {
    if until.is_some_and(|until| until <= clock::now()) {
        return Err(invalid!("that time has passed; give a later one"));
    }
    store
        .write(move |db| {
            scopes
                .iter()
                .try_for_each(|scope| db.save_pause(scope, clock::now(), until))
        })
        .await?;
    presence::nudge(home);
    Ok(())
}

/// Resumes the scopes, and returns those in which something was paused.
pub async fn resume(
    home: &Home,
    store: &Store,
    scopes: Vec<PauseScope>,
) -> Result<Vec<PauseScope>> {
    let resume_all = move |db: &Tx| {
        let mut resumed = Vec::new();
        for scope in scopes {
            if has_a_pause(db, &scope)? {
                db.save_resume(&scope, clock::now())?;
                resumed.push(scope);
            }
        }
        Ok(resumed)
    };
    let resumed = store.write(resume_all).await?;
    presence::nudge(home);
    Ok(resumed)
}

fn has_a_pause(db: &Reader, scope: &PauseScope) -> Result<bool> {
    let orders = db.pause_orders()?;
    let narrower = |own: &Option<String>, other: &Option<String>| {
        own.clone().or(other.clone()).unwrap_or_default()
    };
    Ok(orders.iter().any(|order| {
        let project = narrower(&scope.project, &order.project);
        let routine = narrower(&scope.routine, &order.routine);
        Pause::of(&orders, &project, &routine, clock::now()).is_active()
    }))
}
