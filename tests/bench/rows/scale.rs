//! What a writer waits for a scale-down through the real API server.

use std::time::Instant;

use testbed::guard::webhooks;
use testbed::{json, kind};

use crate::cluster::Cluster;
use crate::cluster::team::PODS;
use crate::report::Report;
use crate::review::{ALLOW, Case, LAST_PODS, stage};
use crate::servers::{Cores, Host, SETTLED};
use crate::turns;

const WRITES: usize = 500;

pub async fn measure(host: &Host, cluster: &Cluster, report: &mut Report) {
    let teams = [0, 1, 2].map(|number| cluster.shape.team(number));
    stage(cluster, &teams[0]).await;
    let (guard, floor) = (host.guard(cluster, Cores::All, &SETTLED).await, host.floor(Cores::All).await);
    let rules = [webhooks::rule(&["UPDATE"], &["apps"], &["replicasets"])];
    turns::register(host, cluster, &teams, [&guard.server, &floor], &rules).await;

    let scale = async |case: Case, at: usize, replicas: usize| {
        let (kube, patch) = (cluster.kube.within(&teams[at].namespace), json!({"spec": {"replicas": replicas}}));
        let start = Instant::now();
        kube.patch(kind::REPLICA_SET, &case.replica_set(&teams[at]), patch).await.assert_allowed();
        start.elapsed().as_secs_f64() * 1e3
    };
    for case in [ALLOW, LAST_PODS] {
        case.await_verdict(&guard, &case.review(cluster, &teams[0]).await).await;
        let mut times = [const { Vec::new() }; 3];
        for at in (0..WRITES).flat_map(turns::order) {
            times[at].push(scale(case, at, case.replicas).await);
            scale(case, at, PODS).await;
        }
        let judged = guard.metrics().await.decisions(case.verdict, case.reason);
        assert!(judged > WRITES as f64, "only {judged} of {WRITES} writes were {}", case.reason);
        let (figure, met) = turns::compare(times);
        if case == ALLOW {
            report.judge("A scale through the API server, against the floor", figure, "at most +5%", met);
        } else {
            report.note("The same for last pods", figure);
        }
    }
    turns::unregister(cluster).await;
}
