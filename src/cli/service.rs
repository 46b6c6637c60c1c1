//! The commands of `apx daemon` that deal with systemd or launchd.

use super::{Code, Context};
use crate::check::alerts::Audience;
use crate::error::{Result, invalid};
use crate::service::{self, Manager, Service, control};
use crate::sys::term::{self, hint, say};
use crate::text;
use serde_json::json;

pub async fn install(context: &Context, print: bool, manager: Option<Manager>) -> Result<Code> {
    if context.choice.is_some() {
        return Err(invalid!(
            "the service serves every registered project; leave out --project, and use `apx \
             project add`"
        ));
    }
    let home = &context.home;
    let mut settings = context.settings()?;
    let service = Service::new(manager.unwrap_or(Manager::native()))?;
    let unit = service.unit(home, &settings)?;
    if !print {
        service.check_manager()?;
        // Stop the daemon before opening the store, since an older daemon would block its upgrade.
        control::stop(home).await?;
    }
    let mut warnings =
        crate::check::doctor::only_in_this_shell(home, context.store()?.read(), &settings)?;
    warnings.extend(service::proxies_left_out(home, &settings.mask));
    if service.manager == Manager::Launchd {
        warnings.extend(crate::check::launchd::warnings(
            home,
            context.store()?.read(),
            &settings,
        )?);
    }
    if !print {
        service.install(&unit).await?;
        control::await_ready(home, || Ok(())).await?;
        service.outlast_logout()?;
    }
    // Check the alerts in the service's environment, which lacks this shell's secrets.
    settings.secrets.environment = Some(Service::planned_environment(home, &settings));
    let audience = Audience::of(&settings, None);
    if audience.is_misconfigured {
        warnings.push(audience.words.clone());
    }
    context.report(
        json!({
            "file": service.file,
            "unit": unit,
            "installed": !print,
            "alerts": audience.json(),
            "warnings": warnings,
        }),
        || {
            if print {
                term::write(unit.as_bytes());
            } else {
                say!(
                    "wrote {}, and {} is running the daemon",
                    service.file.display(),
                    service.manager
                )
            }
        },
    )?;
    if !print && !audience.is_misconfigured && !context.json {
        say!("{}", audience.words);
    }
    for warning in warnings.iter() {
        hint!("warning: {}", text::printable(warning));
    }
    Ok(0)
}

pub async fn uninstall(context: &Context) -> Result<Code> {
    let service = Service::new(Manager::native())?;
    let was_installed = service.uninstall().await?;
    let said = if was_installed {
        format!("stopped the service and removed {}", service.file.display())
    } else {
        "the service is not installed".into()
    };
    context.report(
        json!({ "installed": false, "was_installed": was_installed }),
        || say!("{said}"),
    )
}

pub fn status(context: &Context) -> Result<Code> {
    let service = Service::new(Manager::native())?;
    let installed = service.file.exists();
    let active = service.is_active();
    let linger = service.lingers();
    let value = json!({
        "manager": service.manager,
        "file": service.file,
        "installed": installed,
        "active": active,
        "linger": linger,
    });
    context.report(value, || {
        match (installed, active) {
            (false, _) => say!(
                "the service is not installed; install it with `apx daemon \
                         install-service`"
            ),
            (true, true) => say!(
                "{} is running the service ({})",
                service.manager,
                service.file.display()
            ),
            (true, false) => say!(
                "the service is installed but not running; see `apx log`, and start it \
                         with `apx daemon start`"
            ),
        }
        if installed && linger == Some(false) {
            say!("{}", service::NO_LINGER);
        }
    })?;
    Ok(if active { 0 } else { 3 })
}
