//! The stored route history: what it spares a guard that starts, and what it must never cost.

use testbed::argo::PingPong;
use testbed::guard::{Launcher, NAMESPACE};
use testbed::{Guard, Json, Meter, Testbed, Value, With, eventually, json, kind, pause, until_admitted};

use crate::BINARY;

const NAME: &str = "kube-belay-route-history";

/// Without its history, a new process would hold for longer than any test waits.
fn launcher(bed: &Testbed) -> Launcher {
    bed.guard(BINARY).flag("--stale-write-window", "1h")
}

async fn stored(bed: &Testbed) -> Value {
    bed.kube.within(NAMESPACE).find(kind::CONFIG_MAP, NAME).await.map_or(Value::Null, |mut it| it["data"].take())
}

/// Moves the weight while the ALB lags, and waits until the history has that.
async fn leaving(bed: &Testbed) -> (PingPong, Meter) {
    let web = bed.ping_pong("web", 1).await;
    let meter = bed.meter(web.entrance()).await;
    bed.elb.rule_writes.stall();
    until_admitted("the weight moves", async || web.declare(0, 100).await).await;
    let version = bed.kube.get(kind::INGRESS, "web").await["metadata"]["resourceVersion"].take();
    eventually("the history has the edit", async || {
        let history: Value = serde_json::from_str(stored(bed).await["history.v1"].text()).unwrap_or_default();
        history["targetGroups"][web.group(&web.ping)]["routes"]["Ingress/shop/web"][1].spelled() == version.text()
    })
    .await;
    (web, meter)
}

async fn hold(web: &PingPong) {
    web.scale("v1", 0).await.assert_held("traffic-leaving");
    web.kube.wait_for_held("web-v1", true).await;
}

fn complaints(guard: &Guard) -> Vec<String> {
    let messages = guard.logs().into_iter().map(|line| line["message"].text().to_owned());
    messages.filter(|message| message.contains("route history")).collect()
}

#[tokio::test]
async fn a_hold_outlives_a_kill_with_its_label_untouched_and_ends_with_no_added_window() {
    let bed = Testbed::start().await;
    let mut guard = launcher(&bed).start().await;
    let (web, meter) = leaving(&bed).await;
    hold(&web).await;
    let version = async || bed.kube.get(kind::REPLICA_SET, "web-v1").await["metadata"]["resourceVersion"].take();
    let before = version().await;

    guard.restart().await;
    pause(4.0).await;
    assert_eq!(version().await, before);
    bed.elb.rule_writes.resume();
    web.scale_when_woken("v1", 0).await;
    meter.finish().await.assert_lossless();
    assert_eq!(complaints(&guard), [""; 0]);
}

#[tokio::test]
async fn what_an_auditing_guard_stored_serves_the_one_that_enforces() {
    let bed = Testbed::start().await;
    let auditor = launcher(&bed).audit().start().await;
    let (web, meter) = leaving(&bed).await;
    let _guard = launcher(&bed).start().await;
    drop(auditor);
    hold(&web).await;
    bed.elb.rule_writes.resume();
    web.scale_when_woken("v1", 0).await;
    meter.finish().await.assert_lossless();
}

#[tokio::test]
async fn an_edit_that_is_undone_while_no_guard_runs_is_not_overlooked() {
    let bed = Testbed::start().await;
    let guard = launcher(&bed).start().await;
    let (web, _meter) = leaving(&bed).await;
    hold(&web).await;
    drop(guard);
    for configuration in [kind::VALIDATING_WEBHOOKS, kind::MUTATING_WEBHOOKS] {
        bed.kube.delete(configuration, testbed::guard::webhooks::NAME).await.assert_ok();
    }
    for (ping, pong) in [(100, 0), (0, 100)] {
        eventually("the weight moves", async || web.declare(ping, pong).await.is_ok()).await;
    }
    bed.elb.rule_writes.resume();
    web.wait_for_live(0, 100).await;

    let _guard = launcher(&bed).start().await;
    pause(8.0).await;
    let message = web.scale("v1", 0).await.assert_held("traffic-leaving");
    assert!(message.contains("before the guard was watching"), "{message}");
}

#[tokio::test]
async fn a_history_that_is_of_no_use_is_reported_once_and_replaced() {
    let bed = Testbed::start().await;
    let (home, web) = (bed.kube.within(NAMESPACE), bed.ping_pong("web", 1).await);
    for (key, text, why) in [
        ("history.v1", "{\"targetGroups\": [".to_owned(), "does not parse"),
        ("history.v1", " ".repeat(900_000), "is larger than"),
        ("history.v2", "{}".to_owned(), "later version"),
    ] {
        drop(home.delete(kind::CONFIG_MAP, NAME).await);
        home.create(kind::CONFIG_MAP.named(NAME).with(json!({"data": {key: text}}))).await;
        let guard = launcher(&bed).start().await;
        eventually("it is replaced", async || stored(&bed).await["history.v1"].text().contains(&web.group(&web.ping)))
            .await;
        assert!(matches!(&complaints(&guard)[..], [only] if only.contains(why)), "{:?}", complaints(&guard));
    }
    assert_eq!(stored(&bed).await["history.v2"], "{}");
}

#[tokio::test]
async fn a_history_that_cannot_be_written_is_reported_once_and_holds_clear_all_the_same() {
    let bed = Testbed::start().await;
    let frozen = kind::CONFIG_MAP.named(NAME).with(json!({"immutable": true}));
    bed.kube.within(NAMESPACE).create(frozen).await;
    let guard = launcher(&bed).start().await;
    let web = bed.ping_pong("web", 1).await;
    until_admitted("the weight moves", async || web.declare(0, 100).await).await;
    web.scale("v1", 0).await.assert_held("traffic-leaving");
    web.scale_when_woken("v1", 0).await;
    assert!(matches!(&complaints(&guard)[..], [only] if only.contains("immutable")), "{:?}", complaints(&guard));
}
