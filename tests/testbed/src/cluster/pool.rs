//! Control planes that are lent to one scenario at a time.
//!
//! A guard acts on the whole cluster, so scenarios cannot share one; and starting one costs more CPU than most
//! scenarios do. Between loans, whatever a scenario added is deleted straight from etcd, where no finalizer, grace
//! period or leftover webhook can delay it. To the API server's watchers these are ordinary deletions.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{ControlPlane, NODE, kind};
use crate::host::Http;
use crate::{Json, eventually, pause};

static IDLE: Mutex<Vec<(ControlPlane, BTreeSet<String>)>> = Mutex::new(Vec::new());

/// Parts of the keys that the control plane writes for itself, at times of its own choosing.
const ITS_OWN: [&str; 8] = [
    "default",
    "kube-system",
    "kube-public",
    "kube-node-lease",
    "ranges",
    "flowschemas",
    "prioritylevelconfigurations",
    "apiregistration.k8s.io",
];

pub(crate) struct Loan {
    plane: Option<ControlPlane>,
    /// The keys of the plane when new; none if it is not to be lent again.
    pristine: Option<BTreeSet<String>>,
}

impl Loan {
    pub async fn pooled() -> Self {
        let idle = IDLE.lock().pop();
        let (plane, pristine) = match idle {
            Some((plane, pristine)) => {
                wipe(&Http::plain(&plane.etcd_port), &pristine).await;
                let uncordon = json!({"spec": {"unschedulable": null, "taints": null}});
                plane.kube("").patch(kind::NODE, NODE, uncordon).await.assert_ok();
                (plane, pristine)
            }
            None => {
                let plane = ControlPlane::start(true).await;
                let pristine = keys(&Http::plain(&plane.etcd_port)).await;
                (plane, pristine)
            }
        };
        Self { plane: Some(plane), pristine: Some(pristine) }
    }

    pub async fn exclusive(with_crds: bool) -> Self {
        Self { plane: Some(ControlPlane::start(with_crds).await), pristine: None }
    }

    pub fn plane(&self) -> &ControlPlane {
        self.plane.as_ref().expect("it is there until the loan is dropped")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            IDLE.lock().extend(self.plane.take().zip(self.pristine.take()));
        }
    }
}

async fn wipe(etcd: &Http, pristine: &BTreeSet<String>) {
    // A controller that has yet to see one deletion may answer another by creating something, hence the rounds.
    eventually("the control plane is clean", async || {
        let mut added = keys(etcd).await;
        added.retain(|key| !pristine.contains(key) && !key.split('/').any(|part| ITS_OWN.contains(&part)));
        let deletion = |key| json!({"requestDeleteRange": {"key": BASE64_STANDARD.encode(key)}});
        for batch in added.iter().map(deletion).collect::<Vec<_>>().chunks(128) {
            call(etcd, "txn", json!({"success": batch})).await;
        }
        if !added.is_empty() {
            pause(0.5).await;
        }
        added.is_empty()
    })
    .await;
}

async fn keys(etcd: &Http) -> BTreeSet<String> {
    let (from, to) = (BASE64_STANDARD.encode("/registry/"), BASE64_STANDARD.encode("/registry0"));
    let range = call(etcd, "range", json!({"key": from, "range_end": to, "keys_only": true})).await;
    let decode = |pair: &Value| String::from_utf8(BASE64_STANDARD.decode(pair["key"].text()).ok()?).ok();
    range["kvs"].items().iter().filter_map(decode).collect()
}

async fn call(etcd: &Http, method: &str, request: Value) -> Value {
    let response = etcd.post(&format!("/v3/kv/{method}"), request.to_string()).await;
    assert_eq!(response.code, 200, "etcd refused a {method}: {}", response.body);
    serde_json::from_str(&response.body).expect("etcd answers in JSON")
}
