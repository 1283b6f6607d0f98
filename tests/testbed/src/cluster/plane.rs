//! etcd, kube-apiserver and kube-controller-manager on loopback.

use std::path::PathBuf;
use std::process::Command;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Kube, crds, kind};
use crate::host::{Authority, Http, Port, Process, Scratch, run, tool};
use crate::{Json, PATIENCE, With, eventually_within};

/// The Node that pods run on unless they name another or it is cordoned, and its EC2 instance.
pub const NODE: &str = "node-1";
pub const INSTANCE: &str = "i-0123456789abcdef0";

/// The user that every controller of the controller manager calls as.
pub const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";

const CONTROLLERS: &str =
    "deployment,replicaset,statefulset,disruption,endpointslice,endpoint,garbagecollector,namespace,serviceaccount";

/// Starting is all CPU, so more at once would only make each slower.
static STARTING: Semaphore = Semaphore::const_new(2);

/// A Ready Node on an EC2 instance.
pub fn node(name: &str, instance: &str) -> Value {
    kind::NODE.named(name).with(json!({
        "spec": {"providerID": format!("aws:///us-east-1a/{instance}")},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }))
}

pub fn instance_of(node: &Value) -> &str {
    node["spec"]["providerID"].text().rsplit('/').next().unwrap_or_default()
}

pub struct ControlPlane {
    // Fields drop in this order: processes, then their ports and files.
    controllers: Option<Process>,
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Process>,
    api_port: Port,
    pub(super) etcd_port: Port,
    peer_port: Port,
    authority: Authority,
    token: String,
    files: Scratch,
    data: Scratch,
}

impl ControlPlane {
    pub async fn start(with_crds: bool) -> Self {
        let _turn = STARTING.acquire().await;
        let (files, data, authority) = (Scratch::default(), Scratch::in_memory(), Authority::default());
        let (etcd_port, peer_port) = (Port::reserve(), Port::reserve());
        let etcd = Process::spawn(&mut etcd(&data, &etcd_port, &peer_port).await, files.path("etcd.log"));
        let mut plane = Self {
            controllers: None,
            api_server: Mutex::new(None),
            etcd: Mutex::new(etcd.showing_on_failure(3)),
            api_port: Port::reserve(),
            etcd_port,
            peer_port,
            authority,
            token: std::iter::repeat_with(fastrand::alphanumeric).take(32).collect(),
            files,
            data,
        };
        plane.write_credentials();
        plane.start_api_server().await;
        let kube = plane.kube("default");
        if with_crds {
            // Before the garbage collector starts, or it would take 30 s to notice them.
            crds::install(&kube, &crds::ALL).await;
        }
        plane.controllers = Some(plane.spawn_controllers());
        kube.create(node(NODE, INSTANCE)).await;
        eventually_within(PATIENCE * 2, "the controllers run", async || {
            plane.controllers.iter_mut().for_each(Process::assert_running);
            kube.find(kind::SERVICE_ACCOUNT, "default").await.is_some()
        })
        .await;
        plane
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.api_port)
    }

    /// What signed the API server's certificate.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// A new administrator's client.
    pub fn kube(&self, namespace: &str) -> Kube {
        self.kube_with_token(namespace, &self.token)
    }

    pub fn kube_with_token(&self, namespace: &str, token: &str) -> Kube {
        Kube::new(Http::new(&self.url(), vec![self.authority.der()], Some(token)), namespace)
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.files.path("admin.kubeconfig")
    }

    /// A token of an existing ServiceAccount.
    pub async fn token_for(&self, namespace: &str, account: &str) -> String {
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
        let reply = self.kube(namespace).post(kind::SERVICE_ACCOUNT, &format!("{account}/token"), request).await;
        reply.assert_ok()["status"]["token"].text().to_owned()
    }

    /// A kubeconfig with only the rights of an existing ServiceAccount.
    pub async fn kubeconfig_for(&self, namespace: &str, account: &str) -> PathBuf {
        self.write_kubeconfig(&format!("{namespace}.{account}"), &self.token_for(namespace, account).await)
    }

    /// For good: objects then stay as they are written.
    pub fn stop_controllers(&mut self) {
        self.controllers = None;
    }

    /// `kill -9`.
    pub fn stop_api_server(&self) {
        self.api_server.lock().take();
    }

    /// Starts the API server on its usual port, and waits until it is ready.
    pub async fn start_api_server(&self) {
        self.start_api_server_with(&[]).await;
    }

    pub async fn start_api_server_with(&self, flags: &[&str]) {
        let mut command = go_program("kube-apiserver");
        command.current_dir(self.files.path("")).args([
            &format!("--etcd-servers=http://{}", self.etcd_port),
            &format!("--secure-port={}", self.api_port.number),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
            "--enable-priority-and-fairness=false",
            "--profiling=false",
        ]);
        command.args(flags);
        let mut process = Process::spawn(&mut command, self.files.path("kube-apiserver.log")).showing_on_failure(5);
        let kube = self.kube("default");
        eventually_within(PATIENCE * 2, "the API server is ready", async || {
            process.assert_running();
            kube.read("/readyz").await.is_ok()
        })
        .await;
        *self.api_server.lock() = Some(process);
    }

    pub async fn restart_api_server(&self) {
        self.stop_api_server();
        self.start_api_server().await;
    }

    /// Copies etcd's files as they are now.
    pub async fn back_up_etcd(&self) -> Scratch {
        let backup = Scratch::in_memory();
        self.etcd.lock().signal("STOP");
        copy_etcd(&self.data, &backup).await;
        self.etcd.lock().signal("CONT");
        backup
    }

    /// Goes back to a backup, revision and all, and restarts the API server. The controllers and the stand-ins are not
    /// told, so their caches are stale from then on.
    pub async fn restore_etcd(&self, backup: &Scratch) {
        self.stop_api_server();
        self.etcd.lock().kill();
        std::fs::remove_dir_all(self.data.path("etcd")).expect("cannot remove etcd's files");
        copy_etcd(backup, &self.data).await;
        let mut command = etcd(&self.data, &self.etcd_port, &self.peer_port).await;
        *self.etcd.lock() = Process::spawn(&mut command, self.files.path("etcd.log")).showing_on_failure(3);
        self.start_api_server().await;
    }

    fn spawn_controllers(&self) -> Process {
        let mut command = go_program("kube-controller-manager");
        command.arg("--kubeconfig").arg(self.write_kubeconfig("controllers", &format!("{}-controllers", self.token)));
        command.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500"]);
        command.arg(format!("--controllers={CONTROLLERS}"));
        Process::spawn(&mut command, self.files.path("kube-controller-manager.log")).showing_on_failure(5)
    }

    fn write_credentials(&self) {
        let server = self.authority.issue("kube-apiserver");
        self.files.write("server.crt", server.cert);
        self.files.write("server.key", server.key);
        let accounts = rcgen::KeyPair::generate().expect("cannot generate a key");
        self.files.write("accounts.key", accounts.serialize_pem());
        self.files.write("accounts.pub", accounts.public_key_pem());
        let token = &self.token;
        let users =
            format!("{token},admin,1,system:masters\n{token}-controllers,{CONTROLLER_MANAGER},2,system:masters\n");
        self.files.write("tokens.csv", users);
        self.write_kubeconfig("admin", token);
    }

    fn write_kubeconfig(&self, name: &str, token: &str) -> PathBuf {
        let cluster = json!({"server": self.url(), "certificate-authority-data": self.authority.bundle()});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "testbed",
            "clusters": [{"name": "testbed", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": name, "namespace": crate::NAMESPACE}}],
        });
        self.files.write(&format!("{name}.kubeconfig"), config.to_string())
    }
}

/// Trades some memory for less garbage collection.
fn go_program(name: &str) -> Command {
    let mut command = Command::new(tool(name));
    command.env("GOGC", "300");
    command
}

async fn copy_etcd(from: &Scratch, to: &Scratch) {
    let mut copy = Command::new("cp");
    copy.arg("-Rp").arg(from.path("etcd")).arg(to.path("etcd"));
    run(copy, "").await.assert_success();
}

async fn etcd(data: &Scratch, clients: &Port, peers: &Port) -> Command {
    let mut help = go_program("etcd");
    help.arg("--help");
    let help = run(help, "").await;
    let mut command = go_program("etcd");
    command.arg("--data-dir").arg(data.path("etcd")).args([
        format!("--listen-client-urls=http://{clients}"),
        format!("--advertise-client-urls=http://{clients}"),
        format!("--listen-peer-urls=http://{peers}"),
        format!("--initial-advertise-peer-urls=http://{peers}"),
        format!("--initial-cluster=default=http://{peers}"),
    ]);
    if (help.stdout + &help.stderr).contains("--unsafe-no-fsync") {
        command.arg("--unsafe-no-fsync");
    }
    command
}
