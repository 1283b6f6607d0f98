//! What the guard reads and writes on pods: the label and record of a catch, the release, and the wake-up.

use http::{Method, header};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Api, Error, Meta, Resource};
use crate::evidence::{CatchCause, CatchRecord, Caught, Kind, Name, ObjectId, Time, excerpt};
use crate::policy::Catch;

pub(crate) const LABEL: &str = "kube-belay.io/caught";
const RECORD: &str = "kube-belay.io/caught.v1";
const ANY_RECORD: &str = "kube-belay.io/caught.v";
const WOKEN: &str = "kube-belay.io/woken";

/// The grace period that marks a dry-run DELETE as a test of the pod webhook, and the code that the webhook answers it with.
pub(crate) const PROBE_GRACE_SECONDS: u64 = 424_242;
pub(crate) const PROBE_ANSWER: u16 = 423;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    replica_set: Name,
    caller: Name,
    cause: CatchCause,
    reason: Name,
    since: Timestamp,
}

/// A pod that some other kind of controller has is not caught, whatever its labels say.
pub(super) fn parse(meta: &Meta<'_>) -> Option<Caught> {
    meta.labels.get(LABEL)?;
    let owner = meta.controller_among(&[Kind::Deployment, Kind::Rollout]);
    (owner.is_some() || meta.controller().is_none()).then(|| Caught {
        owner,
        record: record(meta).map_err(Name::from),
        deleting: meta.is_deleting(),
    })
}

fn record(meta: &Meta<'_>) -> Result<CatchRecord, String> {
    let annotations = meta.annotations();
    if let Some((key, _)) = annotations.iter().find(|(key, _)| key.starts_with(ANY_RECORD) && key != RECORD) {
        return Err(format!("its record {} is of a later version of kube-belay", excerpt(key)));
    }
    let text = annotations.get(RECORD).ok_or_else(|| format!("it has the label {LABEL} and no record"))?;
    let Stored { replica_set, caller, cause, reason, since } = serde_json::from_str(text)
        .map_err(|error| format!("its record {RECORD} does not parse ({})", excerpt(&error.to_string())))?;
    Ok(CatchRecord { replica_set, caller, cause, reason, since: since.into() })
}

/// It merges the owner references by UID, so any others stay.
fn patch(Catch { uid, from, owner, record, .. }: &Catch) -> Value {
    let CatchRecord { replica_set, caller, cause, reason, since } = record.clone();
    let since = Timestamp::from_microsecond(since.0).unwrap_or_default();
    let record = json!(Stored { replica_set, caller, cause, reason, since });
    let resource = Resource::of(owner.kind);
    let controller = json!({
        "apiVersion": resource.api_version(resource.versions[0]),
        "kind": owner.kind.as_str(),
        "name": owner.name,
        "uid": owner.uid,
        "controller": true,
    });
    json!({ "metadata": {
        "uid": uid,
        "labels": { LABEL: "true" },
        "annotations": { RECORD: record.to_string() },
        "ownerReferences": [{ "$patch": "delete", "uid": from }, controller],
    }})
}

async fn send_patch(api: &Api, catch: &Catch, query: &str) -> Result<(), Error> {
    let path = format!("{}?fieldManager=kube-belay{query}", Resource::path_of(&catch.pod));
    let media_type = (header::CONTENT_TYPE, "application/strategic-merge-patch+json");
    api.send(Method::PATCH, &path, media_type, Some(&patch(catch))).await.map(drop)
}

pub(crate) async fn catch(api: &Api, catch: &Catch) -> Result<(), Error> {
    send_patch(api, catch, "").await
}

/// Finds out by dry runs whether the guard may catch and release the pod, and would be asked about its deletion.
pub(crate) async fn probe(api: &Api, catch: &Catch) -> Result<(), Error> {
    send_patch(api, catch, "&dryRun=All").await?;
    // Where a DELETE has a body, the API server ignores the options in its query.
    let options = json!({ "dryRun": ["All"], "gracePeriodSeconds": PROBE_GRACE_SECONDS });
    match api.write(Method::DELETE, &Resource::path_of(&catch.pod), &options).await {
        Err(error) if error.code() == Some(PROBE_ANSWER) => Ok(()),
        Err(error) => Err(error),
        Ok(_) => {
            let message =
                "the pod webhook is not registered for this namespace, or reached a replica that cannot catch";
            Err(Error::Refused { code: 403, message: message.into() })
        }
    }
}

/// Deletes a pod, unless another has taken its name.
pub(crate) async fn release(api: &Api, id: &ObjectId, uid: &str) -> Result<(), Error> {
    api.write(Method::DELETE, &Resource::path_of(id), &json!({ "preconditions": { "uid": uid } })).await.map(drop)
}

/// The same through the Eviction API, where budgets apply.
pub(crate) async fn evict(api: &Api, id: &ObjectId, uid: &str) -> Result<(), Error> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": id.name, "namespace": id.namespace },
        "deleteOptions": { "preconditions": { "uid": uid } },
    });
    api.write(Method::POST, &format!("{}/eviction", Resource::path_of(id)), &eviction).await.map(drop)
}

/// Any change to a pod wakes its StatefulSet's controller.
pub(crate) async fn wake(api: &Api, id: &ObjectId, uid: &str, now: Time) -> Result<(), Error> {
    let patch = json!({ "metadata": { "uid": uid, "annotations": { WOKEN: now.to_string() } } });
    api.write(Method::PATCH, &Resource::path_of(id), &patch).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::OwnerRef;

    const V1: &str = r#"{"caller":"rs","cause":"scale-down","reason":"last-pods","replicaSet":"web-1","since":"2027-01-15T08:00:00Z"}"#;

    fn parsed(controller: &str, annotations: &Value) -> Option<Caught> {
        let owner = json!({"apiVersion": "apps/v1", "kind": controller, "name": "web", "uid": "u", "controller": true});
        let meta = json!({"labels": {LABEL: "true"}, "annotations": annotations, "ownerReferences": [owner]});
        parse(&serde_json::from_str(&meta.to_string()).unwrap())
    }

    #[test]
    fn record_v1_opens_and_is_written_the_same() {
        let record = parsed("Deployment", &json!({RECORD: V1})).unwrap().record.unwrap();
        assert_eq!((record.cause, record.since.secs()), (CatchCause::ScaleDown, 1_800_000_000));
        let owner = OwnerRef { kind: Kind::Deployment, name: "web".into(), uid: "u".into() };
        let catch = Catch { pod: ObjectId::new(Kind::Pod, "a", "b"), uid: "p".into(), from: "r".into(), owner, record };
        let written = patch(&catch)["metadata"]["annotations"][RECORD].take();
        let [written, v1] = [written.as_str().unwrap(), V1].map(|it| serde_json::from_str::<Value>(it).unwrap());
        assert_eq!(written, v1);
    }

    #[test]
    fn a_record_that_is_missing_garbled_or_of_a_later_version_is_unreadable() {
        for (annotations, why) in [
            (json!({}), "no record"),
            (json!({RECORD: "{"}), "does not parse"),
            (json!({RECORD: V1, "kube-belay.io/caught.v2": "{}"}), "later version"),
        ] {
            assert!(parsed("Deployment", &annotations).unwrap().record.unwrap_err().contains(why), "{annotations}");
        }
    }

    #[test]
    fn a_template_cannot_make_its_pods_caught() {
        assert_eq!(parsed("ReplicaSet", &json!({RECORD: V1})), None);
    }
}
