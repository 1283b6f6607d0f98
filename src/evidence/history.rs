//! What a replica stores of the past, so that another need not assume the worst of it. An entry names the version of
//! each object that it rests on, so any edit since, even one that was undone, makes it useless and no worse.

mod groups;
mod services;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::groups::GroupHistory;
use self::services::ServiceHistory;
use super::{Backend, BackendId, Evidence, Kind, Name, ObjectId, Time};

/// The format `history.v1`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// By ARN.
    target_groups: BTreeMap<Name, GroupHistory>,
    /// By `namespace/name`.
    services: BTreeMap<Name, ServiceHistory>,
}

impl History {
    /// Entries beyond this many bytes are left out, those that changed longest ago first.
    pub(crate) const LARGEST: usize = 256 * 1024;

    pub(crate) fn is_empty(&self) -> bool {
        self.target_groups.is_empty() && self.services.is_empty()
    }

    /// The target groups whose entry rests on a later reading than it did.
    pub(crate) fn read_later_than<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a Name> {
        let is_later = |(arn, it): &(&Name, &GroupHistory)| {
            earlier.target_groups.get(*arn).is_none_or(|earlier| earlier.read.sent < it.read.sent)
        };
        self.target_groups.iter().filter(is_later).map(|(arn, _)| arn)
    }

    fn cut_to_size(&mut self) {
        fn size(key: &Name, entry: &impl Serialize) -> usize {
            serde_json::to_vec(&(key, entry)).map_or(History::LARGEST, |json| json.len())
        }
        let groups = self.target_groups.iter().map(|(arn, it)| (it.changed, arn.clone(), size(arn, it)));
        let services = self.services.iter().map(|(key, it)| (it.gone, key.clone(), size(key, it)));
        let mut entries: Vec<_> = groups.chain(services).collect();
        entries.sort();
        let mut room = Self::LARGEST - size(&Name::default(), &Self::default());
        for (_, key, size) in entries.into_iter().rev() {
            if let Some(left) = room.checked_sub(size) {
                room = left;
            } else {
                self.target_groups.remove(&key);
                self.services.remove(&key);
            }
        }
    }
}

fn key_of(service: &ObjectId) -> Name {
    format!("{}/{}", service.namespace, service.name).into()
}

fn service_of(key: &str) -> Option<ObjectId> {
    key.split_once('/').map(|(namespace, name)| ObjectId::new(Kind::Service, namespace, name))
}

impl Evidence {
    /// `stored`, with what the evidence can add and without what no longer matters. Absent if it can add nothing.
    pub(crate) fn history_beyond(&self, stored: &History, now: Time) -> Option<History> {
        let group = |backend: &Backend| {
            let BackendId::Group(arn) = &backend.id else { return None };
            let own = self.group_history(backend, now)?;
            let is_news = stored.target_groups.get(arn).is_none_or(|it| own.adds_to(it, self.horizon(backend, now)));
            is_news.then(|| (arn.clone(), own))
        };
        let service = |id: ObjectId| {
            let (own, key) = (self.service_history(&id, now)?, key_of(&id));
            stored.services.get(&key).is_none_or(|it| self.adds_to(&id, &own, it)).then_some((key, own))
        };
        let groups: Vec<_> = self.backends().filter_map(group).collect();
        let services: Vec<_> = self.services_left_lately(now).filter_map(service).collect();
        let is_belied = |key: &Name, it: &ServiceHistory| service_of(key).is_some_and(|id| self.belies(&id, it, now));
        if groups.is_empty() && services.is_empty() && !stored.services.iter().any(|(key, it)| is_belied(key, it)) {
            return None;
        }
        let mut history = stored.clone();
        history.target_groups.retain(|arn, it| self.may_yet_use(arn, it, now));
        history.services.retain(|_, it| now < it.gone + self.timing.stale_write_window);
        let before = history.clone();
        history.services.retain(|key, it| !is_belied(key, it));
        history.target_groups.extend(groups);
        history.services.extend(services);
        history.cut_to_size();
        (history != before).then_some(history)
    }

    /// Takes the entries that fit, and that say more than is known: those that bear on one target group, or all.
    pub(super) fn take_history(&mut self, stored: &History, group: Option<Name>, now: Time) {
        let (groups, services): (Vec<_>, Vec<_>) = match group {
            Some(arn) => {
                let services = self.backend(&BackendId::Group(arn.clone())).map(|it| it.services.clone());
                (vec![arn], services.unwrap_or_default())
            }
            None => (
                stored.target_groups.keys().cloned().collect(),
                stored.services.keys().filter_map(|it| service_of(it)).collect(),
            ),
        };
        for (entry, arn) in groups.into_iter().filter_map(|arn| Some((stored.target_groups.get(&arn)?, arn))) {
            self.take_group_history(&BackendId::Group(arn), entry, now);
        }
        for (entry, id) in services.iter().filter_map(|id| Some((stored.services.get(&key_of(id))?, id))) {
            self.take_service_history(id, entry, now);
        }
    }
}
