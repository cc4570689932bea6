//! Publishes a Kubernetes pod's IP the moment its CNI plugin assigns it.
//! docs/architecture.md shows how the modules fit together.

mod admin;
mod cli;
mod clients;
mod clock;
mod cluster;
mod daemon;
mod feed;
mod grpc;
mod kernel;
mod nri;
mod runtime;
mod webhook;

fn main() -> std::process::ExitCode {
    cli::main()
}
