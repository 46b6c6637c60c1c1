//! Stores a listing, and hands its items to runs. `pipeline::items` decides. Each function that
//! takes a `Tx` is part of the caller's transaction.
//!
//! The transaction that records the `from` step also stores its listing and gives the run its
//! claim. The one that ends a run gives its keys their fate. An `apx feed` in that step also writes
//! a report, from which `pipeline::feeds` tells which feeds are new, and under which other keys a
//! story may be stored.

use super::item_history::{Listing, Renames};
use super::{commit, feed_reports, problems, write};
use crate::error::Result;
use crate::pipeline::feeds::Feeds;
use crate::pipeline::items::{self, Claim, Fate, ItemStatus, KeyState, MAX_SHARE};
use crate::pipeline::listing::{self, Item};
use crate::pipeline::problem::{Fact, ProblemKind, Subject};
use crate::pipeline::{Observation, Origin, RawResult, Run, Transition, Trigger};

use crate::routine::items::{Items, Source};
use crate::store::{ItemSource, Reader, StoredOutput, Tx};
use crate::sys::{clock, random, task};
use crate::text;
use crate::text::mask::Mask;
use crate::text::time::DAY;
use std::path::PathBuf;

/// A done key is remembered for this long after its source last listed it.
const DAYS_REMEMBERED: i64 = 90;

/// Items that are yet to be claimed.
pub struct ListedItems {
    pub kind: Items,
    pub listing: Listing,
    pub mask: Mask,
    /// The listing is not stored, as in a dry run that is no test.
    pub is_only_tried: bool,
    /// Another slot will come, and take the items that are beyond `limit`.
    pub has_next_slot: bool,
}

impl ListedItems {
    pub(super) fn new(
        context: &super::context::RunContext,
        run: &Run,
        mut listing: Listing,
    ) -> Result<Self> {
        let mut kind = context
            .routine
            .items
            .clone()
            .unwrap_or(Items::Fixed(Vec::new()));
        if let Items::Listed(source) = &mut kind
            && context.dry.is_some_and(super::Dry::is_a_test)
        {
            // Every case would otherwise be a first run, and pass its items over.
            source.first_run = crate::routine::FirstRun::Run;
        }
        let is_only_tried = !context.is_in_its_history();
        let db = context.history();
        if let Some(stored) = db.item_source(&run.project, &run.routine)? {
            listing.keep_marks(db, stored.id)?;
        }
        if let Some(source) = kind.source()
            && is_only_tried
        {
            listing.items = preview_listing(db, run, source, &listing, &context.mask)?;
        }
        Ok(Self {
            kind,
            listing,
            mask: Mask::clone(&context.mask),
            is_only_tried,
            has_next_slot: context.routine.timing.schedule.repeats(),
        })
    }

    /// Stores the listing, and assigns its items to runs. A dry run tries only the first share.
    pub fn claim(&self, db: &Tx, run: &Run) -> Result<Run> {
        let items = match self.kind.source() {
            _ if self.is_only_tried => items::shares(&self.listing.items, self.kind.sharing())[0],
            Some(source) => &store_listing(db, run, source, &self.listing, &self.mask)?,
            None => &self.listing.items,
        };
        let run = share_out(db, run, &self.kind, items, &self.mask)?;
        if self.kind.source().is_some() {
            note_backlog(db, &run.project, &run.routine, self.has_next_slot)?;
        }
        Ok(run)
    }
}

/// Opens a problem if new items are waiting and no slot will come for them, and else closes it.
pub fn note_backlog(db: &Tx, project: &str, routine: &str, has_next_slot: bool) -> Result<()> {
    let waiting = match db.item_source(project, routine)? {
        Some(source) if !has_next_slot => db.count_new_items(source.id)?,
        _ => 0,
    };
    let fact = if waiting == 0 {
        Fact::Lapsed(Subject::Backlog)
    } else {
        let cause = format!(
            "{} left over, and no slot will come",
            text::count(waiting, "item")
        );
        Fact::found(ProblemKind::Items, Subject::Backlog, cause)
    };
    problems::note(db, project, routine, [fact])
}

/// Parses the items that a successful step printed. A bad line turns `observed` into a failure.
pub(super) async fn read(
    observed: &mut Observation,
    printed: StoredOutput,
    feeds_file: PathBuf,
    source: &Source,
    mask: Mask,
) -> Option<Listing> {
    if !matches!(observed.seen, RawResult::Exited { code: 0, .. }) {
        return None;
    }
    let key = source.key.clone();
    let size = printed.blob.len + feeds_file.metadata().map_or(0, |file| file.len());
    let parse = task::off_thread_if_large(size, move || {
        let printed = printed.unmasked(&mask)?.text(u64::MAX)?;
        let reports = feed_reports::read(&feeds_file)?;
        Ok(
            listing::read(&printed, key.as_deref(), &mask).map(|items| Listing {
                feeds: Feeds::new(reports, &items, key.as_deref(), &mask),
                items,
            }),
        )
    });
    observed.seen = match parse.await {
        Ok(Ok(listing)) => return Some(listing),
        Ok(Err(problem)) => RawResult::Failed(format!("printed no usable list: {problem}").into()),
        Err(error) => RawResult::Failed(error.into()),
    };
    None
}

/// Stores what is new in a listing, and returns the items to work on next.
fn store_listing(
    db: &Tx,
    run: &Run,
    source: &Source,
    listed: &Listing,
    mask: &Mask,
) -> Result<Vec<Item>> {
    let known = db.item_source(&run.project, &run.routine)?;
    let baseline = listed.baseline(db, known, source)?;
    let before = known.map_or_else(|| db.add_item_source(&run.project, &run.routine), Ok)?;
    let mut stored = ItemSource {
        listed_on: clock::now().as_second() / DAY.as_secs(),
        ..before
    };
    let former_fields = note_key_field(db, stored.id, source)?;
    // Match current keys first, so that no other item takes an item's row by a former key.
    let mut unknown = Vec::new();
    for item in &listed.items {
        match db.item(stored.id, &item.key)? {
            Some(old) if old.is_masked => db.renew_item(stored, &old.key, item, mask)?,
            Some(old) if old.listed_on >= stored.listed_on => {}
            Some(_) => db.note_listed(stored, &item.key)?,
            None => unknown.push(item),
        }
    }
    let mut renames = Renames::of(listed);
    for item in unknown {
        if known.is_some() {
            let keys = listing::former_keys(item, source.key.as_deref(), &former_fields, mask);
            if let Some(key) = renames.find(db, stored.id, item, keys)? {
                db.renew_item(stored, &key, item, mask)?;
                continue;
            }
        }
        let status = if baseline.keys.contains(&item.key) {
            ItemStatus::Done
        } else {
            ItemStatus::New
        };
        stored.positions += 1;
        db.add_item(stored, item, status, mask)?;
    }
    for item in &listed.items {
        if let Some(story) = listed.story(item) {
            db.save_story_marks(stored.id, &item.key, &story.marks())?;
        }
    }
    db.save_known_feeds(stored.id, &baseline.feeds)?;
    // Forget old keys only after a complete listing, which shows what the source still lists.
    let failing = db
        .routine(&run.project, &run.routine)?
        .health
        .failing_sources;
    let is_whole = failing.iter().all(|source| source.reader.run != run.id);
    if stored.listed_on != before.listed_on && is_whole {
        db.forget_done_items(stored.id, stored.listed_on - DAYS_REMEMBERED)?;
    }
    db.save_item_source(stored)?;
    let next = next_items(db, Some(stored), source, &[], mask)?;
    for key in next.unreadable {
        let set_aside = KeyState {
            status: ItemStatus::SetAside,
            ..KeyState::NEW
        };
        db.save_key_state(stored.id, &key, set_aside)?;
        let item = db.item(stored.id, &key)?.map(|item| item.fact());
        problems::note(
            db,
            &run.project,
            &run.routine,
            [Fact::Items(Vec::from_iter(item))],
        )?;
    }
    Ok(next.items)
}

/// Returns the routine's earlier `key` settings. If `key` has changed, marks the stored keys.
fn note_key_field(db: &Tx, id: i64, source: &Source) -> Result<Vec<Option<String>>> {
    let mut fields = db.key_fields(id)?;
    if fields.last() != Some(&source.key) {
        if let Some(former) = fields.last() {
            db.mark_keys_as_former(id, &listing::former_mark(former.as_deref()))?;
        }
        fields.push(source.key.clone());
        db.save_key_fields(id, &fields)?;
    }
    fields.pop();
    Ok(fields)
}

/// Returns what `store_listing` would, without writing anything.
fn preview_listing(
    db: &Reader,
    run: &Run,
    source: &Source,
    listed: &Listing,
    mask: &Mask,
) -> Result<Vec<Item>> {
    let known = db.item_source(&run.project, &run.routine)?;
    let baseline = listed.baseline(db, known, source)?;
    let mut unseen = match known {
        Some(stored) => unknown_items(db, stored.id, source, listed, mask)?,
        None => listed.items.clone(),
    };
    unseen.retain(|item| !baseline.keys.contains(&item.key));
    Ok(next_items(db, known, source, &unseen, mask)?.items)
}

fn unknown_items(
    db: &Reader,
    id: i64,
    source: &Source,
    listed: &Listing,
    mask: &Mask,
) -> Result<Vec<Item>> {
    let mut fields = db.key_fields(id)?;
    // The stored keys are not marked yet, even if `key` has changed.
    let stored_field = fields.pop().unwrap_or(source.key.clone());
    let mut renames = Renames::of(listed);
    let mut unknown = Vec::new();
    for item in &listed.items {
        let mut is_known = false;
        for key in listing::forms_of_key(item, stored_field.as_deref(), mask) {
            is_known |= db.item(id, &key)?.is_some();
        }
        let keys = listing::former_keys(item, stored_field.as_deref(), &fields, mask);
        if !is_known && renames.find(db, id, item, keys)?.is_none() {
            unknown.push(item.clone());
        }
    }
    Ok(unknown)
}

struct NextItems {
    items: Vec<Item>,
    /// The keys of items that hold a secret which has changed, and that are no longer listed.
    unreadable: Vec<String>,
}

/// Returns the stored new items followed by `unstored`, up to `limit` and `MAX_SHARE`.
fn next_items(
    db: &Reader,
    stored: Option<ItemSource>,
    source: &Source,
    unstored: &[Item],
    mask: &Mask,
) -> Result<NextItems> {
    let mut items = Vec::new();
    let mut unreadable = Vec::new();
    let mut bytes = 0;
    let mut take = |item: Item| {
        let has_room = items.len() < source.limit && bytes < MAX_SHARE;
        if has_room {
            bytes += item.body.len();
            items.push(item);
        }
        has_room
    };
    if let Some(stored) = stored {
        db.each_new_item(stored.id, mask, |key, body| match body {
            Some(body) => take(Item { key, body }),
            None => {
                unreadable.push(key);
                true
            }
        })?;
    }
    let _ = unstored.iter().cloned().all(take);
    Ok(NextItems { items, unreadable })
}

/// Assigns the first share of the items to `run`, and queues a new run for each other share.
fn share_out(db: &Tx, run: &Run, kind: &Items, all: &[Item], mask: &Mask) -> Result<Run> {
    let source = if kind.source().is_some() {
        db.item_source(&run.project, &run.routine)?
    } else {
        None
    };
    let payload = db
        .journal(run.id)?
        .payload()
        .map(|payload| db.stored_output(run.id, &payload));
    for (place, share) in items::shares(all, kind.sharing()).into_iter().enumerate() {
        let taker = if place == 0 {
            run.clone()
        } else {
            add_sibling(db, run, payload.as_ref())?
        };
        write::add_claim(db, &taker, Claim::of(share, kind, mask))?;
        for (source, item) in source.iter().cycle().zip(share) {
            let state = db
                .item(source.id, &item.key)?
                .map_or(KeyState::NEW, |stored| stored.state);
            db.save_key_state(
                source.id,
                &item.key,
                KeyState {
                    run: Some(taker.id),
                    ..state.after(Fate::Claimed)
                },
            )?;
        }
    }
    db.run(run.id)
}

fn add_sibling(db: &Tx, first: &Run, payload: Option<&StoredOutput>) -> Result<Run> {
    let origin = Origin {
        project: first.project.clone(),
        root: first.root.clone(),
        routine: first.routine.clone(),
        trigger: Trigger::Item,
        nonce: random::token()?,
    };
    let run = Run {
        scheduled_for: first.scheduled_for,
        as_of: first.as_of,
        definition: first.definition.clone(),

        ..Run::new(origin, clock::now())
    };
    let queued = Transition::Queue {
        due: run.created_at,
        reason: None,
    };
    let run = commit::create(db, run, queued)?;
    if let Some(payload) = payload {
        write::add_payload(db, &run, payload, None)?;
    }
    Ok(run)
}
