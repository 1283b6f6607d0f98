//! Watches that stop, while the guard goes on answering.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Instant;

use kube_belay::cluster::{Api, Cache, Parser, Watcher, connect};
use kube_belay::evidence::{Kind, ObjectId, Timing};
use testbed::cluster::crds;
use testbed::host::{Port, Relay};
use testbed::{Testbed, With, eventually, eventually_within, json, kind, manifest, pause, secs};

use crate::BINARY;
use crate::commands::account;
use crate::support::try_zero;

#[tokio::test]
async fn a_dead_watch_is_replaced() {
    let bed = Testbed::start().await;
    let direct = bed.plane().url().replace("https://", "");
    let relay = Relay::to(direct.parse().expect("it is an address")).await;
    let kubeconfig = std::fs::read_to_string(bed.plane().kubeconfig()).expect("cannot read the kubeconfig");
    let kubeconfig = bed.files.write("relayed", kubeconfig.replace(&direct, &relay.address.to_string()));
    let guard = bed.guard(BINARY).kubeconfig(kubeconfig).start().await;
    bed.unrouted_app("web", 1).await;
    bed.kube.until_emptying_gets("web", "allow").await;

    // Nothing that the guard knows names this route, so only a watch can tell it.
    relay.freeze();
    let frozen = Instant::now();
    bed.kube.create(manifest::http_route("web", &[("web", 1)])).await;
    let emptying = async || try_zero(&bed.kube, "web").await;
    let refused = async || emptying().await.message().contains("refuse (last-pods)");
    assert!(!refused().await, "the freeze had no effect");

    // The guard's minute, and room for a slow machine. Left to itself, the client library takes five.
    eventually_within(secs(90.0), "the guard sees the route", refused).await;
    println!("the guard saw the route after {:?}", frozen.elapsed());
    assert_eq!(guard.admin.get("/readyz").await.code, 200);
}

/// The API server keeps its connections to a replica that is no longer ready, and goes on sending reviews over them.
#[tokio::test]
async fn a_replica_whose_watch_stays_down_holds_what_would_pass_and_sends_its_callers_elsewhere() {
    let bed = Testbed::start().await;
    let rules = |groups: &[&str]| json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]);
    let flag = account(&bed, "guard", rules(&["*"])).await;
    let guard = bed.guard(BINARY).kubeconfig(flag.trim_start_matches("--kubeconfig ")).start().await;
    let grant = async |groups: &[&str]| {
        let role = testbed::Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole").named("testbed-guard");
        bed.kube.apply(role.with(json!({"rules": rules(groups)}))).await.assert_ok();
    };
    let closes = async || {
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "1"}});
        let answer = guard.webhook().post("/validate", review.to_string()).await;
        assert_eq!(answer.code, 200, "{}", answer.body);
        answer.headers.get("connection").is_some_and(|value| value == "close")
    };
    bed.unrouted_app("web", 1).await;
    bed.kube.until_emptying_gets("web", "allow").await;
    assert!(!closes().await);

    let custom = crds::ALL.iter().map(|kind| kind.group());
    let others = custom.chain(["", "apps", "discovery.k8s.io", "coordination.k8s.io", "networking.k8s.io"]);
    grant(&others.filter(|group| *group != kind::HTTP_ROUTE.group()).collect::<Vec<_>>()).await;
    let is_unready = async || guard.admin.get("/readyz").await.code == 503;
    eventually_within(secs(90.0), "the guard is not ready", is_unready).await;
    bed.kube.create(manifest::http_route("web", &[("web", 1)])).await;
    let message = try_zero(&bed.kube, "web").await.message().to_owned();
    assert!(message.contains("hold (evidence-unavailable)") && message.contains("routes.gateway"), "{message}");
    assert!(closes().await);

    // The cache still has what a Scale does not show.
    bed.run(BINARY, &["allow", "deploy/web"], "").await.assert_success();
    bed.kube.until_emptying_gets("web", "warn").await;
    bed.run(BINARY, &["allow", "deploy/web", "--revoke"], "").await.assert_success();
    bed.kube.annotate(kind::DEPLOYMENT, "web", "kube-belay.io/mode", "off").await.assert_ok();
    bed.kube.until_emptying_gets("web", "allow").await;
    bed.kube.annotate(kind::DEPLOYMENT, "web", "kube-belay.io/mode", "enforce").await.assert_ok();

    grant(&["*"]).await;
    bed.kube.until_emptying_gets("web", "refuse (last-pods)").await;
    assert!(!closes().await);
}

/// With no watch cache, the API server opens each watch, and then fails on the first route that it cannot convert.
#[tokio::test]
async fn a_watch_that_opens_and_then_fails_counts_as_down() {
    let bed = Testbed::builder().exclusive().start().await;
    bed.plane().stop_api_server();
    bed.plane().start_api_server_with(&["--watch-cache-sizes=httproutes.gateway.networking.k8s.io#0"]).await;
    let guard = bed.guard(BINARY).start().await;
    bed.unrouted_app("web", 1).await;
    bed.kube.until_emptying_gets("web", "allow").await;

    let (crd, nobody) = (crds::name(kind::HTTP_ROUTE), Port::reserve());
    let mut versions = crds::definition(kind::HTTP_ROUTE)["spec"]["versions"].take();
    (versions[0]["storage"], versions[1]["storage"]) = (false.into(), true.into());
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": format!("https://{nobody}")}});
    let broken = json!({"spec": {"versions": versions, "conversion": {"strategy": "Webhook", "webhook": webhook}}});
    bed.kube.patch(kind::CRD, &crd, broken).await.assert_ok();
    let route = manifest::http_route("web", &[("web", 1)]);
    let is_broken = async || !bed.kube.dry_run().try_create(route.clone()).await.is_ok();
    eventually("routes cannot be converted", is_broken).await;
    // Otherwise the list that follows the change of the CRD would meet the route first.
    pause(5.0).await;
    bed.kube.create(route.with(json!({"apiVersion": "gateway.networking.k8s.io/v1beta1"}))).await;

    let is_unready = async || guard.admin.get("/readyz").await.code == 503;
    eventually_within(secs(90.0), "the guard is not ready", is_unready).await;
    let message = try_zero(&bed.kube, "web").await.message().to_owned();
    assert!(message.contains("hold (evidence-unavailable)") && message.contains("conversion"), "{message}");

    let mended = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
    bed.kube.patch(kind::CRD, &crd, mended).await.assert_ok();
    bed.kube.until_emptying_gets("web", "refuse (last-pods)").await;
}

/// The proxy passes on every read but a watch, which it answers with an empty body: at once for Services, and
/// after 2 s for the rest.
#[tokio::test]
async fn lists_stand_in_for_watches_that_end_early() {
    let bed = Testbed::start().await;
    let direct = Api(connect(Some(bed.plane().kubeconfig().as_ref()), None).await.unwrap());
    let lists = Arc::new(AtomicU32::new(0));
    let lists_hang = Arc::new(AtomicBool::new(false));
    let (counted, hang) = (lists.clone(), lists_hang.clone());
    let proxy = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (direct, uri) = (direct.clone(), request.uri().to_string());
        counted.fetch_add(uri.starts_with("/api/v1/services?limit").into(), Ordering::Relaxed);
        let hangs = hang.load(Ordering::Relaxed) && uri.starts_with("/apis/apps/v1/deployments?limit");
        async move {
            if hangs {
                std::future::pending::<()>().await;
            }
            if !uri.contains("watch=true") {
                return direct.0.send(request).await;
            }
            pause(if uri.starts_with("/api/v1/services") { 0.0 } else { 2.0 }).await;
            Ok(http::Response::new(kube::client::Body::empty()))
        }
    });
    let (cache, started) = (Arc::new(Cache::new(Timing::default())), Instant::now());
    let watcher = Watcher::new(Api(kube::Client::new(proxy, "default")), cache.clone(), Parser::default());
    let changes = async {
        cache.wait_until_loaded().await;
        for name in ["first", "second", "third"] {
            bed.kube.create(manifest::service(name, json!({"app": name}))).await;
            bed.kube.create(manifest::deployment(name, "v1", 0)).await;
            let has = |kind| cache.evidence().ids(kind).any(|id| id == ObjectId::new(kind, bed.kube.namespace(), name));
            eventually("the cache has both", async || has(Kind::Service) && has(Kind::Deployment)).await;
        }
        assert_eq!(cache.unready(), Vec::<String>::new());

        lists_hang.store(true, Ordering::Relaxed);
        let says_why =
            async || cache.unready().iter().any(|it| it.starts_with("deployments") && it.contains("end early"));
        eventually("a list that hangs makes the cache stale", says_why).await;
    };
    tokio::select! {
        () = watcher.run() => panic!("the watcher has stopped"),
        () = changes => {}
    }
    let lists = lists.load(Ordering::Relaxed);
    assert!(u64::from(lists) <= 1 + started.elapsed().as_secs(), "{lists} lists in {:?}", started.elapsed());
}

/// The cache has no watch at all, so it is behind on every pod until they are listed.
#[tokio::test]
async fn a_check_of_the_pods_that_an_object_selects_waits_for_the_pod_watch() {
    let bed = Testbed::start().await;
    bed.unrouted_app("web", 1).await;
    bed.kube.create(manifest::service("empty", json!({"app": "nothing"}))).await;
    let api = Api(connect(Some(bed.plane().kubeconfig().as_ref()), None).await.unwrap());
    let cache = Arc::new(Cache::new(Timing::default()));
    let confirm = async |of: &str| {
        cache.confirm(&api, &ObjectId::new(Kind::Pod, testbed::NAMESPACE, of)).await.unwrap();
        cache.evidence().ids(Kind::Pod).count()
    };

    assert_eq!((confirm("Service/empty").await, confirm("Deployment/absent").await), (0, 0));
    let list = async {
        pause(1.0).await;
        Watcher::new(api.clone(), cache.clone(), Parser::default()).load(Kind::Pod).await.unwrap();
    };
    let (of_deployment, of_service, ()) = tokio::join!(confirm("Deployment/web"), confirm("Service/web"), list);
    assert!(of_deployment > 0 && of_service > 0, "a check passed before the cache had the pod");
}
