//! What the chart adds for catching: enough for a catch and its release, and nothing more.

use std::collections::BTreeSet;

use testbed::traces::{CATCH_RECORD, CAUGHT};
use testbed::{Json, Testbed, Value, With, eventually, json, kind, manifest, until_verdict};

use super::chart::{assert_confined, render, was_sent};
use super::lifecycle::{ENFORCING, uninstall};
use super::release::{NAME, Release};

/// The chart's rights, webhooks, policies and flags, a line each.
async fn grants(values: &[&str]) -> BTreeSet<String> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&render(values).await.assert_success().stdout).unwrap();
    let mut lines = BTreeSet::new();
    for object in &objects {
        let (kind, name) = (object["kind"].text(), object.name());
        lines.insert(format!("{kind} {name}"));
        let rules = object["rules"].items().iter();
        lines.extend(rules.map(|it| format!("{name} may {} {}", it["verbs"], it["resources"]).replace('"', "")));
        let webhooks = object["webhooks"].items().iter();
        lines.extend(webhooks.map(|it| format!("{} {}", it["name"].text(), it["failurePolicy"].text())));
        lines.extend(object["spec"]["template"]["spec"]["containers"][0]["args"].items().iter().map(Json::spelled));
    }
    lines
}

#[tokio::test]
async fn catching_adds_only_what_the_mode_needs() {
    let to_judge = [
        "ValidatingAdmissionPolicy kube-belay-pods",
        "ValidatingAdmissionPolicyBinding kube-belay-pods",
        "evictions.kube-belay.io Ignore",
        "pods.kube-belay.io Ignore",
        "statefulsets.kube-belay.io Ignore",
        "kube-belay may [list,watch] [poddisruptionbudgets]",
        "kube-belay may [list,watch] [statefulsets]",
        "kube-belay-cleanup may [list,delete] [pods]",
    ];
    let to_catch = ["kube-belay may [create] [pods/eviction]", "kube-belay may [patch,delete] [pods]"];
    for (mode, catching, expected) in [
        ("mode=enforce", "guard.catch=off", vec!["--catch=off"]),
        ("mode=audit", "guard.catch=on", [&to_judge[..], &["--catch=on"]].concat()),
        ("allowEnforce=true", "allowCatch=true", [&to_judge[..], &to_catch].concat()),
    ] {
        let added = &grants(&[mode, catching]).await - &grants(&[mode]).await;
        assert_eq!(added, expected.into_iter().map(String::from).collect(), "{mode}, {catching}");
    }
}

/// The strategic merge patch that marks a pod as caught, and puts `heir` in the place of its controller.
fn catch(pod: &Value, heir: &Value) -> Value {
    let mut references = manifest::controlled_by(heir);
    references[0]["blockOwnerDeletion"] = Value::Null;
    let old = pod["metadata"]["ownerReferences"].items().iter().filter(|it| it["controller"] == true);
    references.as_array_mut().unwrap().extend(old.map(|it| json!({"$patch": "delete", "uid": it["uid"]})));
    json!({"metadata": {"ownerReferences": references}}).labelled(CAUGHT, "true").annotated(CATCH_RECORD, "{}")
}

#[tokio::test]
async fn the_guards_token_can_only_catch_and_release_and_only_deletes_that_matter_are_sent() {
    let bed = Testbed::start().await;
    bed.kube.create(manifest::stateful_set("db", "v1", 1)).await;
    let bare = bed.kube.create(kind::POD.named("bare").with(manifest::pod("bare", "v1"))).await;
    let config = bed.kube.create(kind::CONFIG_MAP.named("config")).await;
    let rollout = bed.kube.create(kind::ROLLOUT.named("next").with(json!({"spec": {}}))).await;
    bed.unrouted_app("web", 1).await;
    bed.kube.wait_for_pods("app=db", 1).await;
    let (web, member) = (bed.kube.get(kind::DEPLOYMENT, "web").await, bed.kube.get(kind::POD, "db-0").await);
    let pod = bed.kube.list(kind::POD, "app=web").await.remove(0);
    let name = pod.name();
    let bystander =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "config", "uid": config["metadata"]["uid"]});
    let owned_by = |reference: Value| json!({"metadata": {"ownerReferences": [reference]}});
    bed.kube.strategic_patch(kind::POD, name, owned_by(bystander.clone())).await.assert_ok();

    let release = Release::install(&bed, &["mode=enforce", "guard.catch=on", "webhook.failurePolicy=Ignore"]).await;
    let guard = release.as_guard(testbed::NAMESPACE).await;
    eventually("the role and the policy are loaded", async || {
        guard.dry_run().label(kind::POD, name, "team", "new").await.message().contains("kube-belay may")
    })
    .await;
    let patch = async |name: &str, patch: Value| guard.strategic_patch(kind::POD, name, patch).await;

    let finalized = json!({"metadata": {"finalizers": ["example.com/keep"]}});
    for other in [
        json!({"spec": {"containers": [{"name": "app", "image": "other:v1"}]}}),
        json!({"metadata": {"labels": {"version": null}}}),
        json!({"metadata": {"annotations": {"team": "new"}}}),
        finalized.clone(),
    ] {
        assert_confined(patch(name, other).await);
    }
    let (mut blocking, mut disowning) = (catch(&pod, &web), catch(&pod, &web));
    blocking["metadata"]["ownerReferences"][0]["blockOwnerDeletion"] = true.into();
    let references = disowning["metadata"]["ownerReferences"].as_array_mut().unwrap();
    references.push(json!({"$patch": "delete", "uid": bystander["uid"]}));
    for (target, change) in [
        (name, json!({}).labelled(CAUGHT, "true").annotated(CATCH_RECORD, "{}")),
        (name, owned_by(bystander.with(json!({"name": "other", "uid": "other"})))),
        (name, catch(&pod, &config)),
        (name, blocking),
        (name, disowning),
        ("bare", catch(&bare, &web)),
        ("db-0", catch(&member, &web)),
    ] {
        assert_confined(patch(target, change).await);
    }
    // A label that was copied to a pod does not make it the guard's.
    let copied = json!({}).labelled(CAUGHT, "true").annotated(CATCH_RECORD, "{}");
    bed.kube.patch(kind::POD, "db-0", copied).await.assert_ok();
    for target in [name, "bare", "db-0"] {
        assert_confined(guard.delete(kind::POD, target).await);
        guard.dry_run().delete(kind::POD, target).await.assert_ok();
    }

    guard.annotate(kind::POD, "db-0", "kube-belay.io/woken", "now").await.assert_ok();
    let caught = patch(name, catch(&pod, &web)).await.assert_ok();
    patch(name, catch(&caught, &rollout)).await.assert_ok();
    bed.kube.patch(kind::POD, name, finalized.clone()).await.assert_ok();
    guard.delete(kind::POD, name).await.assert_ok();
    guard.dry_run().evict("bare").await.assert_ok();

    // With the webhooks failing closed, a write fails exactly when it is sent.
    bed.kube.wait_for_pods(&format!("app=web,!{CAUGHT}"), 1).await;
    let terminating = bed.kube.pod_names("app=web").await.pop_first().expect("the ReplicaSet has made another");
    bed.kube.patch(kind::POD, &terminating, finalized).await.assert_ok();
    bed.kube.delete(kind::POD, &terminating).await.assert_ok();
    let fail_closed = |it: &mut Value| {
        it["webhooks"].as_array_mut().unwrap().iter_mut().for_each(|webhook| webhook["failurePolicy"] = "Fail".into());
    };
    bed.kube.update(kind::VALIDATING_WEBHOOKS, NAME, fail_closed).await.assert_ok();
    let (kube, dry_run) = (&bed.kube, bed.kube.dry_run());
    eventually("the webhooks fail closed", async || was_sent(dry_run.evict("bare").await)).await;
    eventually("there is a third pod", async || !kube.pod_names("app=web").await.is_empty()).await;
    let running = kube.pod_names("app=web").await.pop_first().unwrap();
    kube.label(kind::POD, "db-0", CAUGHT, None).await.assert_ok();
    assert!(was_sent(dry_run.delete(kind::POD, "bare").await));
    for (target, sent) in [(&*running, true), ("db-0", true), (name, true), (&terminating, false), ("bare", false)] {
        // A terminating pod's DELETE is reviewed only if it shortens the grace period.
        let reply = kube.delete_with(kind::POD, target, json!({"gracePeriodSeconds": 0})).await;
        assert_eq!(was_sent(reply), sent, "{target}");
    }
    let collector = kube.as_user("system:serviceaccount:kube-system:generic-garbage-collector");
    assert!(!was_sent(collector.delete(kind::POD, &running).await));
    for (replicas, sent) in [(0, true), (2, false)] {
        let patch = json!({"spec": {"replicas": replicas}});
        assert_eq!(was_sent(dry_run.patch(kind::STATEFUL_SET, "db", patch).await), sent);
        assert_eq!(was_sent(dry_run.scale(kind::STATEFUL_SET, "db", replicas).await), sent);
    }
}

#[tokio::test]
async fn the_charts_guard_catches_releases_and_evicts_and_an_uninstall_releases_the_rest() {
    let bed = Testbed::start().await;
    let values = [&ENFORCING[..], &["guard.catch=on", "webhook.failurePolicy=Ignore"]].concat();
    let release = Release::install(&bed, &values).await;
    let guards = release.start(2).await;
    let node = bed.own_node().await;
    bed.web_app("api", 1).await;
    bed.kube.patch(kind::NODE, &node, json!({"spec": {"unschedulable": true}})).await.assert_ok();
    let web = bed.ping_pong("web", 2).await;
    // The webhooks fail open, so only a verdict shows that the API server trusts the guard.
    until_verdict("refuse", async || bed.kube.dry_run().scale(kind::DEPLOYMENT, "api", 0).await).await;

    let evicted = bed.kube.pod_names("app=api").await.pop_first().unwrap();
    assert_eq!(bed.kube.evict(&evicted).await.code, 429);
    bed.elb.rule_writes.stall();
    web.declare(0, 100).await.assert_allowed();
    web.scale("v1", 1).await.assert_caught("traffic-leaving");
    bed.kube.wait_until_gone(kind::POD, &evicted).await;
    bed.kube.wait_for_caught(1).await;
    bed.elb.rule_writes.resume();
    bed.kube.wait_for_caught(0).await;

    web.shift(50, 50).await;
    bed.elb.rule_writes.stall();
    web.declare(0, 100).await.assert_allowed();
    web.scale("v1", 0).await.assert_caught("traffic-leaving");
    let last = bed.kube.wait_for_caught(1).await.pop_first().unwrap();
    for guard in &guards {
        let log = guard.process.log();
        assert!(!log.contains("forbidden"), "catching needs a right that the chart does not give:\n{log}");
    }

    let printed = uninstall(&bed, release, guards).await;
    assert!(printed.contains(&format!("released caught Pod shop/{last}")), "{printed}");
    bed.kube.wait_until_gone(kind::POD, &last).await;
}
