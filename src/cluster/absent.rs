//! Stands for `temporal/` in a build without it. No engine can be made.

use super::Work;
use super::link::Target;
use crate::error::{Result, failed};
use crate::pipeline::shared::{Answer, Book, BookName, Message};
use crate::settings::cluster::NOT_BUILT;
use jiff::Timestamp;
use std::collections::BTreeMap;

#[derive(Clone)]
pub enum Engine {}

impl Engine {
    pub async fn connect(_: &Target) -> Result<Self> {
        Err(failed!("{NOT_BUILT}"))
    }

    pub async fn tell(&self, _: &BookName, _: &Message) -> Result<Answer> {
        match *self {}
    }

    pub async fn book(&self, _: &BookName) -> Result<Option<Book>> {
        match *self {}
    }

    pub async fn books(&self) -> Result<BTreeMap<BookName, Book>> {
        match *self {}
    }

    pub async fn nodes(&self) -> Result<BTreeMap<String, Timestamp>> {
        match *self {}
    }

    pub async fn work(&self, _: Work, _: impl Future<Output = ()>) -> Result<()> {
        match *self {}
    }
}
