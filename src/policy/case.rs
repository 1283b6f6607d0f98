//! One change under judgement: which settings apply to it, what has been found, and what is still needed.

mod conclusion;

use std::time::Duration;

use super::catch::{Candidates, Scope};
use super::{Action, Change, Detail, Need, OnUnknown, Policy, Reason, Verdict, Waiver, Write};
use crate::evidence::{
    Aspect, Backend, BackendId, Endpoints, Evidence, Follows, KEY_PREFIX, Kind, Member, Mode, Name, Namespace,
    ObjectId, Proxy, Settings, Time, Values,
};

/// An override that reaches further ahead is more likely a mistake than an emergency.
pub const LONGEST_OVERRIDE: Duration = Duration::from_secs(24 * 3600);
/// A writer that does not retry should not be turned away on target health older than this.
const JUST_READ: Duration = Duration::from_secs(2);
/// No target is registered and checked this soon after its pod's containers are ready.
const TOO_NEW: Duration = Duration::from_secs(1);

pub(super) struct Case<'a> {
    pub policy: &'a Policy,
    pub change: &'a Change,
    pub evidence: &'a Evidence,
    pub now: Time,
    namespace: Option<&'a Namespace>,
    /// The keys on the object and on its owner, nearest first.
    keys: Vec<(ObjectId, &'a Values)>,
    /// When each override on those objects ends.
    overrides: Vec<Time>,
    /// Those that counted for only a part of the write.
    overrides_apart: Vec<Time>,
    worst: Option<Verdict>,
    notes: Vec<String>,
    reads: Vec<Need>,
    /// Readings that matter only if the write would otherwise pass.
    last_reads: Vec<Need>,
    /// The checks of the cache that the verdict would need.
    rests_on: Vec<Need>,
    /// The write may pass only once the cache is known to be current.
    pub must_confirm: bool,
    /// What has to be done before the write may pass.
    pub duty: Option<Need>,
    /// Why a hold for want of evidence would be waived.
    pub leniency: Option<Waiver>,
    pub scope: Scope,
    pub candidates: Option<Candidates<'a>>,
    pub follows: Option<Follows>,
    /// Some denial would stand even with catching on.
    uncatchable: bool,
}

impl<'a> Case<'a> {
    pub(super) fn new(policy: &'a Policy, change: &'a Change, evidence: &'a Evidence, now: Time) -> Self {
        Self {
            policy,
            change,
            evidence,
            now,
            namespace: evidence.namespace(&change.object.namespace),
            keys: Vec::new(),
            overrides: Vec::new(),
            overrides_apart: Vec::new(),
            worst: None,
            notes: Vec::new(),
            reads: Vec::new(),
            last_reads: Vec::new(),
            rests_on: Vec::with_capacity(8),
            must_confirm: false,
            duty: None,
            leniency: None,
            scope: Scope::Nothing,
            candidates: None,
            follows: None,
            uncatchable: false,
        }
    }

    pub(super) fn namespace(&self) -> Option<&'a Namespace> {
        self.namespace
    }

    /// The very pod that the write is about, as the cache has it.
    pub(super) fn pod(&self) -> Option<Member<'a>> {
        let Change { object, uid, .. } = self.change;
        let pod = self.evidence.pod(object).filter(|_| self.evidence.is_stored(object, uid))?;
        Some(Member { pod, namespace: &object.namespace })
    }

    /// Adds an object's keys, as further away than those added before.
    pub(super) fn heed(&mut self, id: &ObjectId, settings: &'a Settings) {
        self.heed_lasting(id, settings);
        self.heed_override_of(settings);
    }

    pub(super) fn heed_override_of(&mut self, settings: &Settings) {
        self.overrides.extend(settings.allow_until());
    }

    fn heed_lasting(&mut self, id: &ObjectId, settings: &'a Settings) {
        if let Some(keys) = settings.values() {
            self.keys.push((id.clone(), keys));
            self.note(id, keys);
        }
    }

    /// Heeds the changed object's keys: as written if the review shows them, and otherwise as stored.
    pub(super) fn heed_object(&mut self, stored: Option<&'a Settings>) {
        let change = self.change;
        change
            .settings
            .as_ref()
            .or(stored)
            .into_iter()
            .for_each(|settings| self.heed_lasting(&change.object, settings));
        self.heed_override_only(stored);
    }

    /// An override counts if it is stored, even where this write drops it, and if this write brings it.
    ///
    /// Nothing else counts on a ReplicaSet that has an owner: Argo copies a Rollout's annotations there, and never
    /// removes them.
    pub(super) fn heed_override_only(&mut self, stored: Option<&'a Settings>) {
        let change = self.change;
        let [old, new] = [&change.old_settings, &change.settings].map(|it| it.as_ref().and_then(Settings::allow_until));
        // Only the cache knows whether a workload's override is a copy.
        let may_be_a_copy = matches!(change.object.kind, Kind::ReplicaSet | Kind::Deployment);
        let shown = if may_be_a_copy { [(new != old).then_some(new).flatten(), None] } else { [old, new] };
        self.overrides.extend(shown.into_iter().flatten().chain(stored.and_then(Settings::allow_until)));
        change
            .settings
            .as_ref()
            .or(stored)
            .and_then(Settings::values)
            .into_iter()
            .for_each(|keys| self.note(&change.object, keys));
    }

    /// Runs `judge`, and then drops the keys that it heeded.
    pub(super) fn apart(&mut self, judge: impl FnOnce(&mut Self)) {
        let (keys, overrides) = (self.keys.len(), self.overrides.len());
        judge(self);
        self.keys.truncate(keys);
        self.overrides_apart.extend(self.overrides.drain(overrides..));
    }

    /// The nearest value of a lasting setting.
    pub(super) fn setting<T>(&self, pick: impl Fn(&Values) -> Option<T>) -> Option<T> {
        let keys = self.keys.iter().map(|(_, values)| *values);
        keys.chain(self.namespace.and_then(keys_of)).find_map(pick)
    }

    pub(super) fn endpoints(&self, backend: &'a Backend) -> Endpoints<'a> {
        Endpoints::new(self.evidence, backend, self.setting(|keys| keys.settle), self.now)
    }

    pub(super) fn is_set(&self, pick: impl Fn(&Values) -> Option<bool>) -> bool {
        self.setting(pick) == Some(true)
    }

    pub(super) fn is_catching(&self) -> bool {
        self.setting(|keys| keys.catch).unwrap_or(self.policy.catch)
    }

    /// The same for a workload that is stored, and whose keys have not been heeded yet.
    pub(super) fn is_catching_for_its_object(&self) -> bool {
        self.evidence.workload(&self.change.object).is_some_and(|stored| {
            let keys = self.change.settings.as_ref().unwrap_or(&stored.settings).values();
            keys.and_then(|keys| keys.catch).unwrap_or_else(|| self.is_catching())
        })
    }

    pub(super) fn has_waited_too_long(&self) -> Option<Waiver> {
        let max_hold = self.policy.max_hold;
        (self.now >= self.change.denied_since.unwrap_or(self.now) + max_hold).then_some(Waiver::MaxHold(max_hold))
    }

    /// Why a pod's DELETE or eviction is not to be denied, or no longer.
    pub(super) fn patience_with_a_pod(&self) -> Option<Waiver> {
        self.change.preview.then_some(Waiver::DryRun).or_else(|| self.has_waited_too_long())
    }

    /// Whether keys ask for more than one proven pod, and so outrank the guard's own guesses.
    pub(super) fn is_exacting(&self) -> bool {
        self.is_set(|keys| keys.strict) || self.setting(|keys| keys.min_healthy).is_some()
    }

    /// Objects in another namespace never set this one's mode.
    fn is_local(&self, id: &ObjectId) -> bool {
        id.namespace == self.change.object.namespace
    }

    fn nearest_mode(&self) -> Option<Mode> {
        self.keys.iter().filter(|(id, _)| self.is_local(id)).find_map(|(_, keys)| keys.mode)
    }

    pub(super) fn mode(&self) -> Mode {
        self.nearest_mode().or_else(|| keys_of(self.namespace?)?.mode).unwrap_or(self.policy.mode)
    }

    /// The object and its owner are nearest, then the backend's Service, the route and the namespace.
    pub(super) fn mode_for(&mut self, backend: &Backend, route: Option<&ObjectId>) -> Mode {
        let evidence = self.evidence;
        let services = backend.services.iter().filter_map(|id| Some((id, evidence.service(id)?.settings.values()?)));
        let route = route.and_then(|id| Some((id, evidence.route(id)?.settings.values()?)));
        let mut mode = self.nearest_mode();
        for (id, keys) in services.chain(route) {
            if *id != self.change.object && self.is_local(id) {
                mode = mode.or(keys.mode);
                self.note(id, keys);
            }
        }
        mode.unwrap_or_else(|| self.mode())
    }

    fn note(&mut self, id: &ObjectId, keys: &Values) {
        let too_far = keys.allow_until.filter(|until| *until > self.now + LONGEST_OVERRIDE);
        let too_far = too_far.map(|until| format!("{KEY_PREFIX}allow-until={until} is ignored: it is over 24h ahead"));
        keys.problems.iter().chain(&too_far).for_each(|problem| self.add_note(format!("{id}: {problem}")));
    }

    pub(super) fn add_note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// The object's namespace and the guard's own, whose overrides count too.
    fn namespaces(&self) -> impl Iterator<Item = (ObjectId, &'a Values)> + use<'a> {
        let (own, evidence) = (&self.policy.namespace, self.evidence);
        [&self.change.object.namespace, own].into_iter().filter_map(|name| {
            Some((ObjectId::new(Kind::Namespace, name.clone(), name.clone()), keys_of(evidence.namespace(name)?)?))
        })
    }

    /// When the overrides that are in force end, if any is.
    pub(super) fn overridden(&self) -> Option<Time> {
        let ends = self.overrides.iter().copied().chain(self.namespaces().filter_map(|(_, keys)| keys.allow_until));
        ends.filter(|until| self.now < *until && *until <= self.now + LONGEST_OVERRIDE).max()
    }

    fn waive(&self, verdict: &mut Verdict) {
        if verdict.action < Action::Keep {
            return;
        }
        // Nobody waits for the release of a caught pod.
        let is_waited_for = !matches!(self.change.write, Write::Release);
        if let Some(until) = self.overridden() {
            verdict.waive(Waiver::Override { until });
        } else if verdict.reason == Reason::EvidenceUnavailable
            && self.policy.on_unknown == OnUnknown::Allow
            && is_waited_for
        {
            verdict.waive(Waiver::OnUnknown);
        }
    }

    /// Records the verdict on one backend in one rule.
    pub(super) fn find(&mut self, mut verdict: Verdict) {
        if verdict.mode == Mode::Off {
            verdict = Verdict::new(Action::Allow, Reason::ModeOff, Mode::Off);
        }
        self.waive(&mut verdict);
        self.uncatchable |= verdict.is_denial() && !verdict.is_catchable();
        if self.worst.as_ref().is_none_or(|worst| verdict.rank() > worst.rank()) {
            self.worst = Some(verdict);
        }
    }

    pub(super) fn allow(&mut self, reason: Reason) {
        self.find(Verdict::new(Action::Allow, reason, self.mode()));
    }

    pub(super) fn warn_unparsable(&mut self, cause: &Name) {
        self.find(Verdict::new(Action::Warn, Reason::Unparsable, self.mode()).with(Detail::Cause(cause.clone())));
    }

    /// Whether the cache has the very object that the review is about. If not, that is to be confirmed.
    pub(super) fn is_stored(&mut self) -> bool {
        let stored = self.evidence.is_stored(&self.change.object, &self.change.uid);
        self.must_confirm |= !stored;
        self.rest_on(self.change.object.clone());
        stored
    }

    pub(super) fn rest_on(&mut self, id: ObjectId) {
        self.rest_on_need(Need::Confirm(id));
    }

    pub(super) fn rest_on_need(&mut self, need: Need) {
        self.rests_on.push(need);
    }

    /// The verdict counts on knowing every pod that serves a backend, and a pod watch that is behind would hide some.
    pub(super) fn rest_on_pods(&mut self, backend: &Backend) {
        self.must_confirm = true;
        backend.services.iter().for_each(|service| self.rest_on(service.its_pods()));
    }

    pub(super) fn rest_on_backend(&mut self, backend: &Backend) {
        let evidence = self.evidence;
        let divided = matches!(backend.id, BackendId::Service { subset: Some(_), .. });
        let subsets = backend.services.iter().filter(|_| divided).flat_map(|service| evidence.subset_rules(service));
        let roots = backend.routes().flat_map(|route| evidence.roots_of(route));
        backend
            .services
            .iter()
            .chain(backend.routes())
            .chain(roots)
            .chain(subsets)
            .for_each(|id| self.rest_on(id.clone()));
        for (id, route) in backend.routes().filter_map(|id| Some((id, evidence.route(id)?))) {
            if route.proxy == Some(Proxy::Traefik) {
                let own = route.rules.iter().filter(|rule| backend.lanes.iter().any(|it| it.rule == rule.id));
                own.flat_map(|rule| &rule.nested).for_each(|(nested, _)| self.rest_on(nested.clone()));
            }
            let ungranted =
                |service: &&ObjectId| evidence.grants_for(id, route, service).is_some_and(|it| it.is_empty());
            for service in backend.services.iter().filter(ungranted) {
                self.rest_on(ObjectId::every(Kind::ReferenceGrant, &service.namespace));
            }
        }
        let may_be_bridged = |service: &&ObjectId| {
            evidence.namespace(&service.namespace).is_some_and(|namespace| {
                !namespace.departures(&service.name).is_empty() || namespace.bridges_of(&service.name).next().is_some()
            })
        };
        self.rests_on.extend(backend.services.iter().filter(may_be_bridged).cloned().map(Need::ConfirmBridge));
    }

    fn read(&self, backend: &Backend, what: Aspect, since: Time) -> Option<Need> {
        let read = backend.read(what).filter(|read| !self.change.unreadable.contains(read))?;
        Some(Need::Read { read, since })
    }

    /// Whether a reading of the rules has yet to fail for this write.
    pub(super) fn will_read(&self, backend: &Backend) -> bool {
        self.read(backend, Aspect::Rules, self.now).is_some()
    }

    pub(super) fn ask_rules(&mut self, backend: &Backend) {
        let since = backend.group.as_ref().map_or(self.now, |group| group.fresh_from(self.now));
        self.reads.extend(self.read(backend, Aspect::Rules, since));
    }

    pub(super) fn ask_health(&mut self, endpoints: &Endpoints<'_>) {
        self.reads.extend(self.read(endpoints.backend, Aspect::Health, endpoints.fresh_from()));
    }

    pub(super) fn ask_health_before_allowing(&mut self, endpoints: &Endpoints<'_>) {
        self.last_reads.extend(self.read(endpoints.backend, Aspect::Health, endpoints.fresh_from()));
    }

    /// A fresh reading spoke against the write. Looks once more if pods have changed since, or if its
    /// writer is waiting and may not come back soon.
    pub(super) fn ask_health_again(&mut self, endpoints: &Endpoints<'_>) {
        let Some((targets, read)) = endpoints.fresh().zip(endpoints.backend.read(Aspect::Health)) else { return };
        let changed =
            endpoints.members().into_iter().filter(|it| it.pod.containers_ready).map(|it| it.pod.changed).max();
        // A ReplicaSet's controller is woken when a poll shows the change, so it loses nothing by a denial.
        let is_polled = self.change.denied_since.is_some() || changed.is_some_and(|at| self.now < at + TOO_NEW);
        let is_woken = self.change.object.kind == Kind::ReplicaSet && self.mode() == Mode::Enforce;
        if is_polled && is_woken {
            return;
        }
        let since = changed.max((!self.change.checked).then(|| self.now - JUST_READ));
        if let Some(since) = since.filter(|since| *since > targets.stamp.sent && !self.change.has_read(&read)) {
            self.reads.extend(self.read(endpoints.backend, Aspect::Health, since));
        }
    }
}

fn keys_of(namespace: &Namespace) -> Option<&Values> {
    namespace.info.as_ref()?.settings.values()
}

/// A hold for want of a reading, with what AWS last answered.
pub(super) fn unavailable(backend: &Backend, mode: Mode) -> Verdict {
    let error = backend.group.as_ref().and_then(|group| group.error(Aspect::Rules).or(group.error(Aspect::Health)));
    let cause = error.cloned().unwrap_or_else(|| "ELBv2 did not answer in time".into());
    Verdict::new(Action::Hold, Reason::EvidenceUnavailable, mode).with(Detail::Cause(cause))
}
