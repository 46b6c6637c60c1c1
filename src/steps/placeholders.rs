//! What `{{name}}` stands for in a prompt or a text.

use super::changes::Changes;
use super::outputs::{Joined, MAX_INSERT};
use crate::error::{Result, failed};
use crate::routine::template;
use crate::settings::memory;
use crate::sys::task;
use crate::text::mask::Mask;
use crate::text::{self, time};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

pub struct Placeholders {
    pub routine: String,
    pub now: Timestamp,
    pub zone: TimeZone,
    pub memory_file: PathBuf,
    /// The outputs by placeholder name, such as `pre_output` or `steps.fetch`.
    pub outputs: HashMap<String, Joined>,
    pub changes: Option<Changes>,
    /// The mask that restores the outputs' secrets. It is never set for a prompt.
    pub unmask_with: Option<Mask>,
}

pub struct Template {
    pub text: String,
    pub placeholders: Arc<Placeholders>,
}

impl Template {
    pub(super) async fn fill(&self) -> Result<String> {
        self.placeholders.fill(&self.text).await
    }
}

impl Placeholders {
    pub(super) async fn fill(self: &Arc<Self>, text: &str) -> Result<String> {
        let named = template::names(text).filter_map(|name| {
            self.outputs.get(if name.starts_with("item.") {
                "item"
            } else {
                name
            })
        });
        let size =
            named.map(Joined::size).sum::<u64>() + self.changes.as_ref().map_or(0, Changes::size);
        let placeholders = self.clone();
        let text = text.to_owned();
        task::off_thread_if_large(size, move || {
            template::fill(&text, |name| placeholders.value(name))
        })
        .await
    }

    pub fn value(&self, name: &str) -> Result<String> {
        match name {
            "routine" => Ok(self.routine.clone()),
            "date" => Ok(time::day(self.now, &self.zone)),
            "now" => Ok(time::rfc_3339(self.now, &self.zone)),
            "changes" => self
                .changes
                .as_ref()
                .map_or(Ok(String::new()), Changes::text),
            "memory" => Ok(memory::for_prompt(&memory::read(&self.memory_file)?)),
            _ => match name.strip_prefix("item.") {
                Some(field) => self.field_of_item(field),
                None => self.output(name),
            },
        }
    }

    fn field_of_item(&self, name: &str) -> Result<String> {
        let item: serde_json::Value =
            serde_json::from_str(&self.output("item")?).unwrap_or_default();
        match crate::pipeline::listing::field(&item, name) {
            None => Err(failed!("the item has no field `{name}`")),
            Some(serde_json::Value::Null) => Ok(String::new()),
            Some(serde_json::Value::String(text)) => Ok(text.clone()),
            Some(other) => Ok(other.to_string()),
        }
    }

    fn output(&self, name: &str) -> Result<String> {
        let Some(outputs) = self.outputs.get(name) else {
            return Ok(String::new());
        };
        if outputs.size() > MAX_INSERT + outputs.0.len() as u64 {
            return Err(failed!(
                "{{{{{name}}}}} is {}, and the limit is {}; shorten it in a pre command",
                text::size(outputs.size()),
                text::size(MAX_INSERT)
            ));
        }
        match &self.unmask_with {
            Some(mask) => outputs.unmasked(mask)?.text(),
            None => outputs.text(),
        }
    }
}
