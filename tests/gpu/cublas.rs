//! A matrix product by the cuBLAS that the second argument names. It is too large to bundle, so it
//! is whichever the machine has.

use crate::{Outcome, Stream, is_leaking};
use cudarc::driver::DevicePtr;
use std::ffi::{CStr, CString, c_int};
use std::mem::transmute;

type Handle = usize;
type Create = extern "C" fn(&mut Handle) -> c_int;
type Destroy = extern "C" fn(Handle) -> c_int;
#[rustfmt::skip]
type Sgemm = extern "C" fn(
    Handle, c_int, c_int, c_int, c_int, c_int, &f32, u64, c_int, u64, c_int, &f32, u64, c_int,
) -> c_int;

const N: c_int = 64;

fn function(name: &CStr) -> usize {
    let path = CString::new(std::env::args().nth(2).expect("a library is named")).unwrap();
    // SAFETY: both strings are terminated, and so is the loader's message.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
        let found = libc::dlsym(library, name.as_ptr());
        assert!(!found.is_null(), "{name:?} is missing");
        found as usize
    }
}

pub fn play(stream: &Stream) -> Outcome {
    // SAFETY: these are the functions' signatures.
    let (create, sgemm, destroy) = unsafe {
        (
            transmute::<usize, Create>(function(c"cublasCreate_v2")),
            transmute::<usize, Sgemm>(function(c"cublasSgemm_v2")),
            transmute::<usize, Destroy>(function(c"cublasDestroy_v2")),
        )
    };
    let ones = vec![1.0_f32; (N * N) as usize];
    let (factor, product) = (stream.clone_htod(&ones)?, stream.clone_htod(&ones)?);
    stream.synchronize()?;
    let [a, c] = [&factor, &product].map(|matrix| matrix.device_ptr(stream).0);
    let mut handle = 0;
    assert_eq!(create(&mut handle), 0);
    assert_eq!(
        sgemm(handle, 0, 0, N, N, N, &1.0, a, N, a, N, &0.0, c, N),
        0
    );
    stream.context().synchronize()?;
    let sum: f32 = stream.clone_dtoh(&product)?.iter().sum();
    assert_eq!(sum, (N * N * N) as f32);
    if !is_leaking() {
        assert_eq!(destroy(handle), 0);
    }
    Ok(())
}
