//! The resident set in the JSON report.

use super::stack::StackJson;
use crate::render::text::resident::pin_headline;
use crate::report::resident::{Pin, Resident};
use serde_json::{Value, json};

pub fn describe(resident: &Resident) -> Value {
    let pin = |pin: &Pin| {
        json!({
            "message": pin_headline(pin),
            "bytes": pin.live.bytes,
            "blocks": pin.live.blocks,
            "pinned": pin.pinned,
            "stack": StackJson(&pin.stack),
        })
    };
    let mut value = json!(resident.figures);
    value["total"] = resident.figures.parts.total().into();
    value["pins"] = resident.pins.iter().map(pin).collect();
    value
}
