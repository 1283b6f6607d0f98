//! The `actions.*` annotations of Ingresses and NLB Services, read as the load balancer controller reads them.

use std::fmt;
use std::time::Duration;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::document::{list, port, text, weight};
use crate::evidence::{Destination, Kind, Name, ObjectId, Port, Rule, Upstream, excerpt};

/// The longest that an ALB's cookie can last.
pub(super) const LONGEST_STICKINESS: Duration = Duration::from_secs(7 * 24 * 3600);

/// Where an action sends traffic. A redirect or fixed response sends it nowhere.
#[derive(Debug, Default, PartialEq)]
pub struct Forward {
    pub destinations: Vec<Destination>,
    pub stickiness: Duration,
}

/// `base` is the implicit first group of an NLB Service's action.
pub fn parse_action(json: &str, namespace: &Name, base: Option<Upstream>) -> Result<Forward, String> {
    parse(json, namespace, base).map(|Rule { destinations, stickiness, .. }| Forward { destinations, stickiness })
}

fn parse(json: &str, namespace: &Name, base: Option<Upstream>) -> Result<Rule, String> {
    let action = fold(json)?;
    match action["type"].as_str() {
        Some("forward") => {}
        Some("redirect" | "fixed-response") if base.is_none() => return Ok(Rule::default()),
        Some(other) => return Err(format!("the type {other:?} is unknown")),
        None => return Err("it is not an object with a type".into()),
    }
    let config = &action["forwardconfig"];
    let mut groups = Vec::new();
    match (group(&action), config.is_null()) {
        (Some(group), true) => groups.push((group, None)),
        (None, false) => {}
        _ => return Err("it needs either forwardConfig or a target group".into()),
    }
    if let Some(base) = base {
        groups.push((base, weight(&config["baseserviceweight"])?));
    }
    for entry in list(config, "targetgroups")? {
        let upstream = match (group(entry), text(&entry["servicename"])) {
            (Some(group), None) => group,
            (None, Some(name)) => {
                let port = port(&entry["serviceport"]).ok_or_else(|| format!("{name} has no servicePort"))?;
                service(namespace, name, Some(port))
            }
            _ => return Err("each target group needs either a serviceName or a targetGroupARN".into()),
        };
        groups.push((upstream, weight(&entry["weight"])?));
    }

    let lone = groups.len() == 1;
    let weights = groups.into_iter().map(|(upstream, weight)| Some((upstream, weight.or(lone.then_some(1))?)));
    let weights: Vec<_> = weights.collect::<Option<_>>().ok_or("one of several target groups has no weight")?;
    if weights.is_empty() {
        return Err("it forwards to no target group".into());
    }
    Ok(Rule { stickiness: stickiness(&config["targetgroupstickinessconfig"])?, ..Rule::weighted(weights) })
}

fn group(entry: &Value) -> Option<Upstream> {
    text(&entry["targetgrouparn"]).or_else(|| text(&entry["targetgroupname"])).map(Upstream::Group)
}

pub(super) fn service(namespace: &Name, name: Name, port: Option<Port>) -> Upstream {
    Upstream::Service { service: ObjectId::new(Kind::Service, namespace.clone(), name), port, subset: None }
}

fn stickiness(config: &Value) -> Result<Duration, String> {
    let seconds = &config["durationseconds"];
    match &config["enabled"] {
        _ if !seconds.is_null() && !seconds.is_u64() => Err(format!("durationSeconds is {seconds}, not a number")),
        Value::Bool(true) => Ok(Duration::from_secs(seconds.as_u64().unwrap_or(0)).min(LONGEST_STICKINESS)),
        Value::Bool(false) | Value::Null => Ok(Duration::ZERO),
        other => Err(format!("enabled is {other}, not true or false")),
    }
}

/// The rule that an annotation declares. One that does not parse may send everything to whatever it mentions.
pub(super) fn rule(key: &str, json: &str, namespace: &Name, base: Option<Upstream>) -> Rule {
    parse(json, namespace, base.clone()).unwrap_or_else(|cause| {
        Rule::unparsable(&format!("{}: {cause}", excerpt(key)), base.into_iter().chain(mentions(json, namespace)))
    })
}

fn mentions(json: &str, namespace: &Name) -> Vec<Upstream> {
    let words = json.split(|c: char| c.is_whitespace() || "\"'{}[],".contains(c)).filter(|it| !matches!(*it, "" | ":"));
    let pairs = words.clone().zip(words.skip(1));
    let named = pairs.filter_map(|(key, value)| match key.trim_end_matches(':').to_ascii_lowercase().as_str() {
        "servicename" => Some(service(namespace, value.into(), None)),
        "targetgrouparn" | "targetgroupname" => Some(Upstream::Group(value.into())),
        _ => None,
    });
    named.take(16).collect()
}

/// JSON with its keys in lower case. As in Go, keys ignore case and the later of two wins.
pub(super) fn fold(json: &str) -> Result<Value, String> {
    serde_json::from_str(json).map(|Folded(value)| value).map_err(|cause| format!("it is not JSON: {cause}"))
}

struct Folded(Value);

impl<'de> Deserialize<'de> for Folded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Folder).map(Self)
    }
}

struct Folder;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for Folder {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut folded = Vec::new();
        while let Some(Folded(item)) = items.next_element()? {
            folded.push(item);
        }
        Ok(folded.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut folded = Map::new();
        while let Some((key, Folded(value))) = entries.next_entry::<String, _>()? {
            folded.insert(key.to_lowercase(), value);
        }
        Ok(folded.into())
    }
}
