//! `--max-bytes` and its siblings: one option for each kind of resource in the schema's table.

use clap::{Arg, ArgMatches, Command, value_parser};
use leakshim_schema::Space;
use leakshim_schema::settings::parse_bytes;
use std::collections::BTreeMap;

/// How much leaked memory, or how many leaked objects, the gate tolerates over all processes.
#[derive(Clone, Debug, Default)]
pub struct Budgets(BTreeMap<Space, u64>);

impl Budgets {
    /// A budget of zero counts as no budget, so that a lost block of zero bytes still fails.
    pub fn limit(&self, space: Space) -> Option<u64> {
        self.0.get(&space).copied().filter(|&limit| limit > 0)
    }
}

/// The option's name, such as `max-device-bytes` or `max-handles`.
fn option_name(space: Space) -> String {
    match space.has_bytes() {
        true => format!("max-{}-bytes", space.key()),
        false => format!("max-{}", space.key()),
    }
}

fn option(space: Space) -> Arg {
    let (name, what) = (option_name(space), space.info().description);
    let option = Arg::new(name.clone()).long(name.clone());
    if !space.has_bytes() {
        let help = format!("The same for the number of {what}");
        return option
            .value_name("N")
            .value_parser(value_parser!(u64))
            .help(help);
    }
    let bytes = |text: &str| parse_bytes(text).map_err(|accepted| format!("must be {accepted}"));
    let option = option.value_name("BYTES").value_parser(bytes);
    match space {
        Space::Host => {
            let help = format!("Tolerate this much leaked {what}, such as 4K, over all processes");
            option.long("max-bytes").alias(name).help(help)
        }
        _ => option.help(format!("The same for {what}")),
    }
}

impl clap::Args for Budgets {
    fn augment_args(command: Command) -> Command {
        command.args(Space::ALL.map(option))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Budgets {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |space| Some((space, *matches.get_one(&option_name(space))?));
        Ok(Self(Space::ALL.into_iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
