//! Publishes a Kubernetes pod's IP the moment its CNI plugin assigns it.
//! docs/architecture.md shows how the modules fit together.

mod admin;
mod chain;
mod cli;
mod clients;
mod clock;
mod clock_steps;
mod cluster;
mod daemon;
mod feed;
mod gate;
mod grpc;
mod host;
mod kernel;
mod runtime;
mod webhook;

fn main() -> std::process::ExitCode {
    if gate::plugin::is_called() {
        return gate::plugin::main();
    }
    cli::main()
}
