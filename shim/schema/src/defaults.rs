//! Keeps fields that say nothing out of a dump.

/// For `#[serde(skip_serializing_if = "is_default")]`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
