//! The third promise: no history ends worse with the guard than without it.

use crate::choices::Choices;
use crate::clock::note;
use crate::cluster::{Cluster, REVISIONS};
use crate::flows::{Flow, Owed};
use crate::rules::Rules;
use crate::world::{Failure, Outcome, World};

/// What a release leaves behind.
#[derive(Debug, PartialEq, Eq)]
struct Ending {
    /// For each revision, the size of its ReplicaSet and how many pods run.
    pods: [(u32, usize); REVISIONS],
    selected: [usize; 2],
    route: String,
    drained: bool,
}

impl Ending {
    fn of(cluster: &Cluster) -> Self {
        let running = |revision| cluster.pods.iter().filter(|pod| pod.revision == revision && pod.is_alive()).count();
        Self {
            pods: std::array::from_fn(|revision| (cluster.wanted[revision], running(revision))),
            selected: cluster.selectors.map(|(revision, _)| revision),
            route: cluster.route.0.to_string(),
            drained: cluster.awaits_drain && cluster.pods_on_first_node().all(|pod| !cluster.pods[pod].is_alive()),
        }
    }
}

impl World {
    /// Runs the same history with no guard, through whatever it loses. A reckless writer is owed no ending.
    pub fn compare_with_no_guard(&mut self, flow: &Flow) -> Outcome {
        if self.owed == Owed::Safety {
            return Ok(());
        }
        let mut twin = World::new(flow, Rules::NoGuard, Choices::given(&self.clock.choices.departures()), false);
        let lost = twin.run().is_err();
        // The guard shifts the writes in time, so a fault can meet one of them that it would otherwise have missed.
        self.tally.lost_only_with_guard = u64::from(!lost && self.workloads.iter().any(|it| it.lost.is_some()));
        for index in 0..self.workloads.len() {
            let [with, without] = [&*self, &twin].map(|world| Ending::of(&world.workloads[index].cluster));
            if with != without {
                note!(self, "WORSE: it ends as {with:?}, and with no guard as {without:?}");
                return Err(Failure::Worse);
            }
        }
        Ok(())
    }
}
