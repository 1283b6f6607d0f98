//! The load balancer controller, ELBv2 and the data plane. A timer-only router is the same with no delay before
//! the data plane's.
//!
//! The controller reads the cluster once, writes what it read some time later, and only then looks again.

mod restarts;

use std::time::Duration;

use kube_belay::evidence::{
    Fact, Health, LiveRule, Name, Router, Share, Stamp, Target, TargetDescription, Time, Timing,
};

use crate::app::{App, AppEvent, Excuse};
use crate::choices::Site;
use crate::clock::{note, secs};
use crate::cluster::{Cluster, LONG_AGO, Phase, SECOND_GROUP, SERVICES, SIDE, Weights};
use crate::objects::{Key, SECOND, matcher, percent};
use crate::replica::Process;

const DEREGISTRATION_DELAY: Duration = secs(300);
pub const LISTENERS: [Name; 2] = [Name::new_inline("http"), Name::new_inline("https")];

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Initial {
        since: Time,
    },
    Healthy,
    /// It passes its checks, but a zonal shift keeps requests from it.
    Shifted,
    Draining {
        since: Time,
    },
}

#[derive(Clone, Copy)]
struct Registration {
    pod: usize,
    state: State,
    /// The data plane uses a target that has left until this time.
    used_until: Time,
}

impl Registration {
    fn is_target(&self, now: Time) -> bool {
        !matches!(self.state, State::Draining { .. }) || now < self.used_until
    }
}

#[derive(Default)]
struct Group {
    targets: Vec<Registration>,
    writing: bool,
    /// The guard has restarted or relisted since the controller was last idle.
    out_of_sight: bool,
    /// Such a write took out pods that were wanted again, and they have yet to come back.
    mending: bool,
    /// The data plane follows a weight that has gone until this time.
    used_until: Time,
    /// When it last began to get requests.
    routed_since: Time,
    /// A restart hid that it had a binding, and requests may still come until this time.
    forgotten_until: Time,
    /// The pods that were last registered when the Service no longer had them, by a write that was out of sight.
    late: Vec<usize>,
}

impl Group {
    fn registered(&self) -> impl Iterator<Item = usize> {
        self.targets.iter().filter(|it| !matches!(it.state, State::Draining { .. })).map(|it| it.pod)
    }
}

pub struct Balancer {
    pub listeners: [Weights; 2],
    /// Grows whenever a reading would come out differently.
    pub changes: u32,
    writing: bool,
    groups: [Group; 2],
    /// The pods that a process never saw in a bridge, and until when they may still get requests.
    forgotten_pods: Vec<(Process, usize, Time)>,
}

impl Balancer {
    pub fn new(cluster: &Cluster) -> Self {
        let healthy = |pod| Registration { pod, state: State::Healthy, used_until: LONG_AGO };
        let targets = |service| cluster.endpoints(service).filter(|_| cluster.bound[service]).map(healthy).collect();
        let group = |service| Group { targets: targets(service), ..Group::default() };
        Self {
            listeners: [cluster.route.0; 2],
            changes: 0,
            writing: false,
            groups: [0, 1].map(group),
            forgotten_pods: Vec::new(),
        }
    }

    pub fn routed_since(&self, service: usize) -> Time {
        self.groups[service].routed_since
    }

    fn routes_to(&self, service: usize) -> bool {
        self.listeners.iter().any(|weights| percent(service, weights.side) > 0)
    }
}

impl App<'_> {
    pub fn gets_requests(&self, service: usize) -> bool {
        self.balancer.routes_to(service) || self.clock.now < self.balancer.groups[service].used_until
    }

    pub fn can_serve(&self, service: usize) -> bool {
        // The data plane learns of a deleted binding's targets no sooner than of the rule that dropped them.
        let in_use = |it: &Registration| {
            it.state == State::Healthy || (!self.cluster.bound[service] && self.clock.now < it.used_until)
        };
        let serves = |it: &Registration| in_use(it) && self.cluster.pods[it.pod].phase == Phase::Ready;
        self.balancer.groups[service].targets.iter().any(serves)
    }

    /// Those that have passed their checks, whether or not traffic is shifted away from their zone.
    pub fn healthy_pods(&self, service: usize) -> usize {
        let passes = |it: &&Registration| matches!(it.state, State::Healthy | State::Shifted);
        let targets = self.balancer.groups[service].targets.iter().filter(passes);
        targets.filter(|it| self.cluster.pods[it.pod].phase == Phase::Ready).count()
    }

    pub fn has_shifted_pod(&self, service: usize, revision: usize) -> bool {
        let mut targets = self.balancer.groups[service].targets.iter();
        targets.any(|it| it.state == State::Shifted && self.cluster.pods[it.pod].revision == revision)
    }

    /// It can serve, and no write is under way that might change that.
    pub fn is_secure(&self, service: usize) -> bool {
        let group = &self.balancer.groups[service];
        self.can_serve(service) && !group.writing && !group.mending
    }

    /// Whether a Service sends requests to a Ready pod that it does not select.
    pub fn lingers(&self, service: usize, pod: usize) -> bool {
        let (it, mut targets) = (&self.cluster.pods[pod], self.balancer.groups[service].targets.iter());
        let used = |it: &Registration| it.state == State::Healthy || self.clock.now < it.used_until;
        self.gets_requests(service)
            && it.phase == Phase::Ready
            && !self.cluster.selects(service, it.revision)
            && targets.any(|it| it.pod == pod && used(it))
    }

    /// Whether a pod is one of a Service's endpoints, or still one of its targets.
    pub fn is_behind(&self, service: usize, pod: usize) -> bool {
        self.cluster.endpoints(service).any(|it| it == pod)
            || self.balancer.groups[service].targets.iter().any(|it| it.pod == pod && it.is_target(self.clock.now))
    }

    /// Up to the settle time, less a moment.
    fn data_plane_lag(&mut self) -> Duration {
        let settle = match self.cluster.router {
            Router::Alb => Timing::default().settle_alb,
            Router::Nlb => Timing::default().settle_nlb,
            Router::TimerOnly => Timing::default().settle_timer_only,
        };
        self.clock.delay(Site::DataPlane, &[secs(1), settle / 2, settle - Duration::from_millis(1)])
    }

    pub fn reconcile_rules(&mut self) {
        let weights = self.cluster.route.0;
        if self.balancer.writing || self.balancer.listeners == [weights; 2] {
            return;
        }
        if self.cluster.router == Router::TimerOnly {
            return (0..2).for_each(|listener| self.land_rule(listener, weights));
        }
        self.balancer.writing = true;
        // How long each listener's write takes, and whether it lands. Together they stay inside the window.
        let first = [(1, true), (20, true), (200, true), (560, true), (20, false), (900, false)];
        let mut elapsed = Duration::ZERO;
        for (listener, site, options) in
            [(0, Site::RuleWrite, &first[..]), (1, Site::SecondListener, &[(0, true), (39, true), (39, false)])]
        {
            let (takes, lands) = self.clock.choices.pick(site, options);
            elapsed += secs(takes);
            if !lands {
                note!(self, "the write of {weights} to listener {listener} will fail");
                break;
            }
            self.schedule(elapsed, AppEvent::RuleLands { listener, weights });
        }
        self.clock.disturb(elapsed);
        self.schedule(elapsed, AppEvent::RuleWriteEnds);
    }

    pub fn land_rule(&mut self, listener: usize, weights: Weights) {
        let before = [0, 1].map(|service| self.balancer.routes_to(service));
        for service in 0..2 {
            if !self.gets_requests(service) && percent(service, weights.side) > 0 {
                self.balancer.groups[service].routed_since = self.clock.now;
            }
        }
        self.balancer.listeners[listener] = weights;
        if self.balancer.listeners == [weights; 2] {
            note!(self, "the router has {weights}");
        } else if listener == 0 && self.cluster.router != Router::TimerOnly {
            note!(self, "listener 0 has {weights}");
        }
        for service in self.cluster.services() {
            if before[service] && !self.balancer.routes_to(service) {
                let lag = self.data_plane_lag();
                note!(self, "{} gets requests for {lag:?} more", SERVICES[service]);
                let group = &mut self.balancer.groups[service];
                group.used_until = group.used_until.max(self.clock.now + lag);
            }
        }
        self.balancer.changes += 1;
        if self.balancer.listeners == [weights; 2] {
            self.reconcile_bindings(weights);
        }
        self.notice_rules();
    }

    /// Once the rules are written, the controller creates the bindings that they need and deletes the others.
    fn reconcile_bindings(&mut self, weights: Weights) {
        for service in
            self.cluster.services().filter(|it| weights.names[*it] != self.cluster.bound[*it]).collect::<Vec<_>>()
        {
            self.cluster.bound[service] = weights.names[service];
            note!(self, "{} {} its binding", SERVICES[service], if weights.names[service] { "gets" } else { "loses" });
            let group = &mut self.balancer.groups[service];
            for target in group.targets.iter_mut().filter(|it| it.state == State::Healthy) {
                (target.state, target.used_until) = (State::Draining { since: self.clock.now }, group.used_until);
            }
            if self.cluster.router != Router::TimerOnly {
                self.publish([Key::Binding(service)]);
            }
            self.reconcile_targets();
        }
    }

    pub fn end_rule_write(&mut self) {
        self.balancer.writing = false;
        self.reconcile_rules();
    }

    pub fn reconcile_targets(&mut self) {
        for service in self.cluster.services() {
            let group = &mut self.balancer.groups[service];
            if group.writing || !self.cluster.bound[service] || group.registered().eq(self.cluster.endpoints(service)) {
                group.out_of_sight &= group.writing;
                continue;
            }
            group.writing = true;
            let pods: Vec<_> = self.cluster.endpoints(service).collect();
            if self.cluster.router == Router::TimerOnly {
                self.land_targets(service, &pods);
            } else {
                let delay = self.clock.delay(Site::TargetWrite, &[Duration::from_millis(500), secs(20), secs(200)]);
                self.schedule(delay, AppEvent::TargetsLand { service, pods });
            }
        }
    }

    /// Deregisters, then registers, and does not wait for health.
    pub fn land_targets(&mut self, service: usize, pods: &[usize]) {
        if !self.cluster.bound[service] {
            return self.balancer.groups[service].writing = false;
        }
        note!(self, "the targets of {} are {}", SERVICES[service], self.cluster.list(pods));
        let (now, timer_only) = (self.clock.now, self.cluster.router == Router::TimerOnly);
        let registered: Vec<_> = self.balancer.groups[service].registered().collect();
        let some_linger =
            registered.iter().any(|it| !pods.contains(it) && self.cluster.pods[*it].phase == Phase::Ready);
        let lag = if some_linger { self.data_plane_lag() } else { Duration::ZERO };
        let drops_wanted = self.cluster.endpoints(service).any(|it| registered.contains(&it) && !pods.contains(&it));
        let group = &mut self.balancer.groups[service];
        group.mending |= drops_wanted && group.out_of_sight;
        self.excused[service] = self.excused[service].or(group.mending.then_some(Excuse::Limit));
        for target in group.targets.iter_mut().filter(|it| registered.contains(&it.pod) && !pods.contains(&it.pod)) {
            if target.state == State::Healthy {
                target.used_until = target.used_until.max(now + lag);
            }
            target.state = State::Draining { since: now };
        }
        let new: Vec<_> = pods.iter().copied().filter(|pod| !registered.contains(pod)).collect();
        let state = if timer_only { State::Healthy } else { State::Initial { since: now } };
        group.late.retain(|pod| !new.contains(pod));
        if group.out_of_sight {
            group.late.extend(new.iter().filter(|pod| self.cluster.endpoints(service).all(|it| it != **pod)));
        }
        for &pod in &new {
            match group.targets.binary_search_by_key(&pod, |target| target.pod) {
                Ok(at) => group.targets[at].state = state,
                Err(at) => group.targets.insert(at, Registration { pod, state, used_until: LONG_AGO }),
            }
        }
        group.writing = false;
        if !timer_only && !new.is_empty() {
            let delay = self.clock.delay(Site::HealthCheck, &[secs(10), secs(40), secs(300)]);
            self.schedule(delay, AppEvent::TargetsPass { service, pods: new, registered: now });
        }
        self.balancer.changes += 1;
        self.reconcile_targets();
    }

    pub fn pass_targets(&mut self, service: usize, pods: &[usize], registered: Time) {
        let mut passed = Vec::new();
        for target in &mut self.balancer.groups[service].targets {
            let alive = self.cluster.pods[target.pod].phase == Phase::Ready;
            if alive && pods.contains(&target.pod) && target.state == (State::Initial { since: registered }) {
                target.state = State::Healthy;
                passed.push(target.pod);
            }
        }
        if !passed.is_empty() {
            note!(self, "{} healthy in {}", self.cluster.list(&passed), SERVICES[service]);
            self.maybe_shift(service, passed[0]);
            let group = &mut self.balancer.groups[service];
            group.mending &= group.writing
                || group.targets.iter().any(|it| matches!(it.state, State::Initial { .. } | State::Shifted));
            self.balancer.changes += 1;
        }
    }

    /// A pod may have started in a zone that traffic is shifted away from.
    fn maybe_shift(&mut self, service: usize, pod: usize) {
        let lasts = self.clock.delay(Site::ZonalShift, &[Duration::ZERO, secs(30), secs(400)]);
        if !lasts.is_zero() {
            note!(self, "{} is under a zonal shift for {lasts:?}", self.cluster.list(&[pod]));
            self.set_state(service, pod, State::Healthy, State::Shifted);
            self.schedule(lasts, AppEvent::ShiftEnds { service, pod });
        }
    }

    pub fn end_shift(&mut self, service: usize, pod: usize) {
        self.set_state(service, pod, State::Shifted, State::Healthy);
        self.balancer.changes += 1;
    }

    fn set_state(&mut self, service: usize, pod: usize, from: State, to: State) {
        let targets = self.balancer.groups[service].targets.iter_mut();
        targets.filter(|it| it.pod == pod && it.state == from).for_each(|target| target.state = to);
    }

    /// The second group of `side` has the same targets.
    pub fn describe_targets(&self, group: usize) -> Vec<TargetDescription> {
        let target = |it: &Registration| {
            let health = match it.state {
                State::Initial { .. } => Health::Initial,
                State::Healthy => Health::Healthy,
                State::Shifted => Health::Unused,
                State::Draining { since } if self.clock.now < since + DEREGISTRATION_DELAY => Health::Draining,
                State::Draining { .. } => return None,
            };
            Some(Target { ip: Some(self.cluster.address(it.pod)), health }.into())
        };
        self.balancer.groups[group.min(SIDE)].targets.iter().filter_map(target).collect()
    }

    /// One listener's rules, each once for each group that it names.
    pub fn describe_rules(&self, listener: &Name) -> Vec<(Name, LiveRule)> {
        let Weights { side, names } = self.balancer.listeners[usize::from(*listener == LISTENERS[1])];
        let rule = |group: usize, id: &Name, share, groups, matcher| {
            (
                self.cluster.groups[group].clone(),
                LiveRule { id: id.clone(), share, groups, matcher, ..LiveRule::default() },
            )
        };
        let named = || self.cluster.services().filter(|service| names[*service]);
        let own =
            named().map(|it| rule(it, listener, Share::percent(percent(it, side)), named().count(), matcher("web")));
        let has_second = self.cluster.has_second_ingress() && *listener == LISTENERS[0];
        own.chain(has_second.then(|| rule(SECOND_GROUP, &SECOND, Share::ALL, 1, matcher(&SECOND)))).collect()
    }

    /// What a guard knows that has read everything at one moment.
    pub fn readings(&self, stamp: Stamp) -> Vec<Fact> {
        let (all, mut facts) = (LISTENERS.map(|listener| self.describe_rules(&listener)).concat(), Vec::new());
        for (index, group) in self.cluster.groups.iter().enumerate() {
            let rules = all.iter().filter(|(named, _)| named == group).map(|(_, rule)| rule.clone()).collect();
            facts.push(Fact::Targets { group: group.clone(), targets: self.describe_targets(index), stamp });
            facts.push(Fact::Rules {
                group: group.clone(),
                balancer: Some(self.cluster.balancer.clone()),
                rules,
                stamp,
            });
        }
        facts
    }
}
