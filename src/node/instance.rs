//! One secrets directory with its state: where they are, the lock on them, and giving their allocations back.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{Uid, User};

use super::{
    Failure, InstanceOptions,
    directory::{self, Directory},
    environment::{ALL_FILES, TOKEN_FILE},
    note,
    retry::Fault,
    state::{Claim, Release, State, Unreadable},
};
use crate::{
    client::Client,
    files,
    model::{AllocationState, Digest, EndReason, Name, Secret},
};

const SYSTEM_STATE_DIR: &str = if cfg!(target_os = "macos") { "/var/db/sibroker" } else { "/var/lib/sibroker" };

pub struct Location {
    pub secrets_dir: PathBuf,
    state_dir: PathBuf,
}

impl Location {
    pub fn of(options: &InstanceOptions) -> Result<Self, Failure> {
        let locate = || {
            let secrets_dir = directory::resolve(&options.secrets_dir).context("--secrets-dir")?;
            ensure!(secrets_dir.to_str().is_some(), "--secrets-dir must be UTF-8");
            let state_dir = options.state_dir.clone().map_or_else(default_state_dir, Ok)?;
            let state_dir = directory::resolve(&state_dir).context("--state-dir")?;
            ensure!(
                !state_dir.starts_with(&secrets_dir),
                "the state directory {} must not be inside the secrets directory, which the task can read; \
                 give another --state-dir",
                state_dir.display()
            );
            Ok(Self { secrets_dir, state_dir })
        };
        locate().map_err(Failure::Usage)
    }

    /// Whatever stands in the token's file. Only a [`super::state::Fingerprint`] can say that it is ours.
    pub fn token_on_disk(&self) -> Option<Secret> {
        let bytes = Directory::open(&self.secrets_dir).ok()??.read(TOKEN_FILE).ok()??;
        files::parse_credential(&String::from_utf8_lossy(&bytes), TOKEN_FILE).ok()?
    }

    fn remove_files(&self) -> Result<()> {
        Directory::open(&self.secrets_dir)?.map_or(Ok(()), |directory| directory.remove(&ALL_FILES))
    }

    /// Needs no lock, as the file is replaced atomically.
    pub fn read_state(&self) -> Result<State> {
        let file = self.file("json");
        let bytes = Directory::open(&self.state_dir)?.map(|directory| directory.read(&file)).transpose()?.flatten();
        let Some(bytes) = bytes else { return Ok(State::empty(self.secrets_dir.display().to_string())) };
        State::parse(&bytes).with_context(|| format!("the state file {}", self.state_dir.join(file).display()))
    }

    pub fn nothing_held(&self) -> Failure {
        Failure::Usage(anyhow!(
            "{} records no token in use for {}; give the --state-dir and --secrets-dir that `fetch` was given",
            self.state_dir.display(),
            self.secrets_dir.display()
        ))
    }

    fn file(&self, extension: &str) -> String {
        format!("{}.{extension}", file_stem(&self.secrets_dir))
    }
}

/// Part of the stored format.
fn file_stem(secrets_dir: &Path) -> String {
    hex::encode(&Digest::of([&*secrets_dir.to_string_lossy()]).0[..16])
}

fn default_state_dir() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    // systemd joins several with colons.
    if let Some(first) = variable("STATE_DIRECTORY").and_then(|list| std::env::split_paths(&list).next()) {
        return Ok(first);
    }
    if Uid::effective().is_root() {
        return Ok(SYSTEM_STATE_DIR.into());
    }
    let home = || variable("HOME").map(PathBuf::from).or_else(|| Some(User::from_uid(Uid::effective()).ok()??.dir));
    let base = variable("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = base.or_else(|| Some(home()?.join(".local/state")));
    Ok(base.context("this user has no home directory; give --state-dir")?.join("sibroker"))
}

/// The right to change an instance. Its state in memory is always the one on disk.
pub struct Instance<'a> {
    location: &'a Location,
    state_dir: Directory,
    state: State,
    _lock: File,
}

impl<'a> Instance<'a> {
    pub fn lock(location: &'a Location) -> Result<Self, Failure> {
        let state_dir = Directory::create(&location.state_dir, 0o700).context("--state-dir").map_err(Failure::Usage)?;
        let lock = state_dir.try_lock(&location.file("lock"))?.ok_or_else(|| {
            Failure::TryLater(anyhow!("another sibroker is using {}", location.secrets_dir.display()))
        })?;
        let state = location.read_state().or_else(|error| {
            if error.downcast_ref() != Some(&Unreadable::Damaged) {
                return Err(error);
            }
            let aside = location.file("damaged");
            state_dir.rename(&location.file("json"), &aside).context("cannot set the damaged state file aside")?;
            note(format_args!("{error:#}; kept as {aside}. Its allocation lasts until it expires or is revoked"));
            location.read_state()
        })?;
        Ok(Self { location, state_dir, state, _lock: lock })
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Once this returns, the change survives a power cut.
    pub fn update(&mut self, change: impl FnOnce(&mut Vec<Claim>)) -> Result<()> {
        let mut next = self.state.clone();
        change(&mut next.claims);
        let (file, json) = (self.location.file("json"), next.to_json()?);
        if json == self.state.to_json()? {
            return Ok(());
        }
        if next.claims.is_empty() {
            self.state_dir.remove(&[&file])?;
        } else {
            self.state_dir.replace(&file, json.as_bytes(), 0o600, (None, None))?;
        }
        self.state = next;
        Ok(())
    }

    pub fn forget(&mut self, id: &Name) -> Result<()> {
        self.update(|claims| claims.retain(|claim| claim.id != *id))
    }

    /// Removes the files if they are left from an allocation that has ended.
    pub fn remove_stale_files(&self) -> Result<()> {
        let are_stale = self.state.claims.iter().all(|claim| claim.token.is_none());
        if are_stale { self.location.remove_files() } else { Ok(()) }
    }

    pub fn edit(&mut self, id: &Name, change: impl Fn(&mut Claim)) -> Result<()> {
        self.update(|claims| claims.iter_mut().filter(|claim| claim.id == *id).for_each(change))
    }

    pub fn set_release(&mut self, id: &Name, release: Option<Release>) -> Result<()> {
        self.edit(id, |claim| claim.release = release)
    }

    pub fn intend_release(&mut self, which: impl Fn(&Claim) -> bool) -> Result<()> {
        self.update(|claims| {
            for claim in claims.iter_mut().filter(|claim| which(claim)) {
                claim.release.get_or_insert(Release::Intended);
            }
        })
    }

    /// Tells a broker of every release that is due. One that a broker refuses does not keep the others waiting.
    pub async fn deliver_releases(&mut self, client: &Client, round_limit: Duration) -> Delivered {
        let mut due: Vec<Claim> = self.state.claims.iter().filter(|claim| claim.release.is_some()).cloned().collect();
        // Nor does one that cannot be decided yet.
        due.sort_by_key(|claim| (claim.token.is_none(), claim.may_yet_appear()));
        let (mut revoked, mut outcome) = (None, Ok(()));
        for claim in due {
            match self.deliver_release(&claim, client, round_limit).await {
                Ok(Some(EndReason::Revoked)) if claim.token.is_some() => revoked = Some(claim.id),
                Ok(_) => {}
                Err(refusal @ Fault::Final(_)) => outcome = Err(refusal),
                Err(fault) => return Delivered { revoked, outcome: Err(fault) },
            }
        }
        Delivered { revoked, outcome }
    }

    /// Returns how the allocation ended, if it ever existed.
    pub async fn deliver_release(
        &mut self,
        claim: &Claim,
        client: &Client,
        round_limit: Duration,
    ) -> Result<Option<EndReason>, Fault> {
        let calls = client.with_lease_key(&claim.lease_key, None).within(round_limit);
        // A DELETE sent to a broker that hangs would wait in its socket and land when it wakes, perhaps after we have
        // taken the token up again. So a harmless read goes first, and the release stays ours to cancel if that fails.
        let outcome = match calls.allocation_get(&claim.id).await {
            Ok(allocation) if allocation.state != AllocationState::Ended.into() => {
                // With the disk full or read-only, the release is still better sent than not.
                self.set_release(&claim.id, Some(Release::Sent)).unwrap_or_else(note);
                calls.allocation_release(&claim.id).await
            }
            read => read,
        };
        let end_reason = match outcome {
            Ok(allocation) => allocation.end_reason.and_then(|reason| reason.known()),
            Err(error) if error.is_unknown_allocation() && claim.may_yet_appear() => {
                self.set_release(&claim.id, Some(Release::Sent))?;
                return Err(Fault::passing(anyhow!("a broker may still be working on the request for {}", claim.id)));
            }
            Err(error) if error.is_unknown_allocation() => None,
            Err(error) => Some(error.end_reason().ok_or(error)?),
        };
        if claim.token.is_some() {
            self.location.remove_files().unwrap_or_else(note);
        }
        self.forget(&claim.id)?;
        Ok(end_reason)
    }
}

pub struct Delivered {
    /// The allocation whose token was in use, if it turns out to have been revoked.
    pub revoked: Option<Name>,
    pub outcome: Result<(), Fault>,
}

impl Drop for Instance<'_> {
    /// A scheduler may use each secrets directory once, and must not fill the state directory with locks.
    fn drop(&mut self) {
        if self.state.claims.is_empty() {
            let _ = self.state_dir.remove(&[&self.location.file("lock")]);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_state_files_name_is_pinned() {
        assert_eq!(super::file_stem("/run/web".as_ref()), "9d7936a1e7636b42f0aa3159c5610abe");
    }
}
