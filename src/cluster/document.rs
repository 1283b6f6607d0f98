//! The parts that all Kubernetes objects have, parsed no further than the rules need.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Resource;
use crate::evidence::{Amount, KEY_PREFIX, Kind, Labels, Name, ObjectId, OwnerRef, Port, Settings, Time, Workload};

#[derive(Deserialize)]
#[serde(bound(deserialize = "Spec: Deserialize<'de> + Default, Status: Deserialize<'de> + Default"))]
pub(super) struct Document<'a, Spec = Value, Status = Value> {
    #[serde(borrow)]
    pub metadata: Meta<'a>,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Meta<'a> {
    pub name: Name,
    pub namespace: Name,
    pub uid: Name,
    pub resource_version: Name,
    pub generation: i64,
    pub labels: Labels,
    pub owner_references: Vec<OwnerReference>,
    pub finalizers: Vec<Name>,
    #[serde(borrow)]
    creation_timestamp: Option<&'a RawValue>,
    #[serde(borrow)]
    deletion_timestamp: Option<&'a RawValue>,
    #[serde(borrow)]
    annotations: Option<&'a RawValue>,
    #[serde(borrow)]
    managed_fields: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct OwnerReference {
    pub api_version: Name,
    pub kind: Name,
    pub name: Name,
    pub uid: Name,
    pub controller: Option<bool>,
}

#[derive(Deserialize)]
struct ManagedFields {
    time: Option<Timestamp>,
    subresource: Option<Name>,
}

/// The same entry, with the fields that it lists.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Writer {
    pub manager: Name,
    pub operation: Name,
    #[serde(rename = "fieldsV1")]
    pub fields: Value,
}

fn lazily<'a, T: Deserialize<'a>>(raw: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(raw?.get()).ok()
}

impl Meta<'_> {
    pub(super) fn id(&self, kind: Kind) -> ObjectId {
        let namespace = if kind == Kind::Namespace { &self.name } else { &self.namespace };
        ObjectId::new(kind, namespace.clone(), self.name.clone())
    }

    pub(super) fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    pub(super) fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub(super) fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }

    /// Its controller, if that is of one of these kinds.
    pub(super) fn controller_among(&self, kinds: &[Kind]) -> Option<OwnerRef> {
        let owner = self.controller()?;
        let group = owner.api_version.split('/').next();
        let kind = *kinds.iter().find(|it| owner.kind == it.as_str() && group == Some(Resource::of(**it).group))?;
        Some(OwnerRef { kind, name: owner.name.clone(), uid: owner.uid.clone() })
    }

    pub(super) fn annotations(&self) -> Labels {
        lazily(self.annotations).unwrap_or_default()
    }

    pub(super) fn settings(&self) -> Settings {
        settings(self.annotations)
    }

    pub(super) fn created(&self) -> Option<Time> {
        lazily::<Timestamp>(self.creation_timestamp).map(Time::from)
    }

    /// No earlier than its last change. Editing annotations leaves the generation alone, but not the times in
    /// `managedFields`, which are cut to the second.
    pub(super) fn last_change(&self) -> Option<Time> {
        let entries: Vec<ManagedFields> = lazily(self.managed_fields)?;
        let times = entries.into_iter().filter(|entry| entry.subresource.is_none()).map(|entry| entry.time);
        let latest = times.collect::<Option<Vec<_>>>()?.into_iter().map(Time::from).chain(self.created()).max();
        Some(latest? + Duration::from_secs(1))
    }

    /// Its keys, without an override that was only written by those who copy annotations. A copy outlives its revocation.
    pub(super) fn settings_but_copies(&self, copies: impl Fn(&Writer) -> bool) -> Settings {
        let settings = self.settings();
        let writers: Vec<Writer> = settings.allow_until().and_then(|_| lazily(self.managed_fields)).unwrap_or_default();
        let key = format!("f:{KEY_PREFIX}allow-until");
        let mut holders =
            writers.iter().filter(|it| it.fields["f:metadata"]["f:annotations"][&key].is_object()).peekable();
        if holders.peek().is_some() && holders.all(copies) { settings.without_override() } else { settings }
    }

    pub(super) fn workload(&self, replicas: u32, template_digest: u64) -> Workload {
        Workload {
            uid: self.uid.clone(),
            generation: self.generation,
            replicas,
            deleting: self.is_deleting(),
            settings: self.settings(),
            template_digest,
            paused: false,
            unobserved_writes: 0,
        }
    }
}

/// The guard's keys among an object's annotations. Most objects have none, and are not parsed.
pub(super) fn settings(annotations: Option<&RawValue>) -> Settings {
    let ours = annotations.filter(|raw| raw.get().contains(KEY_PREFIX.trim_end_matches('/')));
    let annotations: Labels = lazily(ours).unwrap_or_default();
    Settings::parse(annotations.iter().map(|(key, value)| (key.as_str(), value.as_str())))
}

/// A string that is not empty.
pub(super) fn text(value: &Value) -> Option<Name> {
    value.as_str().filter(|text| !text.is_empty()).map(Name::from)
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A list that may be absent, but not something else.
pub(super) fn list<'a>(value: &'a Value, field: &str) -> Result<&'a [Value], String> {
    match value {
        Value::Object(_) | Value::Null if value[field].is_array() || value[field].is_null() => Ok(items(&value[field])),
        _ => Err(format!("{field} is not a list")),
    }
}

pub(super) fn labels(value: &Value) -> Labels {
    let pairs = value.as_object().into_iter().flatten();
    pairs.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?))).collect()
}

/// `80`, `"80"` or `"http"`.
pub(super) fn port(value: &Value) -> Option<Port> {
    match value {
        Value::Number(number) => Some(Port::Number(number.as_u64()?.try_into().ok()?)),
        Value::String(name) => name.parse().map(Port::Number).ok().or_else(|| text(value).map(Port::Name)),
        _ => None,
    }
}

/// `1` or `"25%"`.
pub(super) fn amount(value: &Value) -> Option<Amount> {
    match value {
        Value::Number(number) => Some(Amount::Count(number.as_u64()?.try_into().ok()?)),
        _ => Amount::parse(value.as_str()?),
    }
}

/// A weight that may be absent, but not anything other than a whole number from 0 up.
pub(super) fn weight(value: &Value) -> Result<Option<u64>, String> {
    match value {
        Value::Null => Ok(None),
        _ => value.as_u64().map(Some).ok_or_else(|| format!("the weight {value} is not a whole number from 0 up")),
    }
}
