//! Turns the paths of a command line into files, and a file into Kubernetes objects.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use usher_core::json::Arena;
use usher_core::manifest::{self, Document, ReadError};
use walkdir::{DirEntry, WalkDir};

const MAX_FILE_BYTES: u64 = 256 << 20;
/// More than this of a pipe waits in a temporary file, until its end shows that it is within the limit.
const MAX_PIPE_BYTES_IN_MEMORY: u64 = 8 << 20;

/// A file to read. The path `-` is standard input.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Input {
    /// As the user has given it, or below a folder that the user has given.
    pub path: PathBuf,
    /// Found by searching a folder, where files of other tools may lie too.
    in_folder: bool,
}

/// The files that `paths` name, each once, in a stable order. Folders are searched for `.yaml`,
/// `.yml` and `.json`. Hidden entries are left out, which also passes over the second copy of
/// each file in a mounted ConfigMap.
pub fn find_inputs(paths: &[PathBuf]) -> Result<Vec<Input>, ReadError> {
    let mut inputs = Vec::new();
    for path in paths {
        if !path.is_dir() {
            inputs.push(Input::named(path));
            continue;
        }
        let walk = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
        let visible = |entry: &DirEntry| entry.depth() == 0 || !is_hidden(entry.path());
        for entry in walk.filter_entry(visible) {
            match entry {
                Ok(entry) if entry.file_type().is_file() && has_manifest_suffix(entry.path()) => {
                    inputs.push(Input { path: entry.into_path(), in_folder: true });
                }
                Ok(_) => {}
                // An editor's lock file is a hidden link to nothing.
                Err(error) if error.path().is_some_and(|at| at != path && is_hidden(at)) => {}
                Err(error) => {
                    let file = error.path().unwrap_or(path).display().to_string();
                    let cause = error.io_error().map_or(error.to_string(), ToString::to_string);
                    return Err(ReadError::of_file(file, cause));
                }
            }
        }
    }
    let mut seen = foldhash::HashSet::default();
    inputs.retain(|input| seen.insert(input.path.canonicalize().unwrap_or(input.path.clone())));
    Ok(inputs)
}

/// Whether `path` stands for standard input.
pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// Whether it is a file that a folder is searched for.
pub fn has_manifest_suffix(path: &Path) -> bool {
    path.extension()
        .is_some_and(|found| ["yaml", "yml", "json"].iter().any(|s| found.eq_ignore_ascii_case(s)))
}

/// Each document must be a Kubernetes object. One that `is_strict` must repeat no key.
pub fn require_manifests<'a>(
    documents: &[Document<'a>],
    is_strict: impl Fn(&Document<'a>) -> bool,
) -> Result<(), ReadError> {
    for document in documents {
        if let (Some((path, cause)), Some(place)) = (document.defect(), &document.place) {
            return Err(place.error(path, cause));
        }
        if let Some(error) = document.repeated_keys().next().filter(|_| is_strict(document)) {
            return Err(error);
        }
    }
    Ok(())
}

impl Input {
    /// A file that the user has named, which must hold nothing but Kubernetes objects.
    pub fn named(path: &Path) -> Self {
        Self { path: path.to_owned(), in_folder: false }
    }

    /// Whether it is standard input.
    pub fn is_stdin(&self) -> bool {
        is_stdin(&self.path)
    }

    /// The Kubernetes objects of this file. A file in a folder may hold none, but one that holds
    /// any may hold nothing else: a stray `---` must not cut off half of a policy unnoticed.
    /// A repeated key is an error only in a document that `is_strict`.
    pub fn read<'a>(
        &self,
        arena: &'a Arena,
        is_strict: impl Fn(&Document<'a>) -> bool,
    ) -> Result<Vec<Document<'a>>, ReadError> {
        let documents = self.read_any(arena)?;
        if self.in_folder && !documents.iter().any(Document::resembles_a_manifest) {
            return Ok(Vec::new());
        }
        require_manifests(&documents, is_strict)?;
        Ok(documents)
    }

    /// The documents of this file, whatever they hold.
    pub fn read_any<'a>(&self, arena: &'a Arena) -> Result<Vec<Document<'a>>, ReadError> {
        let name = if self.is_stdin() { "<stdin>".into() } else { self.path.to_string_lossy() };
        let bytes = self.bytes().map_err(|error| ReadError::of_file(&name, error))?;
        // This drops a byte order mark, and reads UTF-16 where the mark says so.
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        if malformed {
            let line = text.split('\u{fffd}').next().map(|sound| sound.split('\n').count());
            return Err(ReadError { line, ..ReadError::of_file(name, "the text is not UTF-8") });
        }
        // YAML takes a carriage return alone for a line break, and documents are split by lines.
        let mut text = if text.contains('\r') {
            text.replace("\r\n", "\n").replace('\r', "\n").into()
        } else {
            text
        };
        // kubectl ends the last line too, which shows in a block scalar.
        if !text.ends_with('\n') && text.contains(['|', '>']) {
            text.to_mut().push('\n');
        }
        manifest::parse(arena, arena.alloc_str(&name), arena.alloc_str(&text))
    }

    fn bytes(&self) -> io::Result<Vec<u8>> {
        if self.is_stdin() {
            return read_pipe(io::stdin());
        }
        let file = File::open(&self.path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() { read_sized(file, metadata.len()) } else { read_pipe(file) }
    }
}

fn require_within_limit(length: u64) -> io::Result<()> {
    if length > MAX_FILE_BYTES {
        return Err(io::Error::other("the file is past the limit of 256 MiB"));
    }
    Ok(())
}

/// `reader` may turn out longer than `length`.
fn read_sized(reader: impl Read, length: u64) -> io::Result<Vec<u8>> {
    require_within_limit(length)?;
    let mut bytes = Vec::with_capacity(length as usize);
    reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    require_within_limit(bytes.len() as u64)?;
    Ok(bytes)
}

fn read_pipe(mut pipe: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    let length = pipe.by_ref().take(MAX_PIPE_BYTES_IN_MEMORY).read_to_end(&mut start)? as u64;
    if length < MAX_PIPE_BYTES_IN_MEMORY {
        return Ok(start);
    }
    // The file has no name. A read-only container has no place for it.
    let Ok(mut file) = tempfile::tempfile() else {
        return read_sized(start.as_slice().chain(pipe), length);
    };
    file.write_all(&start)?;
    let rest = io::copy(&mut pipe.take(MAX_FILE_BYTES + 1 - length), &mut file)?;
    file.rewind()?;
    read_sized(file, length + rest)
}
