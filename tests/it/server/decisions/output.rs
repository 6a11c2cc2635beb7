//! Where lines go, and what happens when they cannot.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use super::{LOG, lines, logging, stop, written};
use crate::server::{POLICY, assert_enforcing, compliant, serve, violating, violating_of_size};
use crate::support::usher::{Launch, Usher};
use crate::support::wait;

const DROPPED: &str = "usher_dropped_decisions_total";
const LOGGED: &str = "usher_logged_decisions_total";

fn on_a_fifo() -> Launch {
    let launch = logging(POLICY);
    assert!(Command::new("mkfifo").arg(launch.dir().join(LOG)).status().unwrap().success());
    launch
}

fn uid(line: &Value) -> &Value {
    &line["review"]["request"]["uid"]
}

#[tokio::test]
async fn it_is_off_unless_asked_for_and_can_go_to_standard_output() {
    let off = serve().await;
    assert_enforcing(&off).await;
    assert_eq!(off.metrics().await.values(LOGGED, &[]), [0.0; 0]);

    let usher = Usher::launch().policies(POLICY).args(["--decision-log", "-"]).start().await;
    let review = compliant();
    usher.validate(&review).await;
    let line = usher.process.wait_for_line(&["\"allowed\":true"]).await;
    assert_eq!(lines(&line)[0]["review"], review.0);
    assert!(!usher.dir().join("-").exists());
}

#[tokio::test]
async fn files_rotate_whole_lines_and_are_private() {
    let launch = logging(POLICY).args(["--decision-log-mib=1", "--decision-log-keep=2"]);
    let usher = launch.file(LOG, "").start().await;
    let sent = Vec::from_iter((0..9).map(|_| violating_of_size(400 << 10)));
    for review in &sent {
        usher.validate(review).await;
    }
    stop(&usher).await;

    let mut kept = Vec::new();
    for suffix in [".2", ".1", ""] {
        let path = usher.dir().join(format!("{LOG}{suffix}"));
        let metadata = fs::metadata(&path).unwrap();
        assert_eq!(
            (metadata.permissions().mode() & 0o777, metadata.len() <= 1 << 20),
            (0o600, true)
        );
        kept.extend(lines(&fs::read_to_string(path).unwrap()));
    }
    assert!(kept.iter().map(uid).eq(sent[4..].iter().map(|review| review.uid())));
    assert!(!usher.dir().join(format!("{LOG}.3")).exists());
}

#[tokio::test]
async fn it_goes_on_after_a_line_that_a_crash_cut_and_after_its_file_is_moved() {
    let usher = logging(POLICY).file(LOG, "{\"version\":1,\"ti").start().await;
    let (first, second, moved) = (compliant(), violating(), usher.dir().join("moved"));
    usher.validate(&first).await;
    usher.wait_for_metric(LOGGED, 1).await;
    fs::rename(usher.dir().join(LOG), &moved).unwrap();
    usher.validate(&second).await;

    assert!(lines(&written(&usher).await).iter().map(uid).eq([second.uid()]));
    let moved = fs::read_to_string(moved).unwrap();
    assert!(lines(moved.split_once('\n').unwrap().1).iter().map(uid).eq([first.uid()]));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_costs_counted_lines_and_one_error() {
    let usher =
        Usher::launch().policies(POLICY).args(["--decision-log", "/dev/full"]).start().await;
    assert_enforcing(&usher).await;
    usher.wait_for_metric(DROPPED, 2).await;
    assert_eq!(usher.metrics().await.count(DROPPED, &[("cause", "write_failed")]), 2);
    stop(&usher).await;
    assert_eq!(usher.logs("cannot write the decision log").len(), 1);
}

#[tokio::test]
async fn a_line_that_fits_only_in_part_is_taken_back_and_leaves_a_gap() {
    // A write past this limit is cut short, as on a disk that fills up.
    let usher = logging(POLICY).after("trap '' XFSZ; ulimit -f 128").start().await;
    let sent = [compliant(), violating_of_size(200 << 10), violating()];
    for review in &sent {
        usher.validate(review).await;
    }
    let [first, gap, last] = &lines(&written(&usher).await)[..] else { panic!() };
    assert_eq!([uid(first), uid(last)], [sent[0].uid(), sent[2].uid()]);
    assert_eq!([&gap["version"], &gap["dropped"]], [1, 1]);
}

#[tokio::test]
async fn a_folder_that_is_missing_is_told_of_and_used_once_it_is_there() {
    let usher =
        Usher::launch().policies(POLICY).args(["--decision-log", "later/log"]).start().await;
    usher.process.wait_for_line(&["cannot write the decision log"]).await;
    assert_enforcing(&usher).await;
    usher.wait_for_metric(DROPPED, 2).await;
    fs::create_dir(usher.dir().join("later")).unwrap();
    wait::until("the gap", async || {
        let text = fs::read_to_string(usher.dir().join("later/log"));
        text.is_ok_and(|text| text.ends_with("\"dropped\":2}\n"))
    })
    .await;
}

#[tokio::test]
async fn a_fifo_that_nobody_opens_holds_up_neither_the_start_nor_the_end() {
    let usher = on_a_fifo().start().await;
    assert_enforcing(&usher).await;
    stop(&usher).await;
    assert_eq!(usher.logs("the end of the decision log was not written").len(), 1);
}

#[tokio::test]
async fn a_reader_that_stalls_loses_lines_and_is_told_how_many() {
    const SENT: u64 = 12;
    let usher = on_a_fifo().start().await;
    let path = usher.dir().join(LOG);
    let opened = tokio::task::spawn_blocking(|| fs::File::open(path).unwrap());
    let fifo = wait::within("the writer", opened).await.unwrap();
    let large = violating_of_size(4 << 20);
    for _ in 0..SENT {
        assert!(!usher.validate(&large).await.allowed());
    }
    let dropped = usher.metrics().await.count(DROPPED, &[("cause", "queue_full")]);
    assert!((1..SENT).contains(&dropped), "{dropped}");
    let last = compliant();
    usher.validate(&last).await;

    let read =
        tokio::task::spawn_blocking(|| BufReader::new(fifo).lines().map(Result::unwrap).collect());
    usher.wait_for_metric(LOGGED, SENT - dropped + 1).await;
    stop(&usher).await;
    let read: Vec<String> = read.await.unwrap();
    let (kept, end) = read.split_at((SENT - dropped) as usize);
    assert!(kept.iter().all(|line| line.len() > 4 << 20 && line.ends_with("}}}")));
    let [gap, after] = &lines(&end.join("\n"))[..] else { panic!("{} lines", end.len()) };
    assert_eq!((gap["dropped"].as_u64(), uid(after)), (Some(dropped), last.uid()));
}
