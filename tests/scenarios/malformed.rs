//! Bad input never crashes the guard, never reads as "no traffic", and spoils nothing else.

use kube_belay::cluster::{Api, Cache, connect};
use kube_belay::evidence::{Kind, ObjectId, Timing};
use testbed::cluster::crds;
use testbed::{Guard, Testbed, Value, With, json, kind, manifest, pause, until_verdict};

use crate::support::{guarded, try_zero};

/// The guard is up, and still tells pods that get traffic from pods that get none.
async fn assert_unharmed(bed: &Testbed, guard: &mut Guard) {
    guard.process.assert_running();
    assert_eq!(guard.admin.get("/readyz").await.code, 200);
    until_verdict("allow", async || bed.kube.dry_run().scale(kind::REPLICA_SET, "web-v2", 0).await).await;
    bed.kube.dry_run().scale(kind::REPLICA_SET, "web-v1", 0).await.assert_refused("last-pods");
    assert!(!guard.process.log().contains("panicked"));
}

#[tokio::test]
async fn malformed_reviews_get_an_answer() {
    let (bed, mut guard) = guarded().await;
    bed.ping_pong("web", 1).await;
    let review =
        |request: Value| json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    let replica_set = json!({
        "uid": "the-uid", "operation": "UPDATE", "namespace": "shop", "name": "web-v1", "userInfo": {"username": "someone"},
        "kind": {"group": "apps", "version": "v1", "kind": "ReplicaSet"},
        "resource": {"group": "apps", "version": "v1", "resource": "replicasets"},
    });

    for path in ["/validate", "/mutate"] {
        for body in ["", "{", "[]", "null", "\u{0}", &"[".repeat(10_000), &review(json!(7)).to_string()] {
            let response = guard.webhook().post(path, body).await;
            assert!(
                (400..500).contains(&response.code) && !response.body.is_empty(),
                "{path} {body:.20}: {response:?}"
            );
        }
        let objects = [json!(null), json!("text"), json!({}), json!({"metadata": 1, "spec": {"replicas": "none"}})];
        for object in objects {
            let request = replica_set.clone().with(json!({"object": object, "oldObject": object}));
            let response = guard.webhook().post(path, review(request).to_string()).await;
            let answer: Value = serde_json::from_str(&response.body).unwrap_or_default();
            assert_eq!(answer["response"]["uid"], "the-uid", "{path} {object}: {response:?}");
        }
        let unjudged =
            replica_set.clone().with(json!({"kind": {"kind": "Widget"}, "resource": {"resource": "widgets"}}));
        let response = guard.webhook().post(path, review(unjudged).to_string()).await;
        assert!(response.body.contains(r#""allowed":true"#), "{response:?}");
    }
    assert_unharmed(&bed, &mut guard).await;
}

#[tokio::test]
async fn a_neighbours_broken_objects_affect_nobody_else() {
    let (bed, mut guard) = guarded().await;
    let neighbour = bed.kube.create_namespace("neighbour").await;
    let specs = [
        json!("text"),
        json!({"replicas": 1, "strategy": [], "targetRef": 1, "serviceRef": [], "targetGroupARN": 5, "http": {}, "rules": "x", "subsets": 0}),
        json!({"http": [{"route": [{"weight": -1}, null]}], "rules": [{"backendRefs": [{"weight": "all"}]}], "subsets": [{}]}),
    ];
    for kube in [&neighbour, &bed.kube] {
        for kind in crds::ALL {
            for (index, spec) in specs.iter().enumerate().skip(usize::from(kind == kind::ROLLOUT)) {
                kube.create(kind.named(&format!("broken-{index}")).with(json!({"spec": spec}))).await;
            }
        }
        kube.create(manifest::service("other", json!({"app": "other"}))).await;
        let missing = testbed::elb::GroupSpec::named("deleted-long-ago").arn();
        kube.create(manifest::binding("missing", "other", &missing)).await;
        kube.create(manifest::binding("nonsense", "other", "not an ARN")).await;
        kube.create(manifest::weighted_ingress("other", &[]).annotated(&manifest::action_key("other"), "{not json"))
            .await;
    }
    bed.ping_pong("web", 1).await;
    assert_unharmed(&bed, &mut guard).await;

    // They must not fail the first list either.
    guard.restart().await;
    assert_unharmed(&bed, &mut guard).await;
}

#[tokio::test]
async fn an_unparsable_action_or_setting_keeps_its_pods_guarded() {
    let (bed, mut guard) = guarded().await;
    let (web, _) = tokio::join!(bed.ping_pong("web", 1), bed.web_app("api", 1));
    let key = manifest::action_key("web");
    let quoted_weight = manifest::forward(&[(&web.pong, 100), (&web.ping, 0)]).replace(":100", r#":"100""#);
    let missing_weight = manifest::forward(&[(&web.pong, 100), (&web.ping, 0)]).replace(r#","Weight":0"#, "");

    for action in ["{", "[]", &quoted_weight, &missing_weight] {
        web.declare(100, 0).await.assert_ok();
        bed.kube.annotate(kind::INGRESS, "web", &key, action).await.assert_warned("unparsable");
        assert!(bed.kube.dry_run().scale(kind::REPLICA_SET, "web-v1", 0).await.is_denied(), "after {action}");
    }
    pause(5.0).await;
    assert!(web.scale("v1", 0).await.is_denied(), "the ALB still has the last rule that parsed");

    for (key, value) in
        [("mode", "of"), ("allow-zero", "yes please"), ("settle", "-1"), ("min-healthy", "many"), ("strict", "")]
    {
        bed.kube.annotate(kind::DEPLOYMENT, "api", &format!("kube-belay.io/{key}"), value).await.assert_ok();
    }
    assert!(try_zero(&bed.kube, "api").await.is_denied());

    web.declare(100, 0).await.assert_ok();
    assert_unharmed(&bed, &mut guard).await;
}

/// A route's host can be any text, and the guard asks about it before it lets an edit of that route through.
#[tokio::test]
async fn a_name_that_no_service_can_have_is_confirmed_as_absent() {
    let bed = Testbed::start().await;
    let api = Api(connect(Some(bed.plane().kubeconfig().as_ref()), None).await.unwrap());
    let cache = Cache::new(Timing::default());
    for (namespace, name) in [("shop", "a b"), ("shop", "-web"), ("shop", &"w".repeat(70_000)), ("a/b", "web")] {
        let id = ObjectId::new(Kind::Service, namespace, name);
        cache.confirm(&api, &id).await.unwrap_or_else(|error| panic!("{namespace}/{name:.20}: {error}"));
        cache
            .confirm_bridge(&api, &id)
            .await
            .unwrap_or_else(|error| panic!("bridge of {namespace}/{name:.20}: {error}"));
    }
}
