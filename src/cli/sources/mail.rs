//! `apx mail`: prints the mails of an IMAP folder.

use crate::cli::{Code, Context};
use crate::error::{Result, failed, invalid};
use crate::sources::mail::{self, Mailbox, Query};
use crate::text;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// imaps://USER@HOST/FOLDER, or imap:// for a server with STARTTLS
    #[arg(value_name = "URL")]
    mailbox: String,
    /// The name of the secret, or of the variable, that holds the password
    #[arg(long, value_name = "NAME")]
    password_env: String,
    /// Only mail that has arrived since then, such as 7d or 2027-01-31
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Only mail that is not marked as read
    #[arg(long)]
    unread: bool,
    /// Save the attachments in this folder
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
}

pub async fn run(context: &Context, args: Args) -> Result<Code> {
    let mailbox = Mailbox::parse(&args.mailbox).map_err(|why| invalid!("{why}"))?;
    let password = password(context, &args.password_env)?;
    let zone = super::local_zone(context)?;
    let query = Query {
        since: args
            .since
            .map(|text| crate::cli::parse_since(&text, &zone))
            .transpose()?,
        only_unread: args.unread,
        save_in: args.save,
        zone,
    };
    let mails = mail::read(&mailbox, &password, &query)
        .await
        .map_err(|why| {
            let why = why.replace(&password, "[the password]");
            failed!("{}: {}", args.mailbox, text::excerpt(&why, 400))
        })?;
    super::print_lines(context, &mails);
    Ok(0)
}

fn password(context: &Context, name: &str) -> Result<String> {
    // The error must not repeat `name`, which may be the password itself.
    if !text::is_variable_name(name) {
        return Err(invalid!(
            "--password-env takes the name of a secret, such as MAIL_PASSWORD"
        ));
    }
    // An agent must not be able to send one of the user's secrets to a server of its choice.
    if super::is_an_agents() {
        return std::env::var(name).map_err(|_| failed!("{name} was not given to this step"));
    }
    let missing = || {
        invalid!(
            "the secret that --password-env names is not set; store it with `apx secret set NAME`, \
             and give its NAME with no $"
        )
    };
    let password = context.settings()?.secrets.optional(name);
    password
        .map_err(|why| invalid!("{why}"))?
        .ok_or_else(missing)
}
