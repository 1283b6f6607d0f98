//! The routers inside the cluster that are guarded only if `--routers` names them. All are timer-only.

macro_rules! proxies {
    ($($(#[$doc:meta])* $variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Proxy {
            $($(#[$doc])* $variant,)*
        }

        impl Proxy {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            /// As `--routers` spells it.
            pub(crate) fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

proxies! {
    /// Whatever serves an Ingress that no other router does.
    Ingress "ingress",
    Nginx "nginx",
    Traefik "traefik",
}

/// What a router does with a rule's requests while one of its backends has no pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenEmpty {
    #[default]
    FailsItsShare,
    /// ingress-nginx fails them all while the main Service is empty, even with the canary at 100%.
    FailsTheRule,
    /// ingress-nginx sends an empty canary's share to the main Service, unless its ConfigMap sets `service-upstream`.
    FallsBack,
    /// Traefik drops the route, even if the backend's weight is 0, unless its provider has `allowEmptyServices`.
    DropsTheRoute,
}
