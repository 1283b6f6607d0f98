//! When a bridge has done its work.

use super::owners::floor;
use super::pods::{count, is_too_new, proven, setting_of, workload_of};
use crate::evidence::{
    Aspect, BackendId, Endpoints, Evidence, Follows, Health, Member, ObjectId, Pod, Read, Rollout, Share, Time,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BridgeState {
    /// It is needed, and these readings will show when it no longer is.
    Needed {
        reads: Vec<Read>,
        trouble: Option<Trouble>,
    },
    Finished,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// The new pods are taking long, or are failing.
    Waiting { backend: BackendId, selected: u32, ready: u32, registering: u32, unhealthy: u32 },
    /// Bridged pods are draining, so the load balancer controller does not read EndpointSlices.
    Ignored { backend: BackendId },
}

/// Judges all the slices on one Service together. `catch` is whether catching is on where no key says otherwise.
pub(crate) fn judge_bridge(id: &ObjectId, evidence: &Evidence, catch: bool, now: Time) -> BridgeState {
    let Some((namespace, service)) = evidence.namespace(&id.namespace).zip(evidence.service(id)) else {
        return BridgeState::Finished;
    };
    let slices: Vec<_> = namespace.bridges_of(&id.name).map(|(_, slice)| slice).collect();
    let Some(latest) = slices.iter().max_by_key(|slice| slice.flipped) else { return BridgeState::Finished };
    if namespace.pending_flip(&id.name, now).is_some() {
        return BridgeState::Needed { reads: Vec::new(), trouble: None };
    }
    let listed = slices.iter().flat_map(|slice| &slice.pods);
    let alive = listed.filter_map(|it| namespace.pod(&it.name).filter(|pod| pod.uid == it.uid && !pod.terminating));
    let mut alive = alive.chain(newcomers(id, evidence).into_iter().flat_map(|(_, pods)| pods));
    let Some(pod) = alive.find(|pod| !service.selector.selects(&pod.labels)) else { return BridgeState::Finished };
    let old = Member { pod, namespace: &id.namespace };
    let (settle, min_healthy) =
        (setting_of(evidence, old, |it| it.settle), setting_of(evidence, old, |it| it.min_healthy));
    // `previewReplicaCount` may be below the floor, and the preview must not go on showing the old pods.
    let is_preview = |rollout: &Rollout| rollout.blue_green && rollout.side_services.contains(&id.name);
    let min_healthy = min_healthy.filter(|_| !namespace.rollout_naming(&id.name).is_some_and(|it| is_preview(it.2)));
    let replicas = workload_of(evidence, old).map_or(0, |workload| workload.replicas);

    let recorded_need = namespace.followed_by(&id.name).map(|follows| follows.need).max().unwrap_or(0);

    let since = slices.iter().map(|slice| slice.created).min().unwrap_or(now);
    let (mut needed, mut reads, mut trouble) = (false, Vec::new(), None);
    for backend in evidence.backends_of(id) {
        let endpoints = Endpoints::new(evidence, backend, settle, now);
        let shares = backend.most(endpoints.settle, now);
        // A reading from before the latest flip may show pods that it has since had deregistered.
        let reading = endpoints.fresh().filter(|targets| targets.stamp.sent >= latest.flipped);
        let (selected, bridged): (Vec<_>, Vec<_>) =
            endpoints.members().into_iter().filter(|it| !it.pod.terminating).partition(|it| endpoints.selects(*it));
        let sound = |member: Member<'_>| endpoints.selects(member) && endpoints.is_sound(member.pod, reading);
        let registering = count(&selected, |member| endpoints.is_registering(member, reading));
        let known = reading.is_some() || !endpoints.reads_health();
        // The new pods' owner may want fewer than the old one had.
        let new_replicas = selected.iter().filter_map(|it| workload_of(evidence, *it)).map(|it| it.replicas).max();
        let need = recorded_need.min(shares.indicated.need(new_replicas.unwrap_or(recorded_need)));
        // A caught pod stays for as long as the backend needs it. Without it the bridge could outlast the new revision.
        let caught = count(&selected, |member| member.pod.caught.is_some() && sound(member));
        // An IP target's health checks take longer than that wait.
        let lasting = |it| sound(it) && (endpoints.has_ip_targets() || !is_too_new(evidence, it, catch, now));
        let enough = proven(evidence, &selected, lasting, now).count + caught
            >= floor(min_healthy, replicas, shares.indicated).max(need);
        let replaced = known && registering == 0 && enough;
        if shares.possible.is_none() || bridged.is_empty() || replaced {
            continue;
        }

        needed = true;
        reads.extend(backend.read(Aspect::Health).filter(|_| endpoints.reads_health()));
        let routed = backend.group.as_ref().is_some_and(|group| group.is_wholly_declared());
        reads.extend(backend.read(Aspect::Rules).filter(|_| !routed || shares.declared < Share::ALL));
        let with = |members, health| count(members, |it| reading.is_some() && endpoints.health(it.pod) == Some(health));
        let (ready, unhealthy) = (count(&selected, |member| member.pod.ready), with(&selected, Health::Unhealthy));
        let serving: Vec<_> = bridged.into_iter().filter(|member| member.pod.ready).collect();
        if !serving.is_empty() && with(&serving, Health::Draining) as usize == serving.len() {
            trouble = Some(Trouble::Ignored { backend: backend.id.clone() });
        } else if trouble.is_none() && (unhealthy > 0 || now >= since + endpoints.settle) {
            let (backend, selected) = (backend.id.clone(), selected.len() as u32);
            trouble = Some(Trouble::Waiting { backend, selected, ready, registering, unhealthy });
        }
    }
    if needed { BridgeState::Needed { reads, trouble } } else { BridgeState::Finished }
}

/// The pods that a bridge follows and does not list yet.
pub(crate) fn newcomers<'a>(id: &ObjectId, evidence: &'a Evidence) -> Option<(&'a Follows, Vec<&'a Pod>)> {
    let (namespace, service) = evidence.namespace(&id.namespace).zip(evidence.service(id))?;
    let is_listed = |pod: &Pod| namespace.bridges_of(&id.name).flat_map(|it| &it.1.pods).any(|it| it.uid == pod.uid);
    let is_new = |pod: &&Pod| {
        let has_address = pod.addresses().any(|ip| if ip.is_ipv4() { service.ipv4 } else { service.ipv6 });
        has_address && !pod.terminating && !service.selector.selects(&pod.labels) && !is_listed(pod)
    };
    let of = |follows: &'a Follows| {
        (follows, namespace.pods_selected_by(&follows.selector).filter(is_new).collect::<Vec<_>>())
    };
    namespace.followed_by(&id.name).map(of).find(|(_, pods)| !pods.is_empty())
}
