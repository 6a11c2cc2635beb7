//! Runs the commands of a page as a reader would, and splits into words those that cannot be run.

use std::path::Path;

use tokio::process::Command;

use super::page::Example;
use crate::cli::Scratch;
use crate::support::repo_path;

/// A folder that has the repository's `examples`, with `usher` on the path.
pub struct Shell {
    folder: Scratch,
    path: String,
    /// Runs before each command.
    prelude: String,
}

impl Shell {
    pub fn new() -> Self {
        let folder = Scratch::new();
        std::os::unix::fs::symlink(repo_path("examples"), folder.path("examples")).unwrap();
        let path = std::env::var("PATH").unwrap();
        Self { folder, path, prelude: String::new() }
            .with_program(Path::new(env!("CARGO_BIN_EXE_usher")))
    }

    pub fn with_program(mut self, program: &Path) -> Self {
        self.path = format!("{}:{}", program.parent().unwrap().display(), self.path);
        self
    }

    pub fn with_prelude(self, prelude: String) -> Self {
        Self { prelude, ..self }
    }

    /// Fails with what the command printed, if that is not what the page shows.
    pub async fn run(&self, example: &Example) -> Result<(), String> {
        let output = Command::new("sh")
            .args(["-c", &format!("exec 2>&1\n{}\n{}", self.prelude, example.command)])
            .current_dir(self.folder.path("."))
            .env_clear()
            .env("PATH", &self.path)
            .env("HOME", self.folder.path("."))
            .output();
        let printed = String::from_utf8(output.await.unwrap().stdout).unwrap();
        if matches(&example.output, &printed) {
            return Ok(());
        }
        Err(format!("$ {}{printed}--- but the page shows:\n{}", example.command, example.output))
    }
}

/// `...` in `shown` stands for any text. Spaces at the end of a line do not count.
fn matches(shown: &str, printed: &str) -> bool {
    let trimmed =
        |text: &str| Vec::from_iter(text.trim_end().lines().map(str::trim_end)).join("\n");
    let shown = trimmed(shown);
    let printed = trimmed(printed);
    let [first, middle @ .., last] = &Vec::from_iter(shown.split("..."))[..] else {
        return shown == printed;
    };
    let rest = printed.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    rest.and_then(|rest| middle.iter().try_fold(rest, |it, part| Some(it.split_once(part)?.1)))
        .is_some()
}

/// The words of each simple command in `script`, without their quotes.
pub fn commands(script: &str) -> Vec<Vec<String>> {
    let mut commands = vec![Vec::new()];
    let mut word = String::new();
    let script = script.replace("\\\n", " ") + "\n";
    let mut characters = script.chars();
    while let Some(character) = characters.next() {
        match character {
            '\'' | '"' => word.extend(characters.by_ref().take_while(|it| *it != character)),
            '#' if word.is_empty() => {
                characters.find(|it| *it == '\n');
                commands.push(Vec::new());
            }
            ' ' | '\n' | '|' | '&' | ';' => {
                if !word.is_empty() {
                    commands.last_mut().unwrap().push(std::mem::take(&mut word));
                }
                if character != ' ' {
                    commands.push(Vec::new());
                }
            }
            other => word.push(other),
        }
    }
    commands.retain(|words| !words.is_empty());
    commands
}

/// The argument of each `--set` of a helm command.
pub fn chart_settings(words: &[String]) -> impl Iterator<Item = &str> {
    let pairs = words.windows(2).filter(|pair| words[0] == "helm" && pair[0] == "--set");
    pairs.map(|pair| pair[1].as_str())
}

#[test]
fn output_must_match_apart_from_what_is_left_out() {
    assert!(matches("a\nb\n", "a  \nb"));
    assert!(matches("a ... c", "a b c c"));
    assert!(!matches("", "error"));
    assert!(!matches("a", "a\nb"));
    assert!(!matches("a ... c", "a b c d"));
    assert!(!matches("...b...a...", "a b"));
}

#[test]
fn a_script_is_split_into_commands() {
    let found = commands("a 'b | c' \\\n  d | e # it's f\ng && h");
    assert_eq!(found, [vec!["a", "b | c", "d"], vec!["e"], vec!["g"], vec!["h"]]);
}
