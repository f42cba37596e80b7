//! Says which test a stack belongs to: by the program's own scopes, or else by the argument that
//! made a test framework run one test alone.

use crate::report::Report;
use crate::symbolize::{Frame, Stack, names};

/// The options that select tests by name in GoogleTest, doctest and Boost.Test.
const FILTERS: [&str; 6] = [
    "--gtest_filter=",
    "--test-case=",
    "-tc=",
    "--dt-test-case=",
    "-dt-tc=",
    "--run_test=",
];
/// The options of Catch2 that take the next argument as their value.
const CATCH2_OPTIONS: &str = "-r --reporter -o --out -n --name -x --abortx -w --warn -d --durations \
    -D --min-duration -f --input-file -c --section -v --verbosity --order --rng-seed --use-colour \
    --colour-mode --shard-count --shard-index --wait-for-keypress";
const FRAMEWORKS: [&str; 5] = [
    "testing::",
    "Catch::",
    "doctest::",
    "boost::unit_test::",
    "boost::execution_monitor::",
];

/// Whether the frame is a test framework's, which may have been compiled into the user's program.
pub fn is_framework(frame: Frame<'_>) -> bool {
    let name = names::plain(frame.symbol).unwrap_or_default();
    FRAMEWORKS.iter().any(|scope| name.starts_with(scope)) || name == "RUN_ALL_TESTS"
}

/// The tests that a process is known to have run, whether or not they leaked.
pub fn tests_of(report: &Report) -> impl Iterator<Item = &str> {
    let scopes = report.dump.scopes.iter().map(String::as_str);
    scopes.chain(TestNames::of(report).filter)
}

pub(super) struct TestNames<'a> {
    /// From an option that only a test framework has.
    filter: Option<&'a str>,
    /// The arguments, where those of a framework that the stack reveals may name the test.
    arguments: &'a [String],
}

impl<'a> TestNames<'a> {
    pub fn of(report: &'a Report) -> Self {
        // Where the program names its tests itself, what lies outside them belongs to none.
        let command = report.dump.process.command.get(1..);
        let arguments = command
            .filter(|_| report.dump.scopes.is_empty())
            .unwrap_or_default();
        Self {
            filter: filter(arguments),
            arguments,
        }
    }

    pub fn of_stack(&self, stack: &'a Stack) -> Option<&'a str> {
        if let Some(scope) = &stack.scope {
            return Some(scope);
        }
        self.arguments.first()?;
        let functions = || {
            stack
                .frames()
                .filter_map(|frame| names::plain(frame.symbol))
        };
        let has = |start: &str| functions().any(|name| name.starts_with(start));
        match self.filter {
            // A static constructor runs for every test alike.
            Some(_) if has("_GLOBAL__sub_I_") && !functions().any(|name| name == "main") => None,
            Some(name) => Some(name),
            None if has("Catch::RunContext") => catch2_test(self.arguments),
            None if has("g_test_run") => value_after("-p", self.arguments),
            None if has("boost::unit_test::") => value_after("-t", self.arguments),
            None if has("test::run_test") => rust_test(self.arguments),
            None => None,
        }
    }
}

/// A list or a pattern selects several tests, and so names none.
fn filter(arguments: &[String]) -> Option<&str> {
    let of = |argument: &'_ String| {
        FILTERS
            .iter()
            .find(|it| argument.starts_with(**it))
            .copied()
    };
    let (argument, option) = arguments.iter().rev().find_map(|it| Some((it, of(it)?)))?;
    let name = &argument[option.len()..];
    let separators = if option == FILTERS[0] { ":-" } else { "," };
    is_one_name(name, separators).then_some(name)
}

/// A backslash makes the next character an ordinary one.
fn is_one_name(name: &str, separators: &str) -> bool {
    let mut characters = name.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => _ = characters.next(),
            '*' | '?' => return false,
            _ if separators.contains(character) => return false,
            _ => {}
        }
    }
    !name.is_empty()
}

fn value_after<'a>(option: &str, arguments: &'a [String]) -> Option<&'a str> {
    let mut values = arguments.windows(2).filter(|pair| pair[0] == option);
    let only = values.next().filter(|_| values.next().is_none())?;
    Some(only[1].as_str()).filter(|name| is_one_name(name, ","))
}

/// The one argument that is neither an option nor the value of one.
fn operand(arguments: &[String], takes_a_value: impl Fn(&str) -> bool) -> Option<&str> {
    let is_value = |index: usize| index > 0 && takes_a_value(&arguments[index - 1]);
    let mut operands =
        (0..arguments.len()).filter(|&it| !arguments[it].starts_with('-') && !is_value(it));
    let only = operands.next().filter(|_| operands.next().is_none())?;
    Some(&arguments[only])
}

fn catch2_test(arguments: &[String]) -> Option<&str> {
    let takes_a_value = |option: &str| CATCH2_OPTIONS.split(' ').any(|it| it == option);
    operand(arguments, takes_a_value)
        .filter(|name| is_one_name(name, ",[") && !name.starts_with('~'))
}

fn rust_test(arguments: &[String]) -> Option<&str> {
    let takes_a_value =
        |option: &str| ["--test-threads", "--format", "--color", "--skip"].contains(&option);
    operand(arguments, takes_a_value).filter(|_| arguments.iter().any(|it| it == "--exact"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split('|').map(str::to_owned).collect()
    }

    #[test]
    fn a_filter_names_a_test_only_if_it_selects_one() {
        for (line, name) in [
            (
                "--gtest_filter=In/Parser.Parses/1|--gtest_random_seed=7",
                Some("In/Parser.Parses/1"),
            ),
            ("--gtest_filter=A.b|--gtest_filter=A.c", Some("A.c")),
            ("--gtest_filter=A.*", None),
            ("--gtest_filter=A.b:A.c", None),
            ("--gtest_filter=-A.b", None),
            ("--gtest_filter=", None),
            (
                "--test-case=copy-on-write: a\\, b",
                Some("copy-on-write: a\\, b"),
            ),
            ("-tc=a,b", None),
            ("seed-1|/tmp/x", None),
        ] {
            assert_eq!(filter(&words(line)), name, "{line}");
        }
    }

    #[test]
    fn catch2_takes_the_name_as_its_one_operand() {
        for (line, name) in [
            ("--rng-seed|7|parses a list|-s", Some("parses a list")),
            ("[slow]", None),
            ("one|two", None),
            ("--order|rand", None),
        ] {
            assert_eq!(catch2_test(&words(line)), name, "{line}");
        }
    }
}
