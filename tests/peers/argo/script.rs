//! What people do to a Rollout, and what they wait for. The controller makes every other write.

use futures::future::LocalBoxFuture;
use testbed::elb::Fault;
use testbed::standin::kubelet::{BEHAVIOUR, CRASH_LOOP};
use testbed::{Json, Kind, Reply, Value, With, json, kind, manifest, pause};

use super::scene::Scene;
use crate::flow::Script;
use crate::kit::Peer;
use crate::run::{Run, give_up, state_of, version_of};

const ANALYSIS_RUN: Kind = Kind::new("argoproj.io/v1alpha1", "AnalysisRun");
const KEDA: &str = "system:serviceaccount:keda:keda-operator";

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Release(&'static str),
    /// A version whose pods misbehave in one of the kubelet's ways.
    ReleaseBad(&'static str, &'static str),
    /// These four are the writes of `kubectl argo rollouts`.
    Promote,
    PromoteFull,
    Abort,
    Retry,
    /// As KEDA.
    Scale(u32),
    /// Names another Service as the stable one.
    StableService(&'static str),
    Restart,
    Adopt,
    Delete,
    EndAnalysis,
    /// One pod of a version stops being ready, until `Recover`.
    Crash(&'static str),
    Recover,

    /// Writes to this ALB's rules stay in flight, until `LandOne` or `Resume`.
    Stall,
    LandOne,
    Resume,
    /// Reads of this ALB fail, until `Heal`.
    Throttle,
    Heal,

    // The rest only wait.
    Wait(u32),
    WriteInFlight,
    /// The canary's weight in the Ingress.
    Declared(u64),
    /// At this step or a later one. An abort fails the flow.
    Reached(u64),
    /// At this step, with the newest version getting traffic.
    Paused(u64),
    AwaitsPromotion,
    Promoted,
    Restarted,
    Serving(&'static str),
    Pods(&'static str, usize),
    /// Argo is done, and only this version has pods and traffic.
    Settled(&'static str),
}

pub struct Play {
    pub scene: Scene,
    pub lead_in: &'static [Step],
    pub steps: &'static [Step],
}

impl Script for Play {
    fn peer(&self) -> Peer {
        Peer::Argo
    }

    fn play<'a>(&'a self, run: &'a Run<'a>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let entrance = self.scene.create(run).await;
            if !self.scene.migrating {
                until(run, "is first healthy", |rollout| rollout["status"]["phase"] == "Healthy").await;
            }
            // The first revision's own flips and weights are no part of any flow.
            pause(4.0).await;
            run.send_to(entrance).await;
            for step in self.lead_in {
                self.take(run, *step).await;
            }
            run.begin().await;
            for step in self.steps {
                self.take(run, *step).await;
            }
        })
    }
}

impl Play {
    async fn take(&self, run: &Run<'_>, step: Step) {
        run.note(step);
        let (kube, elb, what) = (&run.kube, &run.bed.elb, &format!("{step:?}"));
        let patch = async |name, patch| be_heard(run, kube.patch(kind::ROLLOUT, name, patch).await).await;
        let status = async |status: Value| patch("web/status", json!({"status": status})).await;
        let writes = elb.rule_writes_to(&run.balancer());
        let pods = |version| run.mirrored(kind::POD).into_iter().filter(move |pod| version_of(pod) == version);
        // The condition is Argo's last write on pausing. It can overlook a command that comes before that.
        let is_paused = |it: &Value| !it["status"]["pauseConditions"].items().is_empty() && it.has_condition("Paused");
        match step {
            Step::Release(version) => {
                let pod = manifest::pod("web", version);
                be_heard(run, kube.update(kind::ROLLOUT, "web", |it| it["spec"]["template"] = pod.clone()).await).await;
            }
            Step::ReleaseBad(version, behaviour) => {
                patch("web", manifest::template(manifest::pod("web", version).annotated(BEHAVIOUR, behaviour))).await;
            }
            Step::Retry => status(json!({"abort": false})).await,
            Step::Promote => status(json!({"pauseConditions": null})).await,
            Step::PromoteFull => status(json!({"promoteFull": true})).await,
            Step::Abort => status(json!({"abort": true})).await,
            Step::Scale(count) => drop(kube.as_user(KEDA).scale(kind::ROLLOUT, "web", count).await.assert_ok()),
            Step::StableService(name) => {
                patch("web", json!({"spec": {"strategy": {"canary": {"stableService": name}}}})).await;
            }
            Step::Restart => {
                let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
                patch("web", json!({"spec": {"restartAt": now}})).await;
            }
            Step::Adopt => drop(kube.create(self.scene.rollout()).await),
            Step::Delete => drop(kube.delete(kind::ROLLOUT, "web").await.assert_ok()),
            Step::EndAnalysis => {
                let analysis = kube.list(ANALYSIS_RUN, "").await.pop().expect("an analysis is running");
                // Terminating it would make it inconclusive, from Argo Rollouts 1.10 on.
                kube.patch(ANALYSIS_RUN, analysis.name(), json!({"status": {"phase": "Successful"}})).await.assert_ok();
            }
            Step::Crash(version) => {
                let pod = pods(version).next().expect("the version has a pod");
                kube.annotate(kind::POD, pod.name(), BEHAVIOUR, CRASH_LOOP).await.assert_ok();
            }
            Step::Recover => {
                for pod in run.mirrored(kind::POD) {
                    kube.annotate(kind::POD, pod.name(), BEHAVIOUR, None).await.assert_ok();
                }
            }
            Step::Stall => writes.stall(),
            Step::LandOne => writes.release_one().await,
            Step::Resume => writes.resume(),
            Step::Throttle => elb.fail_only(&run.balancer(), Fault::Throttle),
            Step::Heal => {
                elb.heal();
                // After a verification that failed, Argo may not look again until its resync, 15 minutes later.
                kube.annotate(kind::ROLLOUT, "web", "testbed/resync", "now").await.assert_ok();
            }
            Step::Wait(seconds) => pause(seconds.into()).await,
            Step::WriteInFlight => writes.wait_for_write().await,
            Step::Declared(weight) => run.until(what, async || declared(run) == Some(weight)).await,
            Step::Reached(index) => {
                let reached = |rollout: &Value| {
                    let status = &rollout["status"];
                    if status["abort"] == true {
                        give_up(format!("Argo aborted the release: {}", status["message"].text()));
                    }
                    status["currentStepIndex"].as_u64() >= Some(index)
                };
                until(run, what, reached).await;
            }
            Step::Paused(index) => {
                let arrived = |rollout: &Value| {
                    is_paused(rollout)
                        && rollout["status"]["currentStepIndex"] == index
                        && run.serving().contains(version_of(&rollout["spec"]["template"]))
                };
                until(run, what, arrived).await;
                // Nobody promotes or aborts before the weight has arrived.
                pause(3.0).await;
            }
            Step::AwaitsPromotion => {
                until(run, what, is_paused).await;
                pause(3.0).await;
            }
            Step::Promoted => until(run, what, |it| it["status"]["stableRS"] == it["status"]["currentPodHash"]).await,
            Step::Restarted => until(run, what, |it| it["status"]["restartedAt"] == it["spec"]["restartAt"]).await,
            Step::Serving(version) => run.until(what, async || run.serves_only(version)).await,
            Step::Pods(version, count) => {
                let done = || pods(version).count() == count && pods(version).all(|pod| state_of(&pod) == "ready");
                run.until(what, async || done()).await;
            }
            Step::Settled(version) => {
                let settled = |rollout: &Value| {
                    let aborted = rollout["status"]["abort"] == true;
                    rollout["status"]["phase"] == if aborted { "Degraded" } else { "Healthy" }
                        && run.has_only(version, rollout["spec"]["replicas"].as_u64().unwrap_or(1))
                        && run.serves_only(version)
                };
                until(run, what, settled).await;
            }
        }
    }
}

/// Argo ends a pass by writing its own copy of the Rollout over its cache, and so can lose a command that came
/// meanwhile, guard or no guard. Any later edit brings the command back.
async fn be_heard(run: &Run<'_>, command: Reply) {
    let stored = command.assert_ok()["metadata"]["resourceVersion"].take();
    for _ in 0..20 {
        pause(0.25).await;
        if run.kube.get(kind::ROLLOUT, "web").await["metadata"]["resourceVersion"] != stored {
            return;
        }
    }
    run.note("Argo has not answered, so the Rollout is touched");
    run.kube.label(kind::ROLLOUT, "web", "touched", stored.text()).await.assert_ok();
}

/// Waits for a status that answers to the Rollout's latest spec.
async fn until(run: &Run<'_>, what: &str, condition: impl Fn(&Value) -> bool) {
    let mut said = String::new();
    run.until(&format!("the Rollout: {what}"), async || {
        let rollout = run.kube.get(kind::ROLLOUT, "web").await;
        let status = &rollout["status"];
        let says = format!("Argo is {}, {}", status["phase"].text(), status["message"].text());
        if std::mem::replace(&mut said, says) != said {
            run.note(&said);
        }
        status["observedGeneration"].text() == rollout["metadata"]["generation"].spelled() && condition(&rollout)
    })
    .await;
}

/// Argo lists the canary first.
fn declared(run: &Run<'_>) -> Option<u64> {
    let ingress = run.bed.mirror.get(kind::INGRESS, run.kube.namespace(), "web")?;
    let action: Value =
        serde_json::from_str(ingress["metadata"]["annotations"][manifest::action_key("web")].text()).ok()?;
    action["ForwardConfig"]["TargetGroups"][0]["Weight"].as_u64()
}
