//! The shim's variables as flags. A new variable needs only a row in [`SETTINGS`].

use anyhow::{Result, anyhow};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgMatches, Command};
use leakshim_schema::settings::{self, Accepted};
use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

struct Setting {
    flag: &'static str,
    variable: &'static str,
    value_name: &'static str,
    help: &'static str,
    /// The value that the flag stands for when it is given alone, for those that are switches.
    alone: Option<&'static str>,
    validate: fn(&OsStr) -> Result<(), Accepted>,
}

const SETTINGS: &[Setting] = &[
    Setting {
        flag: "out",
        variable: settings::OUT,
        value_name: "FILE",
        help: "Keep the dump in FILE, or in that folder; %p is the pid and %q{VAR} a variable",
        alone: None,
        validate: |value| settings::parse_path(value.as_bytes()).map(drop),
    },
    Setting {
        flag: "depth",
        variable: settings::DEPTH,
        value_name: "N",
        help: "Callers recorded for each allocation [default: 50, or --num-callers if more]",
        alone: None,
        validate: |value| settings::parse_depth(&value.to_string_lossy()).map(drop),
    },
    Setting {
        flag: "unwind",
        variable: settings::UNWIND,
        value_name: "MODE",
        help: "fast, reference, or verify to compare the two [default: fast]",
        alone: None,
        validate: |value| settings::parse_unwinder(&value.to_string_lossy()).map(drop),
    },
    Setting {
        flag: "quarantine",
        variable: settings::QUARANTINE,
        value_name: "BYTES",
        help: "Freed host memory held back from reuse, such as 256K",
        alone: None,
        validate: |value| settings::parse_bytes(&value.to_string_lossy()).map(drop),
    },
    Setting {
        flag: "allocator",
        variable: settings::ALLOCATOR,
        value_name: "WHICH",
        help: "auto, or system to forward every block to the program's allocator [default: auto]",
        alone: None,
        validate: |value| settings::parse_allocator(&value.to_string_lossy()).map(drop),
    },
    Setting {
        flag: "python",
        variable: settings::PYTHON,
        value_name: "MODE",
        help: "auto, or off to check a Python interpreter as any C program [default: auto]",
        alone: None,
        validate: |value| settings::parse_python(&value.to_string_lossy()).map(drop),
    },
    Setting {
        flag: "keep-going",
        variable: settings::KEEP_GOING,
        value_name: "1|0",
        help: "Skip an invalid free once it is recorded, rather than abort as glibc would",
        alone: Some("1"),
        validate: |value| settings::parse_switch(&value.to_string_lossy()).map(drop),
    },
    Setting {
        flag: "growth",
        variable: settings::GROWTH,
        value_name: "1|0",
        help: "Record a timeline, the peak, and the sites that keep growing, with their holders",
        alone: Some("1"),
        validate: |value| settings::parse_switch(&value.to_string_lossy()).map(drop),
    },
    Setting {
        flag: "explain",
        variable: settings::EXPLAIN,
        value_name: "1|0",
        help: "Say where each lost block's last known holder was freed",
        alone: Some("1"),
        validate: |value| settings::parse_switch(&value.to_string_lossy()).map(drop),
    },
    Setting {
        flag: "resident",
        variable: settings::RESIDENT,
        value_name: "1|0",
        help: "Split the resident set by use, and name the sites that pin a fragmented heap; implies --allocator=system",
        alone: Some("1"),
        validate: |value| settings::parse_switch(&value.to_string_lossy()).map(drop),
    },
    Setting {
        flag: "track-fds",
        variable: settings::TRACK_FDS,
        value_name: "1|0",
        help: "List the file descriptors that were never closed, with where each was opened",
        alone: Some("1"),
        validate: |value| settings::parse_switch(&value.to_string_lossy()).map(drop),
    },
    Setting {
        flag: "signal",
        variable: settings::SIGNAL,
        value_name: "NAME",
        help: "On this signal, such as USR2, write a numbered dump and keep running",
        alone: None,
        validate: |value| settings::parse_signal(&value.to_string_lossy()).map(drop),
    },
    Setting {
        flag: "soft-max",
        variable: settings::SOFT_MAX,
        value_name: "BYTES",
        help: "Write a numbered dump when the host or device heap passes BYTES, which then rises by 40%",
        alone: None,
        validate: |value| settings::parse_limit(&value.to_string_lossy()).map(drop),
    },
    Setting {
        flag: "client-requests",
        variable: settings::CLIENT_REQUESTS,
        value_name: "1|0",
        help: "Answer Valgrind's client requests, and so see inside the pools that make them",
        alone: Some("1"),
        validate: |value| settings::parse_switch(&value.to_string_lossy()).map(drop),
    },
    Setting {
        flag: "guard",
        variable: settings::GUARD,
        value_name: "SIDES",
        help: "Report writes just after each device buffer; with =both, also just before it",
        alone: Some("1"),
        validate: |value| settings::parse_guards(&value.to_string_lossy()).map(drop),
    },
    Setting {
        flag: "poison",
        variable: settings::POISON,
        value_name: "ON",
        help: "Fill new and freed device buffers with NaN, and report writes to freed ones",
        alone: Some("1"),
        validate: |value| settings::parse_switch(&value.to_string_lossy()).map(drop),
    },
];

/// The switches with which frameworks pass each allocation and free on to the driver, or
/// to malloc.
const UNCACHED: [(&str, &str); 5] = [
    ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),
    ("TF_GPU_ALLOCATOR", "cuda_malloc"),
    ("XLA_PYTHON_CLIENT_ALLOCATOR", "platform"),
    ("NUMBA_CUDA_MAX_PENDING_DEALLOCS_COUNT", "0"),
    ("ARROW_DEFAULT_MEMORY_POOL", "system"),
];

/// The settings that were given as flags, by variable. The rest come from the environment.
#[derive(Clone, Debug, Default)]
pub struct ShimSettings(BTreeMap<&'static str, OsString>);

impl ShimSettings {
    pub fn given(&self) -> impl Iterator<Item = (&&'static str, &OsString)> {
        self.0.iter()
    }

    /// The value that the shim will see.
    pub fn value(&self, variable: &str) -> Option<OsString> {
        let inherited = || env::var_os(variable).filter(|value| !value.is_empty());
        self.0.get(variable).cloned().or_else(inherited)
    }

    pub fn with(mut self, variable: &'static str, value: OsString) -> Self {
        self.0.insert(variable, value);
        self
    }

    /// Records enough callers to fill `--num-callers`, unless the user chose a depth.
    pub fn deep_enough_for(mut self, num_callers: u16) -> Self {
        if usize::from(num_callers) > settings::DEFAULT_DEPTH
            && self.value(settings::DEPTH).is_none()
        {
            self.0
                .insert(settings::DEPTH, num_callers.to_string().into());
        }
        self
    }

    /// Snapshots are of no use in a temporary folder, so they go where the shim alone would put them.
    pub fn keeping_snapshots(mut self) -> Self {
        let has = |variable| self.value(variable).is_some();
        if (has(settings::SIGNAL) || has(settings::SOFT_MAX)) && !has(settings::OUT) {
            self.0.insert(settings::OUT, "dump.json".into());
        }
        self
    }

    /// Valgrind goes on after an invalid free, answers requests, and knows nothing of Python.
    pub fn like_valgrind(mut self) -> Self {
        self.0.insert(settings::KEEP_GOING, "1".into());
        self.0.insert(settings::CLIENT_REQUESTS, "1".into());
        if self.value(settings::PYTHON).is_none() {
            self.0.insert(settings::PYTHON, "off".into());
        }
        self
    }

    pub fn with_growth_if(self, is_needed: bool) -> Self {
        self.switched_on_if(settings::GROWTH, is_needed)
    }

    pub fn with_descriptors_if(self, is_needed: bool) -> Self {
        self.switched_on_if(settings::TRACK_FDS, is_needed)
    }

    fn switched_on_if(mut self, variable: &'static str, is_needed: bool) -> Self {
        self.0.extend(is_needed.then(|| (variable, "1".into())));
        self
    }

    /// Refuses a bad variable once, before every process of the run complains of it.
    pub(super) fn validate_environment(&self) -> Result<()> {
        for Setting {
            variable, validate, ..
        } in SETTINGS
        {
            if let Some(value) = self.value(variable) {
                validate(&value).map_err(|accepted| anyhow!("{variable} must be {accepted}"))?;
            }
        }
        Ok(())
    }
}

impl Setting {
    fn argument(&'static self) -> Arg {
        let parser = OsStringValueParser::new().try_map(|value| match (self.validate)(&value) {
            Ok(()) => Ok(value),
            Err(accepted) => Err(format!("must be {accepted}")),
        });
        let argument = Arg::new(self.variable)
            .long(self.flag)
            .value_name(self.value_name)
            .help(self.help)
            .help_heading("Recording")
            .value_parser(parser);
        match self.alone {
            Some(value) => argument
                .num_args(0..=1)
                .require_equals(true)
                .default_missing_value(value),
            None => argument,
        }
    }
}

impl clap::Args for ShimSettings {
    fn augment_args(command: Command) -> Command {
        let uncached = Arg::new("uncached")
            .long("uncached")
            .action(clap::ArgAction::SetTrue)
            .help("Turn off the memory caches of PyTorch, TensorFlow, JAX, numba and Arrow")
            .help_heading("Recording");
        command
            .args(SETTINGS.iter().map(Setting::argument))
            .arg(uncached)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for ShimSettings {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut settings = Self::default();
        settings.update_from_arg_matches(matches)?;
        Ok(settings)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for Setting { variable, .. } in SETTINGS {
            let value = matches.get_one::<OsString>(variable);
            self.0.extend(value.map(|value| (*variable, value.clone())));
        }
        if matches.get_flag("uncached") {
            self.0
                .extend(UNCACHED.map(|(variable, value)| (variable, value.into())));
        }
        Ok(())
    }
}
