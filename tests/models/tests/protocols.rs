//! One model for each protocol. A [`Data`] stands for the plain memory that a protocol hands over.

use leakshim_models::sys::append_list::{AppendList, Link, Rotation};
use leakshim_models::sys::lock::{self, Lock};
use leakshim_models::unwind::site::{EntryPoint, SiteId};
use leakshim_models::{Data, check, explore};
use loom::thread::spawn;
use std::time::Duration;

fn lasting<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Runs the two at once, and gives both results.
fn both<A: 'static, B>(other: impl FnOnce() -> A + 'static, own: impl FnOnce() -> B) -> (A, B) {
    let other = spawn(other);
    let own = own();
    (other.join().unwrap(), own)
}

#[test]
fn a_lock_orders_its_holders() {
    check(|| {
        let lock = lasting(Lock::new(Data::new()));
        both(|| lock.lock().add_one(), || lock.lock().add_one());
        assert_eq!(lock.lock().get(), 2);
    });
}

#[test]
fn a_check_has_a_frozen_lock_to_itself() {
    check(|| {
        let lock = lasting(Lock::new(Data::new()));
        let scan = || {
            let _frozen = lock.raw().freeze_for_check(Duration::MAX).unwrap();
            let before = lock.frozen().unwrap().get();
            assert_eq!(lock.frozen().unwrap().get(), before);
        };
        both(|| lock.lock().add_one(), scan);
    });
}

#[test]
fn a_lock_that_is_stolen_from_a_fork_comes_back_in_order() {
    check(|| {
        let lock = lasting(Lock::new(Data::new()));
        let fork = || {
            assert!(lock.raw().freeze(Duration::MAX));
            lock::allow_stealing();
            lock.lock().add_one();
            lock::thaw_after_fork([lock.raw()].into_iter(), false);
            lock.lock().add_one();
        };
        both(|| lock.lock().add_one(), fork);
        assert_eq!(lock.lock().get(), 3);
    });
}

fn push_new(list: &AppendList<&'static Data>) {
    list.push(lasting(Link::new(Data::new())));
}

#[test]
fn a_list_shows_only_whole_values_and_loses_none() {
    check(|| {
        let list = lasting(AppendList::new());
        let push_and_read = move || {
            push_new(list);
            assert!(list.iter().all(|data| data.get() == 0));
        };
        both(push_and_read, push_and_read);
        assert_eq!(list.iter().count(), 2);
    });
}

#[test]
fn a_rotation_hands_over_the_value_that_it_stopped_at() {
    check(|| {
        let (list, rotation) = lasting((AppendList::new(), Rotation::new()));
        let read = move || rotation.next_in(list).map(|data: &&Data| data.get());
        both(read, || (push_new(list), push_new(list), read()));
    });
}

#[test]
fn a_lazy_array_is_mapped_once() {
    use leakshim_models::sys::{atomic::AtomicU8, sparse::Lazy};
    check(|| {
        let (lazy, data) = (lasting(Lazy::<AtomicU8, 1>::new()), Data::new());
        let map = move || lazy.get_or_map().unwrap().as_ptr();
        let read_and_map = move || (lazy.get().map(|_| data.get()), map()).1;
        let (first, second) = both(read_and_map, || (data.add_one(), map()).1);
        assert_eq!(first, second);
    });
}

#[test]
fn a_shared_map_is_made_once() {
    use leakshim_models::sys::shared_map::SharedMap;
    check(|| {
        let (map, data) = (lasting(SharedMap::new()), Data::new());
        let read_and_insert = move || (map.get(1).map(|()| data.get()), map.insert(2, ()));
        both(read_and_insert, || (data.add_one(), map.insert(1, ())));
        assert_eq!((map.get(1), map.get(2)), (Some(()), Some(())));
    });
}

#[test]
fn the_depot_shows_only_whole_stacks_while_it_is_added_to_and_cleared() {
    use leakshim_models::unwind::index::{Index, Table};
    use leakshim_models::unwind::node::{Arena, Key, Place, Shape, next_id, with_id};
    static FUNCTION: EntryPoint = EntryPoint(c"malloc");
    check(|| {
        let (data, key) = (Data::new(), Key { word: 1, link: 2 });
        let (mut arena, mut index) = (Arena::new(), Index::new());
        let recall = move || {
            if let Some(node) = Table::current().and_then(|table| table.find(key, |_| true)) {
                assert!(with_id(node.id()).is_some() && node.id() < next_id());
                assert_eq!(data.get(), 1);
            }
        };
        both(recall, || {
            let (table, shape, position) = (index.reserve().unwrap(), Shape::Root, 0);
            data.add_one();
            let place = Place {
                key,
                shape,
                position,
            };
            index.insert(table, arena.add(place, &FUNCTION, [].into_iter()).unwrap());
            index.clear();
        });
    });
}

#[test]
fn every_id_below_the_next_has_its_stack() {
    use leakshim_models::unwind::node::{Arena, Key, Place, Shape, next_id, with_id};
    static FUNCTION: EntryPoint = EntryPoint(c"malloc");
    check(|| {
        let (key, shape, position) = (Key { word: 1, link: 2 }, Shape::Root, 0);
        let place = Place {
            key,
            shape,
            position,
        };
        let list = || assert!((1..next_id().0).all(|id| with_id(SiteId::of_stack(id)).is_some()));
        both(list, || Arena::new().add(place, &FUNCTION, [].into_iter()));
    });
}

#[test]
fn a_wild_pointer_finds_no_slot_or_a_whole_one() {
    use leakshim_models::slabs::{class::Class, make_slot, region, slab::Slab};
    check(|| {
        assert!(region::place());
        let (data, class) = (Data::new(), Class::of(100));
        let address = region::start() + region::SLAB + Class::MAX_ALIGNMENT;
        let free = move || {
            if let Some((slot, found)) = Slab::slot_at(address) {
                assert_eq!((slot.address(), found.room()), (address, class.room()));
                assert_eq!(data.get(), 1);
            }
        };
        both(free, || {
            (data.add_one(), assert_eq!(make_slot(class), address))
        });
    });
}

#[test]
fn the_heap_is_mapped_before_it_is_longer() {
    use leakshim_models::slabs::region;
    check(|| {
        assert!(region::place());
        let (data, end) = (Data::new(), region::span().end);
        let free = move || region::contains(end).then(|| data.get());
        both(free, || (data.add_one(), assert!(region::grow())));
    });
}

#[test]
fn a_region_gets_one_leaf_even_where_two_collide() {
    use leakshim_models::heap::directory::{add, find, regions};
    const COLLIDING: usize = 7 + (1 << 16);
    check(|| {
        let data = Data::new();
        let create = |region, memory| add(region, memory).and_then(|()| find(region));
        let other = move || (find(COLLIDING).map(|_| data.get()), create(7, 0x1000)).1;
        let own = || (data.add_one(), create(COLLIDING, 0x3000), create(7, 0x2000)).2;
        let (first, second) = both(other, own);
        assert!(first.is_some() && first == second);
        assert_eq!(find(COLLIDING), Some(0x3000));
        assert!(
            [7, COLLIDING]
                .iter()
                .all(|it| regions().any(|region| region == *it))
        );
    });
}

#[test]
fn a_site_gets_one_alias() {
    use leakshim_models::heap::alias;
    // An alias is one word, and needs no ordering.
    explore(|| {
        let site = SiteId::of_stack(5);
        let flag = move || alias::of(site).inspect(|&it| assert_eq!(alias::resolve(it), site));
        let (first, second) = both(flag, flag);
        assert!(first.is_some() && first == second);
    });
}

#[test]
fn a_removed_callback_is_no_longer_running() {
    use leakshim_models::events::callbacks::{COLLECTOR, Callback, Role};
    unsafe extern "C" fn function(_: *const (), data: usize) -> i32 {
        // SAFETY: it is the address of a lasting `Data`.
        unsafe { &*(data as *const Data) }.add_one();
        0
    }
    check(|| {
        let state = Data::new();
        let data = std::ptr::from_ref(state) as usize;
        both(
            || COLLECTOR.call(Role::Collector, &()),
            || {
                state.add_one();
                COLLECTOR.set(Some(Callback { function, data }));
                COLLECTOR.set(None);
                state.add_one();
            },
        );
    });
}

#[test]
fn no_work_on_the_device_overlaps_a_capture() {
    use leakshim_models::cuda::{captures::Permit, during_capture};
    check(|| {
        let device = Data::new();
        let work = || Permit::take().map(|_permit| device.add_one());
        both(work, || during_capture(|| device.add_one()));
    });
}

#[test]
fn a_stub_has_its_route_before_anyone_has_the_stub() {
    use leakshim_models::hooks::entry::{Entry, Next};
    use leakshim_models::hooks::routes::{follow, numbered_wrapper};
    // Entries are statics, so this needs no ordering either.
    explore(|| {
        let entry = lasting(Entry { next: Next });
        let look_up = move || {
            let (found, real) = follow(numbered_wrapper(entry, 0x1000)).unwrap();
            assert!(std::ptr::eq(found, entry) && real == 0x1000);
        };
        both(look_up, look_up);
    });
}

#[test]
fn a_parked_thread_stays_still_until_the_check_ends() {
    use leakshim_models::scan::stop::arrivals::Arrivals;
    check(|| {
        let (arrivals, stack) = (lasting(Arrivals::new()), Data::new());
        arrivals.open();
        let park = move || (stack.add_one(), arrivals.wait(stack), stack.add_one());
        // SAFETY: the list is open until the end of this.
        both(park, || unsafe {
            while arrivals.find(|it| it.get() == 1).is_none() {
                loom::thread::yield_now();
            }
            arrivals.close();
        });
    });
}

#[test]
fn a_thread_that_parks_too_late_does_not_wait() {
    use leakshim_models::scan::stop::arrivals::Arrivals;
    explore(|| {
        let arrivals = lasting(Arrivals::new());
        arrivals.open();
        // SAFETY: the list is open.
        both(|| arrivals.wait(()), || unsafe { arrivals.close() });
    });
}

#[test]
fn checks_take_turns_and_none_follows_the_last() {
    use leakshim_models::lifecycle::turn;
    check(|| {
        let heap = Data::new();
        let snapshot = || turn::take(|| (assert!(!turn::has_ended()), heap.add_one()));
        let (taken, ()) = both(snapshot, || turn::take_last(|| heap.add_one()));
        assert_eq!(heap.get(), 1 + usize::from(taken.is_some()));
    });
}

#[test]
fn a_second_ending_waits_for_the_first_ones_check() {
    use leakshim_models::lifecycle::turn;
    check(|| {
        let dump = Data::new();
        let exit = || {
            (
                turn::take_last(|| dump.add_one()),
                assert_eq!(dump.get(), 1),
            )
        };
        both(exit, exit);
    });
}
