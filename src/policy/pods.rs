//! Counting the pods that a write takes away, and those that it can rely on.

use std::cmp::Reverse;
use std::time::Duration;

use crate::evidence::{
    Backend, Endpoints, Evidence, Kind, Labels, Member, Name, Namespace, ObjectId, Pod, PodUid, Settings, Time, Values,
    Workload,
};

/// A write that has been admitted is stored within this, and a check of the cache then finds it.
pub(crate) const TIME_TO_SEE_A_WRITE: Duration = Duration::from_secs(5);

/// Splits a ReplicaSet's pods into those that go and the `keep` that stay, assuming the worst: unready pods
/// go first, as they do in Kubernetes, and then the ones that `matter` most.
pub(super) fn split<'a, K: Ord>(
    mut pods: Vec<Member<'a>>,
    keep: u32,
    matter: impl Fn(Member<'a>) -> K,
) -> (Vec<Member<'a>>, Vec<Member<'a>>) {
    let going = pods.len().saturating_sub(keep as usize);
    if going > 0 && keep > 0 {
        pods.sort_by_cached_key(|member| (member.pod.ready, Reverse(matter(*member))));
    }
    let staying = pods.split_off(going);
    (pods, staying)
}

/// A ReplicaSet's pods that are not on their way out already.
pub(super) fn active<'a>(namespace: &'a Namespace, name: &'a Name, replica_set: &str) -> Vec<Member<'a>> {
    let mut pods: Vec<_> = namespace.pods_of(replica_set).map(|pod| Member { pod, namespace: name }).collect();
    pods.retain(|member| !member.pod.terminating);
    pods
}

/// The pods that a write can rely on, and the objects whose word that rests on.
#[derive(Default)]
pub(super) struct Proven {
    pub count: u32,
    pub rests_on: Vec<ObjectId>,
}

/// Counts the `sound` members that are not caught, evicted, or surplus to what their ReplicaSet and its owner want.
pub(super) fn proven<'a>(
    evidence: &'a Evidence,
    members: &[Member<'a>],
    sound: impl Fn(Member<'a>) -> bool,
    now: Time,
) -> Proven {
    let sound = |it: Member<'a>| it.pod.caught.is_none() && sound(it) && !evidence.is_evicted(it.pod, now);
    let mut proven = Proven::default();
    let mut seen: Vec<(&Name, &Name)> = Vec::new();
    for member in members.iter().copied().filter(|member| sound(*member)) {
        let Some(name) = member.pod.replica_set.as_deref() else {
            proven.count += 1;
            continue;
        };
        if seen.contains(&(member.namespace, name)) {
            continue;
        }
        seen.push((member.namespace, name));
        // Without its ReplicaSet or that one's owner, a pod is about to be collected.
        let Some(namespace) = evidence.namespace(member.namespace) else { continue };
        let Some(replica_set) = namespace.replica_set(name) else { continue };
        let id = ObjectId::new(Kind::ReplicaSet, member.namespace.clone(), name.clone());
        let owner = replica_set.owner.as_ref().map(|owner| id.beside(owner.kind, &owner.name));
        let owner_wants_pods = namespace.owner_of(replica_set).is_some_and(|it| evidence.wanted(&it.workload, now) > 0);
        if owner.is_none() || owner_wants_pods {
            let keep = evidence.wanted(&replica_set.workload, now);
            let (_, staying) = split(active(namespace, member.namespace, name), keep, sound);
            proven.count += count(&staying, sound);
            // If the pod watch is behind on a whole generation of pods, any one of them shows it.
            let witness = staying.iter().filter(|member| sound(**member)).map(|member| &member.pod.name).min();
            proven.rests_on.extend(witness.map(|pod| id.beside(Kind::Pod, &pod.to_name())));
        }
        proven.rests_on.push(id);
        proven.rests_on.extend(owner);
    }
    proven
}

/// Whether a pod is too new to take the place of a caught or bridged one. Its scale-down may have been admitted while it
/// was starting, and with catching off nothing would judge its DELETE. `catch` is the default for that key.
pub(super) fn is_too_new(evidence: &Evidence, member: Member<'_>, catch: bool, now: Time) -> bool {
    now < member.pod.changed + TIME_TO_SEE_A_WRITE && !setting_of(evidence, member, |keys| keys.catch).unwrap_or(catch)
}

pub(super) fn count<'a>(members: &[Member<'a>], test: impl Fn(Member<'a>) -> bool) -> u32 {
    members.iter().filter(|member| test(**member)).count() as u32
}

/// The different label sets among some pods. A ReplicaSet's pods mostly have one.
pub(super) fn label_sets<'a>(pods: impl Iterator<Item = &'a Pod>) -> Vec<&'a Labels> {
    let mut sets: Vec<&Labels> = Vec::new();
    for pod in pods {
        if !sets.iter().any(|set| set.is_shared_with(&pod.labels) || **set == pod.labels) {
            sets.push(&pod.labels);
        }
    }
    sets
}

/// Every backend that these pods are in, or may not have left yet. `also` names further Services to look at.
pub(super) fn backends_near<'a>(
    evidence: &'a Evidence,
    name: &Name,
    pods: &[Member<'a>],
    also: Vec<&'a Name>,
) -> Vec<&'a Backend> {
    let Some(namespace) = evidence.namespace(name) else { return Vec::new() };
    let mut services = also;
    for labels in label_sets(pods.iter().map(|member| member.pod)) {
        services.extend(namespace.services_selecting(labels));
        services.extend(namespace.services_left_by(labels));
    }
    let lists = |uid: &PodUid| pods.iter().any(|member| member.pod.uid == *uid);
    services.extend(namespace.services_that_bridged(lists));
    services.sort();
    services.dedup();

    let ids = services.into_iter().map(|service| ObjectId::new(Kind::Service, name.clone(), service.clone()));
    let strayed = pods.iter().flat_map(|member| evidence.groups_with_stray(member.pod));
    let mut backends: Vec<_> = ids.flat_map(|id| evidence.backends_of(&id)).chain(strayed).collect();
    backends.sort_by_key(|backend| &backend.id);
    backends.dedup_by_key(|backend| &backend.id);
    backends
}

/// The workload whose keys count for a pod, in judgements that no write asks for.
pub(super) fn workload_of<'a>(evidence: &'a Evidence, member: Member<'a>) -> Option<&'a Workload> {
    Some(evidence.namespace(member.namespace)?.workload_of(member.pod)?.2)
}

/// What that workload, or else the pod's namespace, sets a key to.
pub(super) fn setting_of<T>(evidence: &Evidence, member: Member<'_>, pick: impl Fn(&Values) -> Option<T>) -> Option<T> {
    let own = workload_of(evidence, member).map(|workload| &workload.settings);
    own.into_iter().chain(evidence.namespace_settings(member.namespace)).filter_map(Settings::values).find_map(pick)
}

/// Whether a backend has any pod that may serve.
pub(super) fn any_may_serve(endpoints: &Endpoints<'_>) -> bool {
    endpoints.members().into_iter().any(|member| !member.pod.terminating && endpoints.may_serve(member))
}
