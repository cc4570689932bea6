//! Short stories about one [`observer_core::Node`]: give it inputs, and look at its effects.

mod cost;
mod gate;
mod keeping;
mod publishing;
mod story;
mod taking_back;
mod tracking;
mod verdicts;
