//! The fuzzer's checks on seeded inputs: its seeds with one part replaced, and text of no shape at all.

use std::path::Path;

use kube_belay::cluster::{Parser, parse_action};
use kube_belay::policy::Write;
use kube_belay::server::review::Review;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::checks;

fn seeds(target: &str) -> Vec<Value> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz/seeds").join(target);
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()).collect()
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        select(vec![
            json!(null),
            json!(true),
            json!(0),
            json!(-1),
            json!(0.5),
            json!(u64::MAX),
            json!(""),
            json!("80")
        ]),
        any::<String>().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec(("[a-z]{1,8}", inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
    for (key, child) in value.as_object().into_iter().flatten() {
        pointers(child, format!("{at}/{}", key.replace('/', "~1")), all);
    }
    for (index, child) in value.as_array().into_iter().flatten().enumerate() {
        pointers(child, format!("{at}/{index}"), all);
    }
    all.push(at);
}

/// A seed with one part replaced, and where.
fn mutated(seeds: Vec<Value>) -> impl Strategy<Value = (String, String)> {
    (select(seeds), any::<Index>(), any_json()).prop_map(|(mut seed, index, part)| {
        let mut all = Vec::new();
        pointers(&seed, String::new(), &mut all);
        let at = index.get(&all).clone();
        *seed.pointer_mut(&at).unwrap() = part;
        (seed.to_string(), at)
    })
}

fn scale_down() -> Vec<Value> {
    seeds("review").into_iter().filter(|seed| seed["request"]["uid"] == "replica-set").collect()
}

#[test]
fn the_seeds_reach_a_verdict() {
    for seed in seeds("review") {
        assert!(checks::review(seed.to_string().as_bytes()).is_some(), "{seed}");
    }
    assert_eq!(checks::review(scale_down()[0].to_string().as_bytes()), Some(true));
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_review_is_answered_or_turned_away((body, _) in mutated(seeds("review")), cut in any::<Index>()) {
        checks::review(body.as_bytes());
        checks::review(&body.as_bytes()[..cut.index(body.len())]);
    }

    #[test]
    fn damage_to_the_new_object_never_lets_the_last_pod_go((body, at) in mutated(scale_down())) {
        // Only the count itself, or what holds it, can make this something other than a scale-down.
        if at.starts_with("/request/object/") && !"/request/object/spec/replicas".starts_with(&at) {
            prop_assert_eq!(checks::review(body.as_bytes()), Some(true));
        }
    }

    #[test]
    fn cutting_out_the_bulk_changes_no_review((body, _) in mutated(seeds("review"))) {
        let read = |body: &str| {
            let review = Review::parse(body.as_bytes(), &Parser::default()).ok()?;
            // The cause of a malformed one gives a line and a column.
            let changes = review.changes.iter().map(|it| (!matches!(it.write, Write::Malformed(_))).then_some(it));
            Some(format!("{:?}", (&review.uid, review.wants_explanation, changes.collect::<Vec<_>>())))
        };
        // Nothing is cut from a text that has a space after each key.
        let spaced = format!("{:#}", body.parse::<Value>().unwrap());
        prop_assert_eq!(read(&body), read(&spaced));
    }

    #[test]
    fn no_annotation_reads_as_no_traffic_by_mistake((action, _) in mutated(seeds("annotation")), text in any::<String>()) {
        checks::annotation(&action);
        checks::annotation(&text);
    }

    #[test]
    fn weights_are_relative_and_keys_ignore_case(weights in prop::collection::vec(0..=999u32, 2..=5), shout in any::<bool>()) {
        let key = |key: &str| if shout { key.to_uppercase() } else { key.into() };
        let group = |(at, weight)| json!({ key("serviceName"): format!("s{at}"), key("servicePort"): 80, key("weight"): weight });
        let groups: Value = weights.iter().enumerate().map(group).collect();
        let action = json!({ key("type"): "forward", key("forwardConfig"): { key("targetGroups"): groups } });
        let forward = parse_action(&action.to_string(), &"shop".into(), None).unwrap();
        let total: u32 = weights.iter().sum();
        prop_assert_eq!(forward.destinations.len(), weights.len());
        for (destination, weight) in forward.destinations.iter().zip(weights) {
            let expected = if total == 0 { 1.0 } else { f64::from(weight) / f64::from(total) };
            prop_assert!((destination.share.fraction() - expected).abs() < 2e-6);
        }
    }
}
