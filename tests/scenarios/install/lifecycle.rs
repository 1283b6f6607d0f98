//! From `helm install` to `helm uninstall`.

use futures::StreamExt;
use testbed::guard::NAMESPACE;
use testbed::{Guard, Json, Testbed, With, eventually, json, kind, manifest};

use super::release::{NAME, Release};
use crate::BINARY;
use crate::incidents::{self, Incident, Protection};

/// The testbed's times, and a short shutdown.
pub(super) const ENFORCING: [&str; 5] =
    ["mode=enforce", "guard.settle=3s", "guard.staleWriteWindow=20s", "aws.rate=20", "guard.shutdownDelaySeconds=3"];

/// The keys that the incidents set themselves, as a user would.
const SETTINGS: [&str; 2] = ["kube-belay.io/sidecar", "kube-belay.io/settle"];

/// Every object of any kind that names kube-belay, but for what stays by design: its namespace, the user's own
/// settings, and the pods that were given a sidecar.
async fn traces(bed: &Testbed) -> Vec<String> {
    let kinds = bed.kubectl(&["api-resources", "--verbs=list", "--output=name"]).await.assert_success().stdout;
    // Listing componentstatuses would have the API server dial the default ports of its neighbours.
    let kinds: Vec<_> = kinds.lines().filter(|kind| *kind != "componentstatuses").collect();
    let all = bed.kubectl(&["get", &kinds.join(","), "--all-namespaces", "--output=json"]).await.assert_success();
    let all: testbed::Value = serde_json::from_str(&all.stdout).unwrap();
    let traces = all["items"].items().iter().filter(|object| {
        let marks = match object["kind"].text() {
            "Namespace" => return false,
            "Pod" if object.namespace() != NAMESPACE => return false,
            "Event" => json!([object["source"], object["reportingComponent"]]),
            _ => json!([object.name(), object["metadata"]["labels"], object["metadata"]["annotations"]]),
        };
        SETTINGS.iter().fold(marks.to_string(), |marks, key| marks.replace(key, "")).contains(NAME)
    });
    traces.map(|object| format!("{} {}/{}", object["kind"].text(), object.namespace(), object.name())).collect()
}

/// Uninstalls, ending the guards when their Deployment goes, and returns what the hook printed.
pub(super) async fn uninstall(bed: &Testbed, release: Release<'_>, guards: Vec<Guard>) -> String {
    let kubelet = async {
        release.kube.wait_until_gone(kind::DEPLOYMENT, NAME).await;
        futures::future::join_all(guards.into_iter().map(|guard| release.stop(guard))).await;
    };
    let printed = tokio::join!(release.uninstall(), kubelet).0;
    eventually("nothing is left", async || {
        let left = traces(bed).await;
        println!("left after the uninstall: {left:?}");
        left.is_empty()
    })
    .await;
    printed
}

async fn live_through(incident: &Incident) {
    let bed = Testbed::start().await;
    let release = Release::install(&bed, &ENFORCING).await;
    let guards = release.start(2).await;
    release.wait_until_called().await;

    (incident.replay)(&bed, Protection::Enforced).await.assert_lossless();
    for guard in &guards {
        let log = guard.process.log();
        assert!(!log.contains("forbidden"), "{} needs a right that the chart does not give:\n{log}", incident.name());
    }

    let bundle = release.ca_bundle().await;
    release.upgrade(&["image.tag=next", "webhook.timeoutSeconds=9"]).await;
    assert_eq!(release.ca_bundle().await, bundle, "an upgrade must leave the injected bundle alone");
    let guards = release.roll(guards).await;
    release.wait_until_called().await;
    uninstall(&bed, release, guards).await;
}

#[tokio::test]
async fn the_chart_installs_survives_each_incident_upgrades_and_leaves_nothing() {
    futures::stream::iter(incidents::ALL).for_each_concurrent(3, live_through).await;
}

#[tokio::test]
async fn an_uninstall_during_a_hold_removes_all_that_the_guard_wrote() {
    let bed = Testbed::start().await;
    let release = Release::install(&bed, &ENFORCING).await;
    let guards = release.start(2).await;
    release.wait_until_called().await;
    let web = bed.ping_pong("web", 1).await;
    bed.elb.rule_writes.stall();
    web.declare(0, 100).await.assert_allowed();
    web.scale("v1", 0).await.assert_held("traffic-leaving");
    bed.kube.wait_for_held("web-v1", true).await;
    bed.kube.wait_for_guard_event("web", "traffic-leaving").await;
    assert!(traces(&bed).await.contains(&"ReplicaSet shop/web-v1".to_owned()));

    let printed = uninstall(&bed, release, guards).await;
    assert!(printed.contains("removed label kube-belay.io/held of ReplicaSet shop/"), "{printed}");
    assert!(printed.contains("did not look for caught pods, having no right"), "{printed}");
    web.scale("v1", 0).await.assert_allowed();
}

#[tokio::test]
async fn cleanup_waits_for_the_guard_to_go_and_takes_only_what_is_the_guards() {
    let bed = Testbed::start().await;
    let home = bed.kube.within(NAMESPACE);
    let pod = kind::POD.named("guard").with(manifest::pod("guard", "v1"));
    home.create(pod.labelled("app.kubernetes.io/name", NAME)).await;
    for (name, manager) in [("ours", NAME), ("theirs", "someone")] {
        home.create(kind::LEASE.named(name).labelled("app.kubernetes.io/managed-by", manager)).await;
        let slice = kind::ENDPOINT_SLICE.named(name).with(json!({"addressType": "IPv4"}));
        bed.kube.create(slice.labelled("endpointslice.kubernetes.io/managed-by", &format!("{manager}.io"))).await;
    }
    let cleanup = async |flags: &[&str]| bed.run(BINARY, &[&["cleanup"], flags].concat(), "").await;

    let refused = cleanup(&["--wait=1s"]).await;
    assert!(!refused.succeeded() && refused.stderr.contains("still running (pod kube-belay/guard)"), "{refused:?}");
    let listed = cleanup(&["--dry-run"]).await.assert_success().stdout;
    assert_eq!(listed, "would remove EndpointSlice shop/ours\nwould remove Lease kube-belay/ours\n");

    home.delete(kind::POD, "guard").await.assert_ok();
    let removed = cleanup(&[]).await.assert_success().stdout;
    assert!(removed.ends_with(&listed.replace("would remove", "removed")), "{removed}");
    assert_eq!(cleanup(&[]).await.assert_success().stdout, "nothing to remove\n");
    home.get(kind::LEASE, "theirs").await;
    bed.kube.get(kind::ENDPOINT_SLICE, "theirs").await;
}
