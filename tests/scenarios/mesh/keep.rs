//! Objects that both git and a rollout controller write. `incidents/gitops_overwrite.rs` has the outage.

use testbed::argo::HASH;
use testbed::elb::BalancerType;
use testbed::guard::webhooks;
use testbed::host::Output;
use testbed::{Json, Kind, Testbed, Value, With, json, kind, manifest, until_verdict};

use crate::support::guarded;

const CLIENT_SIDE: &[&str] = &["apply"];
const SERVER_SIDE: &[&str] = &["apply", "--server-side", "--force-conflicts", "--field-manager=git"];
const REPLACE: &[&str] = &["replace"];

async fn kubectl(bed: &Testbed, command: &[&str], objects: &[Value]) -> Output {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    bed.run(testbed::host::tool("kubectl"), &[command, &["--filename=-"]].concat(), &list).await
}

/// What makes Flagger start over if it changes.
fn owned(route: &Value) -> [Value; 4] {
    let metadata = &route["metadata"];
    [&route["spec"], &metadata["generation"], &metadata["labels"], &metadata["annotations"]].map(Value::clone)
}

async fn syncs_leave_flagger_alone(router: Kind) {
    let (bed, _guard) = guarded().await;
    let web = bed.flagger("web", 1, router).await;
    let meter = bed.meter(web.entrance()).await;
    let apex = bed.meter(testbed::Entrance::service("web")).await;

    for (phase, weights) in [("idle", (100, 0)), ("analysis", (70, 30))] {
        if phase == "analysis" {
            web.start_analysis("v2", 30).await;
        }
        let before = owned(&bed.kube.get(router, "web").await);
        for (index, command) in [CLIENT_SIDE, SERVER_SIDE, REPLACE].into_iter().enumerate() {
            let commit = format!("{phase}-{index}");
            let mut service = web.service_in_git().labelled("commit", &commit);
            service["spec"]["selector"]["tier"] = "front".into();
            service["spec"]["ports"][0]["appProtocol"] = commit.as_str().into();
            let route = web.route_in_git().labelled("commit", &commit).annotated("example.com/commit", &commit);

            let output = kubectl(&bed, command, &[service, route]).await.assert_success();
            assert_eq!(output.stderr.matches("kube-belay: keep (overwrite)").count(), 2, "{command:?}: {output:?}");
            assert_eq!(owned(&bed.kube.get(router, "web").await), before, "{command:?}");
            assert_eq!((web.apex_is_on_primary().await, web.weights().await), (true, Some(weights)), "{command:?}");
            let stored = bed.kube.get(kind::SERVICE, "web").await;
            assert_eq!(
                [&stored["metadata"]["labels"]["commit"], &stored["spec"]["ports"][0]["appProtocol"]],
                [&json!(commit); 2]
            );
        }
    }
    // This is what Flux, and Argo CD's server-side diff, ask.
    let diff = kubectl(&bed, &["diff", "--server-side", "--force-conflicts"], &[web.route_in_git()]).await;
    assert!(diff.succeeded() && diff.stdout.is_empty(), "{diff:?}");

    // A rollback takes the weight and the pods away in one tick.
    web.set_weights(50, 50).await.assert_allowed();
    assert_eq!(web.weights().await, Some((50, 50)));
    web.set_weights(100, 0).await.assert_allowed();
    let denials = web.retry("rolls back", async || web.scale_target(0).await).await;
    assert!(denials[0].contains("hold (traffic-leaving)"), "{denials:?}");
    web.set_phase("Failed").await;
    bed.kube.scale(kind::DEPLOYMENT, &web.primary(), 0).await.assert_refused("last-pods");

    // The finalizer's revert has the same content as a sync.
    bed.kube.delete(kind::CANARY, "web").await.assert_warned("routed-delete");
    web.scale_target(1).await.assert_allowed();
    bed.kube.rolled_out("web").await;
    assert_eq!(web.select("web").await.assert_allowed()["spec"]["selector"], json!({"app": "web"}));
    let original = web.route_in_git()["spec"].take();
    let reverted = web.kube.update(router, "web", |route| route["spec"] = original.clone()).await.assert_allowed();
    assert_eq!(reverted["spec"], original);
    meter.finish().await.assert_lossless();
    apex.tally().assert_lossless();
}

#[tokio::test]
async fn every_kind_of_sync_leaves_flaggers_virtual_service_alone() {
    syncs_leave_flagger_alone(kind::VIRTUAL_SERVICE).await;
}

#[tokio::test]
async fn every_kind_of_sync_leaves_flaggers_http_route_alone() {
    syncs_leave_flagger_alone(kind::HTTP_ROUTE).await;
}

#[tokio::test]
async fn a_sync_cannot_strip_the_hash_from_a_rollouts_service() {
    let (bed, _guard) = guarded().await;
    let web = bed.blue_green("web", 1, BalancerType::Application).await;
    let meter = bed.meter(web.entrance()).await;
    let in_git = |commit: &str| manifest::service("web", json!({"app": "web"})).labelled("commit", commit);

    // Client-side apply removes only what it applied before.
    kubectl(&bed, CLIENT_SIDE, &[web.service("web", "v1")]).await.assert_success();
    for (commit, command) in [("a", CLIENT_SIDE), ("b", SERVER_SIDE), ("c", REPLACE)] {
        let output = kubectl(&bed, command, &[in_git(commit)]).await.assert_success();
        assert!(output.stderr.contains("kube-belay: keep (overwrite)"), "{command:?}: {output:?}");
        let stored = bed.kube.get(kind::SERVICE, "web").await;
        assert_eq!(stored["spec"]["selector"], json!({"app": "web", HASH: "v1"}), "{command:?}");
        assert_eq!(stored["metadata"]["labels"]["commit"].text(), commit);
    }
    let tally = meter.finish().await;
    assert_eq!((tally.lost, tally.served_by("v2")), (0, 0), "{tally:?}");

    bed.kube.delete(kind::MUTATING_WEBHOOKS, webhooks::NAME).await.assert_ok();
    until_verdict("refuse (overwrite)", async || bed.kube.apply(in_git("d")).await).await;

    // Argo strips it itself once the Rollout is gone.
    bed.kube.delete_with(kind::ROLLOUT, "web", json!({"propagationPolicy": "Orphan"})).await.assert_ok();
    assert!(web.kube.apply(in_git("e")).await.assert_allowed()["spec"]["selector"][HASH].is_null());
}
