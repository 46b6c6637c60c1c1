//! Works out which inboxes must be read, and for what.

use crate::daemon::Daemon;
use crate::daemon::triggers::telegram;
use crate::delivery::telegram::Chat;
use crate::delivery::{Inbox, Target};
use crate::pipeline::chat::{ChatQuestion, QuestionState};
use crate::settings::Settings;
use std::collections::{BTreeMap, BTreeSet};

pub struct Wanted {
    /// By the inbox's id.
    pub inboxes: BTreeMap<String, InboxWatch>,
    /// The channels that have an open question and cannot be opened, with the reason.
    pub unusable: BTreeMap<String, String>,
}

/// What one inbox is read for.
pub struct InboxWatch {
    pub inbox: Box<dyn Inbox>,
    /// The open questions, oldest first.
    pub questions: Vec<ChatQuestion>,
    /// A routine waits for Telegram commands from it.
    pub takes_commands: bool,
}

/// Opens a channel's inbox, and returns it with its id. Channels with the same id share a reader.
pub fn open(settings: &Settings, channel: &str) -> Result<(String, Box<dyn Inbox>), String> {
    let inbox = Target::named(channel).inbox(settings)?;
    Ok((inbox.position_key().unwrap_or(channel.into()), inbox))
}

impl InboxWatch {
    fn new(inbox: Box<dyn Inbox>) -> Self {
        Self {
            inbox,
            questions: Vec::new(),
            takes_commands: false,
        }
    }

    /// Says so if a question was asked in a room that its channel no longer names.
    pub fn why_out_of_reach(&self, channel: &str) -> Option<String> {
        let place = self.inbox.only_place()?;
        let left = self
            .questions
            .iter()
            .find(|it| it.channel == channel && it.place != place)?;
        Some(format!(
            "it was asked in {}, and the channel now names {place}; answer run {} at a terminal",
            left.place, left.run
        ))
    }

    pub fn channels(&self) -> BTreeSet<&String> {
        self.questions.iter().map(|it| &it.channel).collect()
    }
}

impl Wanted {
    pub fn new(daemon: &Daemon, unfinished: &[ChatQuestion]) -> Self {
        let settings = daemon.runner.settings();
        let mut wanted = Self {
            inboxes: BTreeMap::new(),
            unusable: BTreeMap::new(),
        };
        let mut by_channel = BTreeMap::<&str, Vec<ChatQuestion>>::new();
        for question in unfinished
            .iter()
            .filter(|it| it.state == QuestionState::Open)
        {
            by_channel
                .entry(&question.channel)
                .or_default()
                .push(question.clone());
        }
        for (channel, questions) in by_channel {
            match open(&settings, channel) {
                Ok((id, inbox)) => wanted.watch(id, inbox).questions.extend(questions),
                Err(why) => drop(wanted.unusable.insert(channel.into(), why)),
            }
        }
        if !telegram::is_needed(daemon) {
            daemon.telegram_fault.take();
            return wanted;
        }
        match Chat::default_one(&settings, None) {
            Ok(chat) => {
                let inbox = chat.updates();
                let id = inbox.position_key().unwrap_or_default();
                wanted.watch(id, inbox).takes_commands = true;
            }
            Err(why) => drop(daemon.telegram_fault.replace(Some(why))),
        }
        wanted
    }

    fn watch(&mut self, id: String, inbox: Box<dyn Inbox>) -> &mut InboxWatch {
        self.inboxes
            .entry(id)
            .or_insert_with(|| InboxWatch::new(inbox))
    }

    /// The channels that have an open question.
    pub fn channels(&self) -> impl Iterator<Item = &String> {
        let usable = self.inboxes.values().flat_map(InboxWatch::channels);
        usable.chain(self.unusable.keys())
    }
}
