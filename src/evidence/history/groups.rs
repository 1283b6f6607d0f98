//! For one target group: the revisions of its routes that may still land, and since when each share has been gone.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::evidence::{
    Backend, BackendId, BackendRef, Evidence, Group, Kind, Name, ObjectId, Share, Stamp, Time, Timeline, Timing,
};

/// ELBv2 gives no cookie a longer life.
const LONGEST_STICKINESS: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct GroupHistory {
    /// The UIDs of its TargetGroupBindings.
    bindings: Vec<Name>,
    /// The UID and resource version of each `Kind/namespace/name`. Absent for one that has been deleted.
    routes: BTreeMap<Name, Option<(Name, u64)>>,
    /// When one of those was last written.
    pub changed: Time,
    /// The latest reading that it rests on.
    pub read: Stamp,
    /// The stale-write window that its revisions lapse by.
    window_seconds: u64,
    rules: Vec<RuleHistory>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RuleHistory {
    route: Option<Name>,
    rule: Name,
    stickiness_seconds: u32,
    share: Timeline,
}

fn key_of(route: &ObjectId) -> Name {
    format!("{}/{}/{}", route.kind, route.namespace, route.name).into()
}

fn route_of(key: &str) -> Option<ObjectId> {
    let (kind, (namespace, name)) = key.split_once('/').and_then(|(kind, rest)| Some((kind, rest.split_once('/')?)))?;
    Some(ObjectId::new(Kind::watched().find(|it| it.as_str() == kind)?, namespace, name))
}

fn bindings_of(group: &Group) -> Vec<Name> {
    let mut uids: Vec<_> = group.bindings.iter().map(|(_, binding)| binding.uid.clone()).collect();
    uids.sort();
    uids
}

fn latest_reading(group: &Group) -> Option<Stamp> {
    let (own, _) = group.rules.as_ref().filter(|_| group.ended.is_none())?;
    Some(group.read_elsewhere.filter(|it| it.sent > own.sent).unwrap_or(*own))
}

/// Of two accounts of one group, the one with less of this leaves less to wait for. Doubt from before the `horizon`
/// has settled.
fn uncertainty<'a>(timelines: impl Iterator<Item = &'a Timeline> + Clone, horizon: Time) -> (Option<Time>, usize) {
    let doubt = timelines.clone().filter_map(Timeline::doubt).max().filter(|until| *until > horizon);
    (doubt, timelines.map(Timeline::in_flight).sum())
}

impl RuleHistory {
    fn stickiness(&self) -> Duration {
        Duration::from_secs(self.stickiness_seconds.into())
    }

    fn is_of(&self, backend_ref: &BackendRef) -> bool {
        self.rule == backend_ref.rule && self.route == backend_ref.route.as_ref().map(key_of)
    }
}

impl GroupHistory {
    fn timelines(&self) -> impl Iterator<Item = &Timeline> + Clone {
        self.rules.iter().map(|rule| &rule.share)
    }

    /// Whether it should take the place of what is stored. Two replicas that agree leave each other's entries alone.
    pub(super) fn adds_to(&self, stored: &Self, horizon: Time) -> bool {
        let versions = |it: &Self, key| it.routes.get(key).cloned().flatten().map(|(_, version)| version);
        if self.routes.keys().any(|key| versions(self, key).zip(versions(stored, key)).is_some_and(|(a, b)| a < b)) {
            return false;
        }
        let is_same =
            self.bindings == stored.bindings && self.routes.iter().all(|(key, it)| stored.routes.get(key) == Some(it));
        // Replicas see the same share go at different times, so only one that went much later is news.
        let much_later = stored.read.answered + Timing::FRESH;
        let has_seen_more = |own: &RuleHistory| {
            let theirs = stored.rules.iter().find(|it| (&it.route, &it.rule) == (&own.route, &own.rule));
            let (live, lost) = theirs.map(|it| (it.share.live(), it.share.lost_since(much_later))).unwrap_or_default();
            own.share.live().unwrap_or_default() != live.unwrap_or_default() || own.share.lost_since(much_later) > lost
        };
        !is_same
            || (self.window_seconds != stored.window_seconds && self.read.sent > much_later)
            || uncertainty(self.timelines(), horizon) < uncertainty(stored.timelines(), horizon)
            || (self.read.sent >= stored.read.answered && self.rules.iter().any(has_seen_more))
    }
}

impl Evidence {
    /// What was gone before this has settled.
    pub(super) fn horizon(&self, backend: &Backend, now: Time) -> Time {
        now - backend.settle(&self.timing)
    }

    fn version_of(&self, route: &ObjectId) -> Option<(Name, u64)> {
        self.route(route).map(|route| (route.uid.clone(), route.version))
    }

    /// A group that has long had its share gets no entry, and costs a new process one settle time at most.
    fn needs_history(&self, backend: &Backend, changed: Time, now: Time) -> bool {
        let horizon = self.horizon(backend, now);
        let is_leaving =
            |it: &BackendRef| it.timeline.most_since(horizon) > it.timeline.declared().unwrap_or(Share::ALL);
        horizon < changed + self.timing.stale_write_window || backend.lanes.iter().any(is_leaving)
    }

    pub(super) fn group_history(&self, backend: &Backend, now: Time) -> Option<GroupHistory> {
        let group = backend.group.as_ref()?;
        let (read, changed) = (latest_reading(group)?, backend.routes().filter_map(|id| self.written(id)).max()?);
        let rule = |it: &BackendRef| RuleHistory {
            route: it.route.as_ref().map(key_of),
            rule: it.rule.clone(),
            stickiness_seconds: it.live_stickiness.as_secs().try_into().unwrap_or(u32::MAX),
            share: it.timeline.clone(),
        };
        self.needs_history(backend, changed, now).then(|| GroupHistory {
            bindings: bindings_of(group),
            routes: backend.routes().map(|id| (key_of(id), self.version_of(id))).collect(),
            changed,
            read,
            window_seconds: self.timing.stale_write_window.as_secs(),
            rules: backend.lanes.iter().map(rule).collect(),
        })
    }

    /// A recent entry stays even if it is of no use here, since this replica's watches may be behind.
    pub(super) fn may_yet_use(&self, arn: &Name, entry: &GroupHistory, now: Time) -> bool {
        let backend = self.backend(&BackendId::Group(arn.clone()));
        now.since(entry.changed).max(entry.changed.since(now)) < self.timing.stale_write_window
            || backend.is_some_and(|it| self.fits(it, entry) && self.needs_history(it, entry.changed, now))
    }

    /// Whether the entry is of these very bindings and routes, none of which has been written since.
    fn fits(&self, backend: &Backend, entry: &GroupHistory) -> bool {
        let is_unwritten = |(key, version): (&Name, &Option<(Name, u64)>)| {
            route_of(key).is_some_and(|id| self.version_of(&id) == *version && !self.depends_on_others(&id))
                && version.as_ref().is_none_or(|it| it.1 > 0)
        };
        let is_listed = |own: &BackendRef| {
            entry.rules.iter().any(|it| it.is_of(own) && it.share.declared() == own.timeline.declared())
        };
        backend.group.as_ref().is_some_and(|group| bindings_of(group) == entry.bindings)
            && entry.routes.iter().all(is_unwritten)
            && entry.rules.iter().filter_map(|it| it.route.as_ref()).all(|key| entry.routes.contains_key(key))
            && backend.lanes.iter().filter(|it| it.named && it.route.is_some()).all(is_listed)
    }

    pub(super) fn take_group_history(&mut self, id: &BackendId, entry: &GroupHistory, now: Time) {
        let Some(backend_refs) = self.backend(id).and_then(|backend| self.merged(backend, entry, now)) else { return };
        let Some(backend) = self.routing.backends.get_mut(id) else { return };
        backend.lanes = backend_refs;
        let group = backend.group.get_or_insert_default();
        group.read_elsewhere = group.read_elsewhere.into_iter().chain([entry.read]).max_by_key(|it| it.sent);
        if backend.awaits_reading() {
            self.restless.insert(id.clone());
        } else {
            self.restless.remove(id);
        }
    }

    /// A backend's rules as they would be with the entry. Absent if it cannot be taken, or would not help.
    fn merged(&self, backend: &Backend, entry: &GroupHistory, now: Time) -> Option<Vec<BackendRef>> {
        let (group, horizon) = (backend.group.as_ref()?, self.horizon(backend, now));
        let before = uncertainty(backend.lanes.iter().map(|it| &it.timeline), horizon);
        let read = latest_reading(group).filter(|_| before > (None, 0) && entry.read.answered <= now)?;
        let window = self.timing.stale_write_window;
        let is_plausible = |rule: &RuleHistory| {
            let cookies = backend.lanes.iter().map(|it| it.declared_stickiness).fold(rule.stickiness(), Duration::max);
            rule.stickiness() <= LONGEST_STICKINESS && rule.share.ends_by(now + window, now + cookies)
        };
        let is_sound = entry.window_seconds == window.as_secs()
            && entry.read.sent <= entry.read.answered
            && entry.rules.iter().all(is_plausible);
        (is_sound && self.fits(backend, entry)).then_some(())?;

        let mut merged = backend.lanes.clone();
        for rule in entry.rules.iter().filter(|it| !backend.lanes.iter().any(|own| it.is_of(own))) {
            let route = rule.route.as_deref().and_then(route_of);
            merged.push(BackendRef { route, rule: rule.rule.clone(), ..BackendRef::default() });
        }
        for own in &mut merged {
            match entry.rules.iter().find(|it| it.is_of(own)) {
                Some(theirs) => {
                    own.live_stickiness = own.live_stickiness.max(theirs.stickiness());
                    let stickiness = own.live_stickiness.max(own.declared_stickiness);
                    own.timeline = own.timeline.going_on_from(&theirs.share, [read, entry.read], stickiness)?;
                }
                None if own.route.as_ref().is_none_or(|id| entry.routes.contains_key(&key_of(id))) => {
                    own.timeline.end_doubt()
                }
                None => {}
            }
            // Whoever else writes its listeners leaves no trace in the cluster, and nor does a restore of etcd.
            if !group.is_wholly_declared() || entry.read.answered + window < horizon {
                own.timeline.doubt_the_past(read.answered, own.live_stickiness);
            }
        }
        (uncertainty(merged.iter().map(|it| &it.timeline), horizon) < before).then_some(merged)
    }
}
