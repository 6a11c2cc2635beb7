//! Each relative link names a file that exists, and each anchor one of its headings.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use pulldown_cmark::{Event, Tag, TagEnd};

use super::page::{Page, files_below, pages};
use crate::support::repo_path;

/// The anchors that GitHub gives the headings of `page`.
fn anchors(page: &Page) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    let mut text = String::new();
    for event in page.events() {
        match event {
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Text(part) | Event::Code(part) => text += &part,
            Event::End(TagEnd::Heading(_)) => {
                let slug = text.to_lowercase().replace(' ', "-");
                let slug = slug.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "");
                let numbered = (1..).map(|count| format!("{slug}-{count}"));
                let mut candidates = std::iter::once(slug.clone()).chain(numbered);
                let unused = candidates.find(|it| !anchors.contains(it)).unwrap();
                anchors.insert(unused);
            }
            _ => {}
        }
    }
    anchors
}

fn relative_links(page: &Page) -> impl Iterator<Item = String> {
    let links = page.events().filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    links.filter(|link| !link.contains("://")).map(|link| link.into_string())
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let pages = pages();
    let path_of = |page: &Page| repo_path(&page.name).canonicalize().unwrap();
    let headings = BTreeMap::from_iter(pages.iter().map(|page| (path_of(page), anchors(page))));
    assert!(pages.iter().flat_map(relative_links).count() > 100, "the pages were not found");

    let mut broken = Vec::new();
    for page in &pages {
        for link in relative_links(page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let own = path_of(page);
            let target = if file.is_empty() { own } else { own.with_file_name(file) };
            let exists = target.canonicalize().is_ok_and(|target| {
                anchor.is_empty() || headings.get(&target).is_some_and(|it| it.contains(anchor))
            });
            if !exists {
                broken.push(format!("{}: {link}", page.name));
            }
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn the_chart_and_the_scripts_name_pages_that_exist() {
    for file in ["deploy", "scripts"].into_iter().flat_map(|it| files_below(&repo_path(it))) {
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        let words = text.split_whitespace().map(|word| word.trim_end_matches(['.', ',']));
        for name in words.filter(|word| word.starts_with("docs/") && word.ends_with(".md")) {
            assert!(repo_path(name).exists(), "{} names {name}", file.display());
        }
    }
}
