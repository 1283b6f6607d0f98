//! Takes one page of a list apart as it arrives, so that no more than one object of it is in memory at a time.

use serde::Deserialize;
use serde::de::{DeserializeOwned, Error, IgnoredAny};

#[derive(Default)]
pub(super) struct Page {
    place: Place,
    /// What has arrived of the next key or value.
    pending: Vec<u8>,
    meta: Option<PageMeta>,
}

/// Where in the list the next byte is.
#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Key,
    Value(Field),
    Item,
    End,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Field {
    Metadata,
    Items,
    #[serde(other)]
    Other,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PageMeta {
    pub resource_version: String,
    pub r#continue: String,
}

impl Page {
    /// Hands on each item that ends in this chunk.
    pub(super) fn feed(&mut self, chunk: &[u8], mut each: impl FnMut(&[u8])) {
        self.pending.extend_from_slice(chunk);
        let mut rest = self.pending.as_slice();
        while let [first, after @ ..] = rest {
            let step = match (self.place, first) {
                (place, b' ' | b'\n' | b'\r' | b'\t' | b',' | b':') | (place @ Place::Key, b'{') => Ok((place, after)),
                (Place::Key, b'}') => Ok((Place::End, after)),
                (Place::Key, _) => take(rest).map(|(field, after)| (Place::Value(field), after)),
                (Place::Value(Field::Items), b'[') => Ok((Place::Item, after)),
                (Place::Value(Field::Metadata), _) => take(rest).map(|(meta, after)| {
                    self.meta = Some(meta);
                    (Place::Key, after)
                }),
                (Place::Value(_), _) => take(rest).map(|(IgnoredAny, after)| (Place::Key, after)),
                (Place::Item, b']') => Ok((Place::Key, after)),
                (Place::Item, _) => take(rest).map(|(IgnoredAny, after)| {
                    each(&rest[..rest.len() - after.len()]);
                    (Place::Item, after)
                }),
                (Place::End, _) => break,
            };
            // What does not parse may only be cut short by the end of the chunk. If not, `finish` fails.
            let Ok(next) = step else { break };
            (self.place, rest) = next;
        }
        self.pending.drain(..self.pending.len() - rest.len());
    }

    /// Fails if the page was cut short.
    pub(super) fn finish(self) -> serde_json::Result<PageMeta> {
        match (self.place, self.meta) {
            (Place::End, Some(meta)) => Ok(meta),
            (Place::End, None) => Err(Error::missing_field("metadata")),
            _ => Err(Error::custom("the list was cut short, or is not JSON")),
        }
    }
}

/// The first value of `json`, and what follows it.
fn take<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<(T, &[u8])> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter();
    let value = values.next().ok_or_else(|| Error::custom("a value is missing"))??;
    Ok((value, &json[values.byte_offset()..]))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn split(text: &str, chunk: usize) -> (Vec<Value>, serde_json::Result<PageMeta>) {
        let (mut page, mut items) = (Page::default(), Vec::new());
        for chunk in text.as_bytes().chunks(chunk) {
            page.feed(chunk, |item| items.push(serde_json::from_slice(item).unwrap()));
        }
        (items, page.finish())
    }

    #[test]
    fn items_come_out_whole_wherever_the_chunks_end() {
        let items = json!([{"a": "}]\"\\", "b": [{"é": "\\\\\""}]}, {"n": [-12.5, true, null]}, {"metadata": {"continue": "no"}}]);
        let meta = json!({"resourceVersion": "7", "continue": "{[", "more": {"nested": []}});
        let built_in = format!(r#"{{"kind":"PodList","metadata":{meta},"items":{items}}}"#);
        for text in [built_in, format!("{:#}\n", json!({"items": items, "metadata": meta}))] {
            for chunk in 1..=text.len() {
                let (found, meta) = split(&text, chunk);
                let meta = meta.unwrap();
                assert_eq!((json!(found), &*meta.resource_version, &*meta.r#continue), (items.clone(), "7", "{["));
            }
        }
    }

    #[test]
    fn a_page_that_is_cut_short_or_is_no_list_is_an_error() {
        let text = r#"{"metadata":{},"items":[{"a":1},{"b":2}]}"#;
        (0..text.len()).for_each(|length| assert!(split(&text[..length], 5).1.is_err(), "{length}"));
        ["}}]<html>", "{}"].into_iter().for_each(|text| assert!(split(text, 5).1.is_err()));
        assert!(split(r#"{"metadata":{},"items":null}"#, 5).1.is_ok());
    }
}
