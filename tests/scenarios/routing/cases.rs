//! The steps that cases share.

use std::time::Instant;

use futures::future::join_all;
use testbed::host::Output;
use testbed::{Guard, Kind, PATIENCE, Reply, Testbed, Value, With, json, kind, manifest, pause, secs};

use crate::BINARY;
use crate::support::try_zero;

pub const ALLOW: &str = "allow";
pub const LAST_PODS: &str = "refuse (last-pods)";
pub const EMPTY_BACKEND: &str = "refuse (empty-backend)";
pub const LEAVING: &str = "hold (traffic-leaving)";
pub const REGISTERING: &str = "hold (replacements-registering)";
pub const BRIDGED: &str = "bridge (cold-flip)";

/// A testbed, and a guard that can serve many cases at once.
pub async fn shared() -> (Testbed, Guard) {
    let bed = Testbed::start().await;
    let guard = bed.guard(BINARY).flag("--aws-rate", "200").flag("--settle-nlb", "3s").start().await;
    (bed, guard)
}

/// Repeats a write until it gets `verdict` several times running, and returns the message. An answer that the guard
/// gives only until it has seen the set-up does not count.
pub async fn settles_on(verdict: &str, mut write: impl AsyncFnMut() -> Reply) -> String {
    let (start, mut running) = (Instant::now(), 0);
    loop {
        let reply = write().await;
        let said = reply.verdict().map(|said| said.trim_start_matches("kube-belay: "));
        let said = said.unwrap_or(if reply.is_ok() { ALLOW } else { reply.message() });
        running = if said.starts_with(verdict) { running + 1 } else { 0 };
        if running == 3 {
            return said.to_owned();
        }
        assert!(running > 0 || start.elapsed() < PATIENCE, "expected `{verdict}`, but got: {said}");
        tokio::time::sleep(secs(0.6)).await;
    }
}

pub async fn emptying_gets(bed: &Testbed, deployment: &str, verdict: &str) -> String {
    settles_on(verdict, async || try_zero(&bed.kube, deployment).await).await
}

/// What a merge patch gets, in a dry run.
pub async fn patch_gets(bed: &Testbed, kind: Kind, name: &str, patch: Value, verdict: &str) -> String {
    settles_on(verdict, async || bed.kube.dry_run().patch(kind, name, patch.clone()).await).await
}

#[track_caller]
pub fn assert_says(message: &str, text: &str) {
    assert!(message.contains(text), "expected `{text}` in: {message}");
}

pub fn spec(spec: Value) -> Value {
    json!({"spec": spec})
}

/// A one-pod Deployment and a Service for each name.
pub async fn apps(bed: &Testbed, names: &[&str]) {
    join_all(names.iter().map(|name| bed.unrouted_app(name, 1))).await;
}

/// A one-pod Deployment whose pod has the label `part-of: web`, and this patch.
pub async fn part_of_web(bed: &Testbed, name: &str, patch: Value) {
    let pod = manifest::pod(name, "v1").labelled("part-of", "web").with(patch);
    bed.kube.create(manifest::deployment(name, "v1", 1).with(manifest::template(pod))).await;
    bed.kube.rolled_out(name).await;
}

/// Makes the namespace's settle time outlast the case, so that a hold is seen however slow the machine.
pub async fn settle_slowly(bed: &Testbed) {
    set(bed, kind::NAMESPACE, bed.kube.namespace(), "settle", "30m").await;
}

pub async fn settle_quickly(bed: &Testbed) {
    set(bed, kind::NAMESPACE, bed.kube.namespace(), "settle", "2s").await;
}

/// Lets the guard's own settle time pass.
pub async fn outlast_the_settle_time() {
    pause(4.5).await;
}

/// Sets one of the guard's keys.
pub async fn set(bed: &Testbed, kind: Kind, name: &str, key: &str, value: &str) {
    bed.kube.annotate(kind, name, &format!("kube-belay.io/{key}"), value).await.assert_ok();
}

/// Runs `kube-belay` in the case's namespace.
pub async fn belay(bed: &Testbed, args: &str) -> Output {
    let args: Vec<_> = args.split(' ').chain(["-n", bed.kube.namespace()]).collect();
    bed.run(BINARY, &args, "").await
}

/// What `scan` prints.
pub async fn scan(bed: &Testbed) -> String {
    belay(bed, "scan --aws-rate 100 --fail-on never").await.stdout
}
