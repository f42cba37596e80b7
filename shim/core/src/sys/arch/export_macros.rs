//! Exports that are made of either processor's stubs. May run anywhere.

/// Exports `$symbol` as an `observe_and_jump` stub.
#[macro_export]
macro_rules! export_observed {
    ($symbol:expr, $observer:path) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            extern "C" fn stub() {
                $crate::observe_and_jump!($observer)
            }
        };
    };
}

/// Exports `$symbol` as an `answer_call` stub.
#[macro_export]
macro_rules! export_answered {
    ($symbol:expr, $body:path) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            extern "C" fn stub() {
                $crate::answer_call!($body)
            }
        };
    };
}
