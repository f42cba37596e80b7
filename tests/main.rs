//! The integration tests: one module per topic, all running the release-built library.

mod api;
mod cases;
mod cli;
mod cuda;
mod emulated;
mod gate;
mod gemm;
mod growth;
mod hazards;
mod heap_graphs;
mod layers;
mod pools;
mod resident;
mod scenes;
mod stand_in_driver;
mod stress;
mod support;
