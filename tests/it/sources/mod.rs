//! `apx feed`, `apx page`, `apx calendar` and `apx mail`.

mod calendar;
mod feed;
mod feed_items;
mod mail;
mod page;
