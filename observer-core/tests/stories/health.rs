//! The problems that follow from what happens at the gate.
