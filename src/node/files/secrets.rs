//! The secrets directory: the names of the files that the task gets, and writing, reading and removing them.

use std::path::Path;

use anyhow::Result;

use super::directory::Directory;
use crate::{files::parse_credential, model::Secret, node::user::User};

pub const TOKEN_FILE: &str = "si_token";
pub const ENV_FILE: &str = "consul.env";
pub const CA_FILE: &str = "consul_ca_file.pem";
pub const CERT_FILE: &str = "consul_cert_file.pem";
pub const KEY_FILE: &str = "consul_key_file.pem";
const ALL_FILES: [&str; 5] = [TOKEN_FILE, ENV_FILE, CA_FILE, CERT_FILE, KEY_FILE];
const FILE_MODE: u32 = 0o440;

/// Makes the directory if need be, and lets `user` enter it.
pub fn prepare(path: &Path, user: Option<&User>) -> Result<()> {
    open_for(path, user).map(drop)
}

/// Fails if something other than a directory that we may use has this name.
pub fn check(path: &Path) -> Result<()> {
    Directory::open(path).map(drop)
}

/// Writes these files in order, whatever stands in their place, and removes those that other flags left.
pub fn write(path: &Path, user: Option<&User>, files: &[(&str, String)]) -> Result<()> {
    // It is opened anew each time, as it may have been wiped.
    let directory = open_for(path, user)?;
    let unwanted: Vec<_> = ALL_FILES.into_iter().filter(|file| files.iter().all(|(name, _)| name != file)).collect();
    directory.remove(&unwanted)?;
    let (uid, gid) = user.map(|user| (user.uid.as_raw(), user.gid.as_raw())).unzip();
    for (name, text) in files {
        // Root may load the variables, so the task can read them but must not be able to change them.
        directory.replace(name, text.as_bytes(), FILE_MODE, (uid.filter(|_| *name != ENV_FILE), gid))?;
    }
    Ok(())
}

/// Whatever stands in the token's file. The task may have put it there, so compare it with the recorded fingerprint.
pub fn read_token(path: &Path) -> Option<Secret> {
    let bytes = Directory::open(path).ok()??.read(TOKEN_FILE).ok()??;
    parse_credential(&String::from_utf8_lossy(&bytes), TOKEN_FILE).ok()?
}

/// Removes our files, and leaves the directory with whatever else is in it.
pub fn remove(path: &Path) -> Result<()> {
    Directory::open(path)?.map_or(Ok(()), |directory| directory.remove(&ALL_FILES))
}

fn open_for(path: &Path, user: Option<&User>) -> Result<Directory> {
    let directory = Directory::create(path, 0o750)?;
    user.into_iter().try_for_each(|user| directory.admit(user))?;
    Ok(directory)
}
