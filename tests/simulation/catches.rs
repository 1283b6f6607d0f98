//! The API server, as the guard's writes to pods meet it.

use kube_belay::engine::{ApiError, ApiReply};
use kube_belay::evidence::{Name, ObjectId, Time};
use kube_belay::policy::Catch;

use crate::api::refusal;
use crate::app::Excuse;
use crate::choices::Site;
use crate::clock::{millis, note, secs};
use crate::cluster::Phase;
use crate::objects::{Key, pod_named, workload_in};
use crate::replica::Process;
use crate::world::{Event, Failure, Outcome, World};

type Served = Result<ApiReply, ApiError>;

impl World {
    /// The workload and the number of a pod, for a write that is conditional on its UID.
    fn find_pod(&self, id: &ObjectId, uid: &Name) -> Result<(usize, usize), ApiError> {
        let (workload, pod) = (workload_in(&id.namespace), pod_named(&id.name));
        let cluster = &self.workloads[workload].cluster;
        if cluster.pods[pod].phase == Phase::Gone {
            Err(refusal(404, "no such pod"))
        } else if cluster.uid(&id.name) != *uid {
            Err(refusal(409, "the pod has another UID"))
        } else {
            Ok((workload, pod))
        }
    }

    /// Its dry-run DELETE passes if the pod webhook fails open.
    pub fn probe(&mut self, catch: &Catch) -> Served {
        self.find_pod(&catch.pod, &catch.uid)?;
        self.pod_webhook(0).map(|_| ApiReply::Done).ok_or_else(|| refusal(403, "the pod webhook did not answer"))
    }

    pub fn catch(&mut self, by: Process, catch: Catch) -> Outcome<Served> {
        let (workload, pod) = match self.find_pod(&catch.pod, &catch.uid) {
            Ok(found) => found,
            Err(error) => return Ok(Err(error)),
        };
        let app = &mut self.app(workload);
        note!(app, "{by} catches {}", app.cluster.list(&[pod]));
        if !app.cluster.pods[pod].unwanted {
            note!(app, "WORSE: nobody has asked for that pod to go");
            return Err(Failure::Worse);
        }
        let is_new = app.cluster.pods[pod].caught.replace((catch.owner, catch.record)).is_none();
        app.tally.catches += u64::from(is_new);
        app.publish([Key::Pod(pod)]);
        app.wake(app.cluster.pods[pod].revision);
        if self.catching
            && let Some(after) = self.clock.choices.pick(Site::TurnOff, &[None, Some(millis(10)), Some(secs(20))])
        {
            note!(self, "catching is turned off");
            self.catching = false;
            self.tally.turn_offs += 1;
            self.clock.disturb(after + secs(10));
            self.clock.schedule(after, Event::Replace(0));
            self.clock.schedule(after + secs(10), Event::Replace(1));
        }
        Ok(Ok(ApiReply::Done))
    }

    /// No budget stands in the way of an eviction, so it always succeeds.
    pub fn release(&mut self, by: Process, id: &ObjectId, uid: &Name, evict: bool, sent: Time) -> Outcome<Served> {
        let (workload, pod) = match self.find_pod(id, uid) {
            Ok(found) => found,
            Err(error) => return Ok(Err(error)),
        };
        let app = &mut self.app(workload);
        if app.cluster.pods[pod].caught.is_none() {
            note!(app, "WORSE: {by} deletes {}, which is not caught", app.cluster.list(&[pod]));
            return Err(Failure::Worse);
        }
        if app.cluster.pods[pod].is_alive() {
            note!(app, "{by} releases {}", app.cluster.list(&[pod]));
            app.tally.releases += 1;
        }
        let excuse = app.balancer.has_forgotten(by, pod, sent).then_some(Excuse::Limit);
        app.delete_pod(pod, sent, evict, excuse).map(|()| Ok(ApiReply::Done))
    }
}
