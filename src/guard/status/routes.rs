//! The evidence as a tree: route, rule, backend, pods.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Reference;
use crate::evidence::{
    Aspect, Backend, Endpoints, Evidence, Health, Lag, Member, Name, ObjectId, Router, Shares, Time,
};
use crate::guard::Guard;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RouteView {
    /// Absent for listener rules that nothing in the cluster declares.
    pub route: Option<Reference>,
    pub rules: Vec<RuleView>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleView {
    /// Empty for a target group that no rule is known to name.
    pub rule: Name,
    pub backends: Vec<BackendView>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendView {
    pub backend: String,
    pub services: Vec<Reference>,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub health_age_seconds: Option<u64>,
    /// Why the rule does not parse, or the latest reading failed.
    pub problem: Option<Name>,
    pub pods: Vec<PodView>,
}

/// A backend's shares of one rule, from 0 to 1.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    pub router: String,
    pub declared_share: f64,
    pub live_share: Option<f64>,
    pub possible_share: f64,
    /// What keeps the possible share above the declared one.
    pub lag: Option<String>,
    pub rules_age_seconds: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodView {
    pub replica_set: Option<Name>,
    /// `Ready`, `not Ready` or `terminating`.
    pub state: Name,
    /// `selected`, `bridged` or `lingering`.
    pub membership: Name,
    /// Its target's state. Absent where there is no reading of pod addresses.
    pub target: Option<Name>,
    pub name: Name,
}

pub fn router_name(router: Router) -> &'static str {
    match router {
        Router::Alb => "ALB",
        Router::Nlb => "NLB",
        Router::TimerOnly => "timer-only",
    }
}

impl Traffic {
    pub fn new(router: Router, shares: &Shares, read_at: Option<Time>, now: Time) -> Self {
        let lag = shares.lag.map(|lag| match lag {
            Lag::Live => "the load balancer has not followed",
            Lag::StaleWrite(_) => "an earlier edit may still land",
            Lag::Unseen(_) => "edits from before the guard began may still land",
            Lag::Settling(_) => "settling",
        });
        Self {
            router: router_name(router).into(),
            declared_share: shares.declared.fraction(),
            live_share: shares.live.map(|share| share.fraction()),
            possible_share: shares.possible.fraction(),
            lag: lag.map(String::from),
            rules_age_seconds: read_at.map(|at| now.since(at).as_secs()),
        }
    }
}

impl Guard {
    /// The backends whose route or Service is `wanted`. Routes that the cluster declares come first.
    pub(super) fn route_views(&self, wanted: impl Fn(&ObjectId) -> bool, now: Time) -> Vec<RouteView> {
        let mut routes: BTreeMap<_, BTreeMap<Name, Vec<BackendView>>> = BTreeMap::new();
        self.visit_backends(|evidence, backend| {
            let endpoints = Endpoints::new(evidence, backend, None, now);
            if !backend.services.iter().chain(backend.routes()).any(&wanted) || !endpoints.is_worth_showing() {
                return;
            }
            let (group, pods) = (backend.group.as_ref(), pods(evidence, backend, &endpoints));
            let sent = |what| group.and_then(|group| group.stamp(what)).map(|stamp| stamp.sent);
            let error = group.and_then(|group| group.rules_error.as_ref().or(group.health_error.as_ref()));
            for (backend_ref, mut shares) in backend.shares(endpoints.settle, now) {
                if backend.is_cold(now) {
                    shares.possible = shares.indicated;
                }
                let route = backend_ref.route.as_ref().map(Reference::from);
                routes.entry((route.is_none(), route)).or_default().entry(backend_ref.rule.clone()).or_default().push(
                    BackendView {
                        backend: backend.id.to_string(),
                        services: backend.services.iter().map(Reference::from).collect(),
                        traffic: Traffic::new(backend.router(), &shares, sent(Aspect::Rules), now),
                        health_age_seconds: sent(Aspect::Health).map(|at| now.since(at).as_secs()),
                        problem: backend_ref.unparsable.as_ref().or(error).cloned(),
                        pods: pods.clone(),
                    },
                );
            }
        });
        let rule = |(rule, mut backends): (Name, Vec<BackendView>)| {
            backends.sort_by(|a, b| (&a.services, &a.backend).cmp(&(&b.services, &b.backend)));
            RuleView { rule, backends }
        };
        routes
            .into_iter()
            .map(|((_, route), rules)| RouteView { route, rules: rules.into_iter().map(rule).collect() })
            .collect()
    }
}

fn pods(evidence: &Evidence, backend: &Backend, endpoints: &Endpoints<'_>) -> Vec<PodView> {
    let mut members = endpoints.members();
    for id in &backend.services {
        let Some((namespace, service)) = evidence.namespace(&id.namespace).zip(evidence.service(id)) else { continue };
        // Other revisions of the same workload: those are what a flip leaves behind.
        let near = namespace.pods_where(|labels| service.selector.nearly_selects(labels));
        let near = near.map(|pod| Member { pod, namespace: &id.namespace });
        members.extend(near.filter(|member| !endpoints.includes(*member) && endpoints.lingering(*member).is_some()));
    }
    let view = |member: Member<'_>| PodView {
        replica_set: member.pod.replica_set.as_deref().cloned(),
        state: Name::new_static(match (member.pod.terminating, member.pod.ready) {
            (true, _) => "terminating",
            (false, true) => "Ready",
            (false, false) => "not Ready",
        }),
        membership: Name::new_static(match (endpoints.selects(member), endpoints.bridges(member)) {
            (true, _) => "selected",
            (false, true) => "bridged",
            (false, false) => "lingering",
        }),
        target: endpoints.latest().map(|_| {
            Name::new_static(match endpoints.health(member.pod) {
                Some(Health::Healthy) => "healthy",
                Some(Health::Unchecked) => "unchecked",
                Some(Health::Initial) => "initial",
                Some(Health::Unhealthy) => "unhealthy",
                Some(Health::Unused) => "unused",
                Some(Health::Draining) => "draining",
                None => "unregistered",
            })
        }),
        name: member.pod.name.to_name(),
    };
    let mut pods: Vec<_> = members.into_iter().map(view).collect();
    pods.sort();
    pods
}
