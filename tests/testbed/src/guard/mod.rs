//! Runs `kube-belay serve` against a testbed.

mod metrics;
pub mod webhooks;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use metrics::{Metrics, Sample};
use serde_json::{Value, json};

use crate::host::{Authority, Http, Output, Port, Process, Scratch, run};
use crate::{Json, Kube, Testbed, With, eventually, kind};

/// The guard's own namespace.
pub const NAMESPACE: &str = "kube-belay";

/// The namespace label of [`Guard::register_beside`].
pub const OTHER_REPLICA: &str = "testbed/other-replica";

/// A guard that has yet to start: enforcing, with short times, and an administrator's rights.
pub struct Launcher {
    binary: PathBuf,
    flags: BTreeMap<String, Option<OsString>>,
    env: Vec<(OsString, OsString)>,
    kube: Kube,
    bundle: String,
    /// Makes its validating webhooks from its URL and CA bundle.
    validating: fn(&str, &str) -> Value,
    webhook: Http,
    port: Port,
    admin_port: Port,
    drain_port: Port,
    files: Scratch,
}

impl Testbed {
    /// Prepares a guard. Call it again for a second replica.
    pub fn guard(&self, binary: impl AsRef<Path>) -> Launcher {
        Launcher::new(self, binary.as_ref(), &self.authority)
    }
}

impl Launcher {
    fn new(bed: &Testbed, binary: &Path, authority: &Authority) -> Self {
        let (port, admin_port, files) = (Port::reserve(), Port::reserve(), Scratch::default());
        let drain_port = Port::reserve();
        let identity = authority.issue("kube-belay");
        let flags: [(&str, OsString); _] = [
            ("--listen", port.to_string().into()),
            ("--admin-listen", admin_port.to_string().into()),
            ("--tls-cert", files.write("tls.crt", identity.cert).into()),
            ("--tls-key", files.write("tls.key", identity.key).into()),
            ("--mode", "enforce".into()),
            ("--namespace", NAMESPACE.into()),
            ("--settle", "3s".into()),
            ("--stale-write-window", "20s".into()),
            ("--aws-rate", "20".into()),
            ("--drain-listen", drain_port.to_string().into()),
            ("--sidecar-guard-url", format!("http://{drain_port}").into()),
            ("--sidecar-image", binary.into()),
        ];
        Self {
            binary: binary.into(),
            flags: flags.into_iter().map(|(name, value)| (name.to_owned(), Some(value))).collect(),
            env: bed.env(),
            kube: bed.kube.clone(),
            bundle: authority.bundle(),
            validating: webhooks::validating,
            webhook: Http::tls(&port, authority),
            port,
            admin_port,
            drain_port,
            files,
        }
    }

    pub fn audit(self) -> Self {
        self.flag("--mode", "audit")
    }

    /// `--catch on`, and the webhooks that it needs.
    pub fn catching(self) -> Self {
        self.allowing_catch().flag("--catch", "on")
    }

    /// Only those webhooks, as with the chart's `allowCatch`.
    pub fn allowing_catch(self) -> Self {
        Self { validating: webhooks::catching, ..self }
    }

    /// Sets a flag, replacing any earlier value.
    pub fn flag(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.flags.insert(name.into(), Some(value.into()));
        self
    }

    /// Sets a flag that takes no value.
    pub fn switch(mut self, name: &str) -> Self {
        self.flags.insert(name.into(), None);
        self
    }

    /// Leaves a flag at the guard's own default.
    pub fn without_flag(mut self, name: &str) -> Self {
        self.flags.remove(name);
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn kubeconfig(self, path: impl AsRef<Path>) -> Self {
        self.env("KUBECONFIG", path.as_ref())
    }

    /// Starts the guard, waits until it is ready, and has the API server call it.
    pub async fn start(self) -> Guard {
        let mut guard = self.spawn();
        guard.wait_until_ready().await;
        guard.register().await;
        guard
    }

    /// Only starts the process.
    pub fn spawn(self) -> Guard {
        Guard { process: self.process(), admin: Http::plain(&self.admin_port), launcher: self }
    }

    /// Runs a guard that is expected to give up.
    pub async fn run_to_exit(self) -> Output {
        run(self.command(), "").await
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.arg("serve").env_clear().envs(self.env.iter().cloned());
        for (name, value) in &self.flags {
            command.arg(name).args(value);
        }
        command
    }

    fn process(&self) -> Process {
        Process::spawn(&mut self.command(), self.files.path("kube-belay.log"))
    }
}

/// A running guard, killed when dropped. Its webhooks stay registered, so judged writes fail from then on.
pub struct Guard {
    /// For `kill()`, `signal("TERM")`, `exit()` and the raw `log()`.
    pub process: Process,
    /// `/metrics`, `/healthz` and `/readyz`.
    pub admin: Http,
    launcher: Launcher,
}

impl Guard {
    /// `https://127.0.0.1:port`.
    pub fn url(&self) -> String {
        format!("https://{}", self.launcher.port)
    }

    pub fn port(&self) -> u16 {
        self.launcher.port.number
    }

    pub fn admin_port(&self) -> u16 {
        self.launcher.admin_port.number
    }

    /// For posting reviews by hand.
    pub fn webhook(&self) -> &Http {
        &self.launcher.webhook
    }

    /// The endpoint that sidecars ask.
    pub fn drain(&self) -> Http {
        Http::plain(&self.launcher.drain_port)
    }

    /// The folder that holds its `tls.crt` and `tls.key`.
    pub fn files(&self) -> &Scratch {
        &self.launcher.files
    }

    pub async fn wait_until_ready(&mut self) {
        eventually("the guard is ready", async || {
            self.process.assert_running();
            self.admin.get("/readyz").await.code == 200
        })
        .await;
    }

    /// Sends the API server's reviews to this replica, and to no other.
    pub async fn register(&self) {
        for configuration in [self.launcher.validating, webhooks::mutating] {
            webhooks::install(&self.launcher.kube, configuration(&self.url(), &self.launcher.bundle)).await;
        }
    }

    /// Sends `other` the reviews of the namespaces that have the label [`OTHER_REPLICA`], and this replica the rest.
    pub async fn register_beside(&self, other: &Self) {
        for configuration in [self.launcher.validating, webhooks::mutating] {
            let mut hooks = Vec::new();
            for (replica, prefix, operator) in [(self, "", "DoesNotExist"), (other, "other.", "Exists")] {
                let selector = json!({"matchExpressions": [{"key": OTHER_REPLICA, "operator": operator}]});
                for hook in configuration(&replica.url(), &replica.launcher.bundle)["webhooks"].items() {
                    let name = format!("{prefix}{}", hook["name"].text());
                    hooks.push(hook.clone().with(json!({"name": name, "namespaceSelector": selector})));
                }
            }
            webhooks::install(&self.launcher.kube, configuration("", "").with(json!({"webhooks": hooks}))).await;
        }
    }

    /// Sends it only the reviews of one of its validating webhooks, such as `pods.kube-belay.io`.
    pub async fn register_for(&self, webhook: &str) {
        let kube = &self.launcher.kube;
        let mut hooks = kube.get(kind::VALIDATING_WEBHOOKS, webhooks::NAME).await["webhooks"].take();
        let hook = hooks.as_array_mut().into_iter().flatten().find(|it| it["name"] == webhook);
        hook.expect("there is such a webhook")["clientConfig"]["url"] = format!("{}/validate", self.url()).into();
        webhooks::install(kube, kind::VALIDATING_WEBHOOKS.named(webhooks::NAME).with(json!({"webhooks": hooks}))).await;
    }

    /// Posts a review to `/validate`, as anyone who can reach the guard can, and returns the response in the answer.
    pub async fn review(&self, request: Value) -> Value {
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        let answer = self.webhook().post("/validate?timeout=10s", review.to_string()).await;
        assert_eq!(answer.code, 200, "{}", answer.body);
        serde_json::from_str::<Value>(&answer.body).expect("the answer is JSON")["response"].take()
    }

    /// Kills the guard if it still runs, starts it on the same ports, and waits until it is ready.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = self.launcher.process();
        self.wait_until_ready().await;
    }

    pub async fn metrics(&self) -> Metrics {
        let response = self.admin.get("/metrics").await;
        assert_eq!(response.code, 200, "cannot read the guard's metrics: {}", response.body);
        Metrics::parse(&response.body)
    }

    /// The log's JSON lines, across restarts.
    pub fn logs(&self) -> Vec<Value> {
        self.process.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
