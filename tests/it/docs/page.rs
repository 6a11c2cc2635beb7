//! The Markdown files of the repository, and the commands in their code blocks.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

use crate::support::repo_path;

/// Folders that builds and downloads fill.
const GENERATED: [&str; 3] = ["target", "corpus", "node_modules"];

pub struct Page {
    /// From the top of the repository.
    pub name: String,
    text: String,
}

/// A line that starts with `$ ` in a `console` block, and the lines after it.
pub struct Example {
    pub command: String,
    pub output: String,
    pub needs_cluster: bool,
}

pub fn pages() -> Vec<Page> {
    let root = repo_path("");
    let paths = files_below(&root).into_iter();
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let page = |path: PathBuf| Page {
        name: path.strip_prefix(&root).unwrap().display().to_string(),
        text: fs::read_to_string(&path).unwrap(),
    };
    paths.map(page).collect()
}

/// Sorted, and without hidden entries.
pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if name.starts_with('.') || GENERATED.contains(&name.as_str()) {
            continue;
        }
        if entry.file_type().unwrap().is_dir() {
            files.extend(files_below(&entry.path()));
        } else {
            files.push(entry.path());
        }
    }
    files.sort();
    files
}

impl Page {
    pub fn events(&self) -> Parser<'_> {
        Parser::new_ext(&self.text, Options::ENABLE_TABLES)
    }

    /// What follows the opening fence of each code block, and the block's content.
    fn blocks(&self) -> Vec<(String, String)> {
        let mut blocks = Vec::new();
        let mut events = self.events();
        while let Some(event) = events.next() {
            if let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(label))) = event {
                let content = events.by_ref().map_while(|event| match event {
                    Event::Text(text) => Some(text.into_string()),
                    _ => None,
                });
                blocks.push((label.into_string(), content.collect()));
            }
        }
        blocks
    }

    /// The `sh` blocks, which no test runs.
    pub fn scripts(&self) -> Vec<String> {
        let scripts = self.blocks().into_iter().filter(|(label, _)| label == "sh");
        scripts.map(|(_, script)| script).collect()
    }

    pub fn examples(&self) -> Vec<Example> {
        let mut examples = Vec::<Example>::new();
        for (label, content) in self.blocks() {
            let needs_cluster = match label.as_str() {
                "console" => false,
                "console cluster" => true,
                "sh" | "text" | "yaml" | "json" | "rust" | "toml" | "mermaid" => continue,
                other => panic!("{}: a code block has the unknown label {other:?}", self.name),
            };
            assert!(content.starts_with("$ "), "{}: no command before {content}", self.name);
            for line in content.split_inclusive('\n') {
                if let Some(command) = line.strip_prefix("$ ") {
                    let command = command.to_owned();
                    examples.push(Example { command, output: String::new(), needs_cluster });
                    continue;
                }
                let example = examples.last_mut().unwrap();
                if example.command.ends_with("\\\n") {
                    example.command += line;
                } else {
                    example.output += line;
                }
            }
        }
        examples
    }
}
