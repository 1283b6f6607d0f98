//! The conditions that the load balancer controller gives the ELBv2 rules of an Ingress or a Gateway API route.

use serde_json::Value;

use super::alb_actions::fold;
use super::document::{items, list};
use crate::evidence::{Condition, Matcher};

/// A Gateway API rule may have 16 hosts and 64 matches, but a load balancer has room for far fewer rules.
const MAX_MATCHERS: usize = 256;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// For one path of an Ingress. `regex` is whether `use-regex-path-match` is on.
pub(super) fn of_ingress(host: &str, path: &Value, regex: bool, extra: Vec<Condition>) -> Matcher {
    let mut values = extra;
    values.extend((!host.is_empty()).then(|| Condition::host(host)));
    match (text(&path["path"]), text(&path["pathType"])) {
        ("", _) => {}
        (prefix, "Prefix") => values.extend(Condition::prefix(prefix)),
        (pattern, "ImplementationSpecific" | "") if regex => {
            values.push(Condition::Path(pattern.strip_prefix('/').unwrap_or(pattern).into()));
        }
        (exact, _) => values.push(Condition::Path(exact.into())),
    }
    Matcher::of(if values.is_empty() { Condition::prefix("/") } else { values })
}

/// A `conditions.*` annotation.
pub(super) fn annotated(json: &str) -> Result<Vec<Condition>, String> {
    let Value::Array(conditions) = fold(json)? else { return Err("it is not a list".into()) };
    let mut all = Vec::new();
    for condition in &conditions {
        let field = text(&condition["field"]);
        let config = &condition[format!("{}config", field.replace('-', ""))];
        let values = list(config, "values")?.iter().chain(list(config, "regexvalues")?);
        for value in values {
            all.push(match field {
                "host-header" => Condition::host(text(value)),
                "path-pattern" => Condition::Path(text(value).into()),
                "http-header" => Condition::header(text(&config["httpheadername"]), text(value)),
                "query-string" => Condition::query(text(&value["key"]), text(&value["value"])),
                "http-request-method" => Condition::method(text(value)),
                "source-ip" => Condition::source(text(value)),
                other => return Err(format!("the field {other:?} is unknown")),
            });
        }
    }
    Ok(all)
}

/// One for each host and match of an HTTPRoute's or GRPCRoute's rule.
pub(super) fn of_gateway(hosts: &[Value], rule: &Value) -> Vec<Matcher> {
    let at_least_one = |all| if <[Value]>::is_empty(all) { &[Value::Null][..] } else { all };
    let pairs = at_least_one(hosts)
        .iter()
        .flat_map(|host| at_least_one(items(&rule["matches"])).iter().map(move |it| (host, it)));
    let matcher = |(host, it): (&Value, &Value)| {
        let mut values = path_of(it);
        values.extend(host.as_str().map(Condition::host));
        for header in items(&it["headers"]) {
            let several = header["type"] != "RegularExpression";
            let parts = text(&header["value"]).split(|letter| several && letter == ',');
            values.extend(parts.map(|value| Condition::header(text(&header["name"]), value)));
        }
        values
            .extend(items(&it["queryParams"]).iter().map(|it| Condition::query(text(&it["name"]), text(&it["value"]))));
        values.extend(it["method"].as_str().map(Condition::method));
        Matcher::of(values)
    };
    pairs.take(MAX_MATCHERS).map(matcher).collect()
}

fn path_of(it: &Value) -> Vec<Condition> {
    if it["method"].is_object() {
        let part = |field: &str| it["method"][field].as_str().unwrap_or("*");
        return vec![Condition::Path(format!("/{}/{}", part("service"), part("method")).into())];
    }
    match (it["path"]["value"].as_str().unwrap_or("/"), text(&it["path"]["type"])) {
        (prefix, "PathPrefix" | "") => Condition::prefix(prefix),
        (whole, _) => vec![Condition::Path(whole.into())],
    }
}
