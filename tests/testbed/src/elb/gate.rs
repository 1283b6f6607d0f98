//! Delays the load balancer controller's writes, as throttling does.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::eventually;
use crate::wait::TICK;

#[derive(Default)]
struct State {
    lag: Duration,
    stalled: bool,
    passes: usize,
    waiting: usize,
}

#[derive(Clone, Default)]
pub struct Gate(Arc<Mutex<State>>);

impl Gate {
    /// Makes every write take this long.
    pub fn set_lag(&self, lag: Duration) {
        self.0.lock().lag = lag;
    }

    /// Keeps writes in flight until they are released. The controller starts no other for that object meanwhile.
    pub fn stall(&self) {
        self.0.lock().stalled = true;
    }

    /// Waits until a write is in flight, and so until the controller has read the edit behind it.
    pub async fn wait_for_write(&self) {
        eventually("a write to ELBv2 is in flight", async || self.0.lock().waiting > 0).await;
    }

    /// Lets one stalled write land, and waits until it has. The next one stalls again.
    pub async fn release_one(&self) {
        self.0.lock().passes += 1;
        eventually("a stalled write lands", async || self.0.lock().passes == 0).await;
    }

    pub fn resume(&self) {
        self.0.lock().stalled = false;
    }

    /// Makes `write` when its turn comes.
    pub(crate) async fn pass(&self, write: impl FnOnce()) {
        let lag = {
            let mut state = self.0.lock();
            state.waiting += 1;
            state.lag
        };
        if !lag.is_zero() {
            tokio::time::sleep(lag).await;
        }
        loop {
            {
                let mut state = self.0.lock();
                if !state.stalled || state.passes > 0 {
                    write();
                    state.passes = state.passes.saturating_sub(1);
                    state.waiting -= 1;
                    return;
                }
            }
            tokio::time::sleep(TICK).await;
        }
    }
}
