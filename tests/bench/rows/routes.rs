//! What an edit of a large VirtualService costs, and whether that grows faster than its routes.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use testbed::{Guard, StandIn, Testbed, Value, With, json, kind, manifest};

use super::delay::writes::insist;
use crate::report::{Report, median, progress};
use crate::servers::{Host, mib};

const SIZES: [usize; 2] = [100, 1000];
const EDITS: usize = 40;
/// Ten times the routes, and a half on top for noise. Quadratic would be 100.
const LINEAR: f64 = 15.0;

#[derive(Clone, Copy)]
enum Services {
    Own,
    Shared,
}

impl Services {
    fn of(self, route: usize) -> [String; 2] {
        let number = if matches!(self, Self::Own) { route } else { 0 };
        ["stable", "canary"].map(|role| format!("{role}-{number}"))
    }
}

struct Cost {
    /// Fewer than [`EDITS`] if our patience ran out.
    edits: usize,
    /// Medians, in milliseconds.
    written: f64,
    applied: f64,
    /// Resident MiB before the edits, and the peak.
    memory: (f64, f64),
}

pub async fn measure(host: &Host, patience: Duration, report: &mut Report) {
    for (services, case) in
        [(Services::Own, "Routes with Services of their own"), (Services::Shared, "Routes to the same two Services")]
    {
        let (small, large) =
            (cost(host, services, SIZES[0], patience).await, cost(host, services, SIZES[1], patience).await);
        let complete = small.edits == EDITS && large.edits == EDITS;
        if !complete {
            let figure = format!("{} at 1,000, and {} at 100", large.edits, small.edits);
            report.judge(&format!("{case}: edits within {patience:?}"), figure, "all", false);
        }
        let (ratio, target) = (large.applied / small.applied, format!("linear: at most {LINEAR} ×"));
        let time = |cost: &Cost| format!("{:.0} ms (the write {:.0})", cost.applied, cost.written);
        let figure = format!("{ratio:.1} ×: {} at 1,000, and {} at 100", time(&large), time(&small));
        report.judge(&format!("{case}: an edit"), figure, &target, ratio <= LINEAR);

        // Less than 1 MiB is the allocator's noise, and nothing to divide by.
        let growth = |cost: &Cost| (cost.memory.1 - cost.memory.0).max(1.0);
        let ratio = growth(&large) / growth(&small);
        let memory = |cost: &Cost| format!("{:.1} to {:.1} MiB", cost.memory.0, cost.memory.1);
        let figure = format!("{ratio:.1} ×: {} at 1,000, and {} at 100", memory(&large), memory(&small));
        report.judge(&format!("{case}: growth over {EDITS} edits"), figure, &target, complete && ratio <= LINEAR);
    }
}

async fn cost(host: &Host, services: Services, routes: usize, patience: Duration) -> Cost {
    progress(format!("creating a VirtualService with {routes} routes"));
    let builder = Testbed::builder().exclusive().without(StandIn::Rules).without(StandIn::Targets);
    let bed = builder.without(StandIn::Mesh).start().await;
    let guard = bed.guard(&host.binary).without_flag("--settle").without_flag("--stale-write-window").start().await;
    for role in ["stable", "canary"] {
        bed.kube.create(manifest::deployment(role, "v1", 2)).await;
        bed.kube.rolled_out(role).await;
    }
    let mut pairs: Vec<_> = (0..routes).map(|route| services.of(route)).collect();
    pairs.dedup();
    let create = async |[stable, canary]: [String; 2]| {
        bed.kube.create(manifest::service(&stable, json!({"app": "stable"}))).await;
        bed.kube.create(manifest::service(&canary, json!({"app": "canary"}))).await;
    };
    stream::iter(pairs).for_each_concurrent(8, create).await;
    let mut object = virtual_service(services, routes);
    bed.kube.create(object.clone()).await;
    let loaded = tokio::time::timeout(patience, until_applied(&guard, 10)).await;
    loaded.expect("the guard never showed the VirtualService");

    progress("editing it");
    let before = mib(&guard.process, "VmRSS");
    let (mut written, mut applied, mut peak) = (Vec::new(), Vec::new(), before);
    let edit = async {
        for weight in (11..).take(EDITS) {
            object["spec"]["http"][0] = route(services, 0, weight);
            let start = Instant::now();
            insist(async || bed.kube.patch(kind::VIRTUAL_SERVICE, "web", object.clone()).await).await;
            let write = start.elapsed().as_secs_f64() * 1e3;
            until_applied(&guard, weight).await;
            let (seen, again) = (start.elapsed(), Instant::now());
            // The scrape that showed the edit is no part of it.
            until_applied(&guard, weight).await;
            applied.push((seen.saturating_sub(again.elapsed()).as_secs_f64() * 1e3).max(write));
            written.push(write);
            peak = peak.max(mib(&guard.process, "VmRSS"));
        }
    };
    let _ = tokio::time::timeout(patience, edit).await;
    let middle = |times: Vec<f64>| if times.is_empty() { f64::INFINITY } else { median(times) };
    Cost { edits: written.len(), written: middle(written), applied: middle(applied), memory: (before, peak) }
}

fn virtual_service(services: Services, routes: usize) -> Value {
    let http: Vec<_> = (0..routes).map(|number| route(services, number, 10)).collect();
    manifest::virtual_service("web", &[]).with(json!({"spec": {"http": http}}))
}

fn route(services: Services, number: usize, weight: u32) -> Value {
    let [stable, canary] = services.of(number);
    let route =
        manifest::virtual_service("web", &[(&stable, 100 - weight), (&canary, weight)])["spec"]["http"][0].take();
    route.with(json!({"name": format!("route-{number}"), "match": [{"uri": {"prefix": format!("/{number}/")}}]}))
}

/// Waits until the guard's metrics show this weight for the first route's canary, which no other route gives more.
async fn until_applied(guard: &Guard, weight: u32) {
    let shows = |line: &str| {
        line.starts_with("kube_belay_backend_declared_share{")
            && line.contains("canary-0")
            && line
                .rsplit(' ')
                .next()
                .and_then(|share| share.parse::<f64>().ok())
                .is_some_and(|share| (share * 100.0).round() == f64::from(weight))
    };
    while !guard.admin.get("/metrics").await.body.lines().any(shows) {
        testbed::pause(0.005).await;
    }
}
