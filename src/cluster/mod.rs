//! Kubernetes objects to facts and changes, one file for each kind or router, and the guard's own writes.

pub(crate) mod access;
mod alb_actions;
mod alb_conditions;
mod api;
mod argo;
mod binding;
pub mod bridge;
mod budget;
mod cache;
pub(crate) mod catch;
pub mod change;
mod client;
pub(crate) mod config_map;
mod document;
pub mod events;
mod flagger;
mod gateway;
pub(crate) mod history;
pub mod hold;
mod ingress;
mod istio;
pub mod lease;
mod nginx;
mod node;
pub(crate) mod own_pod;
mod page;
mod pod;
pub(crate) mod resources;
mod service;
mod traefik;
mod watch;
mod workload;

pub use self::alb_actions::{Forward, parse_action};
pub use self::api::{Api, Error, Resource, escape, explain};
pub use self::cache::Cache;
pub use self::client::connect;
use self::document::{Document, Meta};
pub use self::watch::Watcher;
#[allow(deprecated)]
pub use crate::compat::hollow;
use crate::evidence::{Kind, Name, NamespaceInfo, Object, ObjectId, Proxy, Settings, Time};

pub const DEFAULT_ALB_PREFIX: &str = "alb.ingress.kubernetes.io";

/// Turns an object's JSON into what the evidence keeps of it.
#[derive(Clone, Debug)]
pub struct Parser {
    /// The load balancer controller's annotation prefix.
    pub alb_prefix: Name,
    /// The routers to guard besides those that always are.
    pub routers: Vec<Proxy>,
}

impl Default for Parser {
    fn default() -> Self {
        Self { alb_prefix: DEFAULT_ALB_PREFIX.into(), routers: Vec::new() }
    }
}

#[derive(Debug)]
pub struct Parsed {
    pub id: ObjectId,
    pub version: u64,
    /// When it last changed, if it says. Only kinds whose history matters are asked.
    pub changed: Option<Time>,
    /// Absent where it is too malformed to say anything, so that what was known of it should stand.
    pub object: Option<Object>,
}

impl Parser {
    /// Whether the guard watches a kind and judges its writes.
    pub(crate) fn reads(&self, kind: Kind) -> bool {
        kind.as_route().and_then(|route| route.opt_in).is_none_or(|proxy| self.routers.contains(&proxy))
    }

    /// Custom resources may have any shape, and are read leniently. This fails only on JSON that no API
    /// server would store.
    pub fn parse(&self, kind: Kind, json: &str) -> serde_json::Result<Parsed> {
        match kind {
            Kind::Namespace => read(kind, json, namespace),
            Kind::Pod => read(kind, json, |it| Some(Object::Pod(pod::parse(it)))),
            Kind::ReplicaSet => read(kind, json, |it| Some(Object::ReplicaSet(workload::replica_set(it)))),
            Kind::Deployment => read(kind, json, |it| Some(Object::Owner(workload::deployment(it)))),
            Kind::Rollout => read(kind, json, |it| Some(Object::Owner(argo::rollout(it)))),
            Kind::Experiment => read(kind, json, |it| Some(Object::Owner(argo::experiment(it)))),
            Kind::Canary => read(kind, json, |it| flagger::canary(it).map(Object::Canary)),
            Kind::Service => read(kind, json, |it| Some(Object::Service(service::parse(it)))),
            Kind::EndpointSlice => bridge::parse(json),
            Kind::Ingress => {
                read(kind, json, |it| Some(Object::Route(ingress::parse(it, &self.alb_prefix, &self.routers))))
            }
            Kind::VirtualService => read(kind, json, |it| Some(Object::Route(istio::virtual_service(it)))),
            Kind::DestinationRule => read(kind, json, |it| istio::destination_rule(it).ok().map(Object::Subsets)),
            Kind::HttpRoute | Kind::GrpcRoute => read(kind, json, |it| Some(Object::Route(gateway::route(it)))),
            Kind::Binding | Kind::AutoModeBinding => read(kind, json, |it| binding::parse(it).map(Object::Binding)),
            Kind::Node => read(kind, json, |it| Some(node::parse(it))),
            Kind::ReferenceGrant => read(kind, json, |it| Some(Object::Grant(gateway::grant(it)))),
            Kind::StatefulSet => read(kind, json, |it| Some(Object::Owner(workload::stateful_set(it)))),
            Kind::Budget => read(kind, json, |it| Some(Object::Budget(budget::parse(it)))),
            Kind::IngressRoute => read(kind, json, |it| Some(Object::Route(traefik::ingress_route(it)))),
            Kind::TraefikService => read(kind, json, |it| Some(Object::Route(traefik::service(it)))),
        }
    }
}

fn read<'a, Spec, Status>(
    kind: Kind,
    json: &'a str,
    convert: impl FnOnce(&Document<'a, Spec, Status>) -> Option<Object>,
) -> serde_json::Result<Parsed>
where
    Spec: serde::Deserialize<'a> + Default,
    Status: serde::Deserialize<'a> + Default,
{
    let document: Document<'a, Spec, Status> = serde_json::from_str(json)?;
    Ok(parsed(kind, &document.metadata, convert(&document)))
}

fn parsed(kind: Kind, meta: &Meta<'_>, mut object: Option<Object>) -> Parsed {
    match &mut object {
        Some(Object::Route(route)) => route.version = meta.version(),
        Some(Object::Service(service)) => {
            service.version = meta.version();
            service.route.iter_mut().for_each(|route| route.version = meta.version());
        }
        _ => {}
    }
    let has_history = matches!(object, Some(Object::Route(_) | Object::Service(_) | Object::Subsets(_)));
    let changed = has_history.then(|| meta.last_change()).flatten();
    Parsed { id: meta.id(kind), version: meta.version(), changed, object }
}

fn namespace(document: &Document<'_>) -> Option<Object> {
    let (meta, annotations) = (&document.metadata, document.metadata.annotations());
    let keys = annotations.iter().chain(meta.labels.iter()).map(|(key, value)| (key.as_str(), value.as_str()));
    Some(Object::Namespace(NamespaceInfo { terminating: meta.is_deleting(), settings: Settings::parse(keys) }))
}

#[cfg(test)]
mod tests;
