//! What the user has set up: the home, its settings and secrets, projects and their files.

pub mod agent_file;
pub mod cluster;
pub mod config;
pub mod home;
pub mod memory;
pub mod project;
pub mod routine_files;
mod secret_files;
pub mod secrets;
pub mod sources;

use crate::error::{Error, Result};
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
    /// The error in the settings files, if these settings are a fallback for them.
    pub fault: Option<String>,
    /// The text of config.yaml that `config` was parsed from.
    source: String,
}

impl Settings {
    pub fn load(home: &Home) -> Result<Self> {
        let path = home.config_file();
        // A dangling symlink must be an error. Treating it as an absent file would lift the
        // budgets.
        let source = if path.is_symlink() {
            files::read_text(&path)?
        } else {
            files::read_optional(&path)?.unwrap_or_default()
        };
        let config = Config::parse(&source).map_err(|problem| problem.in_file(&path))?;
        Ok(Self::new(
            config,
            source,
            Secrets::load(&home.secrets_file())?,
        ))
    }

    pub fn new(config: Config, source: String, secrets: Secrets) -> Self {
        let mut settings = Self {
            config,
            secrets,
            mask: Mask::default(),
            fault: None,
            source,
        };
        settings.mask = settings.build_mask(&[]);
        settings
    }

    /// Like `load`, but if config.yaml is unusable, falls back to the last valid copy that a daemon
    /// saved. That way a typo stops no send and no alert.
    pub fn in_force(home: &Home) -> Result<Self> {
        let error = match Self::load(home) {
            Ok(settings) => return Ok(settings),
            Err(error) => error,
        };
        let kept = files::read_optional(&home.last_valid_config_file())
            .ok()
            .flatten();
        let Some((Ok(config), source)) = kept.map(|source| (Config::parse(&source), source)) else {
            return Err(error);
        };
        let settings = Self::new(config, source, Secrets::load(&home.secrets_file())?);
        Ok(settings.in_place_of(&error))
    }

    /// Like `in_force`, but falls back to the defaults as a last resort, since a view must open
    /// whatever is wrong.
    pub fn for_viewing(home: &Home) -> Result<Self> {
        Self::in_force(home).or_else(|error| {
            let config =
                Config::parse("").map_err(|problem| problem.in_file(&home.config_file()))?;
            let secrets = Secrets::load(&home.secrets_file()).unwrap_or_default();
            Ok(Self::new(config, String::new(), secrets).in_place_of(&error))
        })
    }

    fn in_place_of(mut self, error: &Error) -> Self {
        self.fault = Some(self.mask.text(&error.to_string()));
        self
    }

    /// Saves the copy of config.yaml that `in_force` falls back to.
    pub fn keep_as_last_valid(&self, home: &Home) -> Result<()> {
        let path = home.last_valid_config_file();
        if files::read_optional(&path).is_ok_and(|kept| kept.as_ref() == Some(&self.source)) {
            return Ok(());
        }
        files::write_atomic(&path, self.source.as_bytes(), 0o600)
    }

    /// Returns the mask, extended with the secrets that a routine lists and that secrets.env
    /// does not hold.
    pub fn mask_with<'a>(&'a self, listed: impl IntoIterator<Item = &'a str>) -> Mask {
        let inherited: Vec<&str> = listed
            .into_iter()
            .filter(|name| self.secrets.is_given_elsewhere(name))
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

    /// Returns the cluster's settings, or the reason why this machine cannot share routines.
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
