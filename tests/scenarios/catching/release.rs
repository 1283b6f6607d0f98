//! A caught pod is never leaked, and never deleted on a guess.

use testbed::traces::CATCH_RECORD;
use testbed::{Guard, Json, Testbed, Value, cases, eventually, json, kind};

use super::{Lagging, launcher, meter};
use crate::routing::cases::outlast_the_settle_time;

#[tokio::test]
async fn caught_pods_go_with_what_they_were_kept_for() {
    let bed = Testbed::start().await;
    let _guard = launcher(&bed).catching().start().await;
    cases!(&bed =>
        with_their_owner,
        with_their_service,
        when_the_mode_is_off,
        when_a_person_deletes_them,
        not_with_their_replica_set,
        not_with_an_unreadable_record(json!({CATCH_RECORD: "{\"replicaSet\":"})),
        not_with_an_unreadable_record(json!({CATCH_RECORD: null, "kube-belay.io/caught.v2": "{}"})),
    )
    .await;
}

async fn with_their_owner(bed: &Testbed) {
    let _web = Lagging::caught(bed).await;
    bed.kube.delete(kind::ROLLOUT, "web").await.assert_ok();
    bed.kube.wait_for_pods("app=web", 0).await;
}

async fn with_their_service(bed: &Testbed) {
    let web = Lagging::caught(bed).await;
    bed.kube.delete(kind::SERVICE, &web.ping).await.assert_ok();
    web.wait_for_pods("v1", 0).await;
    web.wait_for_pods("v2", 2).await;
}

async fn when_the_mode_is_off(bed: &Testbed) {
    let web = Lagging::caught(bed).await;
    bed.kube.label(kind::NAMESPACE, bed.kube.namespace(), "kube-belay.io/mode", "off").await.assert_ok();
    web.wait_for_pods("v1", 0).await;
}

/// Neither a caught pod nor a backend's last one is kept from `kubectl delete pod`.
async fn when_a_person_deletes_them(bed: &Testbed) {
    let (web, _) = tokio::join!(Lagging::caught(bed), bed.web_app("api", 1));
    drop(meter(bed, "api").await);
    let only = bed.kube.pod_names("app=api").await.pop_first().unwrap();
    let (first, second) = (web.old.first().unwrap(), web.old.last().unwrap());

    bed.kubectl(&["delete", "pod", first, &only, "--namespace", bed.kube.namespace()]).await.assert_success();
    for pod in [first, &only] {
        assert!(bed.kube.find(kind::POD, pod).await.is_none(), "{pod} is still there");
    }
    assert_eq!(bed.kube.caught_pods().await, [second.clone()].into());
}

/// As when `revisionHistoryLimit` is 0.
async fn not_with_their_replica_set(bed: &Testbed) {
    let web = Lagging::caught(bed).await;
    web.kube.delete(kind::REPLICA_SET, "web-v1").await.assert_ok();
    outlast_the_settle_time().await;
    assert_eq!(bed.kube.caught_pods().await, web.old);
    web.assert_released().await;
}

async fn not_with_an_unreadable_record(bed: &Testbed, annotations: Value) {
    let web = Lagging::caught(bed).await;
    let (garbled, sound) = (web.old.first().unwrap(), web.old.last().unwrap());
    bed.kube.patch(kind::POD, garbled, json!({"metadata": {"annotations": annotations}})).await.assert_ok();
    eventually("an Event tells of the record", async || {
        let events = bed.kube.list(kind::EVENT, "").await;
        events.iter().any(|event| event["reason"] == "unreadable-record" && event["type"] == "Warning")
    })
    .await;

    web.rule_writes.resume();
    bed.kube.wait_until_gone(kind::POD, sound).await;
    outlast_the_settle_time().await;
    assert_eq!(bed.kube.caught_pods().await, [garbled.clone()].into());
}

#[tokio::test]
async fn caught_pods_outlive_the_guard_and_go_even_once_catching_is_off() {
    let bed = Testbed::start().await;
    let mut guard = launcher(&bed).catching().start().await;
    let (first, second) = (bed.beside("first").await, bed.beside("second").await);
    let (first, second) = tokio::join!(Lagging::caught(&first), Lagging::caught(&second));

    guard.restart().await;
    first.assert_released().await;
    assert_eq!(second.kube.caught_pods().await, second.old);

    drop(guard);
    let _guard = launcher(&bed).allowing_catch().start().await;
    outlast_the_settle_time().await;
    assert_eq!(second.kube.caught_pods().await, second.old);
    second.assert_released().await;
}

#[tokio::test]
async fn two_replicas_share_a_catch_and_either_releases_it() {
    let bed = Testbed::start().await;
    let mut catcher = launcher(&bed).catching().start().await;
    let judge = launcher(&bed).catching().start().await;
    catcher.register_for("pods.kube-belay.io").await;
    let (first, second) = (bed.beside("first").await, bed.beside("second").await);
    let (first, second) = tokio::join!(Lagging::caught(&first), Lagging::caught(&second));

    first.assert_released().await;
    [&catcher, &judge].into_iter().for_each(assert_logged_no_error);
    catcher.process.kill();
    second.assert_released().await;
    assert_logged_no_error(&judge);
}

#[track_caller]
fn assert_logged_no_error(guard: &Guard) {
    let errors: Vec<_> = guard.logs().into_iter().filter(|line| line["level"].text() == "ERROR").collect();
    assert!(errors.is_empty(), "{errors:?}");
}
