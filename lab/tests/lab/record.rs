//! The record of starts and ends in the log.
