//! What the load balancer controller wants one balancer to be, given the objects that share it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::annotations::{self, Declared, Destination};
use super::conditions;
use super::rules::{AUTO_MODE_CLASS, AUTO_MODE_GROUP, GATEWAY, group};
use crate::cluster::Mirror;
use crate::elb::{Action, GroupSpec, Rule, Rules};
use crate::{Json, Kind, With, kind, manifest};

pub const ALB: &str = "alb.ingress.kubernetes.io";
const NLB: &str = "service.beta.kubernetes.io";

#[derive(Clone, PartialEq)]
pub struct Member {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Default)]
pub struct Stack {
    pub network: bool,
    pub members: Vec<Member>,
    pub listeners: BTreeMap<u16, Rules>,
    /// Each group and its binding, by ARN.
    pub groups: BTreeMap<String, (GroupSpec, Value)>,
    /// What its Ingresses carry while they are members.
    pub finalizer: String,
    pub broken: bool,
}

/// The methods that add a member return `None` if the controller rejects it.
impl Stack {
    pub fn same_as(&self, other: &Self) -> bool {
        self.members == other.members && self.listeners == other.listeners
    }

    fn join(&mut self, kind: Kind, object: &Value) {
        self.members.push(Member { kind, namespace: object.namespace().into(), name: object.name().into() });
    }

    fn listener(&mut self, port: u16) -> &mut Rules {
        self.listeners.entry(port).or_insert_with(|| Rules::only(Action::Fixed(404)))
    }

    pub fn add_ingress(&mut self, ingress: &Value, mirror: &Mirror) -> Option<()> {
        self.join(kind::INGRESS, ingress);
        let domain = ingress_domain(ingress);
        self.finalizer = ingress_group(ingress)
            .map_or_else(|| format!("{domain}/resources"), |group| format!("group.{domain}/{group}"));
        let regex_paths = annotation(ingress, &format!("{ALB}/use-regex-path-match")) == Some("true");
        let mut rules = Vec::new();
        for rule in ingress["spec"]["rules"].items() {
            let mut paths: Vec<&Value> = rule["http"]["paths"].items().iter().collect();
            paths.sort_by_key(|path| match path["pathType"].text() {
                "Exact" => (0, Reverse(0)),
                "Prefix" => (1, Reverse(path["path"].text().len())),
                _ => (2, Reverse(0)),
            });
            for path in paths {
                let backend = &path["backend"]["service"];
                let more = annotation(ingress, &format!("{ALB}/conditions.{}", backend["name"].text()));
                let conditions = conditions::of_ingress(rule["host"].text(), path, more, regex_paths)?;
                rules.push(Rule { conditions, action: self.backend(ingress, backend, mirror)? });
            }
        }
        for port in listen_ports(ingress)? {
            self.listener(port).rules.extend(rules.iter().cloned());
            if let Some(backend) = ingress["spec"].get("defaultBackend") {
                self.listener(port).default = self.backend(ingress, &backend["service"], mirror)?;
            }
        }
        Some(())
    }

    fn backend(&mut self, ingress: &Value, backend: &Value, mirror: &Mirror) -> Option<Action> {
        let name = backend["name"].text();
        let port = backend["port"]["name"].as_str().map_or_else(|| backend["port"]["number"].spelled(), Into::into);
        if port != "use-annotation" {
            return self.forward(ingress, vec![(Destination::Service(name.into(), port), 1)], None, mirror);
        }
        match annotation(ingress, &format!("{ALB}/actions.{name}"))
            .map_or(Some(Declared::Fixed(503)), annotations::parse)?
        {
            Declared::Fixed(status) => Some(Action::Fixed(status)),
            Declared::Forward { destinations, stickiness, .. } => {
                self.forward(ingress, destinations, stickiness, mirror)
            }
        }
    }

    pub fn add_service(&mut self, service: &Value, mirror: &Mirror) -> Option<()> {
        self.network = true;
        self.join(kind::SERVICE, service);
        for port in service["spec"]["ports"].items() {
            let number = port["port"].spelled();
            let mut all = vec![(Destination::Service(service.name().into(), number.clone()), 1)];
            if let Some(action) = annotation(service, &format!("{NLB}/actions.{}-{number}", port["protocol"].text())) {
                let Declared::Forward { destinations, base_weight, .. } = annotations::parse(action)? else {
                    return None;
                };
                all[0].1 = base_weight?;
                all.extend(destinations);
            }
            let action = self.forward(service, all, None, mirror)?;
            self.listeners.insert(number.parse().ok()?, Rules::only(action));
        }
        Some(())
    }

    /// An HTTPRoute or GRPCRoute gets a rule for each of its hostnames and matches, the most specific first.
    pub fn add_route(&mut self, kind: Kind, route: &Value, mirror: &Mirror) -> Option<()> {
        self.join(kind, route);
        let mut hosts: Vec<_> = route["spec"]["hostnames"].items().iter().map(Value::as_str).collect();
        if hosts.is_empty() {
            hosts.push(None);
        }
        let (everything, mut rules) = ([json!({})], Vec::new());
        for rule in route["spec"]["rules"].items() {
            let backend = |it: &Value| {
                let weight = u32::try_from(it["weight"].as_u64().unwrap_or(1)).ok()?;
                Some((Destination::Service(it["name"].text().into(), it["port"].spelled()), weight))
            };
            let backends: Vec<_> = rule["backendRefs"].items().iter().map(backend).collect::<Option<_>>()?;
            let idle = backends.iter().all(|(_, weight)| *weight == 0);
            let action = if idle { Action::Fixed(503) } else { self.forward(route, backends, None, mirror)? };
            let matches = if rule["matches"].items().is_empty() { &everything } else { rule["matches"].items() };
            for (host, matched) in hosts.iter().flat_map(|host| matches.iter().map(move |it| (host, it))) {
                let conditions = conditions::of_match(*host, matched);
                let path = &matched["path"];
                let rank = (path["type"] == "Exact", path["value"].text().len(), conditions.len());
                rules.push((Reverse(rank), Rule { conditions, action: action.clone() }));
            }
        }
        rules.sort_by_key(|(rank, _)| *rank);
        self.listener(80).rules.extend(rules.into_iter().map(|(_, rule)| rule));
        Some(())
    }

    fn forward(
        &mut self,
        route: &Value,
        to: Vec<(Destination, u32)>,
        stickiness: Option<u32>,
        mirror: &Mirror,
    ) -> Option<Action> {
        let lone = to.len() == 1;
        let mut groups = Vec::new();
        for (destination, weight) in to {
            let arn = match destination {
                Destination::Arn(arn) => arn,
                Destination::Service(name, port) => match mirror.get(kind::SERVICE, route.namespace(), &name) {
                    Some(service) => self.add_group(route, &service, &port)?,
                    None => return lone.then_some(Action::Fixed(503)),
                },
            };
            groups.push((arn, if lone { 1 } else { weight }));
        }
        Some(Action::Forward { groups, stickiness })
    }

    /// Adds a group for the newest member.
    fn add_group(&mut self, route: &Value, service: &Value, port: &str) -> Option<String> {
        service["spec"]["ports"].items().iter().find(|it| it["port"].spelled() == port || it["name"] == port)?;
        let (namespace, name) = (route.namespace(), route.name());
        let (prefix, stack, target_type) = match self.members.last()?.kind {
            kind::SERVICE => ("service.k8s.aws", name, format!("{NLB}/aws-load-balancer-nlb-target-type")),
            kind::INGRESS => (ingress_domain(route), name, format!("{ALB}/target-type")),
            _ => ("gateway.k8s.aws.alb", GATEWAY, String::new()),
        };
        let resource = if self.network { service.name().to_owned() } else { format!("{name}-{}", service.name()) };
        let target_type = annotation(route, &target_type).unwrap_or("ip");
        let spec = GroupSpec {
            instance_targets: target_type == "instance",
            ipv6: service["spec"]["ipFamilies"][0] == "IPv6",
            tags: vec![(format!("{prefix}/resource"), format!("{namespace}/{resource}:{port}"))],
            ..group(namespace, name, service.name(), port)
        };
        let labels = match ingress_group(route) {
            Some(group) => json!({format!("{prefix}/stack"): group}),
            None => json!({format!("{prefix}/stack-namespace"): namespace, format!("{prefix}/stack-name"): stack}),
        };
        let arn = spec.arn();
        let binding = manifest::binding(&spec.name, service.name(), &arn).with(json!({
            "apiVersion": if is_auto_mode(route) { kind::AUTO_MODE_BINDING } else { kind::BINDING }.api_version,
            "metadata": {"namespace": namespace, "labels": labels},
            "spec": {
                "targetType": target_type,
                "ipAddressType": if spec.ipv6 { "ipv6" } else { "ipv4" },
                "serviceRef": {"port": port.parse::<u16>().map_or_else(|_| json!(port), |number| json!(number))},
            },
        }));
        self.groups.insert(arn.clone(), (spec, binding));
        Some(arn)
    }
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub fn ingress_class(ingress: &Value) -> &str {
    annotation(ingress, "kubernetes.io/ingress.class").unwrap_or(ingress["spec"]["ingressClassName"].text())
}

/// A group that the class sets wins over the annotation.
pub fn ingress_group(ingress: &Value) -> Option<&str> {
    if is_auto_mode(ingress) { Some(AUTO_MODE_GROUP) } else { annotation(ingress, &format!("{ALB}/group.name")) }
}

fn is_auto_mode(ingress: &Value) -> bool {
    ingress_class(ingress) == AUTO_MODE_CLASS
}

fn ingress_domain(ingress: &Value) -> &'static str {
    if is_auto_mode(ingress) { "ingress.eks.amazonaws.com" } else { "ingress.k8s.aws" }
}

fn listen_ports(ingress: &Value) -> Option<Vec<u16>> {
    let Some(listed) = annotation(ingress, &format!("{ALB}/listen-ports")) else {
        return Some(vec![if annotation(ingress, &format!("{ALB}/certificate-arn")).is_some() { 443 } else { 80 }]);
    };
    let entries: Vec<BTreeMap<String, u16>> = serde_json::from_str(listed).ok()?;
    (!entries.is_empty()).then(|| entries.into_iter().flat_map(BTreeMap::into_values).collect())
}
