//! A backend, and its share in each rule that names it.

use std::fmt;
use std::time::Duration;

use super::pairing::{nearest, pair_up};
use super::{
    Aspect, Ended, Group, Live, LiveRule, Matcher, Name, ObjectId, Port, Read, Rule, Share, Shares, Stamp, Time,
    Timeline, Timing, WhenEmpty, group_name,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BackendId {
    /// An ELBv2 target group, by ARN.
    Group(Name),
    /// What a timer-only router sends to.
    Service { service: ObjectId, subset: Option<Name> },
}

impl fmt::Display for BackendId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(arn) => write!(f, "target group {}", group_name(arn)),
            Self::Service { service, subset: None } => service.fmt(f),
            Self::Service { service, subset: Some(subset) } => write!(f, "subset {subset} of {service}"),
        }
    }
}

/// How a backend is observed. A new router is no variant here, but an entry in [`super::Kind`] or [`super::Proxy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Router {
    Alb,
    Nlb,
    TimerOnly,
}

#[derive(Clone, Debug)]
pub struct Backend {
    pub id: BackendId,
    /// The Services whose pods it sends to. A group that is shared may have several.
    pub services: Vec<ObjectId>,
    /// One for each rule that names it.
    pub lanes: Vec<BackendRef>,
    /// Absent for a timer-only backend.
    pub group: Option<Group>,
}

/// One rule's reference to a backend, as a `backendRef` is in Gateway API, and the history of its weight.
#[derive(Clone, Debug, Default)]
pub struct BackendRef {
    /// Absent for a live rule that no route in the cluster declares.
    pub route: Option<ObjectId>,
    pub rule: Name,
    pub rule_name: Option<Name>,
    pub matcher: Option<Matcher>,
    /// How many destinations the rule has.
    pub width: usize,
    /// Whether the rule names the backend at present.
    pub named: bool,
    pub unparsable: Option<Name>,
    pub declared_stickiness: Duration,
    pub live_stickiness: Duration,
    pub timeline: Timeline,
    pub alternatives: Vec<Matcher>,
    pub listeners: Vec<u16>,
    /// The Service's ports that the rule sends to. Empty for all of them.
    pub ports: Vec<Port>,
    /// Its route is, or was, read for one of `--routers`.
    pub proxied: bool,
    pub when_empty: WhenEmpty,
}

impl BackendRef {
    pub(super) fn of(route: &ObjectId, rule: &Rule) -> Self {
        let mut backend_ref = Self { route: Some(route.clone()), rule: rule.id.clone(), ..Self::default() };
        backend_ref.describe(rule);
        backend_ref
    }

    pub(super) fn describe(&mut self, rule: &Rule) {
        self.rule_name = rule.name.clone();
        self.matcher = rule.matcher.clone();
        self.alternatives = rule.alternatives.clone();
        self.listeners = rule.listeners.clone();
        self.width = rule.destinations.len();
        self.unparsable = rule.unparsable.clone();
        self.declared_stickiness = rule.stickiness;
        self.when_empty = rule.when_empty;
    }

    /// The route had revisions that no watch saw, the last of them replaced at `at`.
    pub(super) fn missed(&mut self, at: Time, window: Option<Duration>) {
        self.timeline.missed(at, window);
        if window.is_none() {
            self.timeline.doubt_the_past(at, self.declared_stickiness);
        }
    }
}

impl Backend {
    pub fn router(&self) -> Router {
        let Some(group) = &self.group else { return Router::TimerOnly };
        let nlb = match &group.balancer {
            Some(arn) => !arn.contains("loadbalancer/app/"),
            None => group.bindings.iter().any(|(_, binding)| binding.nlb),
        };
        if nlb { Router::Nlb } else { Router::Alb }
    }

    pub fn settle(&self, timing: &Timing) -> Duration {
        match self.router() {
            Router::Alb => timing.settle_alb,
            Router::Nlb => timing.settle_nlb,
            Router::TimerOnly if self.is_only_proxied() => timing.settle_proxy,
            Router::TimerOnly => timing.settle_timer_only,
        }
    }

    pub(crate) fn is_only_proxied(&self) -> bool {
        self.group.is_none() && !self.lanes.is_empty() && self.lanes.iter().all(|backend_ref| backend_ref.proxied)
    }

    pub fn read(&self, what: Aspect) -> Option<Read> {
        match &self.id {
            BackendId::Group(arn) => (!self.is_unbound()).then(|| Read { group: arn.clone(), what }),
            BackendId::Service { .. } => None,
        }
    }

    pub(crate) fn ended(&self) -> Option<Ended> {
        self.group.as_ref()?.ended
    }

    pub(crate) fn is_unbound(&self) -> bool {
        self.ended() == Some(Ended::Unbound)
    }

    pub fn rules_are_fresh(&self, now: Time) -> bool {
        let fresh = |group: &Group| group.stamp(Aspect::Rules).is_some_and(|stamp| stamp.sent >= group.fresh_from(now));
        self.is_unbound() || self.group.as_ref().is_none_or(fresh)
    }

    /// Its rules are stale only because nothing has happened. They would be read before any verdict, so their age
    /// alone is no reason to show its share as unknown.
    pub fn is_cold(&self, now: Time) -> bool {
        let quiet = |group: &Group| group.read_since_edit() && group.rules_error.is_none();
        !self.rules_are_fresh(now) && self.group.as_ref().is_some_and(quiet)
    }

    /// The most that any rule is asked to send it.
    pub fn declared(&self) -> Share {
        self.lanes
            .iter()
            .filter(|backend_ref| backend_ref.named)
            .map(|backend_ref| self.declared_in(backend_ref))
            .max()
            .unwrap_or_default()
    }

    fn declared_in(&self, backend_ref: &BackendRef) -> Share {
        match (&backend_ref.route, backend_ref.named) {
            // Whatever a rule that has gone used to send now comes through the others, if at all.
            (_, false) => self.declared(),
            (Some(_), true) => backend_ref.timeline.declared().unwrap_or_default(),
            (None, true) if self.group.as_ref().is_some_and(Group::is_wholly_declared) => Share::NONE,
            (None, true) => backend_ref.timeline.live().map_or(Share::NONE, |live| live.most),
        }
    }

    /// Its shares in each rule that still bears on it. Without a fresh reading, any share is possible.
    pub fn shares(&self, settle: Duration, now: Time) -> impl Iterator<Item = (&BackendRef, Shares)> {
        let fresh = self.rules_are_fresh(now);
        let any_named = self.lanes.iter().any(|backend_ref| backend_ref.named);
        self.lanes.iter().filter_map(move |backend_ref| {
            let mut shares = backend_ref.timeline.shares(self.declared_in(backend_ref), settle, now);
            if any_named && !backend_ref.named && shares.possible <= shares.declared {
                return None;
            }
            if !fresh {
                shares.possible = Share::ALL;
            }
            Some((backend_ref, shares))
        })
    }

    /// The largest of each kind of share over all its rules.
    pub fn most(&self, settle: Duration, now: Time) -> Shares {
        self.shares(settle, now).map(|(_, shares)| shares).fold(Shares::default(), |a, b| Shares {
            declared: a.declared.max(b.declared),
            live: a.live.max(b.live),
            indicated: a.indicated.max(b.indicated),
            possible: a.possible.max(b.possible),
            lag: a.lag.or(b.lag),
        })
    }

    /// The ports of one of its Services that it sends to. Empty for all of them.
    pub(crate) fn ports_of(&self, service: &ObjectId) -> Vec<Port> {
        let Some(group) = &self.group else {
            let all = self.lanes.iter().any(|backend_ref| backend_ref.ports.is_empty());
            return self
                .lanes
                .iter()
                .filter(|_| !all)
                .flat_map(|backend_ref| backend_ref.ports.iter().cloned())
                .collect();
        };
        let own =
            group.bindings.iter().filter(|(id, it)| id.namespace == service.namespace && it.service == service.name);
        own.map(|(_, binding)| binding.port.clone()).collect::<Option<_>>().unwrap_or_default()
    }

    pub fn routes(&self) -> impl Iterator<Item = &ObjectId> {
        self.lanes.iter().filter_map(|backend_ref| backend_ref.route.as_ref())
    }

    /// Whether reading its rules again could settle something.
    pub fn awaits_reading(&self) -> bool {
        self.group.as_ref().filter(|group| group.ended.is_none()).is_some_and(|group| {
            let is_read = group.read_since_edit() || group.read_elsewhere.is_some_and(|it| it.sent >= group.edited);
            !is_read || self.lanes.iter().any(|backend_ref| backend_ref.timeline.awaits_reading())
        })
    }

    pub(super) fn observe(&mut self, balancer: Option<Name>, mut rules: Vec<LiveRule>, stamp: Stamp) {
        let Some(group) = &mut self.group else { return };
        // Of two readings that overlap, either may show the later state.
        if group.stamp(Aspect::Rules).is_some_and(|latest| latest.answered > stamp.sent) {
            return;
        }
        if let Some(elsewhere) = group.read_elsewhere.filter(|it| it.answered > stamp.sent) {
            group.edited = group.edited.max(elsewhere.answered);
            return;
        }
        for (rule, nearest) in rules.iter().zip(nearest(&self.lanes, &rules, group.is_hand_made())) {
            if nearest.is_none()
                && self.lanes.iter().all(|backend_ref| backend_ref.route.is_some() || backend_ref.rule != rule.id)
            {
                self.lanes.push(BackendRef { rule: rule.id.clone(), ..BackendRef::default() });
            }
        }
        let unknown_past = group.rules.is_none() && !group.born_watched;
        let pairs = pair_up(&self.lanes, &rules, group.is_hand_made());
        for (backend_ref, twins) in self.lanes.iter_mut().zip(pairs) {
            let live_stickiness = twins.iter().map(|rule| rule.stickiness).max().unwrap_or_default();
            // Cookies that were handed out before stickiness was turned off still count.
            let stickiness = live_stickiness.max(backend_ref.live_stickiness).max(backend_ref.declared_stickiness);
            backend_ref.live_stickiness = live_stickiness;
            if backend_ref.route.is_none() {
                backend_ref.named = !twins.is_empty();
                if let Some(rule) = twins.first() {
                    (backend_ref.width, backend_ref.matcher) = (rule.groups, rule.matcher.clone());
                }
            }
            if unknown_past {
                backend_ref.timeline.doubt_the_past(stamp.answered, stickiness);
            }
            backend_ref.timeline.observe(live(&twins), stamp, stickiness);
        }
        if group.rules.as_ref().is_some_and(|(_, before)| *before != rules) {
            group.stirred = stamp.answered;
        }
        let disagrees = self.lanes.iter().any(|backend_ref| backend_ref.timeline.disagrees())
            || (group.is_wholly_declared()
                && self.lanes.iter().any(|backend_ref| backend_ref.route.is_none() && backend_ref.named));
        group.disagreeing_since = disagrees.then(|| group.disagreeing_since.unwrap_or(stamp.answered));
        group.balancer = balancer.or(group.balancer.take());
        rules.shrink_to_fit();
        group.rules = Some((stamp, rules));
        group.rules_error = None;
    }

    pub(super) fn end(&mut self, why: Ended, at: Time) {
        let Some(group) = &mut self.group else { return };
        let unknown_past = group.rules.is_none() && !group.born_watched;
        for backend_ref in &mut self.lanes {
            match why {
                Ended::Unbound if unknown_past => backend_ref.timeline.doubt_the_past(at, Duration::ZERO),
                Ended::Unbound => {}
                Ended::NotFound => backend_ref.timeline.withdraw(),
            }
            backend_ref.timeline.end(at);
            (backend_ref.named, backend_ref.live_stickiness) = (false, Duration::ZERO);
        }
        (group.ended, group.disagreeing_since, group.rules_error, group.health_error) = (Some(why), None, None, None);
        group.doomed.clear();
        group.targets.iter_mut().for_each(|targets| targets.update(&[], Stamp { sent: at, answered: at }, []));
    }

    /// Gives backendRefs that are newer than the last reading their part of it.
    pub(super) fn seed_backend_refs(&mut self) {
        let Some(group @ Group { rules: Some((_, rules)), .. }) = &self.group else { return };
        let pairs = pair_up(&self.lanes, rules, group.is_hand_made());
        for (backend_ref, twins) in self.lanes.iter_mut().zip(pairs) {
            backend_ref.timeline.seed(live(&twins));
        }
    }
}

fn live(rules: &[&LiveRule]) -> Live {
    let shares = || rules.iter().map(|rule| rule.share);
    Live { least: shares().min().unwrap_or_default(), most: shares().max().unwrap_or_default() }
}
