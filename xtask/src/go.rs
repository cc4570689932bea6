//! Generates, checks and builds the Go client and its examples, which live in `api`. Also builds
//! other projects' Go programs for the lab.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use prost_types::compiler::{CodeGeneratorRequest, CodeGeneratorResponse};

use crate::tools::{
    cached, conda, progress, run, run_visibly, target_dir, which, workspace, write,
};

/// The oldest release that the `go.mod` files accept.
const GO_RELEASE: (u32, u32) = (1, 26);
const GRPC_PLUGIN: &str = "google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2";
const PROTO: &str = "podipobserver/v1/observer.proto";
const MODULE: &str = "podip-observer/api";
const EXAMPLES: [&str; 2] = ["nftset", "networkpolicy"];

#[derive(Clone, Copy, clap::Subcommand)]
pub enum Task {
    /// Rewrite api/observerv1 from the .proto file
    Generate,
    /// Check the generated code and the formatting, vet, test and build
    Check,
    /// Build the examples and print their paths
    Build,
}

impl Task {
    pub fn run(self) -> Result<()> {
        match self {
            Task::Generate => generate(),
            Task::Check => check(),
            Task::Build => EXAMPLES.iter().try_for_each(|name| {
                println!("{}", example(name)?.display());
                Ok(())
            }),
        }
    }
}

fn generate() -> Result<()> {
    let files = generated_files(&Go::find()?)?;
    files.iter().try_for_each(|(path, code)| write(path, code))
}

/// Everything that needs no cluster.
pub fn check() -> Result<()> {
    progress("checking the Go client and its examples");
    let go = Go::find()?;
    for (path, code) in generated_files(&go)? {
        ensure!(
            fs::read_to_string(&path).is_ok_and(|committed| committed == code),
            "{} does not match the .proto file: run `cargo xtask go generate`",
            path.display()
        );
    }
    let unformatted = run(Command::new(go.root.join("bin/gofmt"))
        .args(["-l", "."])
        .current_dir(api()))?;
    ensure!(unformatted.is_empty(), "run `gofmt -w` on:\n{unformatted}");

    for module in std::iter::once(api()).chain(EXAMPLES.map(example_dir)) {
        run_visibly(go.command(&module).args(["vet", "./..."]))?;
        run_visibly(go.command(&module).args(["test", "-count=1", "./..."]))?;
    }
    EXAMPLES.iter().try_for_each(|name| example(name).map(drop))
}

/// Builds one of `api/examples` as a static binary.
pub fn example(name: &str) -> Result<PathBuf> {
    let binary = output_dir().join(name);
    // Tests build side by side, and none may run a binary that another is still writing.
    let _lock = crate::tools::lock(&binary.with_extension("lock"))?;
    let mut go = Go::find()?.command(&example_dir(name));
    run(go.args(["build", "-ldflags=-s", "-o"]).arg(&binary))?;
    Ok(binary)
}

/// Builds the program `PACKAGE@VERSION` as it is published, once, into the cache's folder `name`.
pub fn install(name: &str, package: &str) -> Result<PathBuf> {
    let dir = cached(name, package, |dir| {
        progress(format_args!("building {package}, which takes minutes"));
        let mut go = Go::find()?.command(dir);
        run(go
            .args(["install", "-ldflags=-s", package])
            .env("GOBIN", dir.join("bin")))
        .map(drop)
    })?;
    let program = fs::read_dir(dir.join("bin"))?.next();
    Ok(program
        .with_context(|| format!("{package} is not a program"))??
        .path())
}

fn api() -> PathBuf {
    workspace().join("api")
}

fn example_dir(name: &str) -> PathBuf {
    api().join("examples").join(name)
}

fn output_dir() -> PathBuf {
    target_dir().join("go")
}

/// Does protoc's part itself: compiles the .proto file and hands it to the two Go plugins.
fn generated_files(go: &Go) -> Result<Vec<(PathBuf, String)>> {
    let mut compiler = protox::Compiler::new([api().join("proto")])?;
    compiler.include_imports(true).include_source_info(true);
    compiler.open_file(PROTO)?;
    let request = CodeGeneratorRequest {
        file_to_generate: vec![PROTO.into()],
        parameter: Some(format!("module={MODULE}")),
        proto_file: compiler.file_descriptor_set().file,
        ..Default::default()
    };

    // Without a version, protoc-gen-go is that of the runtime library in go.mod.
    for plugin in ["google.golang.org/protobuf/cmd/protoc-gen-go", GRPC_PLUGIN] {
        let mut go = go.command(&api());
        run(go.args(["install", plugin]).env("GOBIN", output_dir()))?;
    }
    let mut files = Vec::new();
    for plugin in ["protoc-gen-go", "protoc-gen-go-grpc"] {
        let response = run_plugin(&output_dir().join(plugin), &request)
            .with_context(|| format!("{plugin} failed on {PROTO}"))?;
        for file in response.file {
            files.push((api().join(file.name()), file.content().to_owned()));
        }
    }
    Ok(files)
}

fn run_plugin(plugin: &Path, request: &CodeGeneratorRequest) -> Result<CodeGeneratorResponse> {
    let mut child = Command::new(plugin)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    // A plugin reads all of its input before it answers, so this cannot deadlock.
    let stdin = child.stdin.as_mut().context("no pipe to the plugin")?;
    stdin.write_all(&request.encode_to_vec())?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{}", output.status);
    let response = CodeGeneratorResponse::decode(&output.stdout[..])?;
    if let Some(error) = &response.error {
        bail!("{error}");
    }
    Ok(response)
}

struct Go {
    root: PathBuf,
}

impl Go {
    /// The machine's Go if it is new enough, else conda-forge's.
    fn find() -> Result<Go> {
        let installed = which("go")
            .and_then(|go| run(Command::new(go).args(["env", "GOVERSION", "GOROOT"])).ok());
        let root = match installed.as_deref().and_then(|env| env.split_once('\n')) {
            Some((version, root)) if release(version) >= Some(GO_RELEASE) => root.trim().into(),
            _ => {
                let (major, minor) = GO_RELEASE;
                conda("go", &[&format!("go-nocgo={major}.{minor}")])?.join("go")
            }
        };
        Ok(Go { root })
    }

    /// One environment for every step, so that they share the build cache.
    fn command(&self, module: &Path) -> Command {
        let mut go = Command::new(self.root.join("bin/go"));
        go.current_dir(module)
            .env("GOROOT", &self.root)
            .env("GOWORK", "off")
            .env("CGO_ENABLED", "0");
        go
    }
}

fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version
        .strip_prefix("go")?
        .split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_compare_as_numbers() {
        assert!(release("go1.9.7") < release("go1.26rc1"));
        assert_eq!(release("go1.26.8"), Some((1, 26)));
        assert_eq!(release("devel"), None);
    }
}
