//! The engine's states, tested through inputs and effects alone, in virtual time.

mod account;
mod bridges;
mod catches;
mod history;
mod holds;
mod load;
mod readings;
mod reservations;
mod reviews;
mod rig;

use std::time::Duration;

use self::account::*;
use self::rig::*;
use super::{Settings, *};
use crate::evidence::*;
use crate::policy::{Action, Change, Reason, Write};
