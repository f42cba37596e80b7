use super::Stage;
use crate::support::{Kind, Totals, total};

#[test]
fn the_runtimes_own_buffers_are_not_the_programs() {
    let stage = Stage::new("runtimes.cpp");
    let host = stage.compare("tidy", &[]).host;
    let report = stage.scratch.summarize(&["--show-leak-kinds=all"]);
    report.assert_contains("All heap blocks were freed");
    assert_eq!((host.unfreed(), host.frees), (total(0, 0), host.allocs));
}

#[test]
fn an_open_stream_and_a_string_lent_to_libc_are() {
    let host = Stage::new("runtimes.cpp").compare("untidy", &[]).host;
    assert_eq!(
        (host.total(Kind::Reachable).blocks, host.lost()),
        (2, total(0, 0))
    );
}
