//! Reviews a second and p99. The loads take turns in several rounds, so that a slow spell falls on all alike.

use serde_json::Map;
use testbed::{Json, Value, json, secs};

use crate::cluster::Cluster;
use crate::cluster::team::{self, OBJECTS, PODS};
use crate::load::{self, Round};
use crate::report::{Report, median, progress};
use crate::review::{ALLOW, Case, HOLD, LAST_PODS, VALIDATE, stage};
use crate::servers::{Cores, Guard, Host, SETTLED, Server};

const ROUNDS: usize = 5;
const CACHED: [Case; 2] = [ALLOW, HOLD];

/// What the usual cluster's figures are set beside.
#[derive(Clone, Copy)]
pub struct Sides {
    /// The floor and OPA.
    pub peers: bool,
    /// The large cluster, and the one with a single namespace.
    pub shapes: bool,
}

struct Load<'a> {
    name: String,
    server: &'a Server,
    guard: Option<&'a Guard>,
    path: &'static str,
    case: Case,
    review: String,
    rounds: Vec<Round>,
}

impl<'a> Load<'a> {
    async fn new(name: &str, (server, path): (&'a Server, &'static str), cluster: &Cluster, case: Case) -> Self {
        let review = case.review(cluster, &cluster.shape.team(0)).await;
        Self { name: name.into(), server, guard: None, path, case, review, rounds: Vec::new() }
    }

    async fn on_guard(name: &str, guard: &'a Guard, cluster: &Cluster, case: Case) -> Self {
        let load = Self::new(name, (&guard.server, VALIDATE), cluster, case).await;
        case.await_verdict(guard, &load.review).await;
        Self { guard: Some(guard), ..load }
    }

    async fn run(&mut self, host: &Host, seconds: f64) {
        let mark = self.case.mark();
        let run = async |seconds| load::run(host, self.server, (self.path, &self.review), &mark, secs(seconds)).await;
        let warm_up = run(seconds / 10.0).await;
        let round = run(seconds).await;
        self.rounds.extend([warm_up, round]);
    }

    /// The median over the rounds, without their warm-ups.
    fn figure(&self, pick: fn(&Round) -> f64) -> f64 {
        median(self.rounds.iter().skip(1).step_by(2).map(pick))
    }

    fn rate(&self) -> f64 {
        self.figure(|round| round.per_second)
    }

    fn p99(&self) -> f64 {
        self.figure(|round| round.p99_ms)
    }

    /// An answer does not say why it allows, but the metrics do.
    async fn check_reasons(&self) {
        let Some(guard) = self.guard else { return };
        let counted = guard.metrics().await.decisions(self.case.verdict, self.case.reason);
        let answers: usize = self.rounds.iter().map(|round| round.answers).sum();
        // The guard takes the denial that follows its held label for the API server's repeat, and does not count it.
        // The answer that `await_verdict` got makes up for that one.
        assert!(counted >= answers as f64, "{}: only {counted} of {answers} were {}", self.name, self.case.reason);
    }
}

async fn staged_guard(host: &Host, cluster: &Cluster) -> Guard {
    stage(cluster, &cluster.shape.team(0)).await;
    host.guard(cluster, Cores::One, &SETTLED).await
}

pub async fn measure(host: &Host, usual: &Cluster, sides: Sides, seconds: f64, report: &mut Report) {
    let guard = staged_guard(host, usual).await;
    let mut others = Vec::new();
    for (name, shape) in [("large cluster", usual.shape.tenfold()), ("one namespace", usual.shape.sharing(1))] {
        if sides.shapes {
            let cluster = Cluster::replayed(shape).await;
            others.push((name, staged_guard(host, &cluster).await, cluster));
        }
    }
    let peers =
        if sides.peers { Some((host.floor(Cores::One).await, host.opa(&inventory(usual)).await)) } else { None };

    let mut loads = Vec::new();
    for case in CACHED {
        loads.push(Load::on_guard(case.verdict, &guard, usual, case).await);
        for (name, guard, cluster) in &others {
            loads.push(Load::on_guard(&format!("{}, {name}", case.verdict), guard, cluster, case).await);
        }
    }
    if let Some((floor, opa)) = &peers {
        loads.push(Load::new("floor", (floor, "/constant"), usual, ALLOW).await);
        loads.push(Load::on_guard("allow of last pods", &guard, usual, LAST_PODS).await);
        for case in CACHED {
            loads.push(Load::new(&format!("OPA {}", case.verdict), (opa, "/v0/data/belay/review"), usual, case).await);
        }
        loads.push(Load::new("OPA constant", (opa, "/v0/data/belay/constant"), usual, ALLOW).await);
    }
    for round in 1..=ROUNDS {
        for load in &mut loads {
            progress(format!("round {round} of {ROUNDS}: {} (process {})", load.name, load.server.process.id()));
            load.run(host, seconds).await;
        }
    }
    for load in &loads {
        load.check_reasons().await;
        let (rate, p99, cpu) = (load.rate(), load.p99(), load.figure(|round| round.cpu_us));
        let figure =
            format!("{rate:.0}/s, p99 {p99:.2} ms, {cpu:.1} µs of CPU each, core {:.0}% busy", rate * cpu / 1e4);
        report.note(&format!("Reviews: {} ({:.1} kB)", load.name, load.review.len() as f64 / 1e3), figure);
    }
    peers.iter().for_each(|(_, opa)| report.note("Peak memory, OPA", format!("{:.0} MiB", opa.mib("VmHWM"))));
    compare(&loads, report);
}

fn compare(loads: &[Load<'_>], report: &mut Report) {
    let named = |name: &str| loads.iter().find(|load| load.name == name);
    for ours in CACHED.iter().filter_map(|case| named(case.verdict)) {
        let name = &ours.name;
        if let Some((floor, opa)) = named("floor").zip(named(&format!("OPA {name}"))) {
            let (share, times, p99) = (ours.rate() / floor.rate(), ours.rate() / opa.rate(), ours.p99() / floor.p99());
            report.note(&format!("Rate of {name}, against the floor"), format!("{:.0}%", share * 100.0));
            report.note(&format!("Rate of {name}, against OPA"), format!("{times:.0} ×"));
            report.judge(
                &format!("p99 of {name}, against the floor"),
                format!("{p99:.1} ×"),
                "at most 3 ×",
                p99 <= 3.0,
            );
        }
        for other in loads.iter().filter(|load| load.name.starts_with(&format!("{name}, "))) {
            let (rate, p99) = (other.rate() / ours.rate() - 1.0, other.p99() / ours.p99() - 1.0);
            let figure = format!("rate {:+.0}%, p99 {:+.0}%", rate * 100.0, p99 * 100.0);
            report.judge(&format!("Against usual: {}", other.name), figure, "within 20%", rate >= -0.2 && p99 <= 0.2);
        }
    }
}

/// The staged cluster as `last_pods.rego` reads it.
fn inventory(cluster: &Cluster) -> Value {
    let of = |kind: &'static str| OBJECTS.iter().filter(move |object| object["kind"] == kind);
    let replica_set = |set: &Value| {
        let own = of("Pod").filter(|pod| pod["metadata"]["ownerReferences"][0]["name"] == set.name());
        let pods: Vec<_> = own.map(|pod| json!({"name": pod.name(), "ready": pod.has_condition("Ready")})).collect();
        (set.name().into(), json!({"labels": set["metadata"]["labels"], "owner_replicas": PODS, "pods": pods}))
    };
    let backend = |binding: &Value| {
        let service = of("Service").find(|it| it.name() == binding["spec"]["serviceRef"]["name"]).unwrap();
        let declared = if binding.name() == team::group(HOLD.app, 0) { 0 } else { 50 };
        json!({"name": binding.name(), "selector": service["spec"]["selector"], "declared": declared, "live": 50})
    };
    let template = json!({
        "replica_sets": of("ReplicaSet").map(replica_set).collect::<Map<_, _>>(),
        "backends": of("TargetGroupBinding").map(backend).collect::<Vec<_>>(),
    })
    .to_string();
    let filled = |team: team::Team| (team.namespace.clone(), serde_json::from_str(&team.fill(&template)).unwrap());
    json!({"inventory": cluster.shape.teams().into_iter().map(filled).collect::<Map<_, _>>()})
}
