//! Services, and the NLB listeners that those of type LoadBalancer declare.

use std::time::Duration;

use serde_json::Value;

use super::document::{items, labels, port, text};
use super::{Document, Meta, actions};
use crate::evidence::{Kind, Labels, Port, Route, Rule, Service, ServicePort, Stack};

const PREFIX: &str = "service.beta.kubernetes.io";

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
        route: has_nlb.then(|| Box::new(listeners(meta, &ports, &annotations))),
        ports,
    }
}

fn service_port(spec: &Value) -> Option<ServicePort> {
    let number = spec["port"].as_u64()?.try_into().ok()?;
    Some(ServicePort {
        name: text(&spec["name"]).unwrap_or_default(),
        number,
        protocol: text(&spec["protocol"]).unwrap_or("TCP".into()),
        app_protocol: text(&spec["appProtocol"]),
        target: port(&spec["targetPort"]).unwrap_or(Port::Number(number)),
    })
}

fn listeners(meta: &Meta<'_>, ports: &[ServicePort], annotations: &Labels) -> Route {
    let rule = |port: &ServicePort| {
        let own = actions::service(&meta.namespace, meta.name.clone(), Some(Port::Number(port.number)));
        // The listener's protocol is TLS where it has a certificate, and may join TCP and UDP.
        let keys =
            [port.protocol.as_str(), "TLS", "TCP_UDP"].map(|it| format!("{PREFIX}/actions.{it}-{}", port.number));
        let rule = match keys.iter().find_map(|key| Some((key, annotations.get(key)?))) {
            Some((key, json)) => actions::rule(key, json, &meta.namespace, Some(own)),
            None => Rule { destinations: Rule::split(vec![(own, 1)]), ..Rule::default() },
        };
        Rule { id: format!("{}-{}", port.protocol, port.number).into(), ..rule }
    };
    Route {
        uid: meta.uid.clone(),
        rules: ports.iter().map(rule).collect(),
        stacks: vec![Stack::Object(meta.id(Kind::Service))],
        for_elb: true,
        edited: false,
        settings: meta.settings(),
    }
}
