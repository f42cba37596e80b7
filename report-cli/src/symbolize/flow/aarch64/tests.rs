use super::*;
use Value::{Block, Field, Local, Parameter, Unknown};

/// Runs the code in a function that has the block in x0. Gives the last instruction's effect.
fn run(code: &[u32]) -> (State, Effect) {
    let mut state = State::at_entry(&CONVENTION);
    state.set(0, Block);
    let effect = code.iter().map(|&word| Word(word).execute(&mut state));
    let effect = effect.reduce(|_, later| later).unwrap();
    (state, effect)
}

#[test]
fn a_pointer_is_followed_through_registers() {
    for (text, code, register, expected) in [
        ("mov x19, x0", &[0xaa00_03f3][..], 19, Block),
        ("mov w19, w0", &[0x2a00_03f3], 19, Unknown),
        ("sxtw x1, w2", &[0x9340_7c41], 1, Parameter(2, 0)),
        ("add x1, x0, #16", &[0x9100_4001], 1, Block),
        ("str x1, [x0], #16", &[0xf801_0401], 0, Block),
        ("add x1, x0, x2", &[0x8b02_0001], 1, Block),
        ("sub x1, x0, x2", &[0xcb02_0001], 1, Unknown),
        ("and x1, x0, #-16", &[0x927c_ec01], 1, Block),
        ("and x1, x0, #15", &[0x9240_0c01], 1, Unknown),
        ("mov x0, #0", &[0xd280_0000], 0, Unknown),
        ("mul x0, x0, x2", &[0x9b02_7c00], 0, Unknown),
        ("adrp x0, .", &[0x9000_0000], 0, Field),
        ("ldr x0, [x0, #8]", &[0xf940_0400], 0, Unknown),
        ("ldrsw x0, [x0]", &[0xb980_0000], 0, Unknown),
        ("ldaddal w1, w2, [x0]", &[0xb8e1_0002], 2, Unknown),
        ("prfm pldl1keep, [x0]", &[0xf980_0000], 0, Block),
        ("mrs x0, tpidr_el0", &[0xd53b_d040], 0, Unknown),
        ("fmov x0, d1", &[0x9e66_0020], 0, Unknown),
        (
            "fmov d1, x0; mov x3, v1.d[1]",
            &[0x9e67_0001, 0x4e18_3c23],
            3,
            Block,
        ),
        (
            "sub sp, sp, x12; add sp, sp, x12",
            &[0xcb2c_63ff, 0x8b2c_63ff],
            SP,
            Local(0),
        ),
    ] {
        assert_eq!(run(code).0.get(register), expected, "{text}");
    }
}

#[test]
fn a_pointer_is_followed_through_the_frame() {
    // stp x29, x30, [sp, #-32]!; mov x29, sp; str x0, [x29, #24]; ldp x2, x3, [sp, #16];
    // ldp x29, x30, [sp], #32
    let (state, _) = run(&[
        0xa9be_7bfd,
        0x9100_03fd,
        0xf900_0fa0,
        0xa941_0fe2,
        0xa8c2_7bfd,
    ]);
    assert_eq!(
        [2, 3, SP].map(|it| state.get(it)),
        [Unknown, Block, Local(0)]
    );
    assert_eq!(Word(0xa941_0fe2).written(), 0b1100);
}

#[test]
fn a_store_says_where_the_pointer_went() {
    for (text, code, expected) in [
        (
            "str x0, [x1, #24]",
            &[0xf900_0c20][..],
            Some(Parameter(1, 24)),
        ),
        ("stur x0, [x1, #-8]", &[0xf81f_8020], Some(Parameter(1, -8))),
        (
            "stp x2, x0, [x1, #16]",
            &[0xa901_0022],
            Some(Parameter(1, 24)),
        ),
        ("str x0, [x8]", &[0xf900_0100], Some(Parameter(6, 0))),
        ("str x0, [x1, x2, lsl #3]", &[0xf822_7820], Some(Field)),
        ("stlr x0, [x1]", &[0xc89f_fc20], Some(Parameter(1, 0))),
        ("str w2, [x0, #4]", &[0xb900_0402], None),
        (
            "dup v1.2d, x0; mov v1.d[1], x2; str q1, [x1]",
            &[0x4e08_0c01, 0x4e18_1c41, 0x3d80_0021],
            Some(Parameter(1, 0)),
        ),
    ] {
        let (_, effect) = run(code);
        assert_eq!(
            (effect.stores_at, effect.dereferences),
            (expected, expected.is_none()),
            "{text}"
        );
    }
}

#[test]
fn only_a_comparison_with_zero_tests_for_null() {
    for (text, word, expected) in [
        ("cmp x0, #0", 0xf100_001f, Some(true)),
        ("cmp x0, #1", 0xf100_041f, Some(false)),
        ("cmp x0, x2", 0xeb02_001f, Some(false)),
        ("tst x0, #1", 0xf240_001f, Some(false)),
        ("fcmp d0, d1", 0x1e61_2000, Some(false)),
        ("ccmp x0, #0, #4, ne", 0xfa40_1804, Some(false)),
        ("paciasp", 0xd503_233f, None),
    ] {
        let (state, effect) = run(&[word]);
        assert_eq!(effect.compares_with_null, expected, "{text}");
        assert_eq!([state.get(0), state.get(SP)], [Block, Local(0)], "{text}");
    }
}

#[test]
fn branches_say_where_they_go_and_when() {
    use Control::*;
    for (text, word, expected) in [
        (
            "csel x3, x0, xzr, ne",
            0x9a9f_1003,
            Choice(Condition::Equal(false)),
        ),
        (
            "cbz x0, .+8",
            0xb400_0040,
            Branch(Condition::Zero(0, true), 108),
        ),
        ("b.ne .-4", 0x54ff_ffe1, Branch(Condition::Equal(false), 96)),
        (
            "tbnz w0, #3, .+12",
            0x3718_0060,
            Branch(Condition::Other, 112),
        ),
        ("bl .+16", 0x9400_0004, Call(Target::Address(116))),
        ("b .-16", 0x17ff_fffc, Jump(Target::Address(84))),
        ("blr x1", 0xd63f_0020, Call(Target::Unknown)),
        ("br x16", 0xd61f_0200, Jump(Target::Unknown)),
        ("ret", 0xd65f_03c0, Return),
        ("retaa", 0xd65f_0bff, Return),
        ("brk #1000", 0xd420_7d00, Trap),
    ] {
        assert_eq!(Word(word).control(100), expected, "{text}");
    }
}

#[test]
fn an_entry_of_the_plt_names_its_slot() {
    // bti c; adrp x16, 0x21000; ldr x17, [x16, #24]
    let entry = [BTI_C, 0xb000_0090, 0xf940_0e11]
        .map(u32::to_le_bytes)
        .concat();
    assert_eq!(Aarch64.forwards_to(&entry, 0x100d8), Target::Slot(0x21018));
    assert_eq!(
        Aarch64.forwards_to(&entry[4..], 0x100dc),
        Target::Slot(0x21018)
    );
}

#[test]
fn a_call_without_the_plt_leads_to_its_slot() {
    // adrp x1, . + 0x1e000; ldr x1, [x1, #4000]; mov x0, #26; blr x1; blr x2
    let code = [
        0xd000_00e1_u32,
        0xf947_d021,
        0xd280_0340,
        0xd63f_0020,
        0xd63f_0040,
    ];
    let bytes = Vec::from_iter(code.into_iter().flat_map(u32::to_le_bytes)).leak();
    let bytes: &'static [u8] = bytes;
    let code_at = |address: u64| {
        bytes
            .get(address.wrapping_sub(0x1000) as usize..)
            .unwrap_or(&[])
    };
    assert!(matches!(
        Aarch64.call_before(&code_at, 0x1010),
        Target::Slot(0x1ffa0)
    ));
    assert!(matches!(
        Aarch64.call_before(&code_at, 0x1014),
        Target::Unknown
    ));
}
