//! The conditions that the load balancer controller gives the rules of an Ingress path or a Gateway API match.

use serde_json::Value;

use super::annotations::lower_keys;
use crate::Json;
use crate::elb::{Condition, Field};

/// `None` for conditions that the controller rejects.
///
/// Hosts and paths in the `conditions.*` annotation are alternatives to the Ingress's own, and so join their condition.
pub fn of_ingress(host: &str, path: &Value, annotation: Option<&str>, regex_paths: bool) -> Option<Vec<Condition>> {
    let at = path["path"].text();
    let mut all = Vec::new();
    if !host.is_empty() {
        all.push(Condition::new(Field::Host, [host]));
    }
    match path["pathType"].text() {
        _ if at.is_empty() => {}
        "Exact" | "Prefix" if at.contains(['*', '?']) => return None,
        "Prefix" => all.push(Condition::prefix(at)),
        "ImplementationSpecific" if regex_paths => all.push(Condition::regex(Field::Path, &at[1..])),
        _ => all.push(Condition::new(Field::Path, [at])),
    }
    let annotated = lower_keys(serde_json::from_str(annotation.unwrap_or("[]")).ok()?);
    for entry in annotated.as_array()? {
        let condition = annotated_condition(entry)?;
        let joins = matches!(condition.field, Field::Host | Field::Path);
        match all.iter_mut().find(|it| joins && it.field == condition.field) {
            Some(same) if same.regex != condition.regex => return None,
            Some(same) => same.values.extend(condition.values),
            None => all.push(condition),
        }
    }
    if all.is_empty() {
        all.push(Condition::prefix("/"));
    }
    all.sort_by_key(|it| (it.field == Field::Path, it.field == Field::Host));
    Some(all)
}

fn annotated_condition(entry: &Value) -> Option<Condition> {
    let config = entry.get(format!("{}config", entry["field"].text().replace('-', "")))?;
    let field = match entry["field"].text() {
        "host-header" => Field::Host,
        "path-pattern" => Field::Path,
        "http-header" => Field::Header(config["httpheadername"].as_str()?.into()),
        "http-request-method" => Field::Method,
        "query-string" => Field::Query,
        "source-ip" => Field::SourceIp,
        _ => return None,
    };
    let regex = !config["regexvalues"].items().is_empty();
    let spell = |value: &Value| match (value["key"].as_str(), value["value"].as_str()) {
        (Some(key), Some(value)) => format!("{key}={value}"),
        (_, keyless) => keyless.unwrap_or(value.text()).to_owned(),
    };
    let values: Vec<_> = config[if regex { "regexvalues" } else { "values" }].items().iter().map(spell).collect();
    (!values.is_empty()).then_some(Condition { field, values, regex })
}

/// For one hostname of an HTTPRoute or GRPCRoute, and one of a rule's `matches`.
pub fn of_match(host: Option<&str>, matched: &Value) -> Vec<Condition> {
    let (path, method) = (&matched["path"], &matched["method"]);
    let at = path["value"].as_str().unwrap_or("/");
    let path = match path["type"].text() {
        _ if method.is_object() => {
            let [service, method] = ["service", "method"].map(|part| method[part].as_str().unwrap_or("*"));
            Condition::new(Field::Path, [format!("/{service}/{method}")])
        }
        "Exact" => Condition::new(Field::Path, [at]),
        "RegularExpression" => Condition::regex(Field::Path, at),
        _ => Condition::prefix(at),
    };
    let header = |header: &Value| {
        let (field, value) = (Field::Header(header["name"].text().into()), header["value"].text());
        match header["type"].text() {
            "RegularExpression" => Condition::regex(field, value),
            _ => Condition::new(field, value.split(',')),
        }
    };
    let query = |it: &Value| Condition::new(Field::Query, [format!("{}={}", it["name"].text(), it["value"].text())]);
    (host.map(|host| Condition::new(Field::Host, [host])).into_iter())
        .chain([path])
        .chain(matched["headers"].items().iter().map(header))
        .chain(matched["queryParams"].items().iter().map(query))
        .chain(method.as_str().map(|method| Condition::new(Field::Method, [method])))
        .collect()
}
