//! The shim's thread-local words. Each processor adds the code that reaches them. May run anywhere.

pub const TLS_WORDS: usize = 8;

// `thread_local!` goes through the loader, which can call malloc. Initial-exec cannot.
std::arch::global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl leakshim_tls",
    ".hidden leakshim_tls",
    "leakshim_tls:",
    ".zero {size}",
    ".popsection",
    size = const TLS_WORDS * 8,
);
