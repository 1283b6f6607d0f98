//! Set-ups that lose requests, each with its fix. An error is losing them now, or defeats the guard. A warning loses
//! them at some later release.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use super::coverage::Workload;
use super::survey::{Controller, PodTraits, Survey};
use crate::clock::now;
use crate::evidence::{Backend, Ended, Endpoints, Group, Kind, ObjectId, Stage};
use crate::guard::status::{Reference, configured};

/// The first load balancer controller that reads EndpointSlices without being told to.
const READS_SLICES: (u32, u32) = (2, 14);
/// Labels whose value a release usually changes.
const VERSION_LABELS: [&str; 4] = ["version", "app.kubernetes.io/version", "helm.sh/chart", "chart"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Severity {
    Error,
    Warning,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Finding {
    pub severity: Severity,
    pub object: Reference,
    pub check: &'static str,
    pub problem: String,
    pub fix: &'static str,
}

struct Check(&'static str, Severity, &'static str);

const WEIGHTS_DISAGREE: Check = Check(
    "weights-disagree",
    Severity::Error,
    "If a second scan shows the same, the load balancer controller is stuck: look in its log for throttling, or for a \
     broken Ingress in the same group. Scale nothing down meanwhile.",
);
const UNPARSABLE: Check = Check(
    "unparsable-route",
    Severity::Error,
    "Correct it. Until then the router keeps its old rule, and ignores later edits.",
);
const GIT_AND_FLAGGER: Check = Check(
    "git-and-flagger",
    Severity::Error,
    "Take the Service out of the chart or repository, without deleting it, and let Flagger own it. In enforce mode the \
     guard keeps Flagger's selector meanwhile.",
);
const OLD_CONTROLLER: Check =
    Check("old-controller", Severity::Error, "Upgrade it to v2.14 or later, or give it --enable-endpoint-slices=true.");
const NO_READY_PODS: Check =
    Check("no-ready-pods", Severity::Warning, "Bring its pods up, fix the selector, or move the traffic away.");
const TARGET_GROUP_GONE: Check = Check(
    "target-group-gone",
    Severity::Warning,
    "Delete the TargetGroupBinding. If the group should exist, check that the AWS credentials are for its account.",
);
const BLUE_GREEN: Check = Check(
    "blue-green-ip-targets",
    Severity::Warning,
    "Enforce the guard, which bridges the gap, or change to a canary strategy with pingPong.",
);
const NO_READINESS_GATE: Check = Check(
    "no-readiness-gate",
    Severity::Warning,
    "Label the namespace elbv2.k8s.aws/pod-readiness-gate-inject=enabled, and restart the pods.",
);
const NO_PRE_STOP: Check = Check(
    "no-pre-stop",
    Severity::Warning,
    "Add a preStop sleep that outlasts deregistration, or label the namespace kube-belay.io/sidecar=enabled.",
);
const VERSION_IN_SELECTOR: Check = Check(
    "version-in-selector",
    Severity::Warning,
    "Select only on labels that stay the same from release to release.",
);
const BAD_SETTING: Check = Check("bad-setting", Severity::Warning, "Correct the key, or remove it.");

#[derive(Default)]
struct Findings(BTreeSet<Finding>);

impl Findings {
    fn add(&mut self, Check(check, severity, fix): Check, object: impl Into<Reference>, problem: impl Into<String>) {
        self.0.insert(Finding { severity, object: object.into(), check, problem: problem.into(), fix });
    }
}

pub(super) fn find(survey: &Survey, workloads: &[Workload]) -> Vec<Finding> {
    let (evidence, mut found) = (&survey.evidence, Findings::default());
    for backend in evidence.backends().filter(|backend| backend.services.iter().any(|id| survey.covers(id))) {
        of_backend(&mut found, survey, backend);
    }
    for workload in workloads.iter().filter(|workload| !workload.backends.is_empty()) {
        of_pods(&mut found, survey, workload);
        of_owner(&mut found, survey, workload);
    }
    survey.controllers.iter().for_each(|controller| of_controller(&mut found, controller));

    for id in Kind::watched().flat_map(|kind| evidence.ids(kind)).filter(|id| survey.covers(id)) {
        for cause in evidence.route(&id).iter().flat_map(|route| &route.rules).filter_map(|it| it.unparsable.as_ref()) {
            found.add(UNPARSABLE, &id, format!("A rule does not parse: {cause}."));
        }
    }
    for (name, namespace) in evidence.namespaces() {
        for (canary, it) in namespace.canaries().filter(|(_, canary)| canary.stage != Stage::Leaving) {
            let apex = ObjectId::new(Kind::Service, name.clone(), it.apex.clone());
            if let Some(tool) = survey.appliers.get(&apex) {
                let problem = format!(
                    "Both {tool} and Flagger's Canary {canary} write its selector. A sync points it at pods that \
                     Flagger scales to 0."
                );
                found.add(GIT_AND_FLAGGER, &apex, problem);
            }
        }
    }
    // A ReplicaSet's keys are copies of its owner's.
    for (id, keys) in configured(evidence).filter(|(id, _)| id.kind != Kind::ReplicaSet && survey.covers(id)) {
        keys.problems.iter().for_each(|problem| found.add(BAD_SETTING, &id, format!("{problem}.")));
    }
    found.0.into_iter().collect()
}

fn of_backend(found: &mut Findings, survey: &Survey, backend: &Backend) {
    let id = &backend.id;
    for (binding, _) in backend.group.iter().filter(|it| it.ended == Some(Ended::NotFound)).flat_map(|it| &it.bindings)
    {
        found.add(TARGET_GROUP_GONE, binding, format!("ELBv2 says that there is no {id}, so it gets no traffic."));
    }
    for backend_ref in
        backend.lanes.iter().filter(|backend_ref| backend_ref.unparsable.is_none() && backend_ref.timeline.disagrees())
    {
        let (Some(route), Some(declared), Some(live)) =
            (&backend_ref.route, backend_ref.timeline.declared(), backend_ref.timeline.live())
        else {
            continue;
        };
        let live = if live.most == declared { live.least } else { live.most };
        let problem =
            format!("Rule {} asks for {declared} to {id}, but the load balancer sends it {live}.", backend_ref.rule);
        found.add(WEIGHTS_DISAGREE, route, problem);
    }
    let Some(service) = backend.services.first() else { return };
    let shares = backend.most(Duration::ZERO, now());
    let live = shares.live.unwrap_or_default();
    // The controller made the group for a route that has since let go of it.
    if backend.group.as_ref().is_some_and(Group::is_wholly_declared)
        && backend.routes().next().is_none()
        && !live.is_none()
    {
        found.add(WEIGHTS_DISAGREE, service, format!("No route names {id}, but the load balancer sends it {live}."));
    }
    let (share, endpoints) = (shares.declared.max(live), Endpoints::new(&survey.evidence, backend, None, now()));
    if !share.is_none() && endpoints.is_visible() && !endpoints.members().iter().any(|member| member.pod.is_ready()) {
        found.add(NO_READY_PODS, service, format!("A rule sends {share} to {id}, which has no Ready pod."));
    }
}

fn of_pods(found: &mut Findings, survey: &Survey, workload: &Workload) {
    let lacking = |has: fn(&PodTraits) -> bool| {
        let without = workload.pods.iter().filter_map(|uid| survey.pods.get(uid)).filter(|pod| !has(pod)).count();
        (without > 0).then(|| format!("({without} of {})", workload.pods.len()))
    };
    if !workload.backends.iter().any(|backend| backend.ip_targets) {
        return;
    }
    if let Some(some) = lacking(|pod| pod.readiness_gate).filter(|_| !flips(survey, workload)) {
        let problem = format!(
            "Pods have no readiness gate {some}, so a rolling update removes old pods before the new ones are healthy targets."
        );
        found.add(NO_READINESS_GATE, workload.object.clone(), problem);
    }
    if let Some(some) = lacking(|pod| pod.pre_stop) {
        let problem =
            format!("Pods have no preStop wait {some}, so they can stop while the load balancer still sends to them.");
        found.add(NO_PRE_STOP, workload.object.clone(), problem);
    }
}

fn owner_id(workload: &Workload) -> Option<ObjectId> {
    let Reference { namespace, kind, name } = &workload.object;
    let kind = [Kind::Deployment, Kind::Rollout].into_iter().find(|it| it.as_str() == kind)?;
    Some(ObjectId::new(kind, namespace.clone(), name.clone()))
}

/// Whether it is a blue-green Rollout. Its pods join the active Service after they are made, so they get no gate for it.
fn flips(survey: &Survey, workload: &Workload) -> bool {
    let owner = owner_id(workload).and_then(|id| survey.evidence.namespace(&id.namespace)?.owner(id.kind, &id.name));
    owner.and_then(|owner| owner.rollout()).is_some_and(|rollout| rollout.blue_green)
}

fn of_owner(found: &mut Findings, survey: &Survey, workload: &Workload) {
    let Some(id) = owner_id(workload) else { return };
    if flips(survey, workload) && workload.backends.iter().any(|backend| backend.ip_targets) {
        let problem = "A promotion flips the Service to pods that are not targets yet, and the old ones are \
                       deregistered at once. Requests fail until the new ones are healthy.";
        found.add(BLUE_GREEN, &id, problem);
    }
    for (service_id, service) in workload.services.iter().filter_map(|id| Some((id, survey.evidence.service(id)?))) {
        // An owner's selector cannot change, so a version that is in it stays.
        let fixed = |key: &str| survey.selectors.get(&id).is_some_and(|selector| selector.get(key).is_some());
        for (key, value) in
            service.selector.iter().filter(|(key, _)| VERSION_LABELS.contains(&key.as_str()) && !fixed(key))
        {
            let problem = format!(
                "Its selector has {key}={value}. A release of {id} that changes this label leaves either the old \
                 or the new pods out of the Service."
            );
            found.add(VERSION_IN_SELECTOR, service_id, problem);
        }
    }
}

fn of_controller(found: &mut Findings, controller: &Controller) {
    let why = match (controller.endpoint_slices, controller.version) {
        (Some(false), _) => "it has --enable-endpoint-slices=false".into(),
        (None, Some((major, minor))) if (major, minor) < READS_SLICES => format!("it is v{major}.{minor}"),
        _ => return,
    };
    let problem = format!(
        "The load balancer controller ignores EndpointSlices, because {why}. The guard's bridges would do nothing."
    );
    found.add(OLD_CONTROLLER, &controller.id, problem);
}
