//! Where lines go: standard output, a pipe or device, or a regular file that rotates.
//!
//! Any call here may block for good. A line that fails half-way never spoils the next.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

/// Where the decision log goes, and how its file is rotated.
pub struct Target {
    /// `-` is standard output.
    pub path: PathBuf,
    pub max_bytes: u64,
    /// The rotated files, besides the one that is written.
    pub kept: u16,
}

/// The open file or stream of the decision log.
pub struct Sink {
    target: Target,
    file: Option<File>,
    /// Absent unless the path names a regular file. Nothing else is rotated, cut or made private.
    length: Option<u64>,
    /// Whether the output ends within a line.
    is_torn: bool,
}

impl Sink {
    pub fn new(target: Target) -> Self {
        Self { target, file: None, length: None, is_torn: false }
    }

    /// Does nothing unless the file is closed, or someone else has moved or cut it.
    pub fn open(&mut self) -> io::Result<()> {
        let path = &self.target.path;
        if self.file.is_some() && self.length.is_none_or(|own| regular_length(path) == Some(own)) {
            return Ok(());
        }
        self.file = None;
        if path.as_os_str() == "-" {
            self.file = Some(standard_output()?);
            return Ok(());
        }
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.append(true).create(true).open(path)?;
        self.length = regular_length(path);
        if let Some(length) = self.length {
            #[cfg(unix)]
            file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
            self.is_torn = length > 0 && last_byte(path)? != b'\n';
        }
        self.file = Some(file);
        Ok(())
    }

    /// `line` ends with its newline.
    pub fn write(&mut self, line: &[u8]) -> io::Result<()> {
        self.open()?;
        if self.length.is_some_and(|now| now > 0 && now + line.len() as u64 > self.target.max_bytes)
        {
            self.rotate()?;
            self.open()?;
        }
        let Some(file) = &mut self.file else { return Err(ErrorKind::NotFound.into()) };
        let written = append(file, &mut self.is_torn, line);
        match (&written, &mut self.length) {
            (Ok(bytes), Some(length)) => *length += bytes,
            (Ok(_), None) => {}
            (Err(_), length) => {
                // If the part cannot be taken back, the next line starts with a newline.
                drop(length.map(|length| file.set_len(length)));
                self.file = None;
            }
        }
        written.map(drop)
    }

    /// `FILE` becomes `FILE.1`, that becomes `FILE.2`, and the last is overwritten.
    fn rotate(&mut self) -> io::Result<()> {
        self.file = None;
        let Target { path, kept, .. } = &self.target;
        let numbered = |number: u16| match number {
            0 => path.clone(),
            _ => path.with_added_extension(number.to_string()),
        };
        if *kept == 0 {
            return fs::remove_file(path);
        }
        // Only up to the first free name, so that a rotation which is tried again loses nothing.
        let free = (1..*kept).find(|number| !numbered(*number).exists()).unwrap_or(*kept);
        (1..=free).rev().try_for_each(|number| fs::rename(numbered(number - 1), numbered(number)))
    }
}

fn regular_length(path: &Path) -> Option<u64> {
    fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file).map(|found| found.len())
}

fn last_byte(path: &Path) -> io::Result<u8> {
    let mut file = File::open(path)?;
    let mut byte = [0];
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut byte)?;
    Ok(u8::from_ne_bytes(byte))
}

/// Without the buffer of [`io::Stdout`], which would hide how much was written.
fn standard_output() -> io::Result<File> {
    #[cfg(unix)]
    let own = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
    #[cfg(not(unix))]
    let own = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();
    own.map(File::from)
}

/// Gives the number of bytes written.
fn append(output: &mut impl Write, is_torn: &mut bool, line: &[u8]) -> io::Result<u64> {
    let ending: &[u8] = if *is_torn { b"\n" } else { b"" };
    for mut rest in [ending, line] {
        while !rest.is_empty() {
            match output.write(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => rest = rest.get(count..).unwrap_or_default(),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            }
            *is_torn = !rest.is_empty();
        }
    }
    Ok((ending.len() + line.len()) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_was_cut_is_ended_before_the_next() {
        let mut all = Vec::<u8>::new();
        let mut is_torn = false;
        for (line, room) in [("one\n", 9), ("two\n", 2), ("lost\n", 0), ("gone\n", 1), ("ok\n", 9)]
        {
            let mut disk = io::Cursor::new(vec![0; room].into_boxed_slice());
            let written = append(&mut disk, &mut is_torn, line.as_bytes());
            assert_eq!(written.is_ok(), room == 9, "{line}");
            all.extend(&disk.get_ref()[..disk.position() as usize]);
        }
        assert_eq!(all, b"one\ntw\nok\n");
    }
}
