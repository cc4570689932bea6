//! The record of starts and ends.
