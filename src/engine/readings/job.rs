//! The ELBv2 calls that make up one reading. A reading is whole or it is an error.
//!
//! ```text
//! locate   DescribeTargetGroups
//! walk     DescribeListeners, page by page ──▶ DescribeRules, for each listener and page by page
//! health   DescribeTargetHealth
//! ```

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::locations::Task;
use super::schedule::Job;
use crate::evidence::{LiveRule, Name, Role, TargetDescription, Time};

/// More calls than this in one walk mean that the markers go round in a circle.
const MAX_CALLS: u32 = 1000;
/// How often a call that is throttled is made: a job's first, and one that earlier answers would be lost with.
const TRIES_AT_FIRST: u32 = 3;
const TRIES_MIDWAY: u32 = 8;

#[derive(Clone, Debug)]
pub struct ElbCall {
    /// The target group on whose behalf it is made. Its ARN has the region.
    pub group: Name,
    pub role: Option<Role>,
    pub operation: Operation,
}

impl ElbCall {
    /// The driver fails a call that takes longer.
    pub const TIMEOUT: Duration = Duration::from_secs(5);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Groups are asked for one at a time, because one bad ARN fails a whole batch.
    DescribeTargetGroups,
    DescribeTargetHealth,
    DescribeListeners {
        balancer: Name,
        marker: Option<String>,
    },
    DescribeRules {
        listener: Listener,
        marker: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub arn: Name,
    pub port: Option<u16>,
}

impl Operation {
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::DescribeTargetGroups => "DescribeTargetGroups",
            Self::DescribeTargetHealth => "DescribeTargetHealth",
            Self::DescribeListeners { .. } => "DescribeListeners",
            Self::DescribeRules { .. } => "DescribeRules",
        }
    }
}

#[derive(Clone, Debug)]
pub enum ElbReply {
    /// The group's load balancer, if it has one.
    Balancer(Option<Name>),
    Targets(Vec<TargetDescription>),
    /// There is no such target group, which is a reading of both its rules and its targets.
    GroupNotFound,
    /// A page of listeners or of rules. `rules` has each rule or default action once for each group that it names.
    Page {
        listeners: Vec<Listener>,
        rules: Vec<(Name, LiveRule)>,
        marker: Option<String>,
    },
}

/// Each has a cause that says what to do.
#[derive(Clone, Debug)]
pub enum ElbError {
    Throttled(Name),
    NotFound(Name),
    Failed(Name),
}

impl ElbError {
    pub(super) fn cause(&self) -> &Name {
        let (Self::Throttled(cause) | Self::NotFound(cause) | Self::Failed(cause)) = self;
        cause
    }
}

pub(super) enum Found {
    NoGroup,
    Balancer(Option<Name>),
    Rules { balancer: Name, by_group: BTreeMap<Name, Vec<LiveRule>>, calls: u32 },
    Targets(Vec<TargetDescription>),
}

/// A job that the schedule has started.
pub(super) struct Running {
    pub job: Job,
    /// The call that is to be made, or has been.
    operation: Operation,
    sent: bool,
    throttled: u32,
    answered: u32,
    /// A walk's listeners whose rules have yet to be read, and what it has found.
    listeners: VecDeque<Listener>,
    by_group: BTreeMap<Name, Vec<LiveRule>>,
}

impl Running {
    pub(super) fn new(job: Job) -> Self {
        let operation = match &job.task {
            Task::Locate => Operation::DescribeTargetGroups,
            Task::Health => Operation::DescribeTargetHealth,
            Task::Walk(balancer) => Operation::DescribeListeners { balancer: balancer.clone(), marker: None },
        };
        let (listeners, by_group) = Default::default();
        Self { job, operation, sent: false, throttled: 0, answered: 0, listeners, by_group }
    }

    pub(super) fn awaits_token(&self) -> bool {
        !self.sent
    }

    pub(super) fn send(&mut self, now: Time) -> ElbCall {
        self.sent = true;
        if self.answered == 0 {
            self.job.started = now;
        }
        ElbCall { group: self.job.group.clone(), role: self.job.source.role.clone(), operation: self.operation.clone() }
    }

    /// Absent if the job has another call to make.
    pub(super) fn step(&mut self, result: Result<ElbReply, ElbError>) -> Option<Result<Found, ElbError>> {
        self.sent = false;
        let tries = if self.answered == 0 { TRIES_AT_FIRST } else { TRIES_MIDWAY };
        let reply = match result {
            Err(ElbError::Throttled(_)) if self.throttled + 1 < tries => {
                self.throttled += 1;
                return None;
            }
            Err(error) => return Some(Err(error)),
            Ok(reply) => reply,
        };
        (self.throttled, self.answered) = (0, self.answered + 1);
        match (&self.job.task, reply) {
            (_, ElbReply::GroupNotFound) => Some(Ok(Found::NoGroup)),
            (Task::Locate, ElbReply::Balancer(balancer)) => Some(Ok(Found::Balancer(balancer))),
            (Task::Health, ElbReply::Targets(targets)) => Some(Ok(Found::Targets(targets))),
            (Task::Walk(balancer), ElbReply::Page { listeners, rules, marker }) if self.answered < MAX_CALLS => {
                self.listeners.extend(listeners);
                rules.into_iter().for_each(|(group, rule)| self.by_group.entry(group).or_default().push(rule));
                let balancer = balancer.clone();
                (!self.turn_page(marker)).then(|| Ok(self.found_rules(balancer)))
            }
            _ => Some(Err(ElbError::Failed(format!("{} gave an incomplete answer", self.operation.as_str()).into()))),
        }
    }

    /// Returns whether there is more to read.
    fn turn_page(&mut self, next: Option<String>) -> bool {
        match &mut self.operation {
            Operation::DescribeListeners { marker, .. } | Operation::DescribeRules { marker, .. } if next.is_some() => {
                *marker = next;
            }
            operation => match self.listeners.pop_front() {
                Some(listener) => *operation = Operation::DescribeRules { listener, marker: None },
                None => return false,
            },
        }
        true
    }

    /// A listener's default rule repeats its default actions, as of a moment later. If they differ, both count.
    fn found_rules(&mut self, balancer: Name) -> Found {
        let mut by_group = std::mem::take(&mut self.by_group);
        for rules in by_group.values_mut() {
            rules.sort_by(|a, b| a.id.cmp(&b.id));
            rules.dedup();
        }
        Found::Rules { balancer, by_group, calls: self.answered }
    }
}
