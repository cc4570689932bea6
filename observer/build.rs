//! Generates the socket API's Rust code, with no need for protoc.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../api/proto");
    let descriptors = protox::compile(["podipobserver/v1/observer.proto"], ["../api/proto"])?;
    fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors.encode_to_vec(),
    )?;
    tonic_prost_build::configure()
        .build_transport(false)
        .codec_path("crate::feed::codec::Codec")
        .btree_map(".")
        .compile_fds(descriptors)?;
    Ok(())
}
