//! Comparing a rendered value with what it should be.

use anyhow::{Result, ensure};
use serde_json::Value;

pub fn expect(what: &str, actual: &Value, wanted: impl Into<Value>) -> Result<()> {
    let wanted = wanted.into();
    ensure!(*actual == wanted, "{what} is {actual}, not {wanted}");
    Ok(())
}
