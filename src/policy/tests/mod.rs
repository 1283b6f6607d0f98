//! The rules, tested through facts and changes alone, in virtual time.

mod bridges;
mod catching;
mod drains;
mod evictions;
mod judging;
mod messages;
mod needs;
mod order;
mod proxies;
mod releases;
mod renames;
mod routes;
mod scale_downs;
mod selectors;
mod settings;
mod setups;
mod shares;
mod shop;
mod stale;
mod teardown;

use std::time::Duration;

use self::judging::*;
use self::setups::*;
use self::shop::*;
use super::Action::{Allow, Hold, Keep, Refuse, Warn};
use super::Reason::*;
use super::*;
use crate::evidence::Health::{Draining, Healthy, Initial, Unhealthy};
use crate::evidence::*;
