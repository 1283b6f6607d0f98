//! Target groups as they come and go: by their bindings, and by what ELBv2 says of their rules.

use std::collections::BTreeSet;

use super::pairing::{likeness, nearest};
use super::{
    Aspect, Backend, BackendId, BackendRef, Binding, Ended, Evidence, Group, Kind, LiveRule, Name, ObjectId, Stamp,
    Time,
};

/// A route that names a group's Service, and so may be the one that the group was made for.
struct Claim {
    route: ObjectId,
    /// The binding's labels put the group in the route's stack. Otherwise the tie is a guess.
    in_stack: bool,
    backend_refs: Vec<BackendRef>,
}

impl Evidence {
    pub(super) fn set_binding(&mut self, id: &ObjectId, binding: Option<Binding>, at: Time, watched: bool) {
        let before = self.routing.bindings.remove(id).map(BackendId::Group);
        let left = before.as_ref().and_then(|group| self.unbind(id, group, binding.as_ref(), at));
        let joined = binding.as_ref().map(|binding| id.beside(Kind::Service, &binding.service));
        if let Some(binding) = binding {
            self.bind(id, binding, at, watched);
        }
        if let Some((group, service)) = before.zip(left.as_ref()).filter(|_| left != joined) {
            // Its pods stay registered for a while, though no Service of the group selects them.
            self.namespaces.entry(id.namespace.clone()).or_default().unselect(&service.name);
            self.note_strays(&group, at);
        }
        for service in BTreeSet::from_iter(left.into_iter().chain(joined)) {
            self.relink_service(&service, at);
        }
    }

    /// Returns the Service that the binding had. A group keeps its last binding, to show whose pods are settling.
    fn unbind(&mut self, id: &ObjectId, group: &BackendId, next: Option<&Binding>, at: Time) -> Option<ObjectId> {
        let mut backend = self.take_backend(group)?;
        let bindings = &mut backend.group.get_or_insert_default().bindings;
        let old = bindings.iter().find(|(other, _)| other == id).map(|(_, binding)| binding.service.clone());
        if bindings.len() > 1 || next.is_some_and(|next| *group == BackendId::Group(next.group.clone())) {
            bindings.retain(|(other, _)| other != id);
        } else {
            backend.end(Ended::Unbound, at);
            self.restless.remove(group);
        }
        self.put_backend(backend);
        Some(id.beside(Kind::Service, &old?))
    }

    fn bind(&mut self, id: &ObjectId, binding: Binding, at: Time, watched: bool) {
        self.routing.bindings.insert(id.clone(), binding.group.clone());
        let backend_id = BackendId::Group(binding.group.clone());
        let mut new =
            Group { edited: at, stirred: at, born_watched: watched && binding.stack.is_some(), ..Group::default() };
        let mut backend = self.take_backend(&backend_id).unwrap_or_else(|| Backend {
            id: backend_id.clone(),
            services: Vec::new(),
            lanes: Vec::new(),
            group: None,
        });
        if backend.is_unbound() {
            // Its routes' history is replayed, and anything else may have happened while it was not read.
            (backend.group, backend.lanes, new.born_watched) = (None, Vec::new(), false);
            self.restless.insert(backend_id);
        }
        backend.group.get_or_insert(new).bindings.push((id.clone(), binding));
        self.put_backend(backend);
    }

    pub(super) fn observe_rules(&mut self, id: &BackendId, balancer: Option<Name>, rules: Vec<LiveRule>, stamp: Stamp) {
        if !self.observe_found(id, stamp) {
            return;
        }
        self.attribute(id, balancer.as_deref(), &rules);
        let Some(backend) = self.routing.backends.get_mut(id) else { return };
        backend.observe(balancer, rules, stamp);
        if backend.awaits_reading() {
            self.restless.insert(id.clone());
        } else {
            self.restless.remove(id);
        }
    }

    pub(super) fn observe_not_found(&mut self, id: &BackendId, stamp: Stamp) {
        let Some(backend) = self.routing.backends.get_mut(id).filter(|it| is_news(it, stamp)) else { return };
        backend.end(Ended::NotFound, stamp.answered);
        backend.group.get_or_insert_default().rules = Some((stamp, Vec::new()));
        self.restless.remove(id);
    }

    /// ELBv2 is eventually consistent, so a new group may be found after it was not. Returns whether the reading counts.
    pub(super) fn observe_found(&mut self, id: &BackendId, stamp: Stamp) -> bool {
        let Some(backend) = self.routing.backends.get_mut(id) else { return false };
        if backend.ended() == Some(Ended::NotFound) && is_news(backend, stamp) {
            let group = backend.group.get_or_insert_default();
            (group.ended, group.rules, group.targets) = (None, None, None);
            self.restless.insert(id.clone());
            self.relink(id, stamp.sent, None);
        }
        self.backend(id).is_some_and(|backend| backend.ended().is_none())
    }

    /// The controller makes a group for each route and Service, but its binding names only the stack, which several
    /// routes may share. So the live rules decide whose it is.
    fn attribute(&mut self, id: &BackendId, balancer: Option<&str>, rules: &[LiveRule]) {
        let Some(backend) = self.backend(id).filter(|_| !rules.is_empty()) else { return };
        let claims = self.claims_on(backend);
        let on_alb = balancer.map(|arn| arn.contains("loadbalancer/app/"));
        let could_write = |claim: &&Claim| claim.in_stack || on_alb != Some(claim.route.kind == Kind::Service);
        let backend_refs: Vec<_> =
            claims.iter().filter(could_write).flat_map(|claim| claim.backend_refs.iter().cloned()).collect();
        let nearest = nearest(&backend_refs, rules, true);
        let wrote = |backend_ref: &&BackendRef| {
            rules.iter().zip(&nearest).any(|(rule, best)| Some(likeness(backend_ref, rule)) == *best)
        };
        let authors: Vec<_> =
            backend_refs.iter().filter(wrote).filter_map(|backend_ref| backend_ref.route.as_ref()).collect();
        let related = |claim: &Claim| if authors.is_empty() { claim.in_stack } else { authors.contains(&&claim.route) };
        let unrelated: Vec<_> = claims.into_iter().filter(|claim| !related(claim)).map(|claim| claim.route).collect();

        let Some(Backend { lanes: backend_refs, group: Some(group), .. }) =
            self.routing.backends.get_mut(id).map(Box::as_mut)
        else {
            return;
        };
        if group.unrelated == unrelated {
            return;
        }
        for backend_ref in backend_refs
            .extract_if(.., |backend_ref| backend_ref.route.as_ref().is_some_and(|route| unrelated.contains(route)))
        {
            // What the listeners have shown goes with the backendRef.
            if backend_ref.timeline.live().is_some_and(|live| !live.most.is_none()) {
                (group.rules, group.born_watched) = (None, false);
            }
        }
        (group.unrelated, group.routed) = (unrelated, false);
        let edited = group.edited;
        self.relink(id, edited, None);
    }

    fn claims_on(&self, backend: &Backend) -> Vec<Claim> {
        let routes: BTreeSet<_> = backend.services.iter().flat_map(|it| self.routing.routes_naming(it)).collect();
        let claim = |id: &ObjectId| {
            // A backendRef may outlive the revision that it came from.
            let known = backend.lanes.iter().filter(|backend_ref| backend_ref.route.as_ref() == Some(id));
            let mut claim = Claim { route: id.clone(), in_stack: false, backend_refs: known.cloned().collect() };
            let mut fits = false;
            for route in self.routing.routes.get(id)?.routes().filter(|it| it.for_elb || !it.stacks.is_empty()) {
                for (rule, to) in
                    route.rules.iter().flat_map(|rule| rule.destinations.iter().map(move |it| (rule, &it.to)))
                {
                    let Some((in_stack, _)) = self.fit(backend, route, to) else { continue };
                    // A route that names the group itself leaves no doubt.
                    to.service()?;
                    (fits, claim.in_stack) = (true, claim.in_stack || in_stack);
                    claim.backend_refs.push(BackendRef::of(id, rule));
                }
            }
            fits.then_some(claim)
        };
        routes.into_iter().filter_map(claim).collect()
    }
}

/// Whether a reading is later than all before it, of a group that is still read.
fn is_news(backend: &Backend, stamp: Stamp) -> bool {
    let earlier = |what| backend.group.as_ref()?.stamp(what);
    !backend.is_unbound()
        && [Aspect::Rules, Aspect::Health].into_iter().filter_map(earlier).all(|it| it.answered <= stamp.sent)
}
