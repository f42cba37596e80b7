//! The few calls that have no safe wrapper. No other module may use `unsafe`.
#![allow(unsafe_code)]

pub mod cxa_demangle;
pub mod descriptor;
pub mod file;
pub mod signals;
