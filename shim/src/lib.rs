//! `libleakshim.so`: records allocations in an unmodified program and finds the lost ones.
//!
//! The modules are layers, listed from the top: each uses only those below it. Every module's
//! header says where its code may run. `docs/architecture.md` gives the reasons for the design.

mod hooks;

mod lifecycle;

mod dump;

mod scan;

mod track;

mod unwind;

mod glibc;

mod config;

mod sys;
