//! Short stories about one [`observer_core::Node`]: give it inputs, and look at its effects.

mod admission;
mod annotations;
mod chain;
mod claims;
mod cleanup;
mod cost;
mod doubts;
mod drain;
mod ending;
mod engines;
mod families;
mod fights;
mod gate;
mod gate_evidence;
mod journal;
mod keeping;
mod limits;
mod patches;
mod polling;
mod publishing;
mod readiness;
mod sealed;
mod story;
mod taking_back;
mod tracking;
mod verdicts;
