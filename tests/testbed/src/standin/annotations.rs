//! Reads `actions.*` annotations as the load balancer controller does.

use serde_json::Value;

use crate::Json;

pub enum Destination {
    /// A Service, and its port as spelled.
    Service(String, String),
    Arn(String),
}

pub enum Declared {
    Forward { destinations: Vec<(Destination, u32)>, base_weight: Option<u32>, stickiness: Option<u32> },
    Fixed(u16),
}

/// `None` for an action that the controller rejects.
pub fn parse(annotation: &str) -> Option<Declared> {
    let action = lower_keys(serde_json::from_str(annotation).ok()?);
    match action["type"].text() {
        "redirect" => Some(Declared::Fixed(301)),
        "fixed-response" => Some(Declared::Fixed(action["fixedresponseconfig"]["statuscode"].text().parse().ok()?)),
        "forward" => forward(&action),
        _ => None,
    }
}

fn forward(action: &Value) -> Option<Declared> {
    let config = &action["forwardconfig"];
    let entries = if config.is_null() { std::slice::from_ref(action) } else { config["targetgroups"].items() };
    let number = |value: &Value| u32::try_from(value.as_u64()?).ok();
    let destination = |entry: &Value| {
        let weight = if entries.len() == 1 && entry["weight"].is_null() { 1 } else { number(&entry["weight"])? };
        let port = Some(entry["serviceport"].spelled()).filter(|port| !port.is_empty());
        let destination = match entry["targetgrouparn"].as_str() {
            Some(arn) => Destination::Arn(arn.into()),
            None => Destination::Service(entry["servicename"].as_str()?.into(), port?),
        };
        Some((destination, weight))
    };
    let sticky = &config["targetgroupstickinessconfig"];
    let enabled = !sticky["enabled"].is_null() && sticky["enabled"].as_bool()?;
    Some(Declared::Forward {
        destinations: entries.iter().map(destination).collect::<Option<_>>()?,
        base_weight: number(&config["baseserviceweight"]),
        stickiness: number(&sticky["durationseconds"]).filter(|_| enabled),
    })
}

/// Go matches JSON keys whatever their case.
pub fn lower_keys(value: Value) -> Value {
    match value {
        Value::Object(map) => map.into_iter().map(|(key, value)| (key.to_lowercase(), lower_keys(value))).collect(),
        Value::Array(items) => items.into_iter().map(lower_keys).collect(),
        other => other,
    }
}
