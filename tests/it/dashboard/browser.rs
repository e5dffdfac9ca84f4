//! A real Chromium, driven over WebDriver.

use tokio::process::Command;

use crate::harness::*;

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";

pub struct Browser {
    session: Api,
    site: String,
    _driver: Process,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub async fn at(site: &Api, path: &str) -> Self {
        let (port, profile) = (Port::reserve(), scratch());
        let mut command = Command::new("chromedriver");
        let mut driver =
            Process::spawn(command.arg(format!("--port={}", port.address().port())).env("TMPDIR", profile.path()));
        driver.wait_for("started successfully").await;

        // Over a pipe, the browser exits when its driver is killed.
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --no-proxy-server --disable-dev-shm-usage --remote-debugging-pipe \
            --window-size=1400,1000";
        let mut args = Vec::from_iter(flags.split(' ').map(str::to_owned));
        args.push(format!("--user-data-dir={}/profile", profile.path().display()));
        args.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let wanted = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let url = format!("http://{}", port.address());
        let session = Api::new(&url).post("/session", json!({"capabilities": {"alwaysMatch": wanted}})).await.ok();
        let session = Api::new(format!("{url}/session/{}", session["value"]["sessionId"].as_str().unwrap()));

        let browser = Self { session, site: site.url().to_owned(), _driver: driver, _profile: profile };
        browser.open(path).await;
        browser
    }

    pub async fn open(&self, path: &str) {
        self.open_url(&format!("{}{path}", self.site)).await;
    }

    pub async fn open_url(&self, url: &str) {
        self.session.post("/url", json!({"url": url})).await.ok();
    }

    /// Null while a page is being left.
    pub async fn eval(&self, expression: &str) -> Value {
        let reply =
            self.session.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await;
        if reply.status == 200 { reply.body["value"].clone() } else { Value::Null }
    }

    pub async fn until(&self, expression: &str) {
        eventually(expression, async || self.eval(expression).await == true).await;
    }

    /// What a reader sees in the first element that `selector` finds.
    pub async fn text(&self, selector: &str) -> String {
        let text = self.eval(&format!("document.querySelector({selector:?})?.innerText")).await;
        Vec::from_iter(text.as_str().unwrap_or_default().split_whitespace()).join(" ")
    }

    pub async fn sees(&self, selector: &str, text: &str) {
        let mut seen = Seen(String::new());
        eventually(&format!("{selector} shows {text:?}"), async || {
            seen.0 = self.text(selector).await;
            seen.0.contains(text)
        })
        .await;
    }

    pub async fn count(&self, selector: &str) -> u64 {
        self.eval(&format!("document.querySelectorAll({selector:?}).length")).await.as_u64().unwrap()
    }

    /// Clicks, with the pointer, what `selector` finds. The pointer then moves away, since it would hold a list still.
    pub async fn click(&self, selector: &str) {
        self.on(&format!("document.querySelector({selector:?})"), "click", json!({})).await;
    }

    /// Clicks the visible button or link with this text, within what `selector` finds.
    pub async fn press(&self, selector: &str, label: &str) {
        let all = format!("[...document.querySelectorAll({:?})]", format!(":is({selector}) :is(button, a)"));
        self.on(&format!("{all}.find(it => it.checkVisibility() && it.textContent == {label:?})"), "click", json!({}))
            .await;
    }

    /// Answers yes to a question that must hold `question`, and waits for the `report`.
    pub async fn confirm(&self, question: &str, report: &str) {
        self.sees("#confirm[open]", question).await;
        self.click("#confirmed").await;
        self.sees("#toast", report).await;
    }

    /// Replaces a field's text, or names a file for it.
    pub async fn fill(&self, selector: &str, text: &str) {
        let field = format!("document.querySelector({selector:?})");
        self.on(&field, "clear", json!({})).await;
        self.on(&field, "value", json!({"text": text})).await;
    }

    /// Types into whatever has the focus.
    pub async fn keys(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.perform(json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)})).await;
    }

    pub async fn resize(&self, width: u32) {
        let metrics = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.session
            .post("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics}))
            .await
            .ok();
    }

    /// Script errors, breaches of the security policy and failed requests, since the last call. A 503 only
    /// means that the machine is busy.
    pub async fn errors(&self) -> Vec<Value> {
        let log = self.session.post("/se/log", json!({"type": "browser"})).await.ok();
        let is_error = |entry: &&Value| !entry["message"].to_string().contains("status of 503");
        log["value"].as_array().unwrap().iter().filter(is_error).cloned().collect()
    }

    /// The page must raise no error, and fit a phone without scrolling sideways.
    pub async fn check_page(&self) {
        let address = self.eval("location.href").await;
        self.resize(360).await;
        assert_eq!(
            self.eval("document.documentElement.scrollWidth <= innerWidth").await,
            true,
            "{address} is too wide"
        );
        self.resize(1400).await;
        assert_eq!(self.errors().await, [Value::Null; 0], "{address}");
    }

    async fn on(&self, element: &str, command: &str, body: Value) {
        eventually(&format!("{command} on {element}"), async || {
            let found = self.eval(element).await;
            let Some(id) = found.as_object().and_then(|found| found.values().next()?.as_str()) else { return false };
            self.session.post(&format!("/element/{id}/{command}"), body.clone()).await.status == 200
        })
        .await;
        self.perform(json!({"type": "pointer", "id": "mouse", "actions": [{"type": "pointerMove", "x": 1, "y": 1}]}))
            .await;
    }

    async fn perform(&self, actions: Value) {
        self.session.post("/actions", json!({"actions": [actions]})).await.ok();
    }
}

/// Shows what was there instead, when a wait fails.
struct Seen(String);

impl Drop for Seen {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("it showed: {}", self.0);
        }
    }
}
