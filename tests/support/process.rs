//! A child process that never outlives its owner, with its output kept in a file.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};

use tempfile::NamedTempFile;

use super::wait;

/// Killed on drop. If a panic caused the drop, the end of its output is printed.
pub struct Process {
    name: String,
    pid: u32,
    child: Mutex<Child>,
    output: NamedTempFile,
}

impl Process {
    /// Starts `command` with both output streams captured.
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let append = || File::options().append(true).open(output.path()).unwrap();
        let child = command.stdin(Stdio::null()).stdout(append()).stderr(append()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { name: name.into(), pid: child.id(), child: Mutex::new(child), output }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Every complete line written so far.
    pub fn output(&self) -> String {
        let bytes = fs::read(self.output.path()).unwrap_or_default();
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        text.truncate(text.rfind('\n').map_or(0, |newline| newline + 1));
        text
    }

    /// The first line of output that holds all of `needles`, once there is one.
    pub async fn wait_for_line(&self, needles: &[&str]) -> String {
        wait::until_ok(&format!("a line from {} with {needles:?}", self.name), async || {
            let exited = self.exit_status();
            let output = self.output();
            let line = output.lines().find(|line| needles.iter().all(|text| line.contains(text)));
            if let (None, Some(status)) = (line, exited) {
                panic!("{} ended with {status} and never wrote {needles:?}", self.name);
            }
            line.map(String::from).ok_or_else(|| "not written".into())
        })
        .await
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    /// Lets a wait fail at once when the process that it waits for has died.
    pub fn assert_running(&self) {
        assert_eq!(self.exit_status(), None, "{} has ended", self.name);
    }

    pub async fn wait_for_exit(&self) -> ExitStatus {
        let what = format!("the exit of {}", self.name);
        wait::until_ok(&what, async || self.exit_status().ok_or_else(|| "running".into())).await
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) {
        self.signal("TERM");
    }

    pub fn signal(&self, name: &str) {
        self.assert_running();
        let kill = format!("kill -{name} {}", self.pid);
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(child) = self.child.get_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
        if std::thread::panicking() {
            let output = self.output();
            eprintln!("--- last output of {} ---", self.name);
            for line in output.lines().skip(output.lines().count().saturating_sub(20)) {
                eprintln!("{line:.400}");
            }
        }
    }
}

/// A free loopback address, for a server that cannot be given port 0 or that must restart.
///
/// The port is below the ephemeral range, so no outgoing connection takes it in the meantime.
pub fn free_address() -> SocketAddr {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..10_000)));
    loop {
        let port = 20_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 10_000) as u16;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        if TcpListener::bind(address).is_ok() {
            return address;
        }
    }
}
