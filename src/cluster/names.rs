//! Names that many objects repeat, so that all of them can share one copy.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use crate::evidence::{Name, Object};

/// Twice the nodes that Kubernetes supports. With more names than this, most are of things that have gone.
const CAPACITY: usize = 10_000;

#[derive(Default)]
pub(super) struct Names {
    nodes: HashSet<Arc<Name>>,
    label_keys: HashSet<Name>,
}

impl Names {
    pub fn share(&mut self, object: &mut Object) {
        let labels = match object {
            Object::Pod(pod) => {
                pod.node.iter_mut().for_each(|node| share(&mut self.nodes, node));
                &mut pod.labels
            }
            Object::Owner(owner) => &mut owner.template_labels,
            Object::Service(service) => &mut service.selector,
            _ => return,
        };
        labels.share_keys(|key| share(&mut self.label_keys, key));
    }
}

fn share<T: Clone + Eq + Hash>(known: &mut HashSet<T>, name: &mut T) {
    if known.len() > CAPACITY {
        known.clear();
    }
    match known.get(name) {
        Some(copy) => *name = copy.clone(),
        None => drop(known.insert(name.clone())),
    }
}
