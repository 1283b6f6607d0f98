//! Starts the servers that are measured, and reads what they cost from `/proc`.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use testbed::guard::Metrics;
use testbed::host::{Authority, Http, Port, Process, Scratch, tool};
use testbed::{Value, eventually, pause};

use crate::cluster::Cluster;

/// The routes were written moments before the guard started, and it would distrust them for 11 minutes.
pub const SETTLED: [&str; 2] = ["--stale-write-window=1s", "--settle=1s"];
/// Lets the guard read every target group in seconds.
pub const UNLIMITED: [&str; 2] = ["--aws-rate=10000", "--aws-burst=1000"];

#[derive(Clone, Copy, PartialEq)]
pub enum Cores {
    /// One, and not the load's.
    One,
    All,
}

pub struct Host {
    pub binary: PathBuf,
    pub authority: Authority,
    pub files: Scratch,
}

pub struct Server {
    pub process: Process,
    pub port: Port,
    pub https: Http,
}

pub struct Guard {
    pub server: Server,
    /// From the start of the process to its first 200 on `/readyz`.
    pub ready_after: Duration,
    admin: Http,
    _admin_port: Port,
}

impl Host {
    pub fn new(binary: &Path) -> Self {
        let (authority, files) = (Authority::default(), Scratch::default());
        let identity = authority.issue("bench");
        files.write("tls.crt", identity.cert);
        files.write("tls.key", identity.key);
        Self { binary: binary.canonicalize().expect("there is no such program"), authority, files }
    }

    pub fn command(&self, program: impl AsRef<OsStr>, cores: Cores) -> Command {
        let allowed = if cores == Cores::One { allowed_cores()[..1].join(",") } else { allowed_cores().join(",") };
        let mut command = Command::new(tool("taskset"));
        command.env_clear().current_dir(self.files.path("")).args(["-c", &allowed]).arg(program);
        command
    }

    pub fn spawn(&self, command: &mut Command, port: Port) -> Server {
        let process = Process::spawn(command, self.files.path(&format!("{}.log", port.number))).showing_on_failure(10);
        Server { process, https: Http::tls(&port, &self.authority), port }
    }

    /// An enforcing guard, with its defaults but for `flags`.
    pub async fn guard(&self, cluster: &Cluster, cores: Cores, flags: &[&str]) -> Guard {
        let (port, admin_port) = (Port::reserve(), Port::reserve());
        let mut command = self.command(&self.binary, cores);
        command.envs(cluster.account.elb.env()).env("KUBECONFIG", cluster.kubeconfig());
        command.args(["serve", "--mode=enforce", "--namespace=kube-belay", "--tls-cert=tls.crt", "--tls-key=tls.key"]);
        command.args([format!("--listen={port}"), format!("--admin-listen={admin_port}")]).args(flags);
        let (admin, start) = (Http::plain(&admin_port), Instant::now());
        let mut server = self.spawn(&mut command, port);
        while admin.get("/readyz").await.code != 200 {
            server.process.assert_running();
            assert!(start.elapsed() < Duration::from_secs(900), "the guard did not get ready");
            pause(0.025).await;
        }
        Guard { server, ready_after: start.elapsed(), admin, _admin_port: admin_port }
    }

    pub async fn floor(&self, cores: Cores) -> Server {
        let (port, mut command) = (Port::reserve(), self.command(std::env::current_exe().unwrap(), cores));
        command.args(["--floor", &port.to_string(), "tls.crt", "tls.key"]);
        self.spawn(&mut command, port).listening().await
    }

    pub async fn opa(&self, inventory: &Value) -> Server {
        self.files.write("last_pods.rego", include_str!("last_pods.rego"));
        self.files.write("inventory.json", inventory.to_string());
        let (port, mut command) = (Port::reserve(), self.command(tool("opa"), Cores::One));
        command.args(["run", "--server", "--skip-version-check", "--log-level=error", &format!("--addr={port}")]);
        command.args(["--optimize-store-for-read-speed", "--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"]);
        self.spawn(command.args(["last_pods.rego", "inventory.json"]), port).listening().await
    }
}

impl Server {
    async fn listening(mut self) -> Self {
        eventually("the server listens", async || {
            self.process.assert_running();
            self.https.get("/health").await.code != 0
        })
        .await;
        self
    }

    /// User and system time so far, over all threads.
    pub fn cpu(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap().flatten();
        let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        stats.map(|stat| Duration::from_nanos(stat.split(' ').next().unwrap().parse().unwrap())).sum()
    }

    /// A field of `/proc/PID/status`, such as `VmHWM`, in MiB.
    pub fn mib(&self, field: &str) -> f64 {
        mib(&self.process, field)
    }
}

impl Guard {
    pub async fn metrics(&self) -> Metrics {
        let response = self.admin.get("/metrics").await;
        assert_eq!(response.code, 200, "cannot read the guard's metrics: {}", response.body);
        Metrics::parse(&response.body)
    }
}

pub fn mib(process: &Process, field: &str) -> f64 {
    status(&process.id().to_string(), field).trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

fn status(process: &str, field: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{process}/status")).expect("the benchmarks need Linux's /proc");
    status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().trim().to_owned()
}

fn allowed_cores() -> Vec<String> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        first.parse::<u32>().unwrap()..=last.parse().unwrap()
    };
    status("self", "Cpus_allowed_list").split(',').flat_map(range).map(|core| core.to_string()).collect()
}

pub fn pin_thread_to_load_core() {
    let cores = allowed_cores();
    assert!(cores.len() > 1, "the server and the load each need a core");
    let thread = fs::read_link("/proc/thread-self").unwrap();
    let mut taskset = Command::new(tool("taskset"));
    taskset.args(["-pc", &cores[cores.len() - 1]]).arg(thread.file_name().unwrap()).stdout(Stdio::null());
    assert!(taskset.status().unwrap().success(), "cannot pin the load to a core");
}
