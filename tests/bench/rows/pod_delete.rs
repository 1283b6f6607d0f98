//! What catching costs every other pod: a DELETE and an eviction that touch no backend, through the real API server.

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
        let (mut times, mut calls) = ([const { Vec::new() }; 3], 0.0);
        for _ in 0..ROUNDS {
            // A pod that the guard has yet to see would not be judged as others are.
            pause(5.0).await;
            let before = calls_so_far(cluster).await;
            for (write, at) in (0..pods[0].len()).flat_map(|write| turns::order(write).map(|at| (write, at))) {
                let start = Instant::now();
                removal.remove(&kubes[at], pods[at][write].name()).await.assert_allowed();
                times[at].push(start.elapsed().as_secs_f64() * 1e3);
            }
            calls += calls_so_far(cluster).await - before - (3 * pods[0].len()) as f64;
            for (kube, pods) in kubes.iter().zip(&pods) {
                for pod in pods {
                    create_with_status(kube, pod.clone()).await;
                }
            }
        }
        let (name, count) = (removal.name(), times[0].len());
        let (figure, met) = turns::compare(times);
        report.judge(&format!("{name} that touches no backend, against the floor"), figure, "at most +5%", met);
        report.judge(&format!("Calls to the API server and AWS for {count} of those"), calls, "0", calls == 0.0);
    }
    turns::unregister(cluster).await;
}

async fn unrouted_pods(cluster: &Cluster, team: &Team) -> Vec<Value> {
    let apps: Vec<_> = (ROLLOUTS..APPS).map(|app| team.fill(&team::app(app))).collect();
    cluster.kube.within(&team.namespace).list(kind::POD, &format!("app in ({})", apps.join(","))).await
}

/// By anyone, to AWS and to the API server, other than watches.
async fn calls_so_far(cluster: &Cluster) -> f64 {
    let requests = cluster.requests().await.0.into_iter();
    let counts = requests.filter(|it| it.labels["verb"] != "WATCH" && RESOURCES.contains(&&*it.labels["resource"]));
    counts.map(|it| it.value).sum::<f64>() + cluster.account.elb.calls().len() as f64
}
