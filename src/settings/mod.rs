//! What the user has set up: the home, its settings and secrets, projects and their files.

pub mod agent_file;
pub mod chains;
pub mod cluster;
pub mod config;
pub mod home;
pub mod memory;
pub mod project;
pub mod routine_files;
pub mod secrets;
pub mod sources;

use crate::error::Result;
use crate::routine::ping::Ping;
use crate::sys::{clock, files};
use crate::text::mask::Mask;
use config::{Config, WELL_KNOWN};
use home::Home;
use jiff::tz::TimeZone;
use secrets::Secrets;

pub struct Settings {
    pub config: Config,
    pub secrets: Secrets,
    pub mask: Mask,
}

impl Settings {
    pub fn load(home: &Home) -> Result<Self> {
        let path = home.config_file();
        // A link whose target is away must not pass for no settings, which would lift the budgets.
        let source = match path.is_symlink() {
            true => files::read_text(&path)?,
            false => files::read_optional(&path)?.unwrap_or_default(),
        };
        let config = Config::parse(&source).map_err(|problem| problem.in_file(&path))?;
        let mut settings = Self {
            config,
            secrets: Secrets::load(&home.secrets_file())?,
            mask: Mask::default(),
        };
        settings.mask = settings.build_mask(&[]);
        Ok(settings)
    }

    /// The mask, also covering the environment's values of the secrets that a routine lists.
    pub fn mask_with<'a>(&'a self, listed: impl IntoIterator<Item = &'a str>) -> Mask {
        let inherited: Vec<&str> = listed
            .into_iter()
            .filter(|name| std::env::var_os(name).is_some())
            .collect();
        if inherited.is_empty() {
            self.mask.clone()
        } else {
            self.build_mask(&inherited)
        }
    }

    fn build_mask(&self, listed: &[&str]) -> Mask {
        let keys = self
            .config
            .providers
            .iter()
            .filter_map(|(_, provider)| provider.api_key_env.as_deref());
        let alerts = self
            .config
            .notice_commands()
            .flat_map(|command| &command.secrets)
            .map(String::as_str);
        let headers = self
            .config
            .providers
            .iter()
            .flat_map(|(_, provider)| &provider.headers);
        let mut mentioned: Vec<String> = headers
            .flat_map(|(_, value)| secrets::mentioned(value))
            .collect();
        mentioned.extend(self.config.channel_secrets());
        let keys = keys.chain(mentioned.iter().map(String::as_str));
        self.secrets.mask(
            WELL_KNOWN
                .iter()
                .copied()
                .chain(keys)
                .chain(alerts)
                .chain(self.config.ping.as_ref().and_then(Ping::secret))
                .chain(listed.iter().copied()),
            self.config.webhook_addresses(),
        )
    }

    /// The error says why this machine cannot share a routine.
    pub fn cluster(&self) -> Result<&cluster::ClusterConfig, &'static str> {
        match &self.config.cluster {
            _ if !cfg!(feature = "cluster") => Err(cluster::NOT_BUILT),
            Some(config) => Ok(config),
            None => Err(cluster::NOT_SET_UP),
        }
    }

    pub fn zone(&self) -> TimeZone {
        self.config
            .timezone
            .clone()
            .unwrap_or_else(clock::system_zone)
    }
}
