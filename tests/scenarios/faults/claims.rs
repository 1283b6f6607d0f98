//! What reaches the guard from others: reviews that anyone can post, and text in users' objects.

use testbed::elb::BalancerType;
use testbed::{Guard, Json, Kind, Testbed, Value, With, eventually, json, kind, manifest, pause, secs};

use crate::BINARY;
use crate::support::guarded;

/// Posts the review of an update to both webhooks, and returns the validating one's response.
async fn review(guard: &Guard, kind: Kind, old: &Value, patch: &Value) -> Value {
    let (group, version) = (kind.group(), kind.version());
    let request = json!({
        "uid": "claim", "operation": "UPDATE", "name": old.name(), "namespace": old.namespace(),
        "kind": {"group": group, "version": version, "kind": kind.name},
        "resource": {"group": group, "version": version, "resource": kind.plural()},
        "userInfo": {"username": "someone"}, "oldObject": old, "object": old.clone().with(patch.clone()),
    });
    let body = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string();
    let mut answer = Value::Null;
    for path in ["/mutate?timeout=10s", "/validate?timeout=10s"] {
        let response = guard.webhook().post(path, body.clone()).await;
        assert_eq!(response.code, 200, "{}", response.body);
        answer = serde_json::from_str(&response.body).expect("the answer is JSON");
    }
    answer["response"].take()
}

/// The name and resourceVersion of every object of a kind that the guard writes.
async fn writable(bed: &Testbed) -> Vec<String> {
    let mut all = Vec::new();
    for namespace in [testbed::NAMESPACE, testbed::guard::NAMESPACE] {
        for kind in [kind::REPLICA_SET, kind::ENDPOINT_SLICE, kind::LEASE, kind::EVENT] {
            let objects = bed.kube.within(namespace).list(kind, "").await;
            all.extend(
                objects.iter().map(|it| format!("{} {} {}", kind.name, it.name(), it["metadata"]["resourceVersion"])),
            );
        }
    }
    all
}

#[tokio::test]
async fn a_review_of_no_stored_object_causes_no_write_and_no_aws_call() {
    let bed = Testbed::start().await;
    // At this rate the sweep stops after its first burst, and leaves the calls that are set aside for reviews.
    let guard = bed.guard(BINARY).flag("--aws-rate", "0.01").start().await;
    let (web, _) = tokio::join!(bed.ping_pong("web", 1), bed.blue_green("api", 1, BalancerType::Application));
    let shift = manifest::forward(&[(&web.pong, 100), (&web.ping, 0)]);
    let mut claims = Vec::new();
    for (kind, name, patch) in [
        (kind::REPLICA_SET, "web-v1", json!({"spec": {"replicas": 0}})),
        (kind::ROLLOUT, "web", json!({"spec": {"replicas": 0}})),
        (kind::SERVICE, "api", json!({"spec": {"selector": {testbed::argo::HASH: "v2"}}})),
        (kind::INGRESS, "web", json!({}).annotated(&manifest::action_key("web"), &shift)),
    ] {
        claims.push((kind, bed.kube.get(kind, name).await, patch));
    }
    // Once every reading is stale, a review that was believed would need a new one.
    let stale = || bed.elb.calls().last().is_some_and(|call| call.at.elapsed() > secs(16.0));
    eventually("the guard has stopped reading ELBv2", async || stale()).await;
    let before = (writable(&bed).await, bed.elb.calls().len());

    for (kind, stored, patch) in &claims {
        for falsehood in [json!({"uid": "another"}), json!({"name": "ghost"}), json!({"namespace": "nowhere"})] {
            review(&guard, *kind, &stored.clone().with(json!({"metadata": falsehood})), patch).await;
        }
    }
    pause(2.0).await;
    assert_eq!((writable(&bed).await, bed.elb.calls().len()), before);
    assert!(guard.metrics().await.series("kube_belay_decisions_total", &[("namespace", "nowhere")]).is_empty());

    // The same reviews are believed when they name what is stored.
    for (kind, stored, patch) in &claims {
        review(&guard, *kind, stored, patch).await;
    }
    bed.kube.wait_for_held("web-v1", true).await;
    assert!(bed.elb.calls().len() > before.1);
}

#[tokio::test]
async fn text_from_users_stays_bounded_text() {
    let (bed, guard) = guarded().await;
    let text = format!("odd\u{1b}[31m\"}} 1\r\n{{\"level\":\"FORGED\"}}\n\\{}", "é".repeat(20_000));
    let web = bed.ping_pong("web", 1).await;
    bed.unrouted_app("mesh", 1).await;
    bed.kube.create(manifest::destination_rule("mesh", &[(&text, json!({"app": "mesh"}))])).await;
    bed.kube.create(manifest::virtual_service("mesh", &[(&format!("mesh/{text}"), 100)])).await;
    bed.kube.until_emptying_gets("mesh", "refuse (last-pods)").await;
    for key in ["kube-belay.io/settle", "kube-belay.io/allow-until", "kube-belay.io/min-healthy"] {
        bed.kube.annotate(kind::ROLLOUT, "web", key, text.as_str()).await.assert_ok();
    }

    let odd_type = json!({"type": text}).to_string();
    let stranger = bed.kube.as_user(&"u".repeat(20_000));
    let replies = [
        stranger.scale(kind::DEPLOYMENT, "mesh", 0).await,
        web.set_weights(&[(&web.ping, 50), (&text, 50)]).await,
        web.kube.annotate(kind::INGRESS, "web", &manifest::action_key("web"), odd_type.as_str()).await,
        web.scale("v1", 0).await,
    ];
    let name: String = text.chars().take(60).collect();
    let ghost = manifest::deployment(&name, "v1", 1).with(json!({"metadata": {"namespace": name, "uid": name}}));
    review(&guard, kind::DEPLOYMENT, &ghost, &json!({"spec": {"replicas": 0}})).await;
    review(&guard, Kind::new("example.com/v1", "Ghost"), &ghost, &json!({})).await;

    let assert_plain = |text: &str, limit: usize| {
        let start: String = text.chars().take(300).collect();
        assert!(text.len() <= limit, "{} bytes: {start:?}", text.len());
        assert!(!text.contains(char::is_control), "a control character in {start:?}");
    };
    for reply in &replies {
        assert_plain(reply.verdict().unwrap_or_else(|| panic!("no verdict: {}", reply.code)), 2048);
        reply.warnings.iter().for_each(|warning| assert_plain(warning, 2048));
    }
    for name in ["mesh", "web"] {
        bed.kube.wait_for_guard_event(name, "kube-belay: ").await;
    }
    bed.kube.list(kind::EVENT, "").await.iter().for_each(|event| assert_plain(event["message"].text(), 1024));
    let log = guard.process.log();
    assert!(log.contains("odd"), "the text never reached the log");
    log.lines().for_each(|line| assert_plain(line, 4096));
    assert_eq!(guard.logs().len(), log.lines().count(), "a line of the log is not JSON");
    assert!(guard.logs().iter().all(|line| line["level"] != "FORGED"));
    let metrics = guard.metrics().await;
    let labels: Vec<_> = metrics.0.iter().flat_map(|sample| &sample.labels).collect();
    for (key, label) in &labels {
        assert_plain(label, 253);
        // The subset is stored, and so is a backend. The ghosts are not, and make no series.
        assert!(
            (*key == "backend" || !label.replace("poddisruption", "").contains("odd")) && *label != "Ghost",
            "{key}={label}"
        );
    }
    assert!(labels.iter().any(|(_, label)| label.starts_with(r#"mesh/odd [31m"} 1  {"level":"FORGED"} \é"#)));
    assert!(guard.logs().iter().all(|line| line["level"] != "ERROR"), "{log}");
}
