//! The connection to Temporal. It is made on first use, and no request waits for long.

use super::config::TemporalTarget;
use super::temporal::Engine;
use crate::cluster::protocol::{ClusterAnswer, ClusterMessage, RoutineName, SharedState};
use crate::error::{Result, failed};
use crate::settings::Settings;
use crate::settings::home::Home;
use crate::sys::clock;
use crate::text::mask::Mask;
use jiff::SignedDuration;
use std::cell::{Cell, RefCell};
use tokio::sync::Mutex;

/// This is long enough for Temporal to reassign a request that a frozen machine has taken.
const REQUEST_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);

pub struct Link {
    /// Where to connect, or the reason why this machine shares nothing.
    target: RefCell<Result<TemporalTarget, &'static str>>,
    mask: RefCell<Mask>,
    engine: Mutex<Option<(TemporalTarget, Engine)>>,
    /// How many runs wait for a permit while Temporal does not answer.
    pub(super) stalled_runs: Cell<usize>,
}

impl Link {
    pub fn new(home: &Home, settings: &Settings) -> Self {
        Self {
            target: RefCell::new(TemporalTarget::of(home, settings)),
            mask: RefCell::new(settings.mask.clone()),
            engine: Mutex::default(),
            stalled_runs: Cell::new(0),
        }
    }

    /// Makes later requests use these settings.
    pub fn follow(&self, home: &Home, settings: &Settings) {
        *self.target.borrow_mut() = TemporalTarget::of(home, settings);
        *self.mask.borrow_mut() = settings.mask.clone();
    }

    /// Drops the cached connection, so that the next request opens a new one.
    pub fn disconnect(&self) {
        if let Ok(mut kept) = self.engine.try_lock() {
            *kept = None;
        }
    }

    async fn connect(&self, target: &TemporalTarget) -> Result<Engine> {
        let kept = &mut *self.engine.lock().await;
        if let Some((_, engine)) = kept.as_ref().filter(|(known, _)| known == target) {
            return Ok(engine.clone());
        }
        let engine = Engine::connect(target).await?;
        *kept = Some((target.clone(), engine.clone()));
        Ok(engine)
    }

    pub(super) async fn request<T>(
        &self,
        limit: SignedDuration,
        ask: impl AsyncFnOnce(Engine) -> Result<T>,
    ) -> Result<T> {
        let target = self
            .target
            .borrow()
            .clone()
            .map_err(|why| failed!("{why}"))?;
        let answer = clock::timeout(limit, async { ask(self.connect(&target).await?).await }).await;
        let cause = match answer {
            Some(Ok(answer)) => return Ok(answer),
            Some(Err(error)) => self.mask.borrow().text(&error.to_string()),
            None => {
                "no answer came; the server is out of reach, or no machine's daemon runs".into()
            }
        };
        Err(failed!(
            "cannot use Temporal at {}: {cause}",
            target.config.temporal
        ))
    }

    pub(super) async fn engine(&self) -> Result<Engine> {
        self.request(REQUEST_TIMEOUT, async |engine| Ok(engine))
            .await
    }
}

impl Link {
    /// Sends a message to a routine's shared state. After an error it may or may not have arrived.
    pub async fn tell(
        &self,
        name: &RoutineName,
        message: &ClusterMessage,
    ) -> Result<ClusterAnswer> {
        self.request(REQUEST_TIMEOUT, async |engine| {
            engine.tell(name, message).await
        })
        .await
    }

    pub async fn read(&self, name: &RoutineName) -> Result<Option<SharedState>> {
        self.request(REQUEST_TIMEOUT, async |engine| {
            engine.shared_state(name).await
        })
        .await
    }

    /// Returns the reason why this machine cannot share routines, or `None` if it can.
    pub fn refusal(&self) -> Option<&'static str> {
        self.target.borrow().as_ref().err().copied()
    }
}
