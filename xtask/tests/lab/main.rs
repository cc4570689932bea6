//! Tests on real components. They need root and run one at a time: `cargo xtask test`.

mod lab_itself;
