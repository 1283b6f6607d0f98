//! What the guard takes of the account's quota at rest. Its flags are the defaults.

use testbed::pause;

use crate::cluster::Cluster;
use crate::report::{Report, progress};
use crate::servers::{Cores, Host};

pub async fn at_rest(host: &Host, cluster: &Cluster, report: &mut Report) {
    const WINDOW: f64 = 180.0;
    let _replicas = [host.guard(cluster, Cores::All, &[]).await, host.guard(cluster, Cores::All, &[]).await];
    progress("counting AWS calls at rest");
    pause(60.0).await;
    let first = cluster.account.elb.calls().len();
    pause(WINDOW).await;
    let rate = (cluster.account.elb.calls().len() - first) as f64 / WINDOW;
    assert!(rate > 0.0, "the guards never called AWS");
    let figure = format!("{:.1}% ({rate:.2}/s; {first} calls in the first minute)", rate * 10.0);
    report.judge("AWS calls at rest, two replicas", figure, "at most 5% of 10/s", rate <= 0.5);
}
