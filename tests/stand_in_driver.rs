//! The stand-in driver behaves as the other tests assume. The shim plays no part.

use crate::support::{Finish, Scratch};

#[test]
fn follows_the_documented_rules() {
    let scratch = Scratch::new();
    scratch.add_driver();
    let program = scratch.compile("stand_in_driver.cpp", &["-O0", "-lcuda"]);
    let play = |scene: &str| {
        let mut command = scratch.command(&program);
        command.arg(scene).env("STAND_IN_CUDA_MEMORY", "64M");
        command.finish().assert_success().stdout
    };
    for scene in [
        "addresses",
        "bad_frees",
        "capacity",
        "capture",
        "contexts",
        "ipc_exporter",
        "lookup",
        "stray_writes",
        "stream_order",
        "virtual_memory",
    ] {
        play(scene);
    }
    assert_eq!(play("shutdown"), "4\n", "CUDA_ERROR_DEINITIALIZED");
}
