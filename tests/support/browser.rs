//! Headless Chromium, driven by chromedriver from the `PATH`. It can reach no host.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Method, Request};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::process::{Process, free_address};
use super::wait;

/// Closed on drop.
pub struct Browser {
    driver: Process,
    url: String,
    _profile: TempDir,
}

impl Browser {
    pub async fn open(page: &Path) -> Self {
        let (address, profile) = (free_address(), tempfile::tempdir().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", address.port())).process_group(0);
        let driver = Process::spawn("chromedriver", &mut command);
        driver.wait_for_line(&["started successfully"]).await;
        let folder = format!("--user-data-dir={}", profile.path().display());
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-first-run",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--window-size=1280,1000",
            &folder,
        ];
        // Chromium does not start as root with its sandbox.
        args.extend((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        // The default start page asks for outside hosts and writes to the console.
        let prefs = json!({"session": {"restore_on_startup": 4, "startup_urls": ["about:blank"]}});
        let options = json!({"args": args, "prefs": prefs});
        let wanted =
            json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser =
            Self { driver, url: format!("http://{address}/session"), _profile: profile };
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.post("/url", json!({"url": format!("file://{}", page.display())})).await;
        browser
    }

    async fn send(&self, method: Method, path: &str, body: String) -> Value {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let client = Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
        let response = client.request(request.body(body.into()).unwrap());
        let (head, body) = wait::within("the browser", response).await.unwrap().into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        let mut answer: Value = serde_json::from_slice(&body).unwrap();
        assert!(head.status.is_success(), "{path}: {answer}");
        answer["value"].take()
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        self.send(Method::POST, path, body.to_string()).await
    }

    async fn act(&self, selector: &str, action: &str, body: Value) {
        let found =
            self.post("/element", json!({"using": "css selector", "value": selector})).await;
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/{action}"), body).await;
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    pub async fn type_into(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({"text": text})).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
    }

    /// The text of each element that the selector finds.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({selector:?})].map(it => it.textContent)");
        serde_json::from_value(self.evaluate(&all).await).unwrap()
    }

    /// Errors of scripts, and whatever the page's policy has blocked.
    pub async fn console(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"})).await
    }

    /// As PNG.
    pub async fn screenshot(&self) -> Vec<u8> {
        let encoded = self.send(Method::GET, "/screenshot", String::new()).await;
        base64::engine::general_purpose::STANDARD.decode(encoded.as_str().unwrap()).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // The browser's processes are in the driver's group.
        let _ =
            Command::new("sh").args(["-c", &format!("kill -KILL -{}", self.driver.pid())]).status();
    }
}
