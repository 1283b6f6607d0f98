//! Names that many objects repeat, so that all of them can share one copy.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use crate::evidence::{Name, Object};

/// Keys seldom go, and nothing tells when one has. Past this many, they are gathered afresh.
const MAX_LABEL_KEYS: usize = 1000;

#[derive(Default)]
pub(super) struct Names {
    nodes: HashSet<Arc<Name>>,
    label_keys: HashSet<Name>,
}

impl Names {
    pub fn share(&mut self, object: &mut Object) {
        let labels = match object {
            Object::Pod(pod) => {
                pod.node.iter_mut().for_each(|node| self.share_node(node));
                &mut pod.labels
            }
            Object::Owner(owner) => &mut owner.template_labels,
            Object::Service(service) => &mut service.selector,
            _ => return,
        };
        if self.label_keys.len() > MAX_LABEL_KEYS {
            self.label_keys.clear();
        }
        labels.share_keys(|key| share(&mut self.label_keys, key));
    }

    fn share_node(&mut self, node: &mut Arc<Name>) {
        // Before the table would grow, the nodes that no pod is on any more make room.
        if self.nodes.len() == self.nodes.capacity() && !self.nodes.contains(node) {
            self.nodes.retain(|known| Arc::strong_count(known) > 1);
        }
        share(&mut self.nodes, node);
    }
}

fn share<T: Clone + Eq + Hash>(known: &mut HashSet<T>, name: &mut T) {
    match known.get(name) {
        Some(copy) => *name = copy.clone(),
        None => drop(known.insert(name.clone())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::Pod;

    #[test]
    fn a_node_is_remembered_only_while_a_pod_is_on_it() {
        let mut names = Names::default();
        let mut node_of_pod_on = |node: &str| {
            let mut object = Object::Pod(Pod { node: Some(Arc::new(node.into())), ..Pod::default() });
            names.share(&mut object);
            let Object::Pod(pod) = object else { unreachable!() };
            pod.node.unwrap()
        };
        let lasting = node_of_pod_on("lasting");
        (0..1000).for_each(|number| drop(node_of_pod_on(&format!("spot-{number}"))));
        assert!(Arc::ptr_eq(&lasting, &node_of_pod_on("lasting")));
        assert!(names.nodes.len() < 10);
    }
}
