//! Plays every file in the folders under `tests/scenes`. `SCENE=text` plays only those whose path
//! has that text.

use crate::support::{repository, scene};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, thread};

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder
        .read_dir()
        .unwrap_or_else(|error| panic!("{folder:?}: {error}"));
    entries.map(|entry| entry.unwrap().path())
}

#[test]
fn every_scene_prints_what_its_header_says() {
    // `lib` holds sources that scenes share, and no scene.
    play(|topic| !topic.ends_with("lib") && !topic.ends_with("python"));
}

#[test]
#[ignore = "needs Python and its headers: tests/peers/python runs it for each interpreter"]
fn every_python_scene_prints_what_its_header_says() {
    play(|topic| topic.ends_with("python"));
}

fn play(is_chosen: fn(&PathBuf) -> bool) {
    let (root, wanted) = (
        repository().join("tests/scenes"),
        env::var("SCENE").unwrap_or_default(),
    );
    let name = |path: &Path| path.strip_prefix(&root).unwrap().display().to_string();
    let topics = entries(&root).filter(is_chosen);
    let mut scenes = Vec::from_iter(topics.flat_map(|topic| entries(&topic)));
    scenes.retain(|path| name(path).contains(&wanted));
    assert!(!scenes.is_empty(), "no scene's path has `{wanted}`");

    let (queue, faults) = (Mutex::new(scenes), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(path) = next() {
                    if let Err(fault) = scene::play(&path) {
                        faults
                            .lock()
                            .unwrap()
                            .push(format!("{}: {fault}", name(&path)));
                    }
                }
            });
        }
    });
    let faults = faults.into_inner().unwrap();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
