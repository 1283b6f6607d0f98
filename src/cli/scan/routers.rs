//! The routers that a scan finds and that `--routers` leaves out.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use crate::cluster::{Parsed, Parser};
use crate::evidence::{Kind, Object, ObjectId, Proxy};
use crate::guard::status::Reference;

#[derive(Default)]
pub(super) struct Unguarded {
    routes: BTreeMap<Proxy, BTreeSet<ObjectId>>,
    /// One of those routes for each Service that they name.
    by_service: BTreeMap<ObjectId, (Proxy, ObjectId)>,
}

#[derive(Serialize)]
pub(super) struct UnguardedRouter {
    /// As `--routers` spells it.
    pub router: &'static str,
    pub routes: Vec<Reference>,
}

impl Unguarded {
    /// `namespace` is the one that is scanned, if not all are.
    pub(super) fn note(&mut self, kind: Kind, item: &Value, parser: &Parser, namespace: Option<&str>) {
        let for_all = Parser { routers: Proxy::ALL.to_vec(), ..parser.clone() };
        let parsed = kind.is_route().then(|| for_all.parse(kind, &item.to_string()));
        let Some(Ok(Parsed { id, object: Some(Object::Route(route)), .. })) = parsed else { return };
        let Some(proxy) = route.proxy.filter(|proxy| !parser.routers.contains(proxy)) else { return };
        // Only a canary needs more than `ingress` gives.
        if proxy == Proxy::Nginx && !route.is_a_canary() && parser.routers.contains(&Proxy::Ingress) {
            return;
        }
        let services = || route.rules.iter().flat_map(|rule| &rule.destinations).filter_map(|it| it.to.service());
        if namespace.is_none_or(|name| services().chain([&id]).any(|it| it.namespace == name)) {
            self.by_service.extend(services().map(|service| (service.clone(), (proxy, id.clone()))));
            self.routes.entry(proxy).or_default().insert(id);
        }
    }

    /// Why a workload behind this Service would not be guarded, if such a route names it.
    pub(super) fn why(&self, service: &ObjectId) -> Option<String> {
        let (proxy, route) = self.by_service.get(service)?;
        Some(format!("{route} routes to it, and --routers does not list {}", proxy.as_str()))
    }

    pub(super) fn list(&self) -> Vec<UnguardedRouter> {
        let router = |(proxy, routes): (&Proxy, &BTreeSet<ObjectId>)| UnguardedRouter {
            router: proxy.as_str(),
            routes: routes.iter().map(Reference::from).collect(),
        };
        self.routes.iter().map(router).collect()
    }
}
