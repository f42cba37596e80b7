//! Threads that allocate at once, and threads that are still there at the check.

use crate::{Outcome, Stream, is_leaking, plain};
use cudarc::driver::result;
use std::hint::black_box;
use std::sync::mpsc;
use std::thread;

/// 800 allocations in all, with addresses that pass from one thread to another.
fn churn(stream: &Stream) -> Outcome {
    let own = stream.context().new_stream()?;
    for _ in 0..100 {
        assert_eq!(own.clone_dtoh(&own.clone_htod(&[7_u8; 256])?)?, [7; 256]);
        // SAFETY: the buffer is not used.
        unsafe { result::free_sync(plain(256)?) }?;
    }
    Ok(())
}

pub fn play(stream: &Stream) -> Outcome {
    // Scoped threads would leave the standard library's record of this thread possibly lost.
    let workers = [(); 4].map(|()| {
        let stream = stream.clone();
        thread::spawn(move || churn(&stream))
    });
    for worker in workers {
        worker.join().unwrap()?;
    }
    if !is_leaking() {
        return Ok(());
    }
    let context = stream.context().clone();
    let lose = move || {
        context
            .bind_to_thread()
            .and_then(|()| plain(10_021).map(drop))
    };
    thread::spawn(lose).join().unwrap()?;

    let (context, (sender, receiver)) = (stream.context().clone(), mpsc::channel());
    thread::spawn(move || {
        context.bind_to_thread().unwrap();
        let held = plain(10_022).unwrap();
        sender.send(()).unwrap();
        loop {
            black_box(&held);
            thread::park();
        }
    });
    receiver.recv().unwrap();
    Ok(())
}
