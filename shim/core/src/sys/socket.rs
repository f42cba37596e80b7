//! A Unix socket by raw system call, for one question and its reply. May run in a check, and wherever
//! the private heap may be used.

use super::file;
use super::kernel::{Errno, Result, call};
use std::io;

pub struct Connection(usize);

/// Makes a call again if a signal's handler has interrupted it.
///
/// # Safety
/// The arguments must be valid for the call.
unsafe fn persist<const N: usize>(number: libc::c_long, arguments: [usize; N]) -> Result<usize> {
    loop {
        // SAFETY: the caller's promise.
        match unsafe { call(number, arguments) } {
            Err(Errno(libc::EINTR)) => {}
            result => return result,
        }
    }
}

impl Connection {
    pub fn to(path: &[u8]) -> Result<Self> {
        let address = [&(libc::AF_UNIX as u16).to_ne_bytes(), path].concat();
        let kind = (libc::SOCK_STREAM | libc::SOCK_CLOEXEC) as usize;
        // SAFETY: the address is laid out as a `sockaddr_un` of that length, and the rest are numbers.
        unsafe {
            let socket = Self(call(libc::SYS_socket, [libc::AF_UNIX as usize, kind, 0])?);
            let arguments = [socket.0, address.as_ptr() as usize, address.len()];
            persist(libc::SYS_connect, arguments).map(|_| socket)
        }
    }

    /// Ends the question, and reads up to the end of a line.
    pub fn reply(self) -> Result<Vec<u8>> {
        // SAFETY: takes numbers.
        unsafe { call(libc::SYS_shutdown, [self.0, libc::SHUT_WR as usize]) }?;
        let (mut reply, mut buffer) = (Vec::new(), [0_u8; 256]);
        while !reply.ends_with(b"\n") {
            let arguments = [self.0, buffer.as_mut_ptr() as usize, buffer.len()];
            // SAFETY: the buffer is as long as stated.
            match unsafe { persist(libc::SYS_read, arguments) }? {
                0 => return Err(Errno(libc::EPIPE)),
                count => reply.extend(&buffer[..count]),
            }
        }
        Ok(reply)
    }
}

impl io::Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let flags = libc::MSG_NOSIGNAL as usize;
        let arguments = [self.0, bytes.as_ptr() as usize, bytes.len(), flags, 0, 0];
        // SAFETY: the kernel only reads the bytes.
        let sent = unsafe { persist(libc::SYS_sendto, arguments) };
        sent.map_err(|Errno(number)| io::Error::from_raw_os_error(number))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        file::close(self.0);
    }
}
