//! Setting and removing a secret in secrets.env. A daemon hears of it at once.

use crate::error::{Result, invalid};
use crate::settings::home::Home;
use crate::settings::secrets;
use crate::store::presence;

pub fn set(home: &Home, name: &str, value: &str) -> Result<()> {
    secrets::store(&home.secrets_file(), name, Some(value))?;
    presence::nudge(home);
    Ok(())
}

pub fn remove(home: &Home, name: &str) -> Result<()> {
    let path = home.secrets_file();
    if !secrets::store(&path, name, None)? {
        return Err(invalid!(
            "{name} is not in {}; see `apx secret list`",
            path.display()
        ));
    }
    presence::nudge(home);
    Ok(())
}
