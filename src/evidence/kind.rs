//! The kinds of object that the guard watches, and which of them are routes.
//!
//! A new router is one entry here and one file in `cluster`. The compiler then names the matches that must answer for it.
//! One that `--routers` turns on also has an entry in [`Proxy`].

use std::fmt;

use super::Proxy;

/// How the routes of one kind behave.
#[derive(Clone, Copy)]
pub(crate) struct RouteKind {
    /// kubectl's shortest name for it.
    pub short_name: &'static str,
    /// Its router offers no view of what the data plane does.
    pub timer_only: bool,
    /// A backend that is no Service may still exist, as Istio's ServiceEntries do.
    pub has_external_hosts: bool,
    /// Flagger creates a route of this kind under the name of the apex Service.
    pub made_by_flagger: bool,
    /// It is watched only if `--routers` names this.
    pub opt_in: Option<Proxy>,
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $variant:ident $name:literal $(=> $route:expr)?,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($(#[$doc])* $variant,)*
        }

        impl Kind {
            /// In the order of the variants.
            pub(crate) const WATCHED: &[Self] = &[$(Self::$variant),*];

            /// As Kubernetes spells it.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(crate) fn as_route(self) -> Option<RouteKind> {
                match self {
                    $($(Self::$variant => Some($route),)?)*
                    _ => None,
                }
            }
        }
    };
}

kinds! {
    Namespace "Namespace",
    Pod "Pod",
    ReplicaSet "ReplicaSet",
    Deployment "Deployment",
    Rollout "Rollout",
    Experiment "Experiment",
    Canary "Canary",
    Service "Service",
    /// Only the guard's own bridges.
    EndpointSlice "EndpointSlice",
    Ingress "Ingress" => RouteKind {
        short_name: "ing",
        timer_only: false,
        has_external_hosts: false,
        made_by_flagger: false,
        opt_in: None,
    },
    VirtualService "VirtualService" => RouteKind {
        short_name: "vs",
        timer_only: true,
        has_external_hosts: true,
        made_by_flagger: true,
        opt_in: None,
    },
    DestinationRule "DestinationRule",
    HttpRoute "HTTPRoute" => RouteKind {
        short_name: "httproute",
        timer_only: true,
        has_external_hosts: false,
        made_by_flagger: true,
        opt_in: None,
    },
    GrpcRoute "GRPCRoute" => RouteKind {
        short_name: "grpcroute",
        timer_only: true,
        has_external_hosts: false,
        made_by_flagger: false,
        opt_in: None,
    },
    Binding "TargetGroupBinding",
    /// A TargetGroupBinding in EKS Auto Mode's API group.
    AutoModeBinding "TargetGroupBinding",
    Node "Node",
    ReferenceGrant "ReferenceGrant",
    StatefulSet "StatefulSet",
    Budget "PodDisruptionBudget",
    IngressRoute "IngressRoute" => RouteKind {
        short_name: "ingressroute",
        timer_only: true,
        has_external_hosts: false,
        made_by_flagger: false,
        opt_in: Some(Proxy::Traefik),
    },
    /// Flagger makes these too, but leaves the canary out of one at rest, so its writes cannot be told from an overwrite.
    TraefikService "TraefikService" => RouteKind {
        short_name: "traefikservice",
        timer_only: true,
        has_external_hosts: false,
        made_by_flagger: false,
        opt_in: Some(Proxy::Traefik),
    },
}

impl Kind {
    pub(crate) fn watched() -> impl Iterator<Item = Self> {
        Self::WATCHED.iter().copied()
    }

    /// The guard can do without it. It must be able to list every other kind, wherever that is served.
    pub(crate) fn is_optional(self) -> bool {
        matches!(self, Self::Node | Self::ReferenceGrant) || self.is_for_catching()
    }

    pub(crate) fn required() -> impl Iterator<Item = Self> {
        Self::watched().filter(|kind| !kind.is_optional())
    }

    /// The chart grants the right to list it only together with catching.
    pub(crate) fn is_for_catching(self) -> bool {
        matches!(self, Self::StatefulSet | Self::Budget)
    }

    /// Whether it has replicas that the guard judges, and a Scale.
    pub(crate) fn is_scalable(self) -> bool {
        matches!(self, Self::ReplicaSet | Self::Deployment | Self::Rollout | Self::StatefulSet)
    }

    /// As one would type it to kubectl.
    pub fn short(self) -> String {
        match self {
            Self::ReplicaSet => "rs".into(),
            Self::Deployment => "deploy".into(),
            Self::StatefulSet => "sts".into(),
            Self::Service => "svc".into(),
            Self::AutoModeBinding => "targetgroupbinding.eks.amazonaws.com".into(),
            _ => self.as_str().to_ascii_lowercase(),
        }
    }

    pub(crate) fn is_route(self) -> bool {
        self.as_route().is_some()
    }

    /// Routers that offer no view of what their data plane does.
    pub fn is_timer_only(self) -> bool {
        self.as_route().is_some_and(|route| route.timer_only)
    }

    pub(crate) fn has_external_hosts(self) -> bool {
        self.as_route().is_some_and(|route| route.has_external_hosts)
    }

    pub(crate) fn is_made_by_flagger(self) -> bool {
        self.as_route().is_some_and(|route| route.made_by_flagger)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
