//! `report` on records that are written here, line by line, in the format `decisions.v1`.

use std::time::{SystemTime, UNIX_EPOCH};

use testbed::guard::NAMESPACE;
use testbed::{Json, Testbed, Value, With, eventually, json, kind};

use crate::BINARY;
use crate::commands::account;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

fn lines(entries: impl IntoIterator<Item = Value>) -> String {
    entries.into_iter().map(|entry| format!("{entry}\n")).collect()
}

async fn store(bed: &Testbed, shard: usize, data: Value) {
    let config_map = kind::CONFIG_MAP.named(&format!("kube-belay-decisions-{shard}")).with(json!({"data": data}));
    bed.kube.within(NAMESPACE).create(config_map).await;
}

/// A week in which the guard was down for an hour.
async fn store_a_week(bed: &Testbed) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
    let ago = |seconds: i64| (now - seconds) * 1_000_000;
    let record = |namespace: &str, workload: &str, began: i64, lasted: i64| {
        json!({
            "at": ago(began), "until": ago(began - lasted), "namespace": namespace, "workload": workload,
            "object": "ReplicaSet/old", "replicas": [4, 0], "mode": "audit", "verdict": "hold",
            "reason": "traffic-leaving", "withCatching": "catch", "outcome": "harmless",
            "evidence": {
                "backend": "target group k8s-old", "declared": 0, "live": 500_000, "possible": 500_000,
                "podsTaken": 4, "podsRemaining": 0,
            },
        })
    };
    let outage =
        json!({"backend": "target group k8s-old", "from": ago(2 * DAY), "to": ago(2 * DAY - 95), "ended": true});
    let refusal = json!({"verdict": "refuse", "reason": "last-pods", "withCatching": "refuse"});
    let records = [
        record("shop", "Rollout/web", 2 * DAY + 1, 156).with(json!({"outcome": "outage", "outages": [outage]})),
        record("shop", "Rollout/web", 5 * HOUR, 74),
        record("mesh", "Rollout/cart", 3 * DAY, 60).with(json!({"outcome": "at-risk"})),
        record("search", "Rollout/index", 4 * DAY, 700),
        record("batch", "Deployment/<b>[x](y)|`@team\n\u{1b}[2J", DAY + HOUR, 0).with(refusal),
        record("pay", "Deployment/api", HOUR, 12).with(json!({"mode": "enforce", "outcome": null})),
    ];
    let running = [(7 * DAY, 3 * DAY + 2 * HOUR), (3 * DAY + HOUR, -HOUR)];
    let running = running.map(|(from, to)| json!({"from": ago(from), "to": ago(to)}));
    store(bed, 0, json!({"running.v1": lines(running)})).await;
    let dropped = json!({"day": ago(2 * DAY), "importance": "allow", "count": 120});
    store(bed, 1, json!({"decisions.v1": lines(records), "dropped.v1": lines([dropped])})).await;
}

#[tokio::test]
async fn a_week_as_text_json_and_markdown() {
    let bed = Testbed::start().await;
    store_a_week(&bed).await;
    // `pay` enforces already, and `mesh` has been deleted.
    for name in ["search", "batch"] {
        bed.kube.create_namespace(name).await;
    }
    store(&bed, 2, json!({"decisions.v1": "{\"at\": \n", "decisions.v2": "{}"})).await;
    let powerless = account(&bed, "powerless", json!([])).await;

    let mut transcript = String::new();
    for args in [
        "report",
        "report -o markdown",
        "report -o json",
        "report --since 1d -n shop",
        "report --guard-namespace elsewhere",
        "report --since soon",
        "report -o yaml",
        &format!("report --guard-namespace kube-belay {powerless}"),
    ] {
        let output = bed.run(BINARY, &args.split(' ').collect::<Vec<_>>(), "").await;
        transcript +=
            &format!("$ kube-belay {args}\n{}{}(exit {})\n\n", output.stdout, output.stderr, output.code.unwrap());
    }
    let filters = vec![
        (r"\d{4}-\d\d-\d\dT[\d:]+Z", "YYYY-MM-DDThh:mm:ssZ"),
        (r"--kubeconfig \S*/", "--kubeconfig "),
        (r"kube-belay-decisions-\d(\S* is forbidden)", "kube-belay-decisions-N$1"),
    ];
    insta::with_settings!({filters => filters, omit_expression => true, prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!("report", transcript);
    });
}

#[tokio::test]
async fn a_guard_adds_to_stored_records_and_leaves_a_later_format_alone() {
    let bed = Testbed::start().await;
    store_a_week(&bed).await;
    for shard in 2..8 {
        store(&bed, shard, json!({"decisions.v1": "not JSON\n", "decisions.v2": "later"})).await;
    }
    let _guard = bed.guard(BINARY).audit().start().await;
    let apps = ["a", "b", "c", "d", "e", "f", "g"];
    futures::future::join_all(apps.map(|app| bed.web_app(app, 1))).await;
    for app in apps {
        bed.kube.scale(kind::DEPLOYMENT, app, 0).await.assert_audited("refuse", "last-pods");
    }

    // Those seven names fall in seven shards.
    eventually("every damaged line is counted and gone", async || {
        let report = super::report(&bed).await;
        report["outages"].items().len() == 8
            && report["dropped"]["unknown"] == 6
            && report["problems"].items().len() == 6
    })
    .await;
    let stored = bed.kube.within(NAMESPACE).list(kind::CONFIG_MAP, "").await;
    assert_eq!(stored.iter().filter(|it| it["data"]["decisions.v2"] == "later").count(), 6);
    assert_eq!(super::records(&bed, "mesh").await.len(), 1);
}

#[tokio::test]
async fn a_namespace_that_enforces_by_now_is_not_offered_again() {
    let bed = Testbed::start().await;
    store_a_week(&bed).await;
    let commands = async || {
        let report = bed.run(BINARY, &["report", "-n", "shop", "-o", "json"], "").await.assert_success().stdout;
        serde_json::from_str::<Value>(&report).unwrap()["commands"].items().len()
    };
    assert_eq!(commands().await, 2);
    for (mode, offered) in [("enforce", 0), ("audit", 2), ("Enforce", 0)] {
        bed.kube.label(kind::NAMESPACE, "shop", "kube-belay.io/mode", mode).await.assert_ok();
        assert_eq!(commands().await, offered, "{mode}");
    }
}
