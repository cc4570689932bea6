//! Generates and checks the Go client and its examples, which live in `api`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use prost_types::compiler::{CodeGeneratorRequest, CodeGeneratorResponse};
use tools::go::{Go, api, example, example_dir, output_dir};
use tools::{progress, run, run_visibly, write};
use walkdir::WalkDir;

const GRPC_PLUGIN: &str = "google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2";
const PROTO: &str = "podipobserver/v1/observer.proto";
const EXAMPLES: [&str; 2] = ["nftset", "networkpolicy"];

#[derive(Clone, Copy, clap::Subcommand)]
pub enum Task {
    /// Rewrite api/observerv1 from the .proto file, and all imports for the path in api/go.mod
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
    let go = Go::find()?;
    follow_module_path(&go)?;
    let files = generated_files(&go)?;
    files.iter().try_for_each(|(path, code)| write(path, code))
}

/// The module's path is set in api/go.mod alone.
fn module_path() -> Result<String> {
    let file = fs::read_to_string(api().join("go.mod"))?;
    let path = file.lines().find_map(|line| line.strip_prefix("module "));
    Ok(path
        .context("api/go.mod names no module")?
        .trim()
        .to_owned())
}

/// The path that the other files use, as the .proto file shows it.
fn path_in_use() -> Result<String> {
    let proto = fs::read_to_string(api().join("proto").join(PROTO))?;
    let path = proto.lines().find_map(|line| {
        line.strip_prefix("option go_package = \"")?
            .strip_suffix("/observerv1\";")
    });
    Ok(path
        .context("the .proto file has no go_package")?
        .to_owned())
}

/// Go repeats a module's path in every import.
fn follow_module_path(go: &Go) -> Result<()> {
    let (old, new) = (path_in_use()?, module_path()?);
    let manual = tools::workspace().join("docs/dataplanes.md");
    for entry in [api(), manual].into_iter().flat_map(WalkDir::new) {
        let path = entry?.into_path();
        let is_source = ["go", "mod", "proto", "md"]
            .iter()
            .any(|it| path.extension() == Some(it.as_ref()));
        if is_source && old != new && path != api().join("go.mod") {
            let mut text = fs::read_to_string(&path)?;
            // Only at the start of a word, since a checkout's folder may end in the same way.
            for before in ['"', '`', ' ', '\t'] {
                text = text.replace(&format!("{before}{old}"), &format!("{before}{new}"));
            }
            write(&path, text)?;
        }
    }
    run(Command::new(go.root.join("bin/gofmt")).arg("-w").arg(api())).map(drop)
}

/// Everything that needs no cluster.
pub fn check() -> Result<()> {
    progress("checking the Go client and its examples");
    let go = Go::find()?;
    ensure!(
        path_in_use()? == module_path()?,
        "the path in api/go.mod has changed: run `cargo xtask go generate`"
    );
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

/// Does protoc's part itself: compiles the .proto file and hands it to the two Go plugins.
fn generated_files(go: &Go) -> Result<Vec<(PathBuf, String)>> {
    let mut compiler = protox::Compiler::new([api().join("proto")])?;
    compiler.include_imports(true).include_source_info(true);
    compiler.open_file(PROTO)?;
    let request = CodeGeneratorRequest {
        file_to_generate: vec![PROTO.into()],
        parameter: Some(format!("module={}", module_path()?)),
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
