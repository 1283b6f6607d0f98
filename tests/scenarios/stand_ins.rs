//! The testbed by itself. The other scenarios prove nothing unless it loses requests when a real system would.

use testbed::cluster::NODE;
use testbed::elb::{Fault, Health};
use testbed::host::Http;
use testbed::standin::kubelet::{BEHAVIOUR, CRASH_LOOP};
use testbed::{Entrance, Testbed, With, eventually, json, kind, manifest, secs};

#[tokio::test]
async fn a_pod_that_stops_before_it_is_deregistered_loses_requests() {
    let bed = Testbed::start().await;
    let group = bed.web_app("web", 2).await;
    let meter = bed.meter(Entrance::of("web")).await;

    bed.kube.scale(kind::DEPLOYMENT, "web", 1).await.assert_ok();
    bed.kube.wait_for_pods("app=web", 1).await;
    meter.take().assert_lossless();

    bed.kube.scale(kind::DEPLOYMENT, "web", 2).await.assert_ok();
    bed.elb.wait_for_healthy(&group, 2).await;
    bed.elb.target_writes.stall();
    bed.kube.scale(kind::DEPLOYMENT, "web", 1).await.assert_ok();
    eventually("health checks notice", async || bed.elb.count(&group, Health::Unhealthy) == 1).await;
    meter.take().assert_lossy();
    meter.finish().await.assert_lossless();
}

#[tokio::test]
async fn stalled_writes_land_one_by_one_in_the_order_that_they_were_read() {
    let bed = Testbed::start().await;
    let web = bed.ping_pong("web", 1).await;
    bed.elb.rule_writes.stall();
    web.declare(50, 50).await.assert_ok();
    bed.elb.rule_writes.wait_for_write().await;
    web.declare(0, 100).await.assert_ok();
    web.wait_for_live(100, 0).await;
    bed.elb.rule_writes.release_one().await;
    web.wait_for_live(50, 50).await;
    let meter = bed.meter(web.entrance()).await;
    eventually("both versions serve", async || meter.tally().served.len() == 2).await;
    bed.elb.rule_writes.resume();
    web.wait_for_live(0, 100).await;

    let api = Http::plain(bed.elb.url().trim_start_matches("http://"));
    bed.elb.set_page_size(1);
    let first = api.post("/", "Action=DescribeTargetGroups").await.body;
    assert!(first.contains("web-ping") && !first.contains("web-pong") && first.contains("<NextMarker>"), "{first}");
    bed.elb.fail(Fault::AccessDenied);
    assert_eq!(api.post("/", "Action=DescribeTargetGroups").await.code, 403);
    bed.elb.heal();
    bed.elb.set_quota(0.0, 0.0);
    assert!(api.post("/", "Action=DescribeTargetGroups").await.body.contains("Throttling"));
}

#[tokio::test]
async fn proxies_follow_a_route_late_and_an_nlb_follows_its_service() {
    let bed = Testbed::start().await;
    bed.kube.create(manifest::deployment("web", "v1", 1)).await;
    bed.kube.create(manifest::nlb_service("web", json!({"app": "web"}))).await;
    let subsets = [("old", json!({"version": "v1"})), ("new", json!({"version": "v2"}))];
    bed.kube.create(manifest::destination_rule("web", &subsets)).await;
    bed.kube.create(manifest::virtual_service("web", &[("web/old", 100), ("web/new", 0)])).await;
    bed.kube.create(manifest::http_route("web", &[("web", 1)])).await;
    let mesh = bed.meter(Entrance::route(kind::VIRTUAL_SERVICE, "web")).await;
    let gateway = bed.meter(Entrance::route(kind::HTTP_ROUTE, "web")).await;
    let nlb = bed.meter(Entrance::of("web")).await;

    bed.mesh.set_lag(secs(1.0));
    let onto_nothing = manifest::virtual_service("web", &[("web/old", 0), ("web/new", 100)]);
    bed.kube.apply(onto_nothing).await.assert_ok();
    eventually("the empty subset loses requests", async || mesh.tally().lost > 0).await;
    gateway.take().assert_lossless();
    nlb.take().assert_lossless();

    let pod = bed.kube.list(kind::POD, "app=web").await.remove(0);
    bed.kube.replace(pod.annotated(BEHAVIOUR, CRASH_LOOP)).await.assert_ok();
    gateway.finish().await.assert_lossy();
    nlb.finish().await.assert_lossy();
}

#[tokio::test]
async fn a_drain_moves_pods_to_another_node_as_far_as_their_budget_allows() {
    let bed = Testbed::start().await;
    let node = bed.own_node().await;
    bed.kube.create(manifest::stateful_set("web", "v1", 2)).await;
    bed.kube.wait_for_pods("app=web", 2).await;
    bed.kube.create(manifest::budget("web", json!({"minAvailable": 2}))).await;
    bed.kube.wait_for(kind::BUDGET, "web", "counts its pods", |it| it["status"]["currentHealthy"] == 2).await;
    assert_eq!(bed.kube.evict("web-0").await.code, 429);
    assert_eq!(bed.kube.get(kind::POD, "web-0").await["spec"]["nodeName"], node);

    bed.kube.delete(kind::BUDGET, "web").await.assert_ok();
    bed.kubectl(&["drain", &node]).await.assert_success();
    bed.kube.wait_for_pods("app=web", 2).await;
    assert!(bed.kube.list(kind::POD, "").await.iter().all(|pod| pod["spec"]["nodeName"] == NODE));
}

#[tokio::test]
async fn a_control_plane_comes_back_from_the_pool_clean() {
    for _ in 0..2 {
        let bed = Testbed::start().await;
        assert!(bed.kube.within("").list(kind::POD, "").await.is_empty());
        assert!(bed.kube.list(kind::VALIDATING_WEBHOOKS, "").await.is_empty());
        bed.web_app("web", 1).await;
        bed.kubectl(&["cordon", NODE]).await.assert_success();
        let nobody = testbed::host::Port::reserve();
        let webhooks = testbed::guard::webhooks::validating(&format!("https://{nobody}"), &bed.authority.bundle());
        testbed::guard::webhooks::install(&bed.kube, webhooks).await;
        assert!(bed.kube.scale(kind::DEPLOYMENT, "web", 0).await.message().contains("failed calling webhook"));
    }
}
