//! `kill -9`, of the guard and of the API server.

use std::time::Instant;

use testbed::releases::Split;
use testbed::{Json, Testbed, json, kind, manifest, pause, secs, until_admitted};

use super::Releases;
use crate::BINARY;
use crate::incidents::stale_weights::promote_with_a_write_in_flight;
use crate::support::guarded;

#[tokio::test]
async fn a_killed_guard_forgets_neither_a_hold_nor_a_bridge() {
    let (bed, mut guard) = guarded().await;
    let releases = Releases::new(&bed).await;
    releases.promote().await;
    releases.weighted.scale("v1", 0).await.assert_held("traffic-leaving");

    guard.restart().await;
    releases.assert_both_stay().await;

    // This process is never asked about either ReplicaSet before it has to wake them.
    guard.restart().await;
    releases.assert_both_clear().await;
}

#[tokio::test]
async fn a_hold_and_a_bridge_outlast_the_api_server() {
    let bed = Testbed::builder().exclusive().start().await;
    let mut guard = bed.guard(BINARY).start().await;
    let releases = Releases::new(&bed).await;
    releases.promote().await;
    releases.weighted.scale("v1", 0).await.assert_held("traffic-leaving");

    bed.plane().restart_api_server().await;
    releases.assert_both_stay().await;
    releases.assert_both_clear().await;
    guard.wait_until_ready().await;
}

#[tokio::test]
async fn a_restart_does_not_forget_a_write_that_is_still_in_flight() {
    let bed = Testbed::start().await;
    let mut guard = bed.guard(BINARY).flag("--stale-write-window", "30s").start().await;
    let (web, meter) = promote_with_a_write_in_flight(&bed).await;

    // To the new process, the Ingress and ELBv2 have always agreed.
    guard.restart().await;
    web.scale("v1", 0).await.assert_held("traffic-leaving");
    pause(4.0).await;
    web.scale("v1", 0).await.assert_held("traffic-leaving");
    let stale_write_lands = async {
        bed.elb.rule_writes.release_one().await;
        pause(3.0).await;
        bed.elb.rule_writes.resume();
    };
    tokio::join!(web.scale_when_woken("v1", 0), stale_write_lands);
    meter.finish().await.assert_lossless();
}

#[tokio::test]
async fn a_restart_does_not_shorten_a_settle_time() {
    const SETTLE: f64 = 12.0;
    let bed = Testbed::start().await;
    let mut guard = bed.guard(BINARY).flag("--settle", format!("{SETTLE}s")).start().await;
    let web = bed.mesh_canary("web", Split::Hosts).await;
    for name in ["new", "dropped", "deselected"] {
        bed.unrouted_app(name, 1).await;
        bed.kube.create(manifest::http_route(name, &[(name, 1)])).await;
    }
    bed.kube.until_emptying_gets("deselected", "refuse (last-pods)").await;
    // A Service's times are cut to the second, so an edit in the second of its creation does not show.
    pause(1.0).await;

    // Three ways to lose traffic. After the last two, no stored object says that the pods ever had any.
    let start = Instant::now();
    web.declare(0, 100).await.assert_allowed();
    bed.kube.apply(manifest::http_route("dropped", &[("new", 1)])).await.assert_allowed();
    bed.kube.apply(manifest::service("deselected", json!({"app": "new"}))).await.assert_allowed();
    guard.restart().await;

    let waited = async |kind, name: &str| {
        until_admitted(name, async || bed.kube.scale(kind, name, 0).await).await;
        (name.to_owned(), start.elapsed())
    };
    let waits = tokio::join!(
        waited(kind::REPLICA_SET, "web-v1"),
        waited(kind::DEPLOYMENT, "dropped"),
        waited(kind::DEPLOYMENT, "deselected")
    );
    assert!([&waits.0, &waits.1, &waits.2].iter().all(|(_, wait)| *wait >= secs(SETTLE)), "{waits:?}");
}

#[tokio::test]
async fn a_hold_that_two_replicas_deny_gets_one_event() {
    let (bed, first) = guarded().await;
    let second = bed.guard(BINARY).start().await;
    let web = bed.ping_pong("web", 1).await;
    bed.elb.rule_writes.stall();
    until_admitted("the weight moves", async || web.declare(0, 100).await).await;
    for guard in [&first, &second] {
        guard.register().await;
        web.scale("v1", 0).await.assert_held("traffic-leaving");
        assert!(guard.metrics().await.decisions("hold", "traffic-leaving") > 0.0);
    }
    bed.kube.wait_for_guard_event("web", "traffic-leaving").await;
    pause(1.0).await;
    let events = bed.kube.events("web").await;
    assert_eq!(
        events.iter().filter(|event| event["message"].text().contains("traffic-leaving")).count(),
        1,
        "{events:#?}"
    );
}
