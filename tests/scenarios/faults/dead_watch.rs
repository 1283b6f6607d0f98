//! Connections to the API server that die without closing.

use std::sync::Arc;

use kube_belay::cluster::{Api, Cache, Parser, Watcher, connect};
use kube_belay::evidence::{Kind, ObjectId, Timing};
use testbed::host::Relay;
use testbed::{Testbed, eventually_within, manifest, secs};

use crate::BINARY;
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
    let frozen = std::time::Instant::now();
    bed.kube.create(manifest::http_route("web", &[("web", 1)])).await;
    let emptying = async || try_zero(&bed.kube, "web").await;
    let refused = async || emptying().await.message().contains("refuse (last-pods)");
    assert!(!refused().await, "the freeze had no effect");

    // The guard's minute, and room for a slow machine. Left to itself, the client library takes five.
    eventually_within(secs(90.0), "the guard sees the route", refused).await;
    println!("the guard saw the route after {:?}", frozen.elapsed());
    assert_eq!(guard.admin.get("/readyz").await.code, 200);
}

/// The cache has no watch at all, so it is behind on every pod until they are listed.
#[tokio::test]
async fn a_check_of_the_pods_that_an_object_selects_waits_for_the_pod_watch() {
    let bed = Testbed::start().await;
    bed.unrouted_app("web", 1).await;
    bed.kube.create(manifest::service("empty", testbed::json!({"app": "nothing"}))).await;
    let api = Api(connect(Some(bed.plane().kubeconfig().as_ref()), None).await.unwrap());
    let cache = Arc::new(Cache::new(Timing::default()));
    let confirm = async |of: &str| {
        cache.confirm(&api, &ObjectId::new(Kind::Pod, testbed::NAMESPACE, of)).await.unwrap();
        cache.evidence().ids(Kind::Pod).count()
    };

    assert_eq!((confirm("Service/empty").await, confirm("Deployment/absent").await), (0, 0));
    let list = async {
        testbed::pause(1.0).await;
        Watcher::new(api.clone(), cache.clone(), Parser::default()).load(Kind::Pod).await.unwrap();
    };
    let (of_deployment, of_service, ()) = tokio::join!(confirm("Deployment/web"), confirm("Service/web"), list);
    assert!(of_deployment > 0 && of_service > 0, "a check passed before the cache had the pod");
}
