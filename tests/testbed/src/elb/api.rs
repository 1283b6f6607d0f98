//! The query protocol: form-encoded requests in, XML out, with paging, throttling and faults.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};

use super::model::{Balancer, Group};
use super::xml::{self, list, tag};
use super::{Account, Elb, TargetId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Throttle,
    /// No answer until the fault is lifted.
    Hang,
    AccessDenied,
    /// A 200 whose XML breaks off halfway.
    Garbage,
}

/// One request to the API.
#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    /// The access key that signed it, or "".
    pub caller: String,
    pub action: String,
    pub params: BTreeMap<String, String>,
    pub fault: Option<Fault>,
}

/// What stands between a caller and the account's state.
pub(super) struct Front {
    calls: Vec<Call>,
    /// A fault, and the text that a call's action or one of its parameters must contain to suffer it.
    faults: Vec<(Fault, String)>,
    page_size: usize,
    /// Milliseconds, and the dice that pick among them.
    latency: Option<(RangeInclusive<u64>, fastrand::Rng)>,
    burst: f64,
    rate: f64,
    tokens: f64,
    refilled: Instant,
}

impl Default for Front {
    fn default() -> Self {
        let (calls, faults, latency) = Default::default();
        Self { calls, faults, latency, page_size: 400, burst: 40.0, rate: 10.0, tokens: 40.0, refilled: Instant::now() }
    }
}

impl Front {
    fn fault_for(&self, params: &Params) -> Option<Fault> {
        self.faults
            .iter()
            .find(|(_, text)| params.0.values().any(|value| value.contains(text)))
            .map(|(fault, _)| *fault)
    }

    fn next_latency(&mut self) -> Option<Duration> {
        self.latency.as_mut().map(|(range, dice)| Duration::from_millis(dice.u64(range.clone())))
    }

    fn admit(&mut self, caller: &str, params: &Params) -> Option<Fault> {
        let now = Instant::now();
        self.tokens = self.burst.min(self.tokens + self.rate * (now - self.refilled).as_secs_f64());
        self.refilled = now;
        let fault = if self.tokens < 1.0 {
            Some(Fault::Throttle)
        } else {
            self.tokens -= 1.0;
            self.fault_for(params)
        };
        self.calls.push(Call {
            at: now,
            caller: caller.into(),
            action: params.action().into(),
            params: params.0.clone(),
            fault,
        });
        fault
    }
}

impl Elb {
    /// Makes every call over the wire fail, until [`Elb::heal`].
    pub fn fail(&self, fault: Fault) {
        self.fail_only("", fault);
    }

    /// Makes the calls fail whose action, or a parameter such as an ARN, contains `text`.
    pub fn fail_only(&self, text: &str, fault: Fault) {
        self.account.lock().front.faults.insert(0, (fault, text.into()));
    }

    pub fn heal(&self) {
        self.account.lock().front.faults.clear();
    }

    /// Caps every page, whatever size the caller asks for.
    pub fn set_page_size(&self, size: usize) {
        self.account.lock().front.page_size = size;
    }

    /// Replaces the account's quota, which starts as AWS's: a burst of 40, and 10 calls a second.
    pub fn set_quota(&self, burst: f64, per_second: f64) {
        let front = &mut self.account.lock().front;
        (front.burst, front.tokens, front.rate) = (burst, burst, per_second);
    }

    /// Makes each answer take some of these milliseconds, in a seeded order. The account is read halfway through.
    pub fn set_latency(&self, millis: RangeInclusive<u64>, seed: u64) {
        self.account.lock().front.latency = Some((millis, fastrand::Rng::with_seed(seed)));
    }

    /// Every call over the wire so far. The stand-ins make none.
    pub fn calls(&self) -> Vec<Call> {
        self.account.lock().front.calls.clone()
    }
}

struct Params(BTreeMap<String, String>);

/// An error code and its message.
type Refusal = (&'static str, String);

impl Params {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn action(&self) -> &str {
        self.get("Action").unwrap_or_default()
    }

    fn members(&self, name: &str) -> Vec<&str> {
        (1..).map_while(|n| self.get(&format!("{name}.member.{n}"))).collect()
    }

    fn targets(&self) -> Vec<TargetId> {
        let field = |n: usize, field: &str| self.get(&format!("Targets.member.{n}.{field}"));
        let port = |n| field(n, "Port").and_then(|port| port.parse().ok()).unwrap_or(xml::GROUP_PORT);
        (1..).map_while(|n| Some((field(n, "Id")?.to_owned(), port(n)))).collect()
    }

    /// Keeps the items that the list parameter `name` asks for, if it is given. One unknown key fails them all.
    fn narrow<T>(
        &self,
        name: &str,
        items: &mut Vec<T>,
        missing: &'static str,
        key: impl Fn(&T) -> String,
    ) -> Result<(), Refusal> {
        let wanted = self.members(name);
        if wanted.len() > 20 {
            return Err(("ValidationError", format!("{name} cannot have more than 20 members")));
        }
        if let Some(unknown) = wanted.iter().find(|wanted| !items.iter().any(|item| key(item) == **wanted)) {
            return Err((missing, format!("'{unknown}' not found")));
        }
        items.retain(|item| wanted.is_empty() || wanted.contains(&key(item).as_str()));
        Ok(())
    }
}

pub(super) async fn serve(elb: Elb, listener: tokio::net::TcpListener) {
    axum::serve(listener, Router::new().fallback(answer).with_state(elb)).await.expect("the simulated ELBv2 failed");
}

fn access_key(headers: &HeaderMap) -> Option<&str> {
    headers.get("authorization")?.to_str().ok()?.split_once("Credential=")?.1.split('/').next()
}

async fn answer(State(elb): State<Elb>, headers: HeaderMap, body: Bytes) -> Response {
    let params = Params(form_urlencoded::parse(&body).into_owned().collect());
    let action = params.action();
    let fault = elb.account.lock().front.admit(access_key(&headers).unwrap_or_default(), &params);
    let latency = elb.account.lock().front.next_latency();
    let travel = async || {
        if let Some(latency) = latency {
            tokio::time::sleep(latency / 2).await;
        }
    };
    travel().await;
    while fault == Some(Fault::Hang) && elb.account.lock().front.fault_for(&params) == fault {
        tokio::time::sleep(crate::wait::TICK).await;
    }
    let result = match (fault, action) {
        (Some(Fault::Throttle), _) => Err(("Throttling", "Rate exceeded".into())),
        (Some(Fault::AccessDenied), _) => {
            Err(("AccessDenied", format!("User: testbed is not authorized to perform: elasticloadbalancing:{action}")))
        }
        (_, "RegisterTargets" | "DeregisterTargets") => write_targets(&elb, &params).await,
        _ => describe(&elb.account.lock(), &params),
    };
    let (status, mut body) = match result {
        Ok(result) => (StatusCode::OK, xml::response(action, &result)),
        Err((code @ "AccessDenied", message)) => (StatusCode::FORBIDDEN, xml::error(code, &message)),
        Err((code, message)) => (StatusCode::BAD_REQUEST, xml::error(code, &message)),
    };
    if fault == Some(Fault::Garbage) {
        body.truncate(body.floor_char_boundary(body.len() / 2));
        body += "<<\u{1}";
    }
    travel().await;
    (status, [("content-type", "text/xml")], body).into_response()
}

async fn write_targets(elb: &Elb, params: &Params) -> Result<String, Refusal> {
    let arn = group(&elb.account.lock(), params)?.spec.arn();
    let write = || {
        for id in params.targets() {
            if params.action() == "RegisterTargets" { elb.register(&arn, id) } else { elb.deregister(&arn, &id) }
        }
    };
    elb.target_writes.pass(write).await;
    Ok(String::new())
}

fn group<'a>(account: &'a Account, params: &Params) -> Result<&'a Group, Refusal> {
    let arn = params.get("TargetGroupArn").unwrap_or_default();
    account.groups.get(arn).ok_or_else(|| ("TargetGroupNotFound", format!("Target group '{arn}' not found")))
}

fn describe(account: &Account, params: &Params) -> Result<String, Refusal> {
    let page = |name: &str, members: Vec<String>| page(name, members, account.front.page_size, params);
    let mut balancers: Vec<&Balancer> = account.balancers.values().collect();
    let one_balancer = params.get("LoadBalancerArn");
    if let Some(arn) = one_balancer {
        balancers.retain(|balancer| balancer.arn() == arn);
        balancers.first().ok_or_else(|| ("LoadBalancerNotFound", format!("Load balancer '{arn}' not found")))?;
    }
    let mut listeners: Vec<(&Balancer, u16)> =
        balancers.iter().flat_map(|balancer| balancer.listeners.keys().map(|port| (*balancer, *port))).collect();
    match params.action() {
        "DescribeLoadBalancers" => {
            params.narrow("LoadBalancerArns", &mut balancers, "LoadBalancerNotFound", |b| b.arn())?;
            params.narrow("Names", &mut balancers, "LoadBalancerNotFound", |b| b.name.clone())?;
            page("LoadBalancers", balancers.into_iter().map(xml::balancer).collect())
        }
        "DescribeTargetGroups" => {
            let mut groups: Vec<(&String, &Group)> = account.groups.iter().collect();
            params.narrow("TargetGroupArns", &mut groups, "TargetGroupNotFound", |(arn, _)| (*arn).clone())?;
            params.narrow("Names", &mut groups, "TargetGroupNotFound", |(_, group)| group.spec.name.clone())?;
            groups.retain(|(arn, _)| one_balancer.is_none() || balancers[0].uses(arn));
            let user = |arn: &str| balancers.iter().copied().find(|balancer| balancer.uses(arn));
            page("TargetGroups", groups.iter().map(|(arn, group)| xml::group(&group.spec, user(arn))).collect())
        }
        "DescribeListeners" if one_balancer.is_none() && params.members("ListenerArns").is_empty() => {
            Err(("ValidationError", "You must specify either listener ARNs or a load balancer ARN".into()))
        }
        "DescribeListeners" => {
            params.narrow("ListenerArns", &mut listeners, "ListenerNotFound", |(b, port)| b.listener_arn(*port))?;
            page("Listeners", listeners.into_iter().map(|(balancer, port)| xml::listener(balancer, port)).collect())
        }
        "DescribeRules" => {
            let arn = params.get("ListenerArn").unwrap_or_default();
            let found = listeners.into_iter().find(|(balancer, port)| balancer.listener_arn(*port) == arn);
            let (balancer, port) = found.ok_or_else(|| ("ListenerNotFound", format!("Listener '{arn}' not found")))?;
            page("Rules", xml::rules(balancer, port))
        }
        "DescribeTargetHealth" => {
            let group = group(account, params)?;
            let asked = params.targets();
            let ids = if asked.is_empty() { group.targets.keys().cloned().collect() } else { asked };
            let state = |id| group.targets.get(id).map(|target| group.health(id, target, &account.timing));
            let describe = |id| xml::target(id, state(id), group.sidelined.get(&id.0).copied());
            Ok(list("TargetHealthDescriptions", ids.iter().map(describe)))
        }
        "DescribeTargetGroupAttributes" => {
            group(account, params)?;
            let delay = account.timing.draining.as_secs().to_string();
            let attributes =
                [("deregistration_delay.timeout_seconds", delay.as_str()), ("stickiness.enabled", "false")];
            Ok(list("Attributes", attributes.map(|(key, value)| xml::pair(key, value))))
        }
        "DescribeTags" => {
            let mut resources: Vec<_> = account.groups.iter().map(|(arn, g)| (arn.clone(), &g.spec.tags[..])).collect();
            resources.extend(balancers.iter().map(|balancer| (balancer.arn(), &[][..])));
            params.narrow("ResourceArns", &mut resources, "TargetGroupNotFound", |(arn, _)| arn.clone())?;
            let tags = |tags: &[(String, String)]| list("Tags", tags.iter().map(|(key, value)| xml::pair(key, value)));
            Ok(list("TagDescriptions", resources.iter().map(|(arn, its)| tag("ResourceArn", arn) + &tags(its))))
        }
        other => Err(("InvalidAction", format!("The simulated ELBv2 has no action '{other}'"))),
    }
}

fn page(name: &str, members: Vec<String>, cap: usize, params: &Params) -> Result<String, Refusal> {
    let number = |name: &str, default: usize, range: std::ops::RangeInclusive<usize>| {
        let parsed = params.get(name).map_or(Some(default), |text| text.parse().ok());
        parsed.filter(|n| range.contains(n)).ok_or_else(|| ("ValidationError", format!("{name} is not valid")))
    };
    let start = number("Marker", 0, 0..=members.len())?;
    let end = members.len().min(start + number("PageSize", 400, 1..=400)?.min(cap));
    let marker = if end < members.len() { tag("NextMarker", end) } else { String::new() };
    Ok(list(name, members[start..end].iter().cloned()) + &marker)
}
