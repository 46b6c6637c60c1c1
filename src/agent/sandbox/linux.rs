//! Landlock for files and signals; seccomp for what Landlock leaves open, such as UDP and Unix
//! sockets.

use super::Policy;
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use std::error::Error;
use std::os::unix::process::CommandExt;

/// The first version that can stop a file from being truncated: Linux 6.2.
const NEEDED: ABI = ABI::V3;

fn ruleset() -> Result<RulesetCreated, RulesetError> {
    let files = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(NEEDED))?;
    files
        .set_compatibility(CompatLevel::BestEffort)
        .scope(Scope::Signal)?
        .create()
}

pub fn available() -> Result<(), String> {
    ruleset().map(drop).map_err(|_| {
        "run_shell cannot be confined here, which takes Linux 6.2 with Landlock; remove it, or \
         accept that with `sandbox: off`"
            .into()
    })
}

pub fn exec(policy: &Policy, program: &str, arguments: &[String]) -> Box<dyn Error> {
    match restrict_files(policy)
        .and_then(|()| forbid_calls())
        .and_then(|()| drop_capabilities())
    {
        Ok(()) => std::process::Command::new(program)
            .args(arguments)
            .exec()
            .into(),
        Err(error) => error,
    }
}

fn restrict_files(policy: &Policy) -> Result<(), Box<dyn Error>> {
    let write = AccessFs::from_all(NEEDED) & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    let mut rules = ruleset()?;
    for (paths, access) in [
        (&policy.read, AccessFs::from_read(NEEDED)),
        (&policy.list, BitFlags::from(AccessFs::ReadDir)),
        (&policy.write, write),
    ] {
        for path in paths {
            let access = if path.is_dir() {
                access
            } else {
                access & AccessFs::from_file(NEEDED)
            };
            if let (Ok(handle), false) = (PathFd::new(path), access.is_empty()) {
                rules = rules.add_rule(PathBeneath::new(handle, access))?;
            }
        }
    }
    match rules.restrict_self()?.ruleset {
        landlock::RulesetStatus::NotEnforced => Err("the kernel did not enforce the rules".into()),
        _ => Ok(()),
    }
}

/// Root's powers would get round some of the rules. Landlock has set no_new_privs, so an exec does
/// not bring them back.
fn drop_capabilities() -> Result<(), Box<dyn Error>> {
    use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
    let none = CapabilitySet::empty();
    Ok(set_capabilities(
        None,
        CapabilitySets {
            effective: none,
            permitted: none,
            inheritable: none,
        },
    )?)
}

fn forbid_calls() -> Result<(), Box<dyn Error>> {
    // io_uring can open sockets too. Leaving the process group would let a process outlive its
    // step.
    let mut calls = vec![
        libc::SYS_socket,
        libc::SYS_io_uring_setup,
        libc::SYS_setsid,
        libc::SYS_setpgid,
    ];
    // Landlock lets the mode, owner and attributes of any path be changed. The last three are
    // fchmodat2, setxattrat and removexattrat, which have these numbers on every architecture.
    calls.extend([
        libc::SYS_fchmodat,
        libc::SYS_fchownat,
        libc::SYS_setxattr,
        libc::SYS_lsetxattr,
    ]);
    calls.extend([libc::SYS_removexattr, libc::SYS_lremovexattr, 452, 463, 466]);
    #[cfg(target_arch = "x86_64")]
    calls.extend([libc::SYS_chmod, libc::SYS_chown, libc::SYS_lchown]);
    // On x86-64 each call has a second number, for the x32 ABI.
    let rules = calls
        .into_iter()
        .flat_map(|call| [call, call | 0x4000_0000])
        .map(|call| (call, Vec::new()))
        .collect();
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EACCES as u32),
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
