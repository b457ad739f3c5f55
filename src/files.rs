//! Reading the small files that people save: tokens, keys, settings, certificates.
//! An error names the file and the cause, and never shows the content.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;

use crate::model::{Digest, Secret};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// The text of a file, without byte order marks (files that were joined with `cat` have several).
pub fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 4 MiB");
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        Ok(text.context("it is not UTF-8 text; save it as UTF-8")?.replace('\u{feff}', ""))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// A token or JWT without the white space around it, or `None` if there is nothing else. `source` names it in errors.
pub fn parse_credential(text: &str, source: &str) -> Result<Option<Secret>> {
    let secret = Secret::new(text.trim_start_matches('\u{feff}').trim());
    if secret.expose().is_empty() {
        return Ok(None);
    }
    ensure!(
        secret.is_header_safe(),
        "{source} must hold one token and nothing else, but has spaces, several lines or non-ASCII text"
    );
    Ok(Some(secret))
}

/// The token or JWT in a file.
pub fn read_credential(path: &Path) -> Result<Secret> {
    let name = path.display().to_string();
    parse_credential(&read_text(path)?, &name)?.with_context(|| format!("{name} is empty"))
}

/// A value made from files, and made again when their content changes.
pub struct Watched<T> {
    paths: Vec<PathBuf>,
    load: Box<dyn Fn() -> Result<T> + Send + Sync>,
    loaded_from: ArcSwap<Digest>,
    value: ArcSwap<T>,
}

impl<T> Watched<T> {
    pub fn new(paths: Vec<PathBuf>, load: impl Fn() -> Result<T> + Send + Sync + 'static) -> Result<Self> {
        let loaded_from = ArcSwap::from_pointee(content_digest(&paths));
        Ok(Self { value: ArcSwap::from_pointee(load()?), paths, load: Box::new(load), loaded_from })
    }

    pub fn get(&self) -> Arc<T> {
        self.value.load_full()
    }

    /// Whether it was made again. After an error, such as a half-written file, the last good value stays.
    pub fn refresh(&self) -> Result<bool> {
        let digest = content_digest(&self.paths);
        if digest == **self.loaded_from.load() {
            return Ok(false);
        }
        self.value.store(Arc::new((self.load)()?));
        self.loaded_from.store(Arc::new(digest));
        Ok(true)
    }
}

/// Content, not modification times: those miss a symlink swap and two writes in one tick.
fn content_digest(paths: &[PathBuf]) -> Digest {
    let files = paths.iter().flat_map(|path| files_in(path).unwrap_or_else(|_| vec![path.clone()]));
    let texts: Vec<String> = files.map(|file| read_text(&file).unwrap_or_else(|error| error.to_string())).collect();
    Digest::of(texts.iter().map(String::as_str))
}

/// The regular files in a folder, in order.
pub fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.is_file());
    files.sort();
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_read_as_people_save_them() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for text in ["hunter2", "hunter2\n", "\u{feff}hunter2\r\n", " \thunter2 \r\n\r\n"] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(read_credential(file.path()).unwrap().expose(), "hunter2");
        }
        for (bytes, cause) in [(&b" \n"[..], "empty"), (b"hunter2\nmore", "one token"), (b"\xff\xfeh\0", "UTF-8")] {
            std::fs::write(&file, bytes).unwrap();
            let message = format!("{:#}", read_credential(file.path()).unwrap_err());
            assert!(message.contains(cause) && message.contains(file.path().to_str().unwrap()), "{message}");
            assert!(!message.contains("hunter2"));
        }
    }

    #[test]
    fn a_watched_value_outlives_a_bad_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_owned();
        std::fs::write(&file, "one").unwrap();
        let watched = Watched::new(vec![path.clone()], move || read_credential(&path)).unwrap();
        assert!(!watched.refresh().unwrap());
        std::fs::write(&file, "").unwrap();
        assert!(watched.refresh().is_err());
        assert_eq!(watched.get().expose(), "one");
        std::fs::write(&file, "two").unwrap();
        assert!(watched.refresh().unwrap());
        assert_eq!(watched.get().expose(), "two");
    }
}
