//! VirtualServices that hand their requests to others.

use testbed::{Entrance, Tally, Testbed, Value, With, json, kind, manifest};

use super::cases::*;
use crate::incidents::Protection;

side_by_side! { delegates_are_followed:
    a_root_turns_to_a_delegate_with_no_pods,
    a_root_turns_to_a_delegate_that_does_not_exist,
    a_direct_route_becomes_a_delegate_with_no_pods,
    a_root_turns_to_an_empty_delegate_in_another_namespace,
    a_delegate_that_no_root_names_sends_nothing,
    a_delegate_that_the_root_lets_go_of_settles,
}

crate::needs_the_guard!(a_delegate_with_no_pods, replay);

async fn replay(bed: &Testbed, protection: Protection) -> Tally {
    delegated(bed, "blue", 1).await;
    delegated(bed, "green", 0).await;
    bed.kube.apply(root(json!({"name": "blue"}))).await.assert_ok();
    let meter = bed.meter(Entrance::route(kind::VIRTUAL_SERVICE, "root")).await;
    protection.expect(bed.kube.apply(root(json!({"name": "green"}))).await, "refuse", "empty-backend");
    meter.finish().await
}

fn root(delegate: Value) -> Value {
    kind::VIRTUAL_SERVICE.named("root").with(spec(json!({"hosts": ["shop.example"], "http": [{"delegate": delegate}]})))
}

/// An app, and a delegate of the same name that sends it everything.
async fn delegated(bed: &Testbed, name: &str, replicas: u32) {
    bed.unrouted_app(name, replicas).await;
    bed.kube.create(manifest::virtual_service(name, &[(name, 100)]).with(spec(json!({"hosts": null})))).await;
}

async fn on_blue(bed: &Testbed) {
    delegated(bed, "blue", 1).await;
    bed.kube.apply(root(json!({"name": "blue"}))).await.assert_ok();
    emptying_gets(bed, "blue", LAST_PODS).await;
}

async fn turning_gets(bed: &Testbed, delegate: Value, verdict: &str) {
    settles_on(verdict, async || bed.kube.dry_run().apply(root(delegate.clone())).await).await;
}

async fn a_root_turns_to_a_delegate_with_no_pods(bed: &Testbed) {
    tokio::join!(on_blue(bed), delegated(bed, "green", 0), delegated(bed, "red", 1));
    turning_gets(bed, json!({"name": "green"}), EMPTY_BACKEND).await;
    turning_gets(bed, json!({"name": "red"}), ALLOW).await;
}

async fn a_root_turns_to_a_delegate_that_does_not_exist(bed: &Testbed) {
    on_blue(bed).await;
    turning_gets(bed, json!({"name": "misspelt"}), "warn (empty-backend)").await;
    bed.kube.apply(root(json!({"name": "misspelt"}))).await.assert_refused("empty-backend");
}

async fn a_direct_route_becomes_a_delegate_with_no_pods(bed: &Testbed) {
    tokio::join!(bed.unrouted_app("blue", 1), delegated(bed, "green", 0));
    bed.kube
        .apply(manifest::virtual_service("root", &[("blue", 100)]).with(spec(json!({"hosts": ["shop.example"]}))))
        .await
        .assert_ok();
    turning_gets(bed, json!({"name": "green"}), EMPTY_BACKEND).await;
}

/// Its short host means a Service in its own namespace, and not the root's namesake, which has pods.
async fn a_root_turns_to_an_empty_delegate_in_another_namespace(bed: &Testbed) {
    let team = bed.beside(&format!("{}-team", bed.kube.namespace())).await;
    tokio::join!(on_blue(bed), delegated(&team, "blue", 0));
    turning_gets(bed, json!({"name": "blue", "namespace": team.kube.namespace()}), EMPTY_BACKEND).await;
}

async fn a_delegate_that_no_root_names_sends_nothing(bed: &Testbed) {
    delegated(bed, "green", 1).await;
    on_blue(bed).await;
    emptying_gets(bed, "green", ALLOW).await;
}

async fn a_delegate_that_the_root_lets_go_of_settles(bed: &Testbed) {
    settle_slowly(bed).await;
    tokio::join!(on_blue(bed), delegated(bed, "green", 1));
    bed.kube.apply(root(json!({"name": "green"}))).await.assert_allowed();
    emptying_gets(bed, "blue", LEAVING).await;
    settle_quickly(bed).await;
    emptying_gets(bed, "blue", ALLOW).await;
    emptying_gets(bed, "green", LAST_PODS).await;
}
