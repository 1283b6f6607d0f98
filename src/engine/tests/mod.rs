//! The engine's states, tested through inputs and effects alone, in virtual time.

mod bridges;
mod catches;
mod holds;
mod readings;
mod reservations;
mod reviews;
mod rig;

use std::time::Duration;

use self::rig::*;
use super::{Settings, *};
use crate::evidence::*;
use crate::policy::{Action, Change, Reason, Write};
