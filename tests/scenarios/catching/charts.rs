//! Charts that have their version in a selector, with the real helm. It edits the Service before the Deployment.

use testbed::host::Output;
use testbed::standin::rules;
use testbed::{Json, Testbed, Value, With, eventually, json, kind, manifest};

use super::{assert_caught_under, meter};
use crate::incidents::Protection;
use crate::routing::cases::{assert_says, outlast_the_settle_time};

need_catching! { upgrades:
    a_versioned_selector_is_upgraded_and_rolled_back,
    a_deployment_is_renamed,
}

const VERSION: &str = "{{ .Values.version }}";

struct Chart<'a> {
    bed: &'a Testbed,
    folder: String,
    group: String,
}

impl<'a> Chart<'a> {
    /// Installs `v1` of a chart of this Deployment, a Service that selects by version, and an Ingress.
    async fn install(bed: &'a Testbed, deployment: Value) -> Self {
        let folder = bed.files.path("chart");
        std::fs::create_dir_all(folder.join("templates")).expect("cannot make the chart's folder");
        for (name, content) in [
            ("Chart.yaml", json!({"apiVersion": "v2", "name": "web", "version": "1.0.0"})),
            ("templates/deployment.yaml", deployment),
            ("templates/service.yaml", manifest::service("web", json!({"app": "web", "version": VERSION}))),
            ("templates/ingress.yaml", manifest::ingress("web", "web")),
        ] {
            bed.files.write(&format!("chart/{name}"), content.to_string());
        }
        let group = rules::group(bed.kube.namespace(), "web", "web", "80").arn();
        let chart = Self { bed, folder: folder.display().to_string(), group };
        chart.upgrade("v1").await;
        bed.elb.wait_for_healthy(&chart.group, 2).await;
        chart
    }

    async fn helm(&self, args: &[&str]) -> Output {
        self.bed.helm(&[args, &["--namespace", self.bed.kube.namespace()]].concat()).await.assert_success()
    }

    async fn upgrade(&self, version: &str) -> Output {
        self.helm(&["upgrade", "--install", "web", &self.folder, &format!("--set=version={version}")]).await
    }

    /// Waits until nothing is left of any other version.
    async fn wait_for_only(&self, version: &str) {
        let kube = &self.bed.kube;
        kube.wait_for_pods(&format!("version={version}"), 2).await;
        kube.wait_for_pods("app=web", 2).await;
        kube.wait_until_unbridged("web").await;
        self.bed.elb.wait_for_healthy(&self.group, 2).await;
    }
}

async fn a_versioned_selector_is_upgraded_and_rolled_back(bed: &Testbed, protection: Protection) {
    let chart = Chart::install(bed, manifest::deployment("web", VERSION, 2)).await;
    let meter = meter(bed, "web").await;

    let upgrade = chart.upgrade("v2").await;
    if protection == Protection::Enforced {
        assert_says(&upgrade.stderr, "bridge (empty-selector)");
        assert_says(&upgrade.stderr, "version");
    }
    chart.wait_for_only("v2").await;
    eventually("v2 serves", async || meter.tally().served_by("v2") > 0).await;
    protection.assert_outcome(&meter.take());

    chart.helm(&["rollback", "web"]).await;
    chart.wait_for_only("v1").await;
    protection.assert_outcome(&meter.finish().await);
}

async fn a_deployment_is_renamed(bed: &Testbed, protection: Protection) {
    let versioned = json!({
        "metadata": {"name": format!("web-{VERSION}")}, "spec": {"selector": {"matchLabels": {"version": VERSION}}},
    });
    let chart = Chart::install(bed, manifest::deployment("web", VERSION, 2).with(versioned)).await;
    let (meter, old) = (meter(bed, "web").await, bed.kube.pod_names("version=v1").await);

    bed.elb.stall_checks(&chart.group);
    chart.upgrade("v2").await;
    eventually("the old ReplicaSet is gone", async || {
        bed.kube.list(kind::REPLICA_SET, "").await.iter().all(|it| it.name().starts_with("web-v2"))
    })
    .await;
    outlast_the_settle_time().await;
    if protection == Protection::Enforced {
        assert_eq!(bed.kube.caught_pods().await, old);
        for pod in &old {
            assert_caught_under(bed, pod, "Deployment/web-v2", "rename").await;
        }
    }

    bed.elb.resume_checks(&chart.group);
    chart.wait_for_only("v2").await;
    protection.assert_outcome(&meter.finish().await);
}
