//! Services, and the NLB listeners that those of type LoadBalancer declare.

use std::time::Duration;

use serde_json::Value;

use super::document::{items, labels, port, text};
use super::{Document, Meta, alb_actions};
use crate::evidence::{Kind, Labels, Name, Port, Route, Rule, Service, ServicePort, Stack};

const PREFIX: &str = "service.beta.kubernetes.io";
pub(super) const MANAGED_BY: &str = "argo-rollouts.argoproj.io/managed-by-rollouts";

pub(super) fn parse(document: &Document<'_>) -> Service {
    let Document { metadata: meta, spec, .. } = document;
    let mut ports: Vec<_> = items(&spec["ports"]).iter().filter_map(service_port).collect();
    ports.shrink_to_fit();
    let families = items(&spec["ipFamilies"]);
    let annotations = meta.annotations();
    let has_nlb = spec["type"] == "LoadBalancer"
        || annotations
            .get(&format!("{PREFIX}/aws-load-balancer-type"))
            .is_some_and(|it| it == "external" || it == "nlb-ip");
    let untouched = meta.created().zip(meta.last_change()).is_some_and(|(a, b)| b <= a + Duration::from_secs(1));
    Service {
        uid: meta.uid.clone(),
        selector: if spec["type"] == "ExternalName" { Labels::default() } else { labels(&spec["selector"]) },
        ipv4: families.is_empty() || families.iter().any(|family| family == "IPv4"),
        ipv6: families.iter().any(|family| family == "IPv6"),
        deleting: meta.is_deleting(),
        edited: !untouched,
        settings: meta.settings(),
        route: has_nlb.then(|| Box::new(listeners(meta, spec, &ports, &annotations))),
        node_ports: items(&spec["ports"])
            .iter()
            .filter_map(|it| number(&it["port"]).zip(number(&it["nodePort"])))
            .collect(),
        node_local: spec["externalTrafficPolicy"] == "Local",
        managed_by: annotations.get(MANAGED_BY).cloned(),
        version: meta.version(),
        ports,
    }
}

fn number(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok()
}

fn service_port(spec: &Value) -> Option<ServicePort> {
    let number = number(&spec["port"])?;
    Some(ServicePort {
        name: text(&spec["name"]).unwrap_or_default(),
        number,
        protocol: text(&spec["protocol"]).unwrap_or("TCP".into()),
        app_protocol: text(&spec["appProtocol"]),
        target: port(&spec["targetPort"]).unwrap_or(Port::Number(number)),
    })
}

fn listeners(meta: &Meta<'_>, spec: &Value, ports: &[ServicePort], annotations: &Labels) -> Route {
    let rule = |port: &ServicePort| {
        let own = alb_actions::service(&meta.namespace, meta.name.clone(), Some(Port::Number(port.number)));
        // The listener's protocol is TLS where it has a certificate, and may join TCP and UDP.
        let keys =
            [port.protocol.as_str(), "TLS", "TCP_UDP"].map(|it| format!("{PREFIX}/actions.{it}-{}", port.number));
        let rule = match keys.iter().find_map(|key| Some((key, annotations.get(key)?))) {
            Some((key, json)) => alb_actions::rule(key, json, &meta.namespace, Some(own)),
            None => Rule::weighted(vec![(own, 1)]),
        };
        Rule { id: format!("{}-{}", port.protocol, port.number).into(), listeners: vec![port.number], ..rule }
    };
    let setting = |name: &str| annotations.get(&format!("{PREFIX}/aws-load-balancer-{name}")).cloned();
    let internal = setting("internal").map(|it| Name::from(if it == "true" { "internal" } else { "internet-facing" }));
    let scheme = setting("scheme").or(internal).unwrap_or_else(|| "internal".into());
    let target_type = setting("nlb-target-type").unwrap_or_else(|| "instance".into());
    Route {
        uid: meta.uid.clone(),
        rules: ports.iter().map(rule).collect(),
        stacks: vec![Stack::Object(meta.id(Kind::Service))],
        // The controller's own class can be renamed. Its bindings then still name this Service as their stack.
        for_elb: spec["loadBalancerClass"].as_str().is_none_or(|class| class.contains("aws")),
        settings: meta.settings(),
        placement: [("aws-load-balancer-scheme", scheme), ("aws-load-balancer-nlb-target-type", target_type)]
            .into_iter()
            .collect(),
        ..Route::default()
    }
}
