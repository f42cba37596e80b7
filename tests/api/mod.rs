//! What a program can ask of the shim: `leakshim.h` and LeakSanitizer's interface.

mod lsan;
