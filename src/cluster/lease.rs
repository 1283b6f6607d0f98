//! The Lease in which replicas record decreases that they have admitted, by compare-and-swap.

use http::Method;
use serde_json::{Value, json};

use super::api::escape;
use super::{Api, Error};
use crate::evidence::{Reservation, Time};

/// One for the whole cluster, because a shared target group can tie namespaces together.
const NAME: &str = "kube-belay-reservations-0";
const ANNOTATION: &str = "kube-belay.io/reservations.v1";

/// The Lease as it was read.
pub struct Ledger {
    path: String,
    /// Absent if there is no Lease yet.
    stored: Option<Value>,
    pub reservations: Vec<Reservation>,
}

impl Ledger {
    pub async fn read(api: &Api, namespace: &str, now: Time) -> Result<Self, Error> {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", escape(namespace));
        let stored = match api.get(&format!("{path}/{NAME}")).await {
            Ok(lease) => Some(lease),
            Err(error) if error.code() == Some(404) => None,
            Err(error) => return Err(error),
        };
        let mut reservations = stored.as_ref().map(reservations).unwrap_or_default();
        reservations.retain(|reservation| now < reservation.until);
        Ok(Self { path, stored, reservations })
    }

    /// Fails with 409 if another replica has written since the Lease was read.
    pub(crate) async fn replace(self, api: &Api, listed: &[Reservation]) -> Result<(), Error> {
        let (method, path) = match self.stored {
            Some(_) => (Method::PUT, format!("{}/{NAME}", self.path)),
            None => (Method::POST, self.path),
        };
        let mut lease = self.stored.unwrap_or_else(|| {
            let metadata = json!({ "name": NAME, "labels": { "app.kubernetes.io/managed-by": "kube-belay" } });
            json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata })
        });
        lease["metadata"]["annotations"][ANNOTATION] = serde_json::to_string(listed)?.into();
        api.write(method, &path, &lease).await.map(drop)
    }
}

/// A list that does not parse counts as empty: it is overwritten, and its entries were good for seconds only.
fn reservations(lease: &Value) -> Vec<Reservation> {
    let text = lease["metadata"]["annotations"][ANNOTATION].as_str();
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_v1_open() {
        let list = r#"[{"uid":"u-1","generation":4,"replicas":0,"until":1798192512000000}]"#;
        let lease = json!({ "metadata": { "annotations": { "kube-belay.io/reservations.v1": list } } });
        let until = Time::from_secs(1_798_192_512);
        assert_eq!(reservations(&lease), [Reservation { uid: "u-1".into(), generation: 4, replicas: 0, until }]);
    }
}
