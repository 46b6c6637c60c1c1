//! The one list of what needs a person. `status`, the board, the metrics and the daemon's ping all
//! use it.
//!
//! It combines the stored problems with those that no transaction can record, such as a dead
//! daemon.

mod machine;
mod projects;
mod runs;
mod shared;
mod stored;

use super::json_time;
use super::remote::SharedView;
use crate::error::Result;
use crate::pipeline::problem::wording::Owner;
use crate::pipeline::problem::{ProblemKind, Problems};
use crate::pipeline::{Run, RunId, Usage};
use crate::routine::Budget;
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::store::Reader;
use crate::store::presence::Presence;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use std::collections::{BTreeMap, HashMap};
use stored::Group;

/// A project's name and a routine's.
type Name = (String, String);

/// One line of the list, with its message and commands ready to show.
#[derive(Clone)]
pub struct Need {
    pub kind: ProblemKind,
    pub routine: Option<Name>,
    /// The latest run that the line is about, if this machine has its record.
    pub run: Option<RunId>,
    /// The names of all runs that the line is about, oldest first.
    pub runs: Vec<String>,
    /// The keys of the items that it is about.
    pub items: Vec<String>,
    /// How many problems the line stands for.
    pub count: usize,
    pub since: Option<Timestamp>,
    pub message: String,
    /// Alternative commands for dealing with it. One of them is enough.
    pub commands: Vec<String>,
}

impl Need {
    pub fn new(kind: ProblemKind, message: impl Into<String>, command: impl Into<String>) -> Self {
        Self {
            kind,
            routine: None,
            run: None,
            runs: Vec::new(),
            items: Vec::new(),
            count: 1,
            since: None,
            message: message.into(),
            commands: vec![command.into()],
        }
    }

    pub fn of(mut self, owner: Owner) -> Self {
        self.routine =
            (!owner.is_the_machine()).then(|| (owner.project.into(), owner.routine.into()));
        self
    }

    pub fn subject(&self) -> Option<String> {
        let (project, routine) = self.routine.as_ref()?;
        Some(match self.runs.last() {
            Some(run) => format!("{project}/{routine}, run {run}"),
            None => format!("{project}/{routine}"),
        })
    }

    pub fn json(&self) -> Value {
        let (project, routine) = self.routine.clone().unzip();
        json!({
            "kind": self.kind,
            "project": project,
            "routine": routine,
            "run": self.runs.last(),
            "runs": self.runs,
            "count": self.count,
            "since": json_time(self.since),
            "message": self.message,
            "commands": self.commands,
        })
    }
}

/// One line of the list, which `in_words` turns into a [`Need`]. Describing a stored problem reads
/// its run from the store, so that is done only for the lines that are shown.
pub struct Line(Content);

enum Content {
    Ready(Need),
    Stored(Group),
}

impl Line {
    pub fn kind(&self) -> ProblemKind {
        match &self.0 {
            Content::Ready(need) => need.kind,
            Content::Stored(group) => group.latest().kind,
        }
    }

    /// Returns the line's project and routine, or `None` for a problem of the machine itself.
    pub fn routine(&self) -> Option<(&str, &str)> {
        match &self.0 {
            Content::Ready(need) => need
                .routine
                .as_ref()
                .map(|(project, name)| (&**project, &**name)),
            Content::Stored(group) => {
                let owner = group.owner();
                (!owner.is_the_machine()).then_some((owner.project, owner.routine))
            }
        }
    }

    pub fn count(&self) -> usize {
        match &self.0 {
            Content::Ready(need) => need.count,
            Content::Stored(group) => group.count,
        }
    }

    pub fn in_words(&self, db: &Reader) -> Result<Need> {
        match &self.0 {
            Content::Ready(need) => Ok(need.clone()),
            Content::Stored(group) => group.in_words(db),
        }
    }
}

/// The lines of each routine that has any, most urgent first.
pub struct ByRoutine<'a>(HashMap<(&'a str, &'a str), Vec<&'a Line>>);

impl<'a> ByRoutine<'a> {
    pub fn new(lines: &'a [Line]) -> Self {
        let mut by_routine: HashMap<_, Vec<_>> = HashMap::new();
        for line in lines {
            if let Some(name) = line.routine() {
                by_routine.entry(name).or_default().push(line);
            }
        }
        Self(by_routine)
    }

    pub fn of(&self, project: &'a str, routine: &'a str) -> &[&'a Line] {
        self.0.get(&(project, routine)).map_or(&[], |lines| lines)
    }
}

pub fn count_problems(lines: &[Line]) -> usize {
    lines.iter().map(Line::count).sum()
}

pub fn in_words<'a>(db: &Reader, lines: impl IntoIterator<Item = &'a Line>) -> Result<Vec<Need>> {
    db.snapshot(|| lines.into_iter().map(|line| line.in_words(db)).collect())
}

/// Collects the list. `machine`, `projects`, `runs` and `shared` each add their part.
pub(super) struct NeedsBuilder<'a> {
    pub home: &'a Home,
    pub db: &'a Reader,
    pub settings: &'a Settings,
    pub daemon: Option<&'a Presence>,
    pub shared: &'a SharedView,
    pub now: Timestamp,
    pub zone: &'a TimeZone,
    pub problems: BTreeMap<Name, Problems>,
    pub needs: Vec<Need>,
}

pub(super) fn stored_problems(db: &Reader) -> Result<BTreeMap<Name, Problems>> {
    let mut by_routine: BTreeMap<Name, Problems> = BTreeMap::new();
    for stored in db.all_problems()? {
        let problems = by_routine
            .entry((stored.project, stored.routine))
            .or_default();
        problems.insert(stored.problem.subject.clone(), stored.problem);
    }
    Ok(by_routine)
}

impl NeedsBuilder<'_> {
    pub fn into_lines(self) -> Vec<Line> {
        let stored = self.problems.into_iter();
        let stored = stored.flat_map(|(name, problems)| Group::all(&name, problems));
        let ready = self.needs.into_iter().map(Content::Ready);
        let mut lines: Vec<Line> = ready.chain(stored.map(Content::Stored)).map(Line).collect();
        lines.sort_by_key(Line::kind);
        lines
    }

    fn add(&mut self, kind: ProblemKind, message: String, command: impl Into<String>) {
        self.needs.push(Need::new(kind, message, command));
    }

    /// Adds a line about one run, which suggests `apx run VERB ID`.
    fn add_about(&mut self, kind: ProblemKind, run: &Run, message: String, verb: &str) {
        self.needs.push(Need {
            routine: Some((run.project.clone(), run.subject().into())),
            run: Some(run.id),
            runs: vec![run.name()],
            ..Need::new(kind, message, format!("apx run {verb} {}", run.id))
        });
    }
}

fn is_spent(budget: Budget, usage: Usage) -> bool {
    let of_tokens = budget
        .daily_tokens
        .is_some_and(|limit| usage.charged_tokens >= limit as i64);
    let of_dollars = budget
        .daily_usd
        .is_some_and(|limit| usage.charged_usd >= limit);
    of_tokens || (of_dollars && usage.calls > 0)
}
