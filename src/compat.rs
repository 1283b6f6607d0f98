//! What an earlier release of the library offered, and nothing here uses any more. Each only passes its call on.

use serde_json::Value;

use crate::evidence::{Labels, Name};

/// `json` with nothing inside some objects and arrays. `keys` names them for each depth, from 1 on.
#[deprecated = "`serde` skips what it is not asked for"]
pub fn hollow(json: &str, keys: &[&[&str]]) -> String {
    fn emptied(value: Value, key: &str, keys: &[&[&str]]) -> Value {
        let [named, deeper @ ..] = keys else { return value };
        let stays = !named.contains(&key);
        match value {
            Value::Array(items) => items.into_iter().filter(|_| stays).map(|it| emptied(it, "", deeper)).collect(),
            Value::Object(fields) => {
                fields.into_iter().filter(|_| stays).map(|(key, it)| (key.clone(), emptied(it, &key, deeper))).collect()
            }
            other => other,
        }
    }
    serde_json::from_str(json).map_or_else(|_| json.into(), |value| emptied(value, "", keys).to_string())
}

impl Labels {
    /// Lets each key be swapped for another copy of it.
    #[deprecated = "nothing is gained by it"]
    pub fn share_keys(&mut self, mut share: impl FnMut(&mut Name)) {
        let mut labels: Vec<_> = self.iter().cloned().collect();
        labels.iter_mut().for_each(|(key, _)| share(key));
        *self = labels.into_iter().collect();
    }
}
