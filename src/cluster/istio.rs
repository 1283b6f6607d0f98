//! Istio's VirtualServices and DestinationRules.

use serde_json::Value;

use super::Document;
use super::document::{items, labels, list, port, text, weight};
use crate::evidence::{Kind, Name, ObjectId, Parent, Port, Route, Rule, Subsets, Upstream, excerpt};

pub(super) fn virtual_service(document: &Document<'_>) -> Route {
    let Document { metadata: meta, spec, .. } = document;
    let mut rules = Vec::new();
    for protocol in ["http", "tls", "tcp"] {
        match list(spec, protocol) {
            Ok(routes) => rules.extend(routes.iter().map(|route| rule(protocol, route, &meta.namespace))),
            Err(cause) => {
                let hosts = items(&spec["hosts"])
                    .iter()
                    .filter_map(text)
                    .map(|host| upstream(host, None, None, &meta.namespace));
                rules.push(Rule::unparsable(&cause, hosts));
            }
        }
    }
    let gateways = items(&spec["gateways"]).iter().filter_map(Value::as_str).filter(|it| *it != "mesh");
    let gateways = gateways.map(|it| if it.contains('/') { it.into() } else { format!("{}/{it}", meta.namespace) });
    let is_delegate = list(spec, "hosts").is_ok_and(<[Value]>::is_empty);
    let places = gateways.map(|gateway| format!("the gateway {gateway}")).chain((!is_delegate).then(|| "hosts".into()));
    Route {
        uid: meta.uid.clone(),
        rules: Rule::numbered(rules),
        edited: meta.generation > 1,
        settings: meta.settings(),
        parent: if is_delegate { Parent::Root } else { Parent::Attached },
        placement: places.map(|place| (place, "")).collect(),
        ..Route::default()
    }
}

/// Mirrors are left out: nobody waits for their answers.
fn rule(protocol: &str, route: &Value, namespace: &Name) -> Rule {
    let to = |entry: &Value| {
        let destination = &entry["destination"];
        Some(upstream(
            text(&destination["host"])?,
            port(&destination["port"]["number"]),
            text(&destination["subset"]),
            namespace,
        ))
    };
    let weighted = |entry| Ok((to(entry).ok_or("a destination has no host")?, weight(&entry["weight"])?.unwrap_or(0)));
    let weights = list(route, "route").and_then(|entries| entries.iter().map(weighted).collect::<Result<Vec<_>, _>>());
    let rule = match weights.and_then(|weights| Ok((weights, delegate(&route["delegate"], namespace)?))) {
        Ok((weights, None)) if weights.is_empty() => {
            Rule { weightless: route["redirect"].is_null() && route["directResponse"].is_null(), ..Rule::default() }
        }
        Ok((weights, delegate)) => Rule { delegate, ..Rule::weighted(weights) },
        Err(cause) => Rule::unparsable(&cause, items(&route["route"]).iter().filter_map(to)),
    };
    Rule { id: Rule::id_for(protocol, &route["match"]), name: text(&route["name"]), ..rule }
}

fn delegate(reference: &Value, namespace: &Name) -> Result<Option<ObjectId>, String> {
    if reference.is_null() {
        return Ok(None);
    }
    let name = text(&reference["name"]).ok_or("delegate has no name")?;
    Ok(Some(ObjectId::new(
        Kind::VirtualService,
        text(&reference["namespace"]).unwrap_or_else(|| namespace.clone()),
        name,
    )))
}

fn upstream(host: Name, port: Option<Port>, subset: Option<Name>, namespace: &Name) -> Upstream {
    match service(&host, namespace) {
        Some(service) => Upstream::Service { service, port, subset },
        None => Upstream::Elsewhere(host),
    }
}

/// `web`, `web.shop`, `web.shop.svc`, or `web.shop.svc.` and any cluster domain.
fn service(host: &str, namespace: &Name) -> Option<ObjectId> {
    let mut parts = host.trim_end_matches('.').split('.');
    match (parts.next()?, parts.next(), parts.next()) {
        (name, _, _) if name.contains('*') => None,
        (name, None, _) => Some(ObjectId::new(Kind::Service, namespace.clone(), name)),
        (name, Some(namespace), None | Some("svc")) => Some(ObjectId::new(Kind::Service, namespace, name)),
        _ => None,
    }
}

/// The Services that a DestinationRule's host stands for. A host outside the cluster stands for none.
fn covered(host: &str, namespace: &Name) -> ObjectId {
    let (namespace, name) = match host.split('.').collect::<Vec<_>>()[..] {
        ["*"] | ["*", "svc", ..] | ["*", "cluster", "local"] | ["*", "local"] => ("*", "*"),
        ["*", namespace, "svc", ..] => (namespace, "*"),
        _ => return service(host, namespace).unwrap_or_else(|| ObjectId::new(Kind::Service, namespace.clone(), "")),
    };
    ObjectId::new(Kind::Service, namespace, name)
}

pub(super) fn destination_rule(document: &Document<'_>) -> Result<Subsets, String> {
    let Document { metadata: meta, spec, .. } = document;
    let subset = |subset: &Value| {
        let (name, given) = (text(&subset["name"]).ok_or("one of subsets has no name")?, &subset["labels"]);
        let readable = given.is_null() || given.as_object().is_some_and(|all| all.values().all(Value::is_string));
        let unreadable = || format!("the labels of subset {} are not a map of strings", excerpt(&name));
        readable.then(|| (name.clone(), labels(given))).ok_or_else(unreadable)
    };
    let subsets = list(spec, "subsets")?.iter().map(subset).collect::<Result<_, String>>()?;
    Ok(Subsets { service: covered(spec["host"].as_str().ok_or("host is not a string")?, &meta.namespace), subsets })
}
