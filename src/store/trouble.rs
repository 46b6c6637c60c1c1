//! What the daemon has found broken about itself, kept so that `apx status` can list it.

use super::{Db, Store};
use crate::error::Result;

/// Something of the daemon's own that has stopped working.
#[derive(Clone, Copy)]
pub enum Trouble {
    Ping,
    TelegramUpdates,
    /// Its cause is the names of those that the daemon lacks, with spaces between.
    WebhookSecrets,
}

impl Trouble {
    fn key(self) -> &'static str {
        match self {
            Self::Ping => "trouble.ping",
            Self::TelegramUpdates => "trouble.telegram",
            Self::WebhookSecrets => "trouble.webhook_secrets",
        }
    }

    pub fn cause(self, db: &Db) -> Result<Option<String>> {
        db.meta(self.key())
    }

    /// `None` says that it works again. A store that cannot be written is listed by itself.
    pub async fn report(self, store: &Store, cause: Option<String>) {
        if self.cause(store.read()).is_ok_and(|known| known == cause) {
            return;
        }
        let write = move |db: &Db| match cause {
            Some(cause) => db.set_meta(self.key(), &cause),
            None => db.remove_meta(self.key()),
        };
        let _ = store.write(write).await;
    }
}
