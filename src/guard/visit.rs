//! Visits the whole cluster without holding up a review.
//!
//! The evidence's lock is fair. A watch that waits to write behind a long read makes every review wait behind itself,
//! so `/status` and `/metrics` take the lock for a few objects at a time.

use super::Guard;
use crate::evidence::{Backend, Evidence, Name, Namespace};

const AT_A_TIME: usize = 16;

impl Guard {
    /// A backend that comes or goes meanwhile may be missed.
    pub(super) fn visit_backends(&self, mut visit: impl FnMut(&Evidence, &Backend)) {
        let ids: Vec<_> = self.cache.evidence().backends().map(|backend| backend.id.clone()).collect();
        self.visit(&ids, |evidence, id| evidence.backend(id).into_iter().for_each(|backend| visit(evidence, backend)));
    }

    /// A namespace that comes or goes meanwhile may be missed.
    pub(super) fn visit_namespaces(&self, mut visit: impl FnMut(&Evidence, &Name, &Namespace)) {
        let names: Vec<_> = self.cache.evidence().namespaces().map(|(name, _)| name.clone()).collect();
        self.visit(&names, |evidence, name| {
            evidence.namespace(name).into_iter().for_each(|it| visit(evidence, name, it))
        });
    }

    pub(super) fn visit<T>(&self, items: &[T], mut visit: impl FnMut(&Evidence, &T)) {
        for some in items.chunks(AT_A_TIME) {
            let evidence = self.cache.evidence();
            some.iter().for_each(|item| visit(&evidence, item));
        }
    }
}
