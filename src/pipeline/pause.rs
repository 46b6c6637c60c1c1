//! `apx pause` and `apx resume`.

use jiff::Timestamp;

/// What a person has said about one routine, one project or the whole machine.
#[derive(Clone, Debug, Default)]
pub struct PauseOrder {
    /// `None` is all.
    pub project: Option<String>,
    pub routine: Option<String>,
    pub paused_at: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub resumed_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Pause {
    #[default]
    Never,
    Over {
        since: Timestamp,
        at: Timestamp,
    },
    /// With no end, it lasts until a person resumes the routine.
    Active {
        since: Timestamp,
        until: Option<Timestamp>,
    },
}

impl PauseOrder {
    pub fn covers(&self, project: &str, routine: &str) -> bool {
        self.project.as_ref().is_none_or(|own| own == project)
            && self.routine.as_ref().is_none_or(|own| own == routine)
    }
}

impl Pause {
    /// A resume ends every earlier pause of what it names, so one routine can be resumed while all
    /// others stay paused.
    pub fn of(orders: &[PauseOrder], project: &str, routine: &str, now: Timestamp) -> Self {
        let own = || orders.iter().filter(|order| order.covers(project, routine));
        let of_order = |order: &PauseOrder| {
            let since = order.paused_at?;
            let resumed = own()
                .filter_map(|other| other.resumed_at)
                .filter(|at| *at >= since)
                .min();
            Some(match (resumed, order.until) {
                (None, until) if until.is_none_or(|until| until > now) => {
                    Self::Active { since, until }
                }
                (resumed, until) => Self::Over {
                    since,
                    at: resumed.into_iter().chain(until).min()?.min(now),
                },
            })
        };
        own()
            .filter_map(of_order)
            .max_by_key(|pause| pause.end())
            .unwrap_or_default()
    }

    pub fn is_active(self) -> bool {
        matches!(self, Self::Active { .. })
    }

    /// A slot before this is not excused by the pause. A restore leaves a pause of no length, which
    /// excuses all that came before it.
    pub fn start(self) -> Option<Timestamp> {
        match self {
            Self::Never => None,
            Self::Over { since, at } => (since < at).then_some(since),
            Self::Active { since, .. } => Some(since),
        }
    }

    /// Up to here, slots, deadlines and commands do not count.
    pub fn end(self) -> Option<Timestamp> {
        match self {
            Self::Never => None,
            Self::Over { at, .. } => Some(at),
            Self::Active { until, .. } => Some(until.unwrap_or(Timestamp::MAX)),
        }
    }
}
