//! Three namespaces that have the guard, the floor and nothing as their webhook, and take turns write by write.

use testbed::guard::webhooks;
use testbed::{Value, With, json, kind};

use crate::cluster::Cluster;
use crate::cluster::team::Team;
use crate::report::median;
use crate::servers::{Host, Server};

/// Gives the first team's namespace the first server, and the second's the second.
pub(crate) async fn register(
    host: &Host,
    cluster: &Cluster,
    teams: &[Team; 3],
    servers: [&Server; 2],
    rules: &[Value],
) {
    let hook = |(team, server): (&Team, &Server)| {
        let (name, url) = (format!("{}.bench.invalid", team.namespace), format!("https://{}/validate", server.port));
        webhooks::webhook(&name, &url, &host.authority.bundle(), rules)
            .with(json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team.namespace}}}))
    };
    let hooks: Vec<_> = teams.iter().zip(servers).map(hook).collect();
    webhooks::install(&cluster.kube, kind::VALIDATING_WEBHOOKS.named("bench").with(json!({"webhooks": hooks}))).await;
}

pub(crate) async fn unregister(cluster: &Cluster) {
    cluster.kube.delete(kind::VALIDATING_WEBHOOKS, "bench").await.assert_ok();
}

/// The order of the teams at the nth write. Each goes first as often as the others.
pub(crate) fn order(write: usize) -> [usize; 3] {
    [0, 1, 2].map(|turn| (write + turn) % 3)
}

/// From each team's times in milliseconds: the figure, and whether the guard is within 5% of the floor.
pub(crate) fn compare(times: [Vec<f64>; 3]) -> (String, bool) {
    let [ours, floor, none] = times.map(median);
    let figure = format!(
        "{:+.1}% ({ours:.2} ms against {floor:.2}); {:+.1}% against no webhook ({none:.2} ms)",
        (ours / floor - 1.0) * 100.0,
        (ours / none - 1.0) * 100.0
    );
    (figure, ours / floor <= 1.05)
}
