//! What catching costs every other pod: a DELETE and an eviction that touch no backend, through the real API server.

use std::collections::BTreeMap;
use std::time::Instant;

use testbed::guard::webhooks;
use testbed::{Json, Kind, Kube, Reply, Value, With, json, kind, pause};

use crate::cluster::team::{self, APPS, ROLLOUTS, Team};
use crate::cluster::{Cluster, create_with_status};
use crate::report::Report;
use crate::servers::{Cores, Host, SETTLED};
use crate::turns;

/// Each removes all 200 unrouted pods of each team, and then puts them back.
const ROUNDS: usize = 3;

/// At this rate the sweep stops after its first burst, and leaves the calls that are set aside for reviews.
const NO_SWEEP: &str = "--aws-rate=0.01";

/// What a review could make the guard read or write. The API server reads budgets and Services for itself.
const RESOURCES: [&str; 8] =
    ["pods", "replicasets", "deployments", "statefulsets", "rollouts", "nodes", "ingresses", "events"];

/// Whatever is reviewed, the guard makes one read of a kind whose watch has been idle for this many seconds.
const IDLE_WATCH: f64 = 20.0;

#[derive(Clone, Copy)]
enum Removal {
    Delete,
    Eviction,
}

impl Removal {
    fn name(self) -> &'static str {
        match self {
            Self::Delete => "A pod DELETE",
            Self::Eviction => "An eviction",
        }
    }

    /// As `calls_so_far` names it.
    fn call(self) -> &'static str {
        match self {
            Self::Delete => "DELETE pods",
            Self::Eviction => "POST pods",
        }
    }

    /// There is no kubelet to end a grace period.
    async fn remove(self, kube: &Kube, pod: &str) -> Reply {
        let options = json!({"gracePeriodSeconds": 0});
        match self {
            Self::Delete => kube.delete_with(kind::POD, pod, options).await,
            Self::Eviction => {
                let eviction = Kind::new("policy/v1", "Eviction").named(pod).with(json!({"deleteOptions": options}));
                kube.post(kind::POD, &format!("{pod}/eviction"), eviction).await
            }
        }
    }
}

pub(crate) async fn measure(host: &Host, cluster: &Cluster, report: &mut Report) {
    let teams = [0, 1, 2].map(|number| cluster.shape.team(number));
    let guard = host.guard(cluster, Cores::All, &[&SETTLED[..], &["--catch=on", NO_SWEEP]].concat()).await;
    let floor = host.floor(Cores::All).await;
    let rules = [webhooks::rule(&["DELETE"], &[""], &["pods"]), webhooks::rule(&["CREATE"], &[""], &["pods/eviction"])];
    turns::register(host, cluster, &teams, [&guard.server, &floor], &rules).await;
    let kubes = teams.each_ref().map(|team| cluster.kube.within(&team.namespace));
    let pods = futures::future::join_all(teams.iter().map(|team| unrouted_pods(cluster, team))).await;

    for removal in [Removal::Delete, Removal::Eviction] {
        let (mut times, mut calls) = ([const { Vec::new() }; 3], BTreeMap::<_, f64>::new());
        let began = Instant::now();
        for _ in 0..ROUNDS {
            // A pod that the guard has yet to see would not be judged as others are.
            pause(5.0).await;
            let before = calls_so_far(cluster).await;
            for (write, at) in (0..pods[0].len()).flat_map(|write| turns::order(write).map(|at| (write, at))) {
                let start = Instant::now();
                removal.remove(&kubes[at], pods[at][write].name()).await.assert_allowed();
                times[at].push(start.elapsed().as_secs_f64() * 1e3);
            }
            for (call, count) in calls_so_far(cluster).await {
                let own = if call == removal.call() { (3 * pods[0].len()) as f64 } else { 0.0 };
                let made = count - before.get(&call).unwrap_or(&0.0) - own;
                *calls.entry(call).or_default() += made;
            }
            for (kube, pods) in kubes.iter().zip(&pods) {
                for pod in pods {
                    create_with_status(kube, pod.clone()).await;
                }
            }
        }
        let (name, count) = (removal.name(), times[0].len());
        let (figure, met) = turns::compare(times);
        report.judge(&format!("{name} that touches no backend, against the floor"), figure, "at most +5%", met);
        calls.retain(|_, made| *made != 0.0);
        let idle_checks = (began.elapsed().as_secs_f64() / IDLE_WATCH).ceil();
        let is_idle_check = |call: &str| matches!(call.split_once(' '), Some(("GET" | "LIST", of)) if of != "pods");
        let met = calls.iter().all(|(call, made)| is_idle_check(call) && *made <= idle_checks);
        let measure = format!("Calls to the API server and AWS during {count} of those");
        report.judge(&measure, format!("{calls:?}"), "none for a review", met);
    }
    turns::unregister(cluster).await;
}

async fn unrouted_pods(cluster: &Cluster, team: &Team) -> Vec<Value> {
    let apps: Vec<_> = (ROLLOUTS..APPS).map(|app| team.fill(&team::app(app))).collect();
    cluster.kube.within(&team.namespace).list(kind::POD, &format!("app in ({})", apps.join(","))).await
}

/// By anyone, to AWS and to the API server, other than watches. Each is named by its action, or verb and resource.
async fn calls_so_far(cluster: &Cluster) -> BTreeMap<String, f64> {
    let mut calls = BTreeMap::new();
    for sample in cluster.requests().await.0 {
        let (verb, resource) = (&sample.labels["verb"], &*sample.labels["resource"]);
        if verb != "WATCH" && RESOURCES.contains(&resource) {
            *calls.entry(format!("{verb} {resource}")).or_default() += sample.value;
        }
    }
    for call in cluster.account.elb.calls() {
        *calls.entry(call.action).or_default() += 1.0;
    }
    calls
}
