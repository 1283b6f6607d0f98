//! Edits that change which port of which Service a backend leads to: of a Service's ports and type, and of a
//! TargetGroupBinding's `serviceRef`.

use super::case::Case;
use super::teardown::warn_in;
use super::{Detail, Missing, Reason, Waiver, emptied, owners};
use crate::evidence::{Backend, BackendRef, Endpoints, Kind, Member, Name, Pod, Port, Service, ServicePort};

struct Edit<'a> {
    old: &'a Service,
    new: &'a Service,
    /// Those of the workload behind the Service.
    replicas: u32,
    waiver: Option<Waiver>,
}

pub(super) fn judge<'a>(case: &mut Case<'a>, old: &'a Service, new: &'a Service) {
    let (id, evidence) = (&case.change.object, case.evidence);
    if !case.is_stored() {
        return;
    }
    let Some(stored) = evidence.service(id) else { return };
    case.heed_object(Some(&stored.settings));
    let replicas = owners::heed_behind(case, id, &old.selector, None);
    if stored.deleting {
        return case.allow(Reason::Teardown);
    }
    let edit = Edit { old, new, replicas, waiver: is_flaggers(case, new).then_some(Waiver::Controller) };
    for backend in evidence.backends_of(id).filter(|backend| backend.ended().is_none()) {
        case.allow(Reason::NoWorse);
        let mut spellings = backend.ports_of(id);
        spellings.extend(
            backend
                .lanes
                .iter()
                .flat_map(|backend_ref| backend_ref.ports.iter().cloned())
                .filter(|_| backend.group.is_none()),
        );
        spellings.sort();
        spellings.dedup();
        for spelling in &spellings {
            judge_port(case, backend, &edit, spelling, |backend_ref| {
                backend.group.is_some() || backend_ref.ports.contains(spelling)
            });
        }
        // A rule that names no port sends to whichever there are, so for it no port can go missing.
        let names_none = |backend_ref: &BackendRef| {
            if backend.group.is_some() { spellings.is_empty() } else { backend_ref.ports.is_empty() }
        };
        for spelling in old.ports.iter().map(|port| Port::Number(port.number)).filter(|it| new.port(it).is_some()) {
            judge_port(case, backend, &edit, &spelling, names_none);
        }
        let endpoints = case.endpoints(backend);
        let changed = endpoints.with_selector(id, &new.selector).with_ports(id, &new.ports);
        if let Some(name) = changed.unresolved_port().filter(|_| emptied::ready(&changed).is_empty()) {
            emptied::judge(case, &endpoints, &Missing::PodPort(name.clone()), edit.waiver, names_none);
        }
    }
}

/// Flagger writes its Services' ports before its routes and its pods, and stops at the first denial. It gives all three
/// the same ports, and begins with the canary Service.
fn is_flaggers(case: &mut Case<'_>, new: &Service) -> bool {
    let id = &case.change.object;
    let mut canaries = case.namespace().into_iter().flat_map(|namespace| namespace.canaries());
    let Some((_, canary)) = canaries.find(|(_, canary)| canary.has_service(&id.name)) else { return false };
    let first = id.beside(Kind::Service, &format!("{}-canary", canary.apex).into());
    case.rest_on(first.clone());
    first == *id || case.evidence.service(&first).is_none_or(|it| new.ports.iter().all(|port| it.ports.contains(port)))
}

/// Judges one port, as the rules for which `names_it` holds spell it.
fn judge_port<'a>(
    case: &mut Case<'a>,
    backend: &'a Backend,
    &Edit { old, new, replicas, waiver }: &Edit<'a>,
    spelling: &Port,
    names_it: impl Fn(&BackendRef) -> bool,
) {
    let id = &case.change.object;
    let Some(before) = old.port(spelling).filter(|_| backend.lanes.iter().any(&names_it)) else { return };
    let endpoints = case.endpoints(backend).through(std::slice::from_ref(spelling));
    let after = new.ports.iter().find(|port| port.is(spelling) && port.protocol == before.protocol);
    // An ExternalName Service need list no port.
    let gone = after.is_none() && !new.ports.is_empty();
    // The listeners of the Service's own NLB are its ports, so dropping one is a deletion and not a mistake.
    let dropped = |backend_ref: &BackendRef| backend_ref.route.as_ref() == Some(id) && (gone || new.route.is_none());
    warn_in(case, &endpoints, Reason::RoutedDelete, &Detail::Listener, |backend_ref| {
        names_it(backend_ref) && dropped(backend_ref)
    });
    let stays = |backend_ref: &BackendRef| names_it(backend_ref) && !dropped(backend_ref);

    let Some(after) = after else {
        if gone {
            emptied::judge(case, &endpoints, &Missing::Port(spelling.clone()), waiver, stays);
        }
        return;
    };
    let instances = backend.group.is_some() && !endpoints.has_ip_targets();
    let changed = endpoints.with_selector(id, &new.selector).with_ports(id, &new.ports);
    let kept = emptied::ready(&changed);
    if after.target != before.target && !kept.is_empty() {
        emptied::judge_loss(case, &endpoints, (&kept, replicas), waiver, stays);
    }
    if let Some(name) = changed.unresolved_port().filter(|_| kept.is_empty() && after.target != before.target) {
        emptied::judge(case, &endpoints, &Missing::PodPort(name.clone()), waiver, stays);
    } else if instances && old.node_port(before).is_some() && new.node_port(after).is_none() {
        emptied::judge(case, &endpoints, &Missing::NodePort, waiver, stays);
    } else if (instances && old.node_port(before) != new.node_port(after))
        || moves_every_target(&changed, before, after)
    {
        warn_in(case, &endpoints, Reason::ColdFlip, &Detail::NewTargets, stays);
    }
}

/// An IP target is an address and a port, so one on another port starts its health checks afresh.
fn moves_every_target(endpoints: &Endpoints<'_>, before: &ServicePort, after: &ServicePort) -> bool {
    let ready: Vec<&Pod> = endpoints.members().into_iter().map(|it| it.pod).filter(|pod| pod.is_ready()).collect();
    endpoints.has_ip_targets() && !ready.is_empty() && ready.iter().all(|pod| before.on(pod) != after.on(pod))
}

/// The load balancer controller replaces the group's targets at once, and no bridge can keep the old ones.
pub(super) fn judge_rebind(case: &mut Case<'_>, service: &Name, port: Option<&Port>) {
    let (id, evidence) = (&case.change.object, case.evidence);
    let Some(backend) = evidence.bound(id).filter(|_| case.is_stored()) else { return };
    let Some(namespace) = case.namespace() else { return };
    case.heed_object(None);
    let replicas = owners::heed_backend(case, backend);
    case.rest_on(id.beside(Kind::Service, service));
    let endpoints = case.endpoints(backend);
    let group = backend.group.as_ref();
    if group.is_some_and(|group| group.bindings.len() > 1) {
        return case.allow(Reason::CapacityRemains);
    }

    let next = namespace.service(service);
    let next_port = next.zip(port).and_then(|(service, port)| service.port(port));
    let picked: Vec<_> = next
        .iter()
        .flat_map(|it| namespace.pods_selected_by(&it.selector))
        .filter(|pod| pod.is_ready() && next_port.is_none_or(|it| it.on(pod).is_some()))
        .map(|pod| Member { pod, namespace: &id.namespace })
        .collect();
    let missing = match next {
        None => Some(Missing::Service),
        Some(next) if port.is_some_and(|port| next.lacks(port)) => port.cloned().map(Missing::Port),
        Some(next) => (picked.is_empty() && !next.selector.is_empty()).then(|| Missing::Pods(next.selector.clone())),
    };
    let by_controller = group.is_some_and(|group| !group.is_hand_made()).then_some(Waiver::Controller);
    if let Some(missing) = missing {
        let preview = (case.change.preview && missing.is_an_object()).then_some(Waiver::Preview);
        return emptied::judge(case, &endpoints, &missing, by_controller.or(preview), |_| true);
    }
    if !picked.is_empty() {
        emptied::judge_loss(case, &endpoints, (&picked, replicas), by_controller, |_| true);
    }
    let stays = |it: &Member<'_>| {
        endpoints.selects(*it) && endpoints.is_its_port(it.pod, next_port.and_then(|port| port.on(it.pod)))
    };
    if endpoints.has_ip_targets() && picked.iter().any(stays) {
        case.allow(Reason::CapacityRemains);
    } else {
        warn_in(case, &endpoints, Reason::ColdFlip, &Detail::NewTargets, |_| true);
    }
}
