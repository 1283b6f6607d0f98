//! Wakes a StatefulSet's controller once its pod's DELETE would pass.

use super::{Hold, PATIENCE, WRITE_TIMEOUT};
use crate::engine::ApiCall;
use crate::engine::context::{Asker, Context};
use crate::policy::{Change, Write};

impl Hold {
    /// It goes on doing so, ever more rarely, until the pod has gone: the wake-up may fail, or be denied again.
    pub(super) fn wake_stateful_set(&mut self, cx: &mut Context<'_>) {
        let Change { object, uid, write, .. } = &self.change;
        let is_its_pod = cx.evidence().pod(object).is_some_and(|pod| pod.stateful_set.is_some());
        if is_its_pod && matches!(write, Write::DeletePod { .. }) && cx.now >= self.rest_until {
            let asker = Asker::Hold { object: object.clone(), serial: cx.outbox.serial(), review: None };
            cx.call(asker, ApiCall::WakePod { pod: object.clone(), uid: uid.clone() }, cx.now + WRITE_TIMEOUT);
            self.rest_until = cx.now + PATIENCE * (1 << self.releases.min(5));
            self.releases += 1;
        }
    }
}
