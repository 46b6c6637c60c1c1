//! The connection to Temporal. It is made on first use, and no request waits for long.

use super::temporal::Engine;
use crate::error::{Result, failed};
use crate::pipeline::shared::{Answer, Book, BookName, Message};
use crate::runner::Later;
use crate::runner::gate::Books;
use crate::settings::Settings;
use crate::settings::cluster::{API_KEY, ClusterConfig};
use crate::settings::home::Home;
use crate::sys::clock;
use crate::text::mask::Mask;
use jiff::SignedDuration;
use std::cell::RefCell;
use std::path::PathBuf;
use tokio::sync::Mutex;

/// Long enough for a request that a frozen machine swallows to be given to another.
const PATIENCE: SignedDuration = SignedDuration::from_secs(10);

/// All that a connection is made from.
#[derive(Clone, PartialEq)]
pub struct Target {
    pub config: ClusterConfig,
    pub api_key: Option<String>,
    /// Where the paths under `tls` start.
    pub folder: PathBuf,
}

pub struct Link {
    /// The error says why this machine shares nothing.
    target: RefCell<Result<Target, &'static str>>,
    mask: RefCell<Mask>,
    engine: Mutex<Option<(Target, Engine)>>,
}

impl Target {
    pub(super) fn of(home: &Home, settings: &Settings) -> Result<Self, &'static str> {
        Ok(Self {
            config: settings.cluster()?.clone(),
            api_key: settings.secrets.get(API_KEY),
            folder: home.config.clone(),
        })
    }
}

impl Link {
    pub fn new(home: &Home, settings: &Settings) -> Self {
        Self {
            target: RefCell::new(Target::of(home, settings)),
            mask: RefCell::new(settings.mask.clone()),
            engine: Mutex::default(),
        }
    }

    /// Later requests go by these settings.
    pub fn follow(&self, home: &Home, settings: &Settings) {
        *self.target.borrow_mut() = Target::of(home, settings);
        *self.mask.borrow_mut() = settings.mask.clone();
    }

    /// Later requests get a new connection.
    pub fn disconnect(&self) {
        if let Ok(mut kept) = self.engine.try_lock() {
            *kept = None;
        }
    }

    async fn connect(&self, target: &Target) -> Result<Engine> {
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
        self.request(PATIENCE, async |engine| Ok(engine)).await
    }
}

impl Books for Link {
    fn tell<'a>(&'a self, name: &'a BookName, message: &'a Message) -> Later<'a, Result<Answer>> {
        Box::pin(self.request(PATIENCE, async |engine| engine.tell(name, message).await))
    }

    fn read<'a>(&'a self, name: &'a BookName) -> Later<'a, Result<Option<Book>>> {
        Box::pin(self.request(PATIENCE, async |engine| engine.book(name).await))
    }

    fn refusal(&self) -> Option<&'static str> {
        self.target.borrow().as_ref().err().copied()
    }
}
