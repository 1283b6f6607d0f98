//! Takes one page of a list apart as it arrives, so that no more than one object of it is in memory at a time.

use serde::Deserialize;

use super::brackets::{Bracket, Brackets};

/// The list is an object, `items` is its only array, and each item is an object.
const ITEM_DEPTH: usize = 3;

#[derive(Default)]
pub(super) struct Page {
    brackets: Brackets,
    in_array: bool,
    item: Vec<u8>,
    /// The page so far, with `0` in the place of each item.
    outline: Vec<u8>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PageMeta {
    pub resource_version: String,
    pub r#continue: String,
}

impl Page {
    /// Hands on each item that ends in this chunk.
    pub fn feed(&mut self, chunk: &[u8], mut each: impl FnMut(&[u8])) {
        let mut from = 0;
        self.brackets.scan(chunk, ITEM_DEPTH, |Bracket { at, depth, opens }| match depth {
            ITEM_DEPTH if self.in_array && opens => {
                self.outline.extend(chunk[from..at].iter().chain(b"0"));
                from = at;
            }
            ITEM_DEPTH if self.in_array => {
                self.item.extend_from_slice(&chunk[from..=at]);
                each(&self.item);
                self.item.clear();
                from = at + 1;
            }
            ITEM_DEPTH => {}
            _ => self.in_array = chunk[at] == b'[',
        });
        let in_item = self.in_array && self.brackets.depth() >= ITEM_DEPTH;
        let unfinished = if in_item { &mut self.item } else { &mut self.outline };
        unfinished.extend_from_slice(&chunk[from..]);
    }

    /// Fails if the page was cut short.
    pub fn finish(self) -> serde_json::Result<PageMeta> {
        #[derive(Deserialize)]
        struct Outline {
            metadata: PageMeta,
        }
        serde_json::from_slice(&self.outline).map(|Outline { metadata }| metadata)
    }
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
        let items = json!([{"a": "}]\"\\", "b": [{"é": "\\\\\""}]}, {}, {"metadata": {"continue": "no"}}]);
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
