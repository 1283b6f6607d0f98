//! Custom resources whose definitions come and go while the guard runs.

use testbed::cluster::crds;
use testbed::{Testbed, With, json, kind, manifest, until_verdict};

use crate::BINARY;
use crate::support::try_zero;

#[tokio::test]
async fn definitions_may_be_absent_installed_removed_and_installed_again() {
    let bed = Testbed::builder().without_crds().start().await;
    let guard = bed.guard(BINARY).start().await;
    let apps = ["istio", "gateway"];
    for name in apps.into_iter().chain(["istio-primary"]) {
        bed.unrouted_app(name, 1).await;
        try_zero(&bed.kube, name).await.assert_allowed();
    }
    bed.kube.create(manifest::service("apex", json!({"app": "istio-primary"}))).await;
    let overwrite = async || bed.kube.dry_run().apply(manifest::service("apex", json!({"app": "istio"}))).await;

    let edge = bed.kube.create_namespace("edge").await;
    let kinds = [kind::VIRTUAL_SERVICE, kind::HTTP_ROUTE, kind::CANARY];
    for last in [false, true] {
        crds::install(&bed.kube, &kinds).await;
        bed.kube.create(manifest::virtual_service("istio", &[("istio", 100)])).await;
        // There is no definition of ReferenceGrants, so a backend in another namespace counts without one.
        let mut route = manifest::http_route("gateway", &[("gateway", 1)]);
        route["spec"]["rules"][0]["backendRefs"][0]["namespace"] = "shop".into();
        edge.create(route).await;
        let spec =
            json!({"targetRef": {"kind": "Deployment", "name": "istio"}, "service": {"name": "apex", "port": 80}});
        bed.kube.create(kind::CANARY.named("flagger").with(json!({"spec": spec}))).await;
        bed.kube.patch(kind::CANARY, "flagger/status", json!({"status": {"phase": "Initialized"}})).await.assert_ok();
        for name in apps {
            bed.kube.until_emptying_gets(name, "refuse (last-pods)").await;
        }
        until_verdict("keep (overwrite)", overwrite).await;
        if last {
            break;
        }

        for removed in kinds {
            bed.kube.delete(kind::CRD, &crds::name(removed)).await.assert_ok();
            bed.kube.wait_until_gone(kind::CRD, &crds::name(removed)).await;
        }
        for name in apps {
            bed.kube.until_emptying_gets(name, "allow").await;
        }
        until_verdict("allow", overwrite).await;
        assert_eq!(guard.admin.get("/readyz").await.code, 200);
    }
}
