//! A temporary folder that is removed afterwards.

use std::{
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::unistd::User;
use tempfile::TempDir;

use super::process::LastWill;

/// A private temporary folder that goes when it is dropped, or when this process dies.
pub struct Scratch {
    folder: TempDir,
    _will: LastWill,
}

impl Scratch {
    pub fn new(label: &str) -> Result<Self> {
        Self::under(&std::env::temp_dir(), label)
    }

    /// One that belongs to another user, in a place which that user can reach.
    pub fn for_user(label: &str, user: &User) -> Result<Self> {
        let usual = std::env::temp_dir();
        let open = |folder: &Path| folder.metadata().is_ok_and(|folder| folder.permissions().mode() & 0o001 != 0);
        let scratch = Self::under(if usual.ancestors().all(open) { &usual } else { Path::new("/tmp") }, label)?;
        std::os::unix::fs::chown(scratch.path(), Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
        Ok(scratch)
    }

    fn under(parent: &Path, label: &str) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(&format!("sibroker-{label}-"))
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .with_context(|| format!("cannot make a folder in {}", parent.display()))?;
        // The pause lets the servers that write here end first.
        let will = LastWill::new(r#"sleep 1; rm -rf -- "$1""#, folder.path())?;
        Ok(Self { folder, _will: will })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Makes or replaces a file in one step, as its reader may be running.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let (draft, path) = (tempfile::NamedTempFile::new_in(self.path())?, self.join(name));
        std::fs::write(&draft, content)?;
        draft.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}
