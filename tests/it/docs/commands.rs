//! The commands that need no cluster are run. Those that no test can run are checked for flags,
//! chart values and make targets that do not exist.

use std::fs;

use serde_json::Value;

use super::page::pages;
use super::shell::{Shell, chart_settings, commands};
use crate::cli::{Scratch, yaml};
use crate::support::repo_path;

/// The `sh` blocks of each guide. A command that a test can run belongs in a `console` block.
const BLOCKS_NOT_RUN: [(&str, usize); 11] = [
    ("docs/guide/cleanup.md", 2),
    ("docs/guide/diff.md", 2),
    ("docs/guide/emergency.md", 1),
    ("docs/guide/exceptions.md", 1),
    ("docs/guide/images.md", 3),
    ("docs/guide/install.md", 3),
    ("docs/guide/migrate-from-gatekeeper.md", 6),
    ("docs/guide/migrate-from-kyverno.md", 11),
    ("docs/guide/review.md", 3),
    ("docs/guide/roll-out.md", 1),
    ("docs/guide/run-without-the-chart.md", 2),
];

#[tokio::test]
async fn offline_commands_print_what_the_pages_show() {
    let mut failures = Vec::new();
    let mut count = 0;
    for page in pages() {
        let shell = Shell::new();
        for example in page.examples().iter().filter(|it| !it.needs_cluster) {
            count += 1;
            if let Err(failure) = shell.run(example).await {
                failures.push(format!("{}:\n{failure}", page.name));
            }
        }
    }
    assert!(count > 10, "the examples were not found");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_blocks_that_are_not_run_are_counted() {
    let pages = pages();
    let guides = pages.iter().filter(|page| page.name.starts_with("docs/guide/"));
    let counts = guides.map(|page| (page.name.as_str(), page.scripts().len()));
    assert_eq!(Vec::from_iter(counts.filter(|(_, count)| *count > 0)), BLOCKS_NOT_RUN);
}

#[test]
fn commands_that_are_not_run_use_real_flags_values_and_targets() {
    let mut unknown = Vec::new();
    for page in pages() {
        for words in page.scripts().iter().flat_map(|script| commands(script)) {
            let names = unknown_names(&words).into_iter();
            unknown.extend(names.map(|name| format!("{}: {name} in {words:?}", page.name)));
        }
    }
    assert!(unknown.is_empty(), "these do not exist:\n{}", unknown.join("\n"));
}

#[test]
fn a_name_that_does_not_exist_is_found() {
    let script = "A=b usher serve --register --regis=1; usher serv; make lint lin A=b
        helm upgrade --set 'replicas=1,reports.forms={a,b},lookups.read[0].x=y,takeover.shade=true'";
    let found = Vec::from_iter(commands(script).iter().flat_map(|words| unknown_names(words)));
    assert_eq!(found, ["--regis", "serv", "lin", "takeover.shade"]);
}

fn unknown_names(words: &[String]) -> Vec<String> {
    let variables = words.iter().take_while(|word| word.contains('=')).count();
    match &words[variables..] {
        [program, command, arguments @ ..] if program == "usher" => {
            unknown_flags(command, arguments)
        }
        [program, arguments @ ..] if program == "make" => unknown_targets(arguments),
        words => chart_settings(words).flat_map(unknown_values).collect(),
    }
}

fn unknown_flags(command: &str, arguments: &[String]) -> Vec<String> {
    let help = Scratch::new().run(&format!("{command} --help"));
    if help.code != 0 {
        return vec![command.to_owned()];
    }
    let known = Vec::from_iter(help.stdout.split([' ', ',', '\n']));
    let flags = arguments.iter().filter(|word| word.starts_with('-') && *word != "-");
    let flags = flags.map(|flag| flag.split('=').next().unwrap());
    flags.filter(|flag| !known.contains(flag)).map(str::to_owned).collect()
}

fn unknown_targets(arguments: &[String]) -> Vec<String> {
    let makefile = fs::read_to_string(repo_path("Makefile")).unwrap();
    let targets = arguments.iter().filter(|word| !word.contains('='));
    targets.filter(|target| !makefile.contains(&format!("\n{target}:"))).cloned().collect()
}

/// The keys of `settings` that values.yaml lacks. What is inside a list is not checked.
fn unknown_values(settings: &str) -> Vec<String> {
    let values = yaml(&fs::read_to_string(repo_path("deploy/chart/values.yaml")).unwrap());
    let exists = |key: &str| {
        let mut path = key.split('[').next().unwrap().split('.');
        path.try_fold(&values, |parent: &Value, name| parent.get(name)).is_some()
    };
    let keys = settings.split(',').filter_map(|setting| Some(setting.split_once('=')?.0));
    keys.filter(|key| !exists(key)).map(str::to_owned).collect()
}
