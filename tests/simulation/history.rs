//! The ConfigMap of the route history, and the edits that are made while every replica is down.

use std::sync::Arc;

use kube_belay::engine::{ApiError, ApiReply};
use kube_belay::evidence::History;

use crate::api::refusal;
use crate::choices::Site;
use crate::clock::note;
use crate::cluster::Write;
use crate::replica::{DOWNTIME, Process};
use crate::world::World;

#[derive(Default)]
pub struct ConfigMap {
    version: u64,
    stored: Arc<History>,
}

impl World {
    pub fn read_history(&mut self, from: Process) -> ApiReply {
        self.replicas[from.replica].history_read = self.history.version;
        ApiReply::History(self.history.stored.clone(), None)
    }

    pub fn write_history(&mut self, from: Process, stored: Arc<History>) -> Result<ApiReply, ApiError> {
        if self.replicas[from.replica].history_read != self.history.version {
            return Err(refusal(409, "the ConfigMap has been modified"));
        }
        self.history = ConfigMap { version: self.history.version + 1, stored };
        Ok(ApiReply::Done)
    }

    /// Picks whether both replicas die just before a weight moves. Returns whether the move then passes unjudged, as
    /// any does until they are back.
    pub fn fails_open(&mut self, workload: usize, write: Write, is_first_try: bool) -> bool {
        if !matches!(write, Write::Weigh(_)) {
            return false;
        }
        let running: Vec<_> = self.replicas.iter().filter(|it| it.is_up()).map(|it| it.process).collect();
        if is_first_try
            && running.len() == self.replicas.len()
            && self.clock.choices.pick(Site::Blackout, &[false, true])
        {
            running.into_iter().for_each(|process| self.kill(process));
            self.blackout_until = self.clock.now + DOWNTIME;
        }
        let fails_open = self.clock.now < self.blackout_until;
        if fails_open {
            note!(self, "{write} passes unjudged");
            self.tally.unseen_edits += 1;
            // A pod whose removal has been judged may be one that the move needs.
            self.workloads[workload].cluster.unjudged_at = self.clock.now;
        }
        fails_open
    }

    /// How many target groups have a share whose history was taken from another process.
    pub fn histories_taken(&self) -> u64 {
        let groups = self.replicas.iter().flat_map(|it| it.evidence.backends()).filter_map(|it| it.group.as_ref());
        groups.filter(|group| group.read_elsewhere.is_some()).count() as u64
    }
}
