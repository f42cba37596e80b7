use super::Stage;

#[test]
fn a_dump_needs_no_descriptor_and_no_address_space() {
    let stage = Stage::new("scarcity.c");
    stage.finds_planted("no_descriptor_for_good");
    stage.finds_planted("no_address_space_for_good");
}

#[test]
fn a_dump_that_cannot_be_written_gets_one_line_and_leaves_nothing() {
    let stage = Stage::new("scarcity.c");
    for (scene, out, ending) in [
        (
            "no_room_on_disk",
            "dump.json",
            "dump.json: file too large\n",
        ),
        (
            "plain",
            "missing/dump.json",
            "missing/dump.json: no such file or directory\n",
        ),
    ] {
        let stderr = stage
            .run(scene, &[("LEAKSHIM_OUT", out)])
            .assert_success()
            .stderr;
        assert!(
            stderr.starts_with("leakshim: cannot write /") && stderr.ends_with(ending),
            "{stderr}"
        );
        assert_eq!(
            (stderr.lines().count(), stage.scratch.files()),
            (1, vec!["scarcity".into()])
        );
    }
}

#[test]
fn a_file_that_took_the_place_of_stderr_is_not_written_to() {
    let stage = Stage::new("scarcity.c");
    stage
        .run("stderr_reused", &[("LEAKSHIM_OUT", "missing/dump.json")])
        .assert_success();
    assert_eq!(stage.scratch.read("data"), "");
}
