//! What the kernel says of this task's file descriptors. Uses the private heap, and may run with
//! threads stopped.

use super::file::{self, Status};
use super::kernel::{Result, call};
use super::procfs::decimal;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

pub struct Open {
    pub number: usize,
    /// The device and the inode.
    pub identity: (u64, u64),
    pub target: String,
    /// For a socket.
    pub family: Option<String>,
}

/// It has the number that was used to read the list too, which is closed again.
pub fn numbers() -> Result<Vec<usize>> {
    let names = file::list(b"/proc/thread-self/fd")?;
    Ok(names.iter().filter_map(|name| decimal(name)).collect())
}

/// Needs no descriptor of its own. `None` if this one is not open.
pub fn describe(number: usize) -> Option<Open> {
    let identity = Status::of_descriptor(number).ok()?.identity;
    let own = socket_address(libc::SYS_getsockname, number);
    let socket = own.as_deref().and_then(|own| {
        let peer = socket_address(libc::SYS_getpeername, number);
        describe_socket(own, peer.as_deref())
    });
    let (family, addresses) = socket.unzip();
    let target = addresses.flatten().unwrap_or_else(|| {
        let link = file::read_link(format!("/proc/thread-self/fd/{number}").as_bytes());
        String::from_utf8_lossy(&link.unwrap_or_default()).into_owned()
    });
    Some(Open {
        number,
        identity,
        target,
        family,
    })
}

/// The bytes of a `sockaddr`.
fn socket_address(syscall: libc::c_long, number: usize) -> Option<Vec<u8>> {
    let mut address = vec![0; size_of::<libc::sockaddr_storage>()];
    let mut length = address.len() as libc::socklen_t;
    let arguments = [number, address.as_mut_ptr() as _, &raw mut length as _];
    // SAFETY: both calls that come here write at most the stated length.
    unsafe { call(syscall, arguments) }.ok()?;
    address.truncate(length as usize);
    Some(address)
}

fn family_of(address: &[u8]) -> Option<i32> {
    Some(u16::from_ne_bytes(*address.first_chunk()?).into())
}

/// `None` if it is not bound.
fn internet_address(address: &[u8]) -> Option<String> {
    let port = u16::from_be_bytes(*address.get(2..)?.first_chunk()?);
    let host = match family_of(address)? {
        libc::AF_INET => Ipv4Addr::from(*address.get(4..)?.first_chunk::<4>()?).into(),
        _ => Ipv6Addr::from(*address.get(8..)?.first_chunk::<16>()?).into(),
    };
    (port != 0).then(|| SocketAddr::new(host, port).to_string())
}

/// `None` if it has no name. An abstract one begins with `@`.
fn unix_address(address: &[u8]) -> Option<String> {
    match address.get(2..)? {
        [] => None,
        [0, name @ ..] => Some(format!("@{}", String::from_utf8_lossy(name))),
        path => Some(String::from_utf8_lossy(path.split(|&byte| byte == 0).next()?).into_owned()),
    }
}

/// The family, and the addresses in Valgrind's form if they can be read.
fn describe_socket(own: &[u8], peer: Option<&[u8]>) -> Option<(String, Option<String>)> {
    let pair = || {
        let [own, peer] = [Some(own), peer].map(|address| address.and_then(internet_address));
        let [own, peer] = [&own, &peer].map(|text| text.as_deref().unwrap_or("<unbound>"));
        Some(format!("{own} <-> {peer}"))
    };
    Some(match family_of(own)? {
        libc::AF_INET => ("AF_INET".into(), pair()),
        libc::AF_INET6 => ("AF_INET6".into(), pair()),
        libc::AF_UNIX => {
            let name = unix_address(own).or_else(|| unix_address(peer?));
            ("AF_UNIX".into(), name.or(Some("<unknown>".into())))
        }
        other => (format!("pf-{other}"), None),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(family: i32, rest: &[u8]) -> Vec<u8> {
        [&(family as u16).to_ne_bytes(), rest].concat()
    }

    #[test]
    fn sockets_are_named_by_their_addresses() {
        let text = |own: &[u8], peer| describe_socket(own, peer).unwrap().1.unwrap();
        let local = address(libc::AF_INET, &[1, 0, 127, 0, 0, 1]);
        assert_eq!(text(&local, None), "127.0.0.1:256 <-> <unbound>");
        let six = [&[0, 80, 0, 0, 0, 0][..], &Ipv6Addr::LOCALHOST.octets()].concat();
        let six = address(libc::AF_INET6, &six);
        assert_eq!(text(&six, Some(&six)), "[::1]:80 <-> [::1]:80");
        let [unnamed, path, hidden] =
            [&b""[..], b"/run/a\0", b"\0b"].map(|name| address(libc::AF_UNIX, name));
        assert_eq!(text(&unnamed, Some(&path)), "/run/a");
        assert_eq!(text(&hidden, None), "@b");
        assert_eq!(text(&unnamed, Some(&unnamed)), "<unknown>");
    }
}
