//! Wakes a controller whose write would pass now, where that write is not to a ReplicaSet.

use super::{Hold, PATIENCE, WRITE_TIMEOUT};
use crate::engine::ApiCall;
use crate::engine::context::{Asker, Context};
use crate::evidence::{HoldRecord, Kind};
use crate::policy::{Change, Write};

impl Hold {
    /// A StatefulSet's is woken again, ever more rarely, until the pod has gone: it may not retry for many minutes. Argo
    /// retries within seconds, so it is woken only if the write `was_denied` until now.
    pub(super) fn wake(&mut self, was_denied: bool, cx: &mut Context<'_>) {
        let call = through_its_pod(&self.change, cx)
            .or_else(|| through_a_replica_set(&self.change, cx).filter(|_| was_denied));
        if let Some(call) = call.filter(|_| cx.now >= self.rest_until) {
            let asker = Asker::Hold { object: self.change.object.clone(), serial: cx.outbox.serial(), review: None };
            cx.call(asker, call, cx.now + WRITE_TIMEOUT);
            self.rest_until = cx.now + PATIENCE * (1 << self.releases.min(5));
            self.releases += 1;
        }
    }
}

fn through_its_pod(Change { object, uid, write, .. }: &Change, cx: &Context<'_>) -> Option<ApiCall> {
    let is_its_pod = cx.evidence().pod(object).is_some_and(|pod| pod.stateful_set.is_some());
    (is_its_pod && matches!(write, Write::DeletePod { .. }))
        .then(|| ApiCall::WakePod { pod: object.clone(), uid: uid.clone() })
}

/// Any change to one of a Rollout's ReplicaSets wakes Argo. A record that fits no size is taken off again at once.
fn through_a_replica_set(Change { object, write, .. }: &Change, cx: &Context<'_>) -> Option<ApiCall> {
    let namespace = cx.evidence().namespace(&object.namespace)?;
    let rollout = match write {
        Write::Selector { .. } => namespace.rollout_naming(&object.name)?.1,
        Write::Route(_) => {
            namespace.living_owners().find(|(.., it)| it.rollout().is_some_and(|it| it.writes(object)))?.2
        }
        _ => return None,
    };
    let unlabelled = namespace.replica_sets_of(&rollout.workload.uid).filter(|(_, it)| !it.held && it.hold.is_none());
    let (name, replica_set) = unlabelled.max_by_key(|(_, it)| it.revision)?;
    let record = HoldRecord { from: u32::MAX, to: 0, since: cx.now, touched: cx.now, owner_generation: 0 };
    let (object, uid) = (object.beside(Kind::ReplicaSet, name), replica_set.workload.uid.clone());
    Some(ApiCall::Label { object, uid, held: false, record: Some(record) })
}
